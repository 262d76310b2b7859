"""The whole audit log, for the owner."""
