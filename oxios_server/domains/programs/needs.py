"""What a program requires of the host and of its caller."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator

from oxios._shared.catalog import catalog
from oxios._shared.extras import how_to_install
from oxios._shared.terms import tool_name
from oxios.errors import OxiosError, PermissionDenied, Unenforceable
from oxios_policies import decide
from oxios_policies.grant import Grant
from oxios_policies.patterns import within_any
from oxios_sandbox import layout
from oxios_server.domains.programs.program import Program


def missing_binaries(names: list[str], grant: Grant) -> list[str]:
    """Those that a sandbox made from this grant would not find."""
    if not names:
        return []
    visible = (*layout.SYSTEM, *grant.toolchains, *grant.read)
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
