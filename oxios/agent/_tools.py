"""The public names of the toolbox, for giving a token's tools to another agent framework."""

from oxios._toolbox import AsyncToolbox, Tool, Toolbox
from oxios._toolbox import Result as ToolResult

__all__ = ["AsyncToolbox", "Tool", "ToolResult", "Toolbox"]
