"""Finds what a token can use for a task."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from oxios._client import Kernel
from oxios._toolbox import gateway
from oxios.agent._cspace import register_tools_from_cspace
from oxios.agent.retrieval import Embedder, Index
from oxios.errors import BudgetExceeded, InvalidToken, OxiosError
from oxios.v1.programs_pb2 import ProgramTool

TOP = 8
# What cannot be both listed and run is not offered.
_NEEDED = {"programs": {"programs_list", "programs_run"}, "mcp": {"mcp_list", "mcp_call"}}


@dataclass(frozen=True)
class Capability:
    name: str
    # kernel-tool, program, program-tool or mcp-tool.
    category: str
    description: str
    # The call that runs it, and the one that reads its SKILL.md.
    run: str = ""
    skill: str = ""


class ToolRetriever:
    """Safe to share between threads and between tokens: it ranks only what it is handed."""

    def __init__(self, embedder: Embedder | None = None) -> None:
        self._index = Index(embedder=embedder)
        self._lock = threading.Lock()
        self._held: dict[str, Capability] = {}

    def search(
        self,
        cspace: Kernel,
        query: str,
        limit: int = TOP,
        on_problem: Callable[[str], object] = lambda text: None,
    ) -> list[Capability]:
        """Asks the kernel each time what this token may use, so installs and removals show."""
        return self.rank(_allowed(cspace, on_problem), query, limit)

    def rank(self, among: Iterable[Capability], query: str, limit: int = TOP) -> list[Capability]:
        wanted = {f"{each.category} {each.name}": each for each in among}
        with self._lock:
            if wanted != self._held:
                self._index.sync({key: f"{c.name}: {c.description}" for key, c in wanted.items()})
                self._held = wanted
            keys = [hit.key for hit in self._index.search(query, limit)]
        # A name that is given exactly comes first, unless it is only an ordinary word.
        words = {word.rstrip(".") for word in re.findall(r"[\w./-]+", query)} | {query.strip()}
        words = {word for word in words if not word.isalpha() or word == query.strip()}
        words |= {word.replace(".", "_") for word in words}
        named = [key for key, each in wanted.items() if each.name in words]
        return [wanted[key] for key in dict.fromkeys([*named, *keys])][:limit]


def _allowed(cspace: Kernel, on_problem: Callable[[str], object]) -> Iterator[Capability]:
    tools = {tool.name: tool for tool in register_tools_from_cspace(cspace)}
    for name, tool in tools.items():
        yield Capability(name, "kernel-tool", tool.description, f"the tool {name}")
    sources = {
        "programs": _programs(cspace, shown="programs_show" in tools),
        "mcp": _mcp_tools(cspace, on_problem),
    }
    for service, source in sources.items():
        try:
            if tools.keys() >= _NEEDED[service]:
                yield from source
        except (BudgetExceeded, InvalidToken):
            raise
        except OxiosError as error:
            on_problem(f"cannot list {service}: {error}")


def _programs(cspace: Kernel, *, shown: bool) -> Iterator[Capability]:
    for program in cspace.programs.list().programs:
        named = {"name": program.name}
        skill = _call("programs_show", named) if shown else ""
        runs = {tool.name: _run_program(program.name, tool) for tool in program.tools}
        run = _call("programs_run", {**named, "tool": " | ".join(runs)}) if runs else ""
        if len(runs) == 1:
            [run] = runs.values()
        yield Capability(program.name, "program", program.description, run, skill)
        for tool in program.tools:
            name = f"{program.name}/{tool.name}"
            yield Capability(name, "program-tool", tool.description, runs[tool.name], skill)


def _run_program(program: str, tool: ProgramTool) -> str:
    arguments = {
        each.name: "({}{}{})".format(
            "" if each.required else "optional ", "list of " if each.repeated else "", each.type
        )
        for each in tool.arguments
    }
    given = {"args": ["(word)"]} if tool.passthrough else {"arguments": arguments}
    return _call("programs_run", {"name": program, "tool": tool.name, **given})


def _mcp_tools(cspace: Kernel, on_problem: Callable[[str], object]) -> Iterator[Capability]:
    listing = cspace.mcp.list()
    for failure in listing.failures:
        on_problem(f"cannot list the MCP server {failure.server}: {failure.message}")
    for tool in listing.tools:
        schema = gateway.describe(tool).schema
        # Sorted, since a prompt that stays the same can be cached.
        arguments = json.dumps(schema, ensure_ascii=False, sort_keys=True)
        run = f"{_call('mcp_call', {'tool': tool.name})} and arguments of the schema {arguments}"
        yield Capability(tool.name, "mcp-tool", tool.description, run)


def _call(tool: str, arguments: object) -> str:
    return f"{tool} {json.dumps(arguments, ensure_ascii=False)}"
