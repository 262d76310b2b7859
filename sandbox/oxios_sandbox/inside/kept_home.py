"""Points a kept home at the settings and caches that each sandbox is given in its private one.

The kept home gets symbolic links to there, so every run sees its own files through the same links,
however many run at once. Only the policy's defaults are written into it.

Init still has its capabilities here, and the home may hold anything. So no link is followed, and
nothing is replaced: what a guest has put in a link's place stays, as its own setting.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

from oxios_sandbox import layout
from oxios_sandbox.inside import mounts

# Not a link, so that `git config --global` has a file that lasts.
_GIT_SETTINGS = ".gitconfig"
# It has an entry for each cache that was ever linked, with % for each slash.
_CACHES = ".oxios/caches"
_MAX_CACHES = 256


def furnish(
    home: str, defaults: Sequence[tuple[str, str]], names: Sequence[tuple[str, bool]]
) -> None:
    """`names` are the paths in the private home, each with whether it is a cache."""
    files = dict(defaults)
    included = f"[include]\n\tpath = {layout.HOME}/{_GIT_SETTINGS}\n"
    files[_GIT_SETTINGS] = included + files.get(_GIT_SETTINGS, "")
    for name, content in files.items():
        with suppress(OSError), _beside(f"{home}/{name}") as (folder, leaf):
            fd = os.open(leaf, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
            with open(fd, "wb") as file:
                file.write(content.encode("latin-1"))
    for name, is_cache in names:
        if name != _GIT_SETTINGS:
            _link(f"{home}/{name}", name)
        if is_cache:
            _link(f"{home}/{_CACHES}/{name.replace('/', '%')}", name)
    # A program could not make a folder where a link leads nowhere.
    for name in _caches_of(home):
        with suppress(OSError):
            os.close(mounts.make(f"{layout.HOME}/{name}"))


def _link(path: str, name: str) -> None:
    with suppress(OSError), _beside(path) as (folder, leaf):
        os.symlink(f"{layout.HOME}/{name}", leaf, dir_fd=folder)


def _caches_of(home: str) -> list[str]:
    with suppress(OSError), _beside(f"{home}/{_CACHES}") as (folder, leaf):
        fd = os.open(leaf, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            with os.scandir(fd) as entries:
                paths = [entry.name.split("%") for entry in islice(entries, _MAX_CACHES)]
        finally:
            os.close(fd)
        return ["/".join(path) for path in paths if not {"", ".", ".."}.intersection(path)]
    return []


@contextmanager
def _beside(path: str) -> Iterator[tuple[int, str]]:
    """The folder above a path, which is made if need be, and the name in it."""
    above, leaf = os.path.split(path)
    folder = mounts.make(above)
    try:
        yield folder, leaf
    finally:
        os.close(folder)
