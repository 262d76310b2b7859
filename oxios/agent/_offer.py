"""Which of a token's tools the model is shown: a small core, and what the retriever brings in.

A provider caches a request from its start, where the tools are. So they keep their order, and
change only when the model asks for one that it lacks.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from oxios._toolbox import Tool, core
from oxios.agent._prompt import capabilities_xml
from oxios.agent._retriever import Capability
from oxios.v1.model_pb2 import ChatTool

# Bytes beyond the core: what the goal may bring in, what one search may, and all together.
_AT_START, _PER_SEARCH, _MOST = 1900, 2500, 24_000
# Further down, a tool matches the goal mostly by chance.
_TOOLS_AT_START = 3
# What runs each kind of capability that is no tool itself.
_RUN_BY = {
    "program": ("programs_run", "programs_show"),
    "program-tool": ("programs_run", "programs_show"),
    "mcp-tool": ("mcp_call",),
}
# Tools that are of little use without another, or without its rarer arguments.
_COMPANIONS = {
    "agent_spawn": ("agent_wait",),
    "processes_start": ("processes_read",),
    "sandboxes_create": ("exec_run",),
    "stages_commit": ("exec_run",),
}
_NOT_SHOWN = "search for its name to be given this tool"


def chat_tool(tool: Tool) -> ChatTool:
    schema = json.dumps(tool.schema, separators=(",", ":"))
    return ChatTool(name=tool.name, description=tool.description, schema=schema)


class Offer:
    def __init__(self, held: Sequence[Tool], brought: Iterable[str] = ()) -> None:
        self.held = {tool.name: tool for tool in held}
        self._core = {tool.name: tool for tool in core(held)}
        # Those that are shown in full, the oldest first.
        self.brought = [name for name in brought if name in self.held]
        # How many of those the model has not been shown yet.
        self._fresh = 0

    def tools(self, own: Sequence[Tool]) -> list[Tool]:
        """`own` are the runtime's. What was brought in last comes last."""
        shown = self._core | {tool.name: tool for tool in own}
        return [*(shown | {name: self.held[name] for name in self.brought}).values()]

    def start(self, found: Sequence[Capability]) -> list[Capability]:
        """Brings in what fits of the goal's best matches. Returns those, for the prompt."""
        rest = self.held.keys() - self._core.keys()
        if self._size(rest) <= _AT_START * 2 // 3:
            self._bring(sorted(rest))
        room, listed = _AT_START - self._size(self.brought), []
        for rank, capability in enumerate(found):
            names = [name for name in self._lacking(capability) if name not in self._core]
            if capability.category == "kernel-tool":
                if names and rank >= _TOOLS_AT_START:
                    continue
                # The list of tools says the rest.
                capability = Capability(capability.name, capability.category, "")
            cost = self._size(names) + len(capabilities_xml([capability]).encode())
            if cost <= room:
                room -= cost
                self._bring(names)
                listed.append(capability)
        return listed

    def take(self, found: Sequence[Capability], query: str) -> list[Capability]:
        """Brings in a search's best match, those that it names, and what fits of the rest."""
        room, listed, before = _PER_SEARCH, [], len(self.brought)
        for rank, capability in enumerate(found):
            names = self._lacking(capability)
            named = capability.name in query.replace(".", "_")
            if capability.name in self._core and not named:
                capability = self._with_arguments(capability)
            elif named or not rank or capability.category in _RUN_BY or self._size(names) <= room:
                room -= self._size(names)
                self._bring(names)
            elif capability.name in names:
                capability = replace(capability, run=_NOT_SHOWN)
            listed.append(capability)
        self._fresh += len(self.brought) - before
        return listed

    def bring_unseen(self, name: str) -> None:
        if name not in self._core:
            self._bring([name])

    def trim(self, context_tokens: int) -> None:
        """Drops the oldest. At a byte for each token, the rest take a third of the context."""
        most = min(context_tokens or _MOST, _MOST)
        while len(self.brought) > self._fresh and self._size(self.brought) > most:
            del self.brought[0]
        self._fresh = 0

    def _bring(self, names: Iterable[str]) -> None:
        self.brought += [name for name in names if name in self.held and name not in self.brought]

    def _lacking(self, capability: Capability) -> list[str]:
        names = _RUN_BY.get(capability.category) or (
            capability.name,
            *_COMPANIONS.get(capability.name, ()),
        )
        return [name for name in names if name in self.held and name not in self.brought]

    def _with_arguments(self, capability: Capability) -> Capability:
        shown = self._core[capability.name].schema["properties"]
        more = [
            name for name in self.held[capability.name].schema["properties"] if name not in shown
        ]
        if not more or capability.name in self.brought:
            return capability
        return replace(
            capability, run=f"{capability.run}; search for its name to add {', '.join(more)}"
        )

    def _size(self, names: Iterable[str]) -> int:
        return sum(chat_tool(self.held[name]).ByteSize() for name in names)
