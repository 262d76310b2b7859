"""The sandbox's root: first what every sandbox has, then the operations of one grant's plan."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from oxios_sandbox import cgroup, layout, linux
from oxios_sandbox.inside import home, image, kept_home, mounts
from oxios_sandbox.inside.mounts import NO_DEV, NO_EXEC, NO_SUID, READ_ONLY
from oxios_sandbox.inside.steps import step

# Real root may read these with no privilege, and they describe the whole machine.
_ROOT_ONLY = ("slabinfo", "vmallocinfo", "timer_list", "pagetypeinfo", "kpageflags", "kpagecount")
_SCRATCH = layout.SCRATCH
# Where each of its folders is shown. A grant can lie beneath the first place, or cover it.
_SCRATCH_FOLDERS = {"tmp": ("/tmp", layout.TMP), "shm": ("/dev/shm",), "home": (layout.HOME,)}
CGROUPS = "/sys/fs/cgroup"
_CGROUP_COVER = "cgroup"
_NEW_CGROUP_NAMESPACE = 0x2000000
# The JVM ignores cgroup v1 unless all of these are mounted.
_V1 = ("memory", "cpu", "cpuacct", "cpuset")


def survey() -> list[tuple[str, str, bool]]:
    """(path, what it resolves to, whether to show it as a link) for the system's paths."""
    paths = layout.system_paths()
    inside = tuple(f"{path}/" for path in paths if not os.path.islink(path))
    real = {path: os.path.realpath(path) for path in paths}
    return [(p, real[p], os.path.islink(p) and real[p].startswith(inside)) for p in paths]


def secret_in_proc(real_root: bool) -> list[str]:
    paths = (f"/proc/{name}" for name in ("keys", *(_ROOT_ONLY if real_root else ())))
    return list(filter(os.path.exists, paths))


def build(system: list[tuple[str, str, bool]], secrets: list[str], *, users: bool) -> None:
    """Ends up in layout.CLOSED. With `users`, the scratch space is open to every one."""
    with step("make a private root"):
        mounts.mount("", "/", mounts.RECURSIVE | mounts.PRIVATE)
        # Any folder will do: the pivot takes the new root away from it again.
        mounts.mount("tmpfs", "/dev", NO_SUID | NO_DEV, "mode=755")
        os.makedirs(f"/dev{layout.HOST}")
        linux.syscall("pivot_root", b"/dev", f"/dev{layout.HOST}".encode())
        for folder in ("/proc", "/etc", "/dev", "/dev/pts", "/sys", layout.EMPTY, layout.CLOSED):
            os.mkdir(folder)
        os.chdir(layout.CLOSED)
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
        _make_scratch(users)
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


def _show_device(path: str, number: int) -> None:
    tree = mounts.copy_of(layout.HOST + path, READ_ONLY | NO_SUID | NO_EXEC)
    status = os.fstat(tree)
    if not stat.S_ISCHR(status.st_mode) or status.st_rdev != number:
        raise OSError(errno.ENODEV, "it has just been replaced")
    mounts.attach(tree, path, create=True)


def _open_proc(top: str) -> None:
    """Init's folder, and all that is no process's, stay read-only."""
    for entry in os.scandir(top):
        if not entry.is_symlink():
            mounts.protect(entry.path)
    mounts.mount("", top, mounts.REMOUNT | NO_SUID | NO_DEV | NO_EXEC)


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


def _supply(path: str, content: str) -> None:
    """Like `put`, among a layer's files: it follows no link, and keeps what is there."""
    with suppress(OSError):
        parent = mounts.make(os.path.dirname(path))
        try:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(os.path.basename(path), flags, 0o644, dir_fd=parent), "wb") as file:
                file.write(content.encode("latin-1"))
        finally:
            os.close(parent)


def _stand_in(path: str, ours: str) -> None:
    """Shows a file of ours in place of one that may have gone since it was planned."""
    with suppress(OSError):
        mounts.attach(mounts.copy_of(ours, READ_ONLY | NO_SUID | NO_DEV), path)


def _carry(name: str, prefix: str, left_out: dict[str, bytes | None], source: int) -> None:
    # Only a launcher with the file tools has loaded it.
    from oxios_sandbox.inside.carry import carry

    carry(source, f"{_SCRATCH}/{name}", prefix, left_out)
    os.close(source)


def _share_tmp(path: str, throwaway: bool, tree: int) -> None:
    mounts.attach(tree, layout.TMP)
    if throwaway and not _layer(layout.TMP):
        mounts.protect(layout.TMP)
    mounts.show(layout.TMP, path)


def lend_tmp(size: int) -> int:
    """A detached mount of this sandbox's /tmp, for another to share."""
    if os.path.ismount(layout.HOST):
        _resize_scratch(size)
        finish()
    return mounts.copy_of(f"{_SCRATCH}/tmp", 0)


def _place(path: str, is_folder: bool = True) -> None:
    os.close(mounts.make(path, folder=is_folder))


def _frame(path: str) -> None:
    """Makes a folder in the scratch space part of the root, so that it ends up read-only.

    Otherwise a write beside a folder granted under /tmp would seem to work, and vanish.
    """
    source = f"{layout.PRIVATE}/frames{path}"
    os.makedirs(source)
    mounts.attach(mounts.copy_of(source, 0), path, create=True)


def _make_scratch(users: bool) -> None:
    os.mkdir(_SCRATCH)
    mounts.mount("tmpfs", _SCRATCH, NO_SUID | NO_DEV, "mode=755")
    for name, targets in _SCRATCH_FOLDERS.items():
        os.mkdir(f"{_SCRATCH}/{name}", 0o700)
        if users:
            os.chmod(f"{_SCRATCH}/{name}", 0o755 if name == "home" else 0o1777)
        for target in targets:
            os.mkdir(target)
            mounts.show(f"{_SCRATCH}/{name}", target)


def _resize_scratch(size: int) -> None:
    options = f"size={max(size, 4096)},nr_inodes={max(size // 4096, 1024)}"
    mounts.mount("", _SCRATCH, mounts.REMOUNT | NO_SUID | NO_DEV, options)


def _new_place() -> str:
    return f"{_SCRATCH}/{len(os.listdir(_SCRATCH))}"


def _layer(path: str) -> bool:
    """Sends the writes to a read-only path to scratch space. False if it stays read-only."""
    place = _new_place()
    try:
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb") as original, open(place, "xb") as copy:
                copy.write(original.read(1 << 16))
            mounts.attach(mounts.copy_of(place, 0), path)
        else:
            for folder in (place, f"{place}/upper", f"{place}/work"):
                os.mkdir(folder, 0o755)
            mounts.merge([path], path, f"{place}/upper", f"{place}/work")
    except OSError:
        return False
    return True


def _cover(folder: str, shared: list[tuple[str, bool]]) -> bool:
    """Covers a folder with an empty one, through which the `shared` entries still show."""
    paths = [(f"{folder}/{name}", 0 if writable else mounts.READ_ONLY) for name, writable in shared]
    trees = [(mounts.copy_of(path, attributes, os.O_NOFOLLOW), path) for path, attributes in paths]
    os.mkdir(place := _new_place(), 0o755)
    mounts.attach(mounts.copy_of(place, 0), folder)
    for tree, path in trees:
        mounts.attach(tree, path, create=True)
    return True


def show_memory_limit(folders: dict[str, str], groups: cgroup.Groups, memory_bytes: int) -> bool:
    """Shows the limit under /sys/fs/cgroup, where the JVM, Node and .NET look for it.

    A v2 memory cgroup is shown as it is, read-only. Any other is covered with plain files that hold
    the limit: the mounts beneath them are there only because the JVM looks for them in mountinfo.

    `folders` are the launcher's cgroups, and `groups` the sandbox's. Call it once the limits are
    set, since a cgroup namespace may not change its own. False if this host allows none.
    """
    if linux.libc.unshare(_NEW_CGROUP_NAMESPACE):
        return False
    own, version = groups.get("memory", ("", 0))
    if version == 2:
        _mount_cgroup(own, CGROUPS)
        return True
    if "memory" in folders:
        sources = {f"/{name}": folders[name] for name in _V1 if name in folders}
        limits = ("limit", "soft_limit", "memsw.limit")
        files = {f"memory/memory.{name}_in_bytes": memory_bytes for name in limits}
    else:
        sources = {"": folders[""]} if "" in folders else {}
        files = {"memory.max": memory_bytes, "memory.high": memory_bytes, "memory.swap.max": 0}
    for name, value in files.items():
        put(f"{_CGROUP_COVER}/{name}", f"{value}\n")
    inner = {os.path.dirname(folder): folder for folder in cgroup.folders(groups)}
    for below, source in sources.items():
        # It may be covered on the host, or gone since the launcher started.
        if os.path.exists(f"{layout.HOST}{source}/cgroup.procs"):
            _mount_cgroup(
                inner.get(source.removesuffix(f"/{cgroup.LEAF}"), source), CGROUPS + below
            )
            os.makedirs(_CGROUP_COVER + below, exist_ok=True)
    mounts.attach(mounts.copy_of(_CGROUP_COVER, READ_ONLY), CGROUPS, create=True)
    return True


def _mount_cgroup(folder: str, target: str) -> None:
    mounts.bind_trusted(layout.HOST + folder, target, READ_ONLY | NO_SUID | NO_DEV | NO_EXEC)


OPERATIONS: dict[str, Callable[..., bool | None]] = {
    "size the scratch space to": _resize_scratch,
    "write": put,
    "supply": _supply,
    "stand in for": _stand_in,
    "carry over": _carry,
    "share": _share_tmp,
    "start from": image.start_from,
    "cover": image.cover,
    "pin": image.pin,
    "open": image.open_root,
    "make a home for": home.make,
    "furnish": kept_home.furnish,
    "make a place at": _place,
    "mount a folder at": mounts.show_too,
    "frame": _frame,
    "make": _place,
    "link": link,
    "mount": mounts.bind,
    "show the device": _show_device,
    "let guests write in": _open_proc,
    "overlay": mounts.overlay,
    "pin folders in": mounts.pin,
    "protect": mounts.protect,
    "hide": mounts.hide,
    "put a layer on": _layer,
    "give git a copy of": _cover,
}
_ON_HOST = ("mount", "pin folders in", "protect", "hide", "give git a copy of")


def apply(operations: list[list[Any]], fds: Sequence[int] = ()) -> list[str]:
    """Returns the paths that now lead to the scratch space, for Landlock to make writable."""
    writable, given = [], iter(fds)
    for name, *arguments in operations:
        if name in ("carry over", "share"):
            arguments.append(next(given))
        subject = "its layers" if name == "start from" else arguments[0]
        with step(f"{name} {subject}", on_host=name in _ON_HOST):
            if OPERATIONS[name](*arguments):
                writable.append(arguments[0])
    return writable


def finish() -> None:
    with step("let go of the host's files"):
        mounts.detach(layout.HOST)
        # The file system that holds ours. It is the root too, unless another has taken its place.
        ours = layout.PRIVATE if os.path.ismount(layout.PRIVATE) else "/"
        mounts.mount("", ours, mounts.REMOUNT | READ_ONLY | NO_SUID | NO_DEV)


def close() -> int:
    """Leaves layout.CLOSED for good, and returns the only way back in."""
    closed = os.open(".", os.O_PATH)
    mounts.show(layout.EMPTY, layout.CLOSED)
    os.chdir("/")
    return closed
