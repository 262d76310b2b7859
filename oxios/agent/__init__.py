"""The agent runtime: an ordinary client that holds a token, and no key, file or socket.

The exports load on first use, so that `oxios.agent.retrieval` can be had alone.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oxios.agent._cspace import register_tools_from_cspace, resolve_cspace
    from oxios.agent._inline import inline_model, scripted, tool_call
    from oxios.agent._outcome import Event, Result, Stop
    from oxios.agent._prompt import build_system_prompt
    from oxios.agent._retriever import Capability, ToolRetriever
    from oxios.agent._run import Run
    from oxios.agent._runtime import AgentRuntime
    from oxios.agent._saved import Conversations, SavedConversation
    from oxios.agent._seed import Entity, Persona, Seed
    from oxios.agent._tools import AsyncToolbox, Tool, Toolbox, ToolResult

__all__ = [
    "AgentRuntime",
    "AsyncToolbox",
    "Capability",
    "Conversations",
    "Entity",
    "Event",
    "Persona",
    "Result",
    "Run",
    "SavedConversation",
    "Seed",
    "Stop",
    "Tool",
    "ToolResult",
    "ToolRetriever",
    "Toolbox",
    "build_system_prompt",
    "inline_model",
    "register_tools_from_cspace",
    "resolve_cspace",
    "scripted",
    "tool_call",
]
_MODULES = (
    "_tools",
    "_seed",
    "_outcome",
    "_cspace",
    "_inline",
    "_retriever",
    "_prompt",
    "_saved",
    "_run",
    "_runtime",
)


def __getattr__(name: str) -> Any:
    for module in _MODULES if name in __all__ else ():
        if value := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
