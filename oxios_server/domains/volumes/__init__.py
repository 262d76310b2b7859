"""Lists and deletes volumes."""
