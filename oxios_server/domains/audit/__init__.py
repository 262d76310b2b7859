"""The whole audit log for the owner, and a search of it for any reader."""
