"""Commands, processes, persistent sandboxes and stages."""

# Ends the label of a token that `oxios mcp` mints, and which takes over its forerunners' stages.
MCP_LABEL = "oxios mcp"
