"""Spaces, memories and personas: who may reach which, and how memories are ranked."""
