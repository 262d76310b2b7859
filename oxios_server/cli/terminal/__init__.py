"""Joining the user's streams, terminal and signals to a command."""
