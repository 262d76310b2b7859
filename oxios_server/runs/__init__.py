"""From a grant to running commands."""
