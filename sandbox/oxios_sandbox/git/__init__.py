"""Keeps a guest from leaving anything in a repository that the user's own git would run."""
