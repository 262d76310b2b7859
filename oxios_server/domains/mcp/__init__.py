"""The gateway to third-party MCP servers. The SDK loads with the first server that starts."""
