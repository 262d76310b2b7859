"""Staged changes: a run writes to overlays, and its changes are then committed or discarded."""
