"""The gate: the only way from the wire to a handler."""

from oxios_server.gate.call import Call

__all__ = ["Call"]
