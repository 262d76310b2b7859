"""What compare.py and growth.py are made of.

Only clients import oxios or a peer. The process that directs them stays small, so that it shares
no library's pages with the kernel whose memory it measures.
"""
