"""The sandbox's root: first what every sandbox has, then the operations of one grant's plan."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from oxios_sandbox import layout, linux
from oxios_sandbox.inside import mounts, scratch
from oxios_sandbox.inside.mounts import NO_DEV, NO_EXEC, NO_SUID, READ_ONLY
from oxios_sandbox.inside.steps import step

# Real root may read these with no privilege, and they describe the whole machine.
_ROOT_ONLY = ("slabinfo", "vmallocinfo", "timer_list", "pagetypeinfo", "kpageflags", "kpagecount")


def survey() -> list[tuple[str, str, bool]]:
    """(path, what it resolves to, whether to show it as a link) for the system's paths."""
    paths = layout.system_paths()
    inside = tuple(f"{path}/" for path in paths if not os.path.islink(path))
    real = {path: os.path.realpath(path) for path in paths}
    return [(p, real[p], os.path.islink(p) and real[p].startswith(inside)) for p in paths]


def secret_in_proc(real_root: bool) -> list[str]:
    paths = (f"/proc/{name}" for name in ("keys", *(_ROOT_ONLY if real_root else ())))
    return list(filter(os.path.exists, paths))


def build(system: list[tuple[str, str, bool]], secrets: list[str]) -> None:
    with step("make a private root"):
        mounts.mount("", "/", mounts.RECURSIVE | mounts.PRIVATE)
        # Any folder will do: the pivot takes the new root away from it again.
        mounts.mount("tmpfs", "/dev", NO_SUID | NO_DEV, "mode=755")
        os.makedirs(f"/dev{layout.HOST}")
        linux.syscall("pivot_root", b"/dev", f"/dev{layout.HOST}".encode())
        os.chdir("/")
        for folder in ("/proc", "/etc", "/dev", "/dev/pts", layout.EMPTY):
            os.mkdir(folder)
        os.mkdir(os.path.dirname(layout.PINS), 0)
        os.mkdir(layout.PINS)
        os.mknod(mounts.EMPTY_FILE, 0o644)
        os.symlink(mounts.HIDDEN, mounts.HIDDEN_LINK)
    with step("mount the system's programs"):
        for path, real, as_link in system:
            if as_link:
                link(path, real)
            else:
                mounts.bind_trusted(layout.HOST + real, path, READ_ONLY | NO_SUID | NO_DEV)
    with step("mount /dev"):
        _devices()
    with step("mount the scratch space"):
        scratch.make()
    with step("mount /proc"):
        # Read-only, since many files in /proc/sys ask only whether the writer's uid is 0.
        mounts.mount("proc", "/proc", READ_ONLY | NO_SUID | NO_DEV | NO_EXEC)
        for path in secrets:
            mounts.show(mounts.HIDDEN, path)
    with step("mount /dev/pts"):
        options = "newinstance,ptmxmode=666,mode=620,max=64"
        mounts.mount("devpts", "/dev/pts", NO_SUID | NO_EXEC, options)


def _devices() -> None:
    for path in layout.DEVICES:
        if os.path.exists(layout.HOST + path):
            # A device works on a read-only mount, and its owner cannot chmod the host's node.
            mounts.bind_trusted(layout.HOST + path, path, READ_ONLY | NO_SUID)
    mounts.bind_trusted("/dev/null", mounts.HIDDEN, READ_ONLY | NO_SUID | NO_DEV)
    os.symlink("pts/ptmx", "/dev/ptmx")
    os.symlink("/proc/self/fd", "/dev/fd")
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        os.symlink(f"/proc/self/fd/{fd}", f"/dev/{name}")


def link(path: str, target: str) -> None:
    parent = mounts.make(os.path.dirname(path))
    # The system's own folders may hold it already.
    with suppress(FileExistsError):
        os.symlink(target, os.path.basename(path), dir_fd=parent)
    os.close(parent)


def put(path: str, content: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    os.write(fd, content.encode("latin-1"))
    os.close(fd)


def _folder(path: str) -> None:
    os.close(mounts.make(path))


def _frame(path: str) -> None:
    """Makes a folder in the scratch space part of the root, so that it ends up read-only.

    Otherwise a write beside a folder granted under /tmp would seem to work, and vanish.
    """
    source = f"{layout.PRIVATE}/frames{path}"
    os.makedirs(source)
    mounts.attach(mounts.copy_of(source, 0), path, create=True)


OPERATIONS: dict[str, Callable[..., bool | None]] = {
    "size the scratch space to": scratch.resize,
    "write": put,
    "frame": _frame,
    "make": _folder,
    "link": link,
    "mount": mounts.bind,
    "overlay": mounts.overlay,
    "pin folders in": mounts.pin,
    "protect": mounts.protect,
    "hide": mounts.hide,
    "put a layer on": scratch.layer,
    "give git a copy of": scratch.cover,
}
_ON_HOST = ("mount", "pin folders in", "protect", "hide", "give git a copy of")


def carry_out(operations: list[list[Any]]) -> list[str]:
    """Returns the paths that now lead to the scratch space, for Landlock to make writable."""
    writable = []
    for name, *arguments in operations:
        with step(f"{name} {arguments[0]}", on_host=name in _ON_HOST):
            if OPERATIONS[name](*arguments):
                writable.append(arguments[0])
    return writable


def finish() -> None:
    with step("let go of the host's files"):
        mounts.detach(layout.HOST)
        mounts.mount("", "/", mounts.REMOUNT | READ_ONLY | NO_SUID | NO_DEV)
