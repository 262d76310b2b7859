"""open and truncate."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import stat
from functools import partial

from oxios_sandbox import linux
from oxios_sandbox.inside.notification import failure
from oxios_sandbox.inside.supervisor import places, repository
from oxios_sandbox.inside.supervisor.call import Call, Handlers
from oxios_sandbox.inside.supervisor.places import Place, by_descriptor
from oxios_sandbox.inside.supervisor.terminals import Terminals

# open ignores every other bit, and with O_PATH all but three.
_FLAGS = 0o37777703
_WITH_PATH = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
_EXCLUSIVE = os.O_CREAT | os.O_EXCL
_CREATES = os.O_CREAT | os.O_TMPFILE & ~os.O_DIRECTORY
_CHANGES = os.O_ACCMODE | os.O_TRUNC | _CREATES
_PROC_MAGIC = 0x9FA0
# The files in /proc that a process may read about itself.
_ABOUT_ITSELF = {
    *("auxv", "cgroup", "cmdline", "comm", "environ", "fd", "limits", "maps", "mountinfo"),
    *("mounts", "smaps", "smaps_rollup", "stat", "statm", "status", "task"),
}


def _openat(
    terminals: Terminals, call: Call, folder: int, address: int, flags: int, mode: int, *_: int
) -> int | None:
    view = call.view
    flags &= _WITH_PATH if flags & os.O_PATH else _FLAGS
    only_reads_file = not flags & (os.O_ACCMODE | os.O_PATH | os.O_DIRECTORY)
    call.may_continue = view.landlock_hides or not only_reads_file
    text = call.text(address)
    follow = not (flags & os.O_NOFOLLOW or flags & _EXCLUSIVE == _EXCLUSIVE)
    place = places.find(call, folder, text, follow=follow)
    if text.endswith("/"):
        if flags & os.O_CREAT:
            raise failure(errno.EISDIR)
        flags |= os.O_DIRECTORY
    if flags & os.O_PATH and not place.moved:
        return None
    # Linux cannot hand over a descriptor that is only a path.
    flags &= ~os.O_PATH
    if (terminal := terminals.open(call, place.path, flags)) is not None:
        return call.give(terminal, flags)
    if flags & _CHANGES and view.may_write(place.path):
        needed = place.needs_init(view) or not call.may_continue
        return _open(call, place, flags, mode) if needed else None
    if flags & (os.O_ACCMODE | os.O_TRUNC) or flags & _EXCLUSIVE == _EXCLUSIVE:
        return None
    if flags & os.O_CREAT and not os.path.lexists(place.path):
        return None
    return _read(call, place, flags & ~_CREATES)


def _read(call: Call, place: Place, flags: int) -> int | None:
    view, path = call.view, place.path
    if view.hides(path):
        return _open(call, places.stand_in(call, place), flags)
    if path in view.indexes and not flags & os.O_NOFOLLOW:
        place = repository.to_read(call, place)
    if path in view.readable or (place.handle is not None and _is_nameless(place.handle, path)):
        needed = place.moved or path in view.with_hidden or not call.may_continue
        return _open(call, place, flags) if needed else None
    if path.startswith("/proc/") and _is_about_itself(call, path):
        return _open(call, place, flags)
    if places.looks_absent(view, path) or not os.path.lexists(path):
        raise failure(errno.ENOENT)
    return None


def _truncate(call: Call, address: int, length: int, *_: int) -> int | None:
    """Never continues, since Landlock covers it only from ABI 3."""
    place = places.find(call, linux.AT_FDCWD, call.text(address))
    handle = place.pin(call)
    if not call.view.may_write(place.path):
        return None
    os.truncate(by_descriptor(handle), length)
    return 0


def _is_nameless(handle: int, path: str) -> bool:
    return path.startswith("pipe:") or (path.startswith("/memfd:") and not os.fstat(handle)[3])


def _is_about_itself(call: Call, path: str) -> bool:
    owner, *names = path.split("/")[2:]
    names = names[2:] if len(names) == 3 and names[0] == "task" else names
    return owner == str(call.process) and len(names) == 1 and names[0] in _ABOUT_ITSELF


def _open(call: Call, place: Place, flags: int, mode: int = 0) -> int:
    ours = flags | os.O_NOCTTY | os.O_NONBLOCK
    if _would_wait(place, flags):
        fifo = by_descriptor(place.pin(call))
        ours &= ~(os.O_NONBLOCK | os.O_NOFOLLOW | os.O_CREAT)
        return call.finish_in_child(lambda: os.open(fifo, ours), lambda fd: call.give(fd, flags))
    if place.handle is not None:
        fd = call.hold(os.open(by_descriptor(place.handle), ours & ~_CREATES))
    elif flags & _CREATES:
        with call.umask():
            fd = call.hold(linux.open_exact(place.path, ours, mode=mode & 0o7777))
    else:
        fd = call.hold(linux.open_exact(place.path, ours))
    # Were a second /proc mounted inside the grant, init would be opening its own memory.
    if not place.path.startswith("/proc/") and _is_in_proc(fd):
        raise failure(errno.EACCES)
    if not flags & os.O_NONBLOCK:
        fcntl.fcntl(fd, fcntl.F_SETFL, flags & ~os.O_ASYNC)
    return call.give(fd, flags)


def _would_wait(place: Place, flags: int) -> bool:
    """Opening one end of a named pipe waits for the other."""
    if flags & (os.O_NONBLOCK | os.O_RDWR | os.O_EXCL) or place.path.startswith("pipe:"):
        return False
    try:
        found = os.lstat(place.path) if place.handle is None else os.fstat(place.handle)
    except OSError:
        return False
    return stat.S_ISFIFO(found.st_mode)


def _is_in_proc(fd: int) -> bool:
    facts = (ctypes.c_long * 16)()
    linux.checked(linux.libc.fstatfs(fd, facts))
    return bool(facts[0] == _PROC_MAGIC)


def handlers(terminals: Terminals) -> Handlers:
    return {"openat": partial(_openat, terminals), "truncate": _truncate}
