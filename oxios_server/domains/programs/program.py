"""A program, installed or bundled: what it needs of its caller, and what that caller is told."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import json_format
from google.protobuf.struct_pb2 import Value

from oxios._shared.catalog import catalog
from oxios._shared.extras import how_to_install
from oxios._shared.narrowing import on_host
from oxios._shared.terms import tool_name
from oxios.errors import InvalidRequest, OxiosError, PermissionDenied, Unenforceable
from oxios.v1 import programs_pb2 as pb
from oxios_policies import decide
from oxios_policies.grant import Grant, narrow
from oxios_policies.patterns import within_any
from oxios_sandbox import layout
from oxios_server.domains import checks
from oxios_server.domains.programs.manifest import Argument, Manifest, Tool
from oxios_server.runtime.metered import Extras
from oxios_server.runtime.runner import Runner

_ASSET = "program"


@dataclass(frozen=True)
class Recipe:
    """How a bundled program's component is built. `key` changes whenever the result would."""

    key: str
    build: Callable[[Runner], bytes]
    # Folders of the system that it reads.
    system: tuple[str, ...] = ()


@dataclass(frozen=True)
class Program:
    manifest: Manifest
    # On the host. No guest can change it.
    folder: Path
    digest: str
    bundled: bool = False
    # None for a bundled program means that its extra is not installed.
    recipe: Recipe | None = None

    @property
    def name(self) -> str:
        return self.manifest.program.name

    @property
    def extras(self) -> Extras:
        """What shows its folder to a sandbox."""
        return Extras(assets=((_ASSET, str(self.folder)),))

    def seen_by(self, runner: Runner) -> str:
        return runner.asset_path(_ASSET, str(self.folder))


def narrowed(grant: Grant, program: Program) -> Grant:
    with checks.invalid(program.name):
        return narrow(grant, program.manifest.link)


def missing_binaries(names: list[str], grant: Grant) -> list[str]:
    """Those that a sandbox made from this grant would not find."""
    if not names:
        return []
    read = on_host(grant.read) if grant.volume else grant.read
    visible = (*layout.SYSTEM, *grant.toolchains, *read)
    folders = grant.env.get("PATH", layout.PATH).split(":")
    path = ":".join(f for f in folders if within_any(os.path.normpath(f), visible))
    return [name for name in names if not shutil.which(name, path=path)]


def unmet(program: Program, caller: Grant, narrowed: Grant) -> Iterator[OxiosError]:
    name, manifest = program.name, program.manifest
    if program.bundled and not program.recipe:
        yield Unenforceable(
            f"the program {name} needs the extra {name}, which is not installed",
            remedy=how_to_install(name),
        )
    if missing := missing_binaries(manifest.host_requirements.required, narrowed):
        yield Unenforceable(
            f"{name} needs {', '.join(missing)}, which its sandbox does not have",
            remedy="install what is missing, or mint a token with --toolchain DIR",
        )
    for tool in manifest.requires_tools.names:
        if refusal := decide.rpc(caller, catalog()[tool_name(tool)]):
            yield PermissionDenied(
                f"{name} needs the tool {tool}: {refusal.held}", missing=tool, flag=refusal.flag
            )


def describe(program: Program, grant: Grant | None) -> pb.Program:
    """With a grant, also what keeps its holder from running the program."""
    about = program.manifest.program
    try:
        errors = unmet(program, grant, narrowed(grant, program)) if grant else ()
        problems = [error.message for error in errors]
    except InvalidRequest as error:
        problems = [error.message]
    return pb.Program(
        name=about.name,
        description=about.description,
        version=about.version,
        author=about.author,
        digest=program.digest,
        tools=(_tool(name, tool) for name, tool in program.manifest.tools.items()),
        bundled=program.bundled,
        problems=problems,
    )


def _tool(name: str, tool: Tool) -> pb.ProgramTool:
    return pb.ProgramTool(
        name=name,
        description=tool.description,
        arguments=(_argument(*item) for item in tool.arguments.items()),
        passthrough=tool.passthrough,
    )


def _argument(name: str, argument: Argument) -> pb.ProgramArgument:
    return pb.ProgramArgument(
        name=name,
        description=argument.description,
        type=argument.type,
        repeated=argument.repeated,
        required=argument.required,
        default_value=None if argument.default is None else _value(argument.default),
        choices=map(_value, argument.choices),
    )


def _value(value: Any) -> Value:
    return json_format.ParseDict(value, Value())
