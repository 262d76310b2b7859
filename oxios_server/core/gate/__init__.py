"""The gate: the only way from the wire to a handler."""
