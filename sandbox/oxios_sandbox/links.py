"""Resolves a path whose links a guest may have made."""

from __future__ import annotations

import os

MAX_LINKS = 40


def resolved(path: str, passed: list[str] | None = None) -> str:
    """Like `realpath`, which a long chain of links overflows. The path need not exist.

    Empty past Linux's own limit, and through /proc, where each process sees other links.
    The links on the way are added to `passed`.
    """
    here, pending, links = "", path.split("/")[::-1], 0
    while pending:
        if (name := pending.pop()) in ("", ".", ".."):
            here = here.rpartition("/")[0] if name == ".." else here
            continue
        if (step := f"{here}/{name}") == "/proc" or links > MAX_LINKS:
            return ""
        try:
            target = os.readlink(step)
        except OSError:
            here = step
            continue
        if passed is not None:
            passed.append(step)
        pending += target.split("/")[::-1]
        here, links = "" if target.startswith("/") else here, links + 1
    return here or "/"
