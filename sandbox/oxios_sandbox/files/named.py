"""What a glob names when it is read as a plain path.

A walk may not come to it: it is ignored, lies behind a link, or was spelled from another folder.
To answer that there is no such file would be false.
"""

from __future__ import annotations

import posixpath
import stat
from collections.abc import Iterator
from itertools import accumulate

from oxios_policies.patterns import components, within
from oxios_sandbox.errors import BadInput, SandboxError
from oxios_sandbox.files.globs import Globs
from oxios_sandbox.files.names import escape, locate, unescape
from oxios_sandbox.paths import Files, status_of
from oxios_sandbox.spelling import as_stored


def named_paths(
    files: Files, base: str, globs: Globs, *, follow: bool = False, max_depth: int = 0
) -> Iterator[str]:
    """Resolved paths that may be read. `follow` says whether a last link is followed."""
    for glob in globs.given:
        if glob[0] == "!" or glob.endswith("/"):
            continue
        text = unescape(glob)
        # From the folder searched, as a glob is meant; and then as any other path is.
        for start, rest in ((base, text.lstrip("/")), (files.view.workspace or base, text)):
            spelled = posixpath.normpath(posixpath.join(start, rest))
            if (real := _existing(files, spelled, follow)) is None:
                continue
            if inside := next((path for path in (spelled, real) if within(path, base)), None):
                globs.vouch_for(glob)
                names = components(inside[len(base) :])
                depth = len(names)
                if 0 < depth <= (max_depth or depth) and not _excluded(globs, names, real):
                    yield real
                break
            if text.startswith(("/", "../")):
                raise BadInput(
                    f"{glob!r} is outside {escape(base)}, the folder searched", "give it as path"
                )


def _existing(files: Files, path: str, follow: bool) -> str | None:
    folder, name = (path, "") if follow else posixpath.split(path)
    try:
        real = posixpath.join(locate(files, escape(folder)), name).rstrip("/")
        if not (files.readable(real) and status_of(real)):
            return None
        # Where case is ignored, a mask knows the name only as its folder lists it.
        return stored if files.readable(stored := as_stored(real)) else None
    except (SandboxError, ValueError):
        return None


def _excluded(globs: Globs, names: list[str], real: str) -> bool:
    *above, whole = accumulate(names, posixpath.join)
    status = status_of(real)
    return any(globs.excludes(path, True) for path in above) or globs.excludes(
        whole, status is not None and stat.S_ISDIR(status.st_mode)
    )
