"""Mounting, by descriptor: what was opened is what gets mounted, and no link is followed."""

from __future__ import annotations

import errno
import os
import stat
import struct
from collections.abc import Sequence
from contextlib import suppress

from oxios_sandbox import linux
from oxios_sandbox.inside.steps import step
from oxios_sandbox.layout import EMPTY, HOST, PINS

READ_ONLY, NO_SUID, NO_DEV, NO_EXEC = 1, 2, 4, 8
REMOUNT, BIND, RECURSIVE, PRIVATE = 0x20, 0x1000, 0x4000, 0x40000
SLAVE, SHARED = 0x80000, 0x100000
_AT_EMPTY_PATH, _AT_RECURSIVE = 0x1000, 0x8000
_OPEN_TREE_CLONE = 1
_MOVE_BY_DESCRIPTORS = 0x4 | 0x40
_DETACH = 2
# What a hidden file looks like: a link to a device that cannot be opened, or an empty file.
HIDDEN = f"{os.path.dirname(EMPTY)}/hidden"
HIDDEN_LINK = f"{HIDDEN}-link"
EMPTY_FILE = f"{EMPTY}-file"


def mount(kind: str, target: str, flags: int, options: str = "") -> None:
    name = kind.encode()
    linux.checked(linux.libc.mount(name, os.fsencode(target), name, flags, options.encode()))


def detach(target: str) -> None:
    linux.checked(linux.libc.umount2(os.fsencode(target), _DETACH))


def copy_of(path: str, attributes: int, flags: int = 0, *, linked: bool = False) -> int:
    """A detached copy of the tree at `path`, with the attributes set all the way down.

    Only a `linked` one can get what is later mounted on the original.
    """
    source = linux.open_exact(path, os.O_PATH | flags)
    try:
        whole = _AT_EMPTY_PATH | _AT_RECURSIVE
        tree = linux.syscall("open_tree", source, b"", whole | _OPEN_TREE_CLONE | os.O_CLOEXEC)
    finally:
        os.close(source)
    if not linked:
        change = struct.pack("QQQQ", attributes, 0, PRIVATE, 0)
        linux.syscall("mount_setattr", tree, b"", whole, change, len(change))
    return tree


def attach(tree: int, path: str, *, create: bool = False) -> None:
    """Mounts a detached tree on `path`. If that is a link, on the link itself."""
    try:
        target = linux.open_exact(path, os.O_PATH | os.O_NOFOLLOW)
    except FileNotFoundError:
        if not create:
            raise
        target = make(path, folder=stat.S_ISDIR(os.fstat(tree).st_mode))
    linux.syscall("move_mount", tree, b"", target, b"", _MOVE_BY_DESCRIPTORS)
    os.close(target)
    os.close(tree)


def make(path: str, *, folder: bool = True) -> int:
    """Opens a mount point, making it and the folders above it as needed."""
    with suppress(FileNotFoundError):
        return linux.open_exact(path, os.O_PATH)
    above, name = os.path.split(path)
    parent = make(above)
    try:
        # In a shared /tmp, another sandbox may have just made it.
        with suppress(FileExistsError):
            if folder:
                os.mkdir(name, 0o755, dir_fd=parent)
            else:
                os.mknod(name, 0o644, dir_fd=parent)
        return linux.open_exact(name, os.O_PATH, beneath=parent)
    finally:
        os.close(parent)


def bind(source: str, target: str, writable: bool) -> None:
    attributes = NO_SUID | NO_DEV | (0 if writable else READ_ONLY)
    attach(copy_of(HOST + source, attributes), target, create=True)


def bind_trusted(source: str, target: str, attributes: int) -> None:
    """By name, which is a third of the work. Only for the system's own paths, and ours."""
    folder = os.path.isdir(source)
    try:
        os.mkdir(target) if folder else os.mknod(target)
    except FileNotFoundError:
        os.close(make(target, folder=folder))
    name, change = os.fsencode(target), struct.pack("QQQQ", attributes, 0, 0, 0)
    linux.checked(linux.libc.mount(os.fsencode(source), name, None, BIND | RECURSIVE, None))
    linux.syscall("mount_setattr", linux.AT_FDCWD, name, _AT_RECURSIVE, change, len(change))


def show(source: str, target: str) -> None:
    """Mounts one of our own files or folders elsewhere, with the attributes that it has."""
    linux.checked(linux.libc.mount(source.encode(), target.encode(), None, BIND, None))


def show_too(target: str, source: str, root: str) -> None:
    """Shows a granted path at a second place, with its masks: also those that come later.

    `root` is the mount that holds it.
    """
    top = linux.open_exact(root, os.O_PATH)
    mount("", f"/proc/self/fd/{top}", RECURSIVE | SHARED)
    os.close(top)
    attach(copy_of(source, 0, linked=True), target)
    # Or a mount inside this one would also cover the first place, where the masks are kept up.
    top = linux.open_exact(target, os.O_PATH)
    mount("", f"/proc/self/fd/{top}", RECURSIVE | SLAVE)
    os.close(top)


def overlay(folder: str, target: str, upper: str, work: str, planned: tuple[int, ...]) -> None:
    """`planned` is the folder's mode, inode and device, which the overlay does not show."""
    with step(f"overlay {folder}", on_host=True):
        lower = linux.open_exact(HOST + folder, os.O_PATH)
        if os.fstat(lower)[1:3] != planned[1:]:
            raise OSError(errno.ENOENT, "it is another folder")
    merge([lower], target, HOST + upper, HOST + work)


def merge(
    lower: Sequence[str | int], target: str, upper: str = "", work: str = "", *options: str
) -> None:
    """An overlay. With no `upper`, it is read-only. It closes the descriptors in `lower`."""
    held = [make(target)]

    def opened(path: str | int) -> str:
        # Descriptors stand in for the paths, which may hold commas and colons.
        held.append(path if isinstance(path, int) else linux.open_exact(path, os.O_PATH))
        return f"/proc/self/fd/{held[-1]}"

    try:
        options += ("userxattr,index=off", f"lowerdir={':'.join(map(opened, lower))}")
        if upper:
            options += (f"upperdir={opened(upper)}", f"workdir={opened(work)}")
        mount("overlay", f"/proc/self/fd/{held[0]}", NO_SUID | NO_DEV, ",".join(options))
    finally:
        for fd in held:
            os.close(fd)


def hide(path: str, tracked: bool = False) -> None:
    """A folder becomes empty. A file becomes a link to a device that cannot be opened.

    So reading it fails, programs that look for an optional file pass it over, and cp and tar
    take it for a link. Git would commit that link in the place of a file that it
    tracks, so such a file becomes empty instead.
    """
    is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
    cover = EMPTY if is_folder else EMPTY_FILE if tracked else HIDDEN_LINK
    attach(copy_of(cover, READ_ONLY | NO_SUID | NO_DEV, os.O_NOFOLLOW), path)


def protect(path: str) -> None:
    attach(copy_of(path, READ_ONLY), path)


def pin(root: str, paths: list[str]) -> None:
    """Keeps `paths`, deepest first, from being renamed or removed.

    Linux refuses both for anything that is a mount point anywhere in the namespace. The pins go on
    a copy of the tree that is out of the guest's reach, so it meets no new mount boundary, where
    rename and link would fail.
    """
    attach(copy_of(root, 0), PINS)
    for path in paths:
        hide(PINS + path[len(root) :])
