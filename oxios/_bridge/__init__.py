"""Serves a token's tools over MCP. It is an ordinary client, with no way round the gate."""
