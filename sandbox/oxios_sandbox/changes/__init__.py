"""Finds which files have changed in a folder that guests write to."""
