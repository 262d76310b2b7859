"""What a program says of itself: the shape of program.toml, format 1."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

from oxios._shared.net_rules import hosts_for_secrets
from oxios._shared.scopes import SWITCHES
from oxios._shared.terms import restriction
from oxios.v1.grant_pb2 import Restriction

# In a command, its arguments or its variables: the program's folder, as its sandbox sees it.
FOLDER = "{program}"
# What a manifest gives up by not asking for it.
GRANTING = ("read", "write", "exec", "net", "secrets", "programs", "models", "mcp", "allow")
Scalar = bool | int | float | str


class _Table:
    # Plain dataclasses, so that running a bundled program need not load pydantic.
    __pydantic_config__: ClassVar[dict[str, object]] = {"extra": "forbid", "strict": True}


@dataclass(frozen=True)
class About(_Table):
    name: str
    description: str
    version: str = ""
    author: str = ""


@dataclass(frozen=True)
class Argument(_Table):
    type: Literal["string", "integer", "number", "boolean"] = "string"
    description: str = ""
    required: bool = False
    default: Scalar | list[Scalar] | None = None
    choices: list[Scalar] = field(default_factory=list)
    repeated: bool = False
    positional: bool = False
    flag: str = ""


@dataclass(frozen=True)
class _Launch(_Table):
    description: str = ""
    command: str | list[str] = ""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)

    def words(self, folder: str) -> list[str]:
        """The fixed start of argv. It runs in the workspace, but ./NAME is the program's own."""
        words = [self.command] if isinstance(self.command, str) else list(self.command)
        if words and words[0].startswith("./"):
            words[0] = FOLDER + words[0][1:]
        return [
            word.replace(FOLDER, folder) for word in (words if self.command else []) + self.args
        ]

    def variables(self, folder: str) -> dict[str, str]:
        named = {name: value.replace(FOLDER, folder) for name, value in self.env.items()}
        return {"OXIOS_PROGRAM_DIR": folder, **named}


@dataclass(frozen=True)
class Tool(_Launch):
    wasm: str = ""
    arguments: dict[str, Argument] = field(default_factory=dict)
    passthrough: bool = False


@dataclass(frozen=True)
class McpServer(_Launch):
    name: str = ""


@dataclass(frozen=True)
class RequiredTools(_Table):
    names: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class HostRequirements(_Table):
    required: list[str] = field(default_factory=list)
    optional: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Capabilities(_Table):
    inherit: bool = False
    read: list[str] | None = None
    write: list[str] | None = None
    hide: list[str] | None = None
    protect: list[str] | None = None
    exec: list[str] | None = None
    commands: list[str] | None = None
    net: list[str] | None = None
    secrets: list[str] | None = None
    programs: list[str] | None = None
    models: list[str] | None = None
    mcp: list[str] | None = None
    allow: list[str] | None = None
    memory: int | str | None = None
    timeout: float | str | None = None
    cpu: float | str | None = None
    processes: int | None = None
    output: int | str | None = None
    scratch: int | str | None = None
    fuel: int | None = None


@dataclass(frozen=True)
class Manifest(_Table):
    program: About
    format: Literal[1] = 1
    tools: dict[str, Tool] = field(default_factory=dict)
    requires_tools: RequiredTools = RequiredTools()
    host_requirements: HostRequirements = HostRequirements()
    mcp: list[McpServer] = field(default_factory=list)
    capabilities: Capabilities = Capabilities()

    @property
    def summary(self) -> str:
        """The words that it is found by."""
        tools = (f"{name} {tool.description}" for name, tool in self.tools.items())
        return "\n".join([self.program.name, self.program.description, *tools])

    @cached_property
    def link(self) -> Restriction:
        """What a caller's grant is narrowed by. Raises InvalidRequest."""
        terms: dict[str, Any] = {k: v for k, v in vars(self.capabilities).items() if v is not None}
        if not terms.pop("inherit"):
            kinds = (*GRANTING, "images", "publish", "devices")
            nothing = dict.fromkeys(kinds, ()) | dict.fromkeys(SWITCHES, False)
            terms = {**nothing, "tools": self.requires_tools.names, **terms}
        if "net" in terms:
            hosts = hosts_for_secrets(terms.get("secrets", ()), terms["net"])
            terms["net"] = [*terms["net"], *hosts]
        return restriction({"label": f"program {self.program.name}", **terms}, now=0)
