"""What git needs from outside the workspace: the user's name, and a worktree's repository."""

from __future__ import annotations

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from oxios_policies.patterns import within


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


def linked_repository(workspace: str) -> str | None:
    """The shared .git folder, if the workspace is a linked worktree.

    A guest can write the workspace's .git file, so the repository has to point back at it.
    """
    pointer = Path(os.path.realpath(workspace), ".git")
    with suppress(OSError, ValueError, RuntimeError):
        if pointer.is_file() and not pointer.is_symlink() and pointer.stat().st_size < 4096:
            own = (pointer.parent / pointer.read_text().removeprefix("gitdir:").strip()).resolve()
            outside = not within(str(own), str(pointer.parent))
            # An earlier run in a folder above could have forged both ends. So that folder is
            # never the answer, and neither is anything that is not plainly a repository.
            shared = own.parent.parent
            plain = shared.name.endswith((".git", ".bare")) and (shared / "objects").is_dir()
            plain = plain and not within(str(pointer), str(shared))
            if outside and plain and own.parent.name == "worktrees" and (own / "gitdir").is_file():
                back = (own / (own / "gitdir").read_text().strip()).resolve()
                return str(shared) if back == pointer else None
    return None
