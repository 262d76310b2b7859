"""Follows what leads from a working tree to its git folder, and back."""

from __future__ import annotations

import os
import posixpath
from contextlib import suppress

from oxios_sandbox.git import config
from oxios_sandbox.git.disk import MAX_SETTINGS_BYTES, content_of
from oxios_sandbox.links import resolved


def path_in(content: bytes, folder: str) -> str:
    """The real path that a one-line file in `folder` names, or nothing."""
    text = os.fsdecode(content.rstrip(b"\r\n"))
    if not text or "\0" in text or len(text) > 4096:
        return ""
    return resolved(posixpath.join(folder, text))


def git_folder(entry: str) -> str:
    """Where a `.git` leads, be it a folder, a link or a file."""
    if (content := content_of(entry)).startswith(b"gitdir: "):
        return path_in(content.removeprefix(b"gitdir: "), posixpath.dirname(entry))
    return resolved(entry)


def common_folder(folder: str) -> str:
    return path_in(content_of(f"{folder}/commondir"), folder) or folder


def settings_in(path: str) -> config.Settings:
    return settings_of(content_of(path, MAX_SETTINGS_BYTES))


def settings_of(content: bytes) -> config.Settings:
    """Git takes none from a file that it cannot read to the end."""
    with suppress(ValueError):
        return config.parse(content)
    return {}


def working_tree(folder: str) -> str:
    """The one that a git folder says is its own. Nothing for a bare repository."""
    if content_of(f"{folder}/commondir"):
        return posixpath.dirname(path_in(content_of(f"{folder}/gitdir"), folder))
    for name in ("config.worktree", "config"):
        if named := settings_in(f"{folder}/{name}").get("core.worktree"):
            return path_in(os.fsencode(named[-1]), folder)
    return posixpath.dirname(folder) if posixpath.basename(folder) == ".git" else ""


def hash_bytes(folder: str) -> int:
    named = settings_in(f"{common_folder(folder)}/config").get("extensions.objectformat", ())
    return 32 if "sha256" in named[-1:] else 20
