"""Holds tokens to their `disk`, and guests above the floor of the kernel's own disk.

usage.py knows what is used, guard.py watches sandboxes, and room.py is a call's handle.
"""
