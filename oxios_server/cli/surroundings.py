"""What a new token takes from the user's own set-up, outside the workspace."""

from __future__ import annotations

import os

from oxios.v1.grant_pb2 import Restriction
from oxios_sandbox import layout
from oxios_server.cli import git
from oxios_server.cli.toolchains import Toolchains


def with_surroundings(link: Restriction, program: str | None = None, cwd: str = "") -> Restriction:
    """Adds what the user's own commands rely on: toolchains, and git's identity and repository."""
    workspace = link.workspace
    writable = [os.path.normpath(os.path.join(workspace, path)) for path in link.paths.write]
    found = Toolchains(os.environ, [workspace, *writable])
    found.add_from_path()
    if program:
        found.add_program(program, os.path.join(workspace, cwd))
    link.toolchains.names.extend(path for path in found.paths if path.isprintable())
    if (named := link.origin.env.get("PATH", "")).endswith(f":{layout.PATH}"):
        # What was granted by name comes first, then the user's own order.
        link.origin.env["PATH"] = named.removesuffix(layout.PATH) + found.env["PATH"]
    for name, value in found.env.items():
        if name not in link.origin.env and value.isprintable():
            link.origin.env[name] = value
    if config := git.identity(workspace):
        link.origin.home_files[".gitconfig"] = config
    return with_repository(link)


def with_repository(link: Restriction) -> Restriction:
    """A linked worktree keeps its history elsewhere. That gets the workspace's own access."""
    if not (shared := git.linked_repository(link.workspace)):
        return link
    for paths in (link.paths.read, link.paths.write):
        if link.workspace in [os.path.normpath(os.path.join(link.workspace, p)) for p in paths]:
            paths.append(shared)
    # Each of these can make git, outside the sandbox, run a program or look elsewhere.
    link.protect.extend([f"{shared}/hooks/", f"{shared}/config", f"{shared}/modules"])
    link.protect.extend(
        f"{shared}/worktrees/*/{name}" for name in ("commondir", "gitdir", "config.worktree")
    )
    return link
