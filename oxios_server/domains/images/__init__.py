"""Importing images, and keeping snapshots. runtime/layers.py is the store."""
