"""Backing up a home, and restoring it. Both work on its files, with no kernel and no token."""
