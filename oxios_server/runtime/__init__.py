"""From a grant to a running sandbox."""
