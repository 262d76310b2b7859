"""Sandboxes for other people's frameworks. Importing a module here loads its framework."""
