"""Records which files a token with `record_changes` has changed.

recording.py is for sandboxes, direct.py is for the file tools and commits, and records.py turns
what they find into audit records.
"""
