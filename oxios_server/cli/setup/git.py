"""The repository of a workspace that keeps its history elsewhere."""

from __future__ import annotations

import os
import subprocess

from oxios_policies.patterns import components, within
from oxios_sandbox.git import pointers


def linked_repository(workspace: str) -> str | None:
    """The git folder that a linked worktree shares, or that a submodule has in its parent's.

    A guest can write the workspace's .git file, so the repository has to point back at it.
    """
    tree = os.path.realpath(workspace)
    if os.path.islink(entry := f"{tree}/.git") or not os.path.isfile(entry):
        return None
    if not (own := pointers.git_folder(entry)) or pointers.working_tree(own) != tree:
        return None
    above = os.path.dirname(own)
    shared = os.path.dirname(above) if os.path.basename(above) == "worktrees" else own
    # An earlier run in a folder above could have forged both ends. So that folder is never the
    # answer, and neither is anything that is not plainly a repository.
    plain = shared.endswith((".git", ".bare")) or "/.git/modules/" in shared
    plain = plain or ("modules" in components(shared) and "/.git/worktrees/" in shared)
    outside = not within(shared, tree) and not within(tree, shared)
    return shared if plain and outside and os.path.isdir(f"{shared}/objects") else None


def identity(workspace: str) -> str:
    """A .gitconfig with the user's name and address, and none of the rest (helpers, tokens)."""
    if not os.path.exists(f"{workspace}/.git"):
        workspace = "/"
    # The system's git, since PATH may lead into the workspace.
    query = [
        "/usr/bin/git",
        "config",
        "--global",
        "--includes",
        "-z",
        "--get-regexp",
        r"^user\.(name|email)$",
    ]
    try:
        found = subprocess.run(
            query, cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True, timeout=5
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    lines = []
    for entry in filter(None, found.stdout.decode(errors="replace").split("\0")):
        key, _, value = entry.partition("\n")
        quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ")
        lines.append(f'\t{key.removeprefix("user.")} = "{quoted}"\n')
    return "[user]\n" + "".join(lines) if lines else ""
