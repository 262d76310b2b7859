"""Starting a sandbox's files from layers: an image's root, or a snapshot's /tmp and home.

A layer may hold anything, and init still has its capabilities here. So no link in one is followed,
and nothing in one is run or imported.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from contextlib import suppress

from oxios_sandbox import layout, linux
from oxios_sandbox.inside import mounts

# Where the layers are put together, in layout.CLOSED.
_MERGED = "merged"
_OPENED = "opened"


def start_from(lower: list[str], own: str) -> None:
    os.mkdir(_MERGED)
    layers = [layout.HOST + path for path in lower]
    if own:
        # The upper folder may be taken over from an earlier sandbox, and the other cannot be.
        upper, work = (f"{layout.HOST}{own}/{name}" for name in ("upper", os.urandom(4).hex()))
        with suppress(FileExistsError):
            os.mkdir(upper)
            os.chmod(upper, 0o755)
        os.mkdir(work)
        # Volatile, or its end would wait for the whole disk to be written out.
        mounts.merge(layers, _MERGED, upper, work, "volatile")
    else:
        mounts.merge([*layers, layout.EMPTY], _MERGED)
    _fill_scratch("tmp", "tmp", (layout.TMP, "/tmp"))
    _fill_scratch("home", layout.HOME[1:], (layout.HOME,))
    if own:
        _enter(_MERGED, (*layout.OWN, "/tmp"))


def open_root(top: str, lower: list[str]) -> None:
    """Makes a folder of the scratch space the root. All that the old one has stays as it is."""
    os.mkdir(upper := f"{layout.SCRATCH}/root", 0o755)
    os.mkdir(_OPENED)
    if lower:
        os.mkdir(work := f"{upper}-work")
        mounts.merge([layout.HOST + path for path in lower], _OPENED, upper, work)
    else:
        mounts.show(upper, _OPENED)
    _enter(_OPENED, [top + name for name in os.listdir(top)])


def _fill_scratch(name: str, in_layer: str, places: tuple[str, ...]) -> None:
    """What the layers hold there shows through, and the writes go to scratch space as ever."""
    try:
        folder = linux.open_exact(f"{_MERGED}/{in_layer}", os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return
    with os.scandir(folder) as entries:
        empty = next(entries, None) is None
    os.close(folder)
    if not empty:
        upper = f"{layout.SCRATCH}/{name}"
        os.mkdir(work := f"{upper}-work")
        mounts.merge([f"{_MERGED}/{in_layer}"], places[0], upper, work)
        for place in places[1:]:
            mounts.show(places[0], place)


def _enter(root: str, kept: Sequence[str]) -> None:
    """Changes the root, keeping these of its entries. The old one goes with the host's files."""
    # All are copied first, so that none holds a copy of another.
    trees = {path: mounts.copy_of(path, 0, os.O_NOFOLLOW) for path in kept}
    for path, tree in trees.items():
        with suppress(FileNotFoundError, IsADirectoryError):
            os.unlink(root + path)
        if os.path.islink(path):
            os.symlink(os.readlink(path), root + path)
        mounts.attach(tree, root + path, create=True)
    linux.syscall("pivot_root", root.encode(), f"{root}{layout.HOST}/proc".encode())
    os.chdir(layout.CLOSED)


def pin(folder: str) -> None:
    """Keeps a folder of the image from being renamed, as `mounts.pin` does in a granted one."""
    mounts.hide(_MERGED + folder)


def cover(path: str, content: str, keep: bool, first: bool = False) -> None:
    """Shows a file of ours at `path`, outside the sandbox's layer. `keep` adds the image's.

    With `first`, our lines come before the image's, and so win over them.
    """
    before = b""
    with suppress(OSError):
        handle = linux.open_exact(path, os.O_RDONLY | os.O_NONBLOCK)
        with open(handle, "rb") as file:
            before = file.read(1 << 20) if keep and stat.S_ISREG(os.fstat(handle).st_mode) else b""
    with open(name := os.path.basename(path), "xb") as file:
        before += b"\n" * bool(before and before[-1:] != b"\n")
        file.write(content.encode() + before if first else before + content.encode())
    mounts.attach(mounts.copy_of(name, mounts.READ_ONLY), path, create=True)
