"""The calls that only look a path up: stat and its kin, chdir and execve.

They are here so that they agree with open about the private folders and what is out of sight.
Nothing rests on that, and any of them may continue.
"""

from __future__ import annotations

import ctypes
import errno
import os
from functools import partial

from oxios_sandbox import linux
from oxios_sandbox.inside.notification import Declined, failure
from oxios_sandbox.inside.supervisor import places, restart
from oxios_sandbox.inside.supervisor.call import Call, Handlers
from oxios_sandbox.inside.supervisor.forms import NO_FOLLOW, as_int
from oxios_sandbox.inside.supervisor.places import Place
from oxios_sandbox.linux import AT_FDCWD

_STAT_BYTES = {"x86_64": 144, "aarch64": 128}.get(linux.MACHINE, 0)
_STATX_BYTES, _STATFS_BYTES, _MAX_BYTES = 256, 120, 1 << 16
_MAX_ARGUMENTS = 1024
# Stands for the buffer among a call's arguments.
_OUT = None


def _elsewhere(call: Call, folder: int, address: int, flags: int) -> Place:
    """Where a path leads for the guest, if Linux would look in another place. Else declines."""
    call.may_continue = True
    view, text = call.view, call.text(address)
    plain = not text.startswith("/") or text in view.readable
    if plain and view.hidden_names.isdisjoint(text.split("/")):
        raise Declined
    place = places.find(call, folder, text, follow=not flags & NO_FOLLOW)
    if view.hides(place.path):
        return places.stand_in(call, place)
    if places.looks_absent(view, place.path):
        raise failure(errno.ENOENT)
    if not place.moved:
        raise Declined
    if text.endswith("/"):
        place.pin(call, os.O_DIRECTORY)
    return place


def _path(call: Call, folder: int, address: int, flags: int) -> bytes:
    """The same, for a call of our own that does not follow a link at the end."""
    above, name = os.path.split(_elsewhere(call, folder, address, flags).path)
    return os.fsencode(f"{places.by_descriptor(Place(above).pin(call))}/{name}")


def _fill(call: Call, name: str, to: int, size: int, *given: int | bytes | None) -> int:
    """Makes a call that fills a buffer, and copies that to the guest."""
    buffer = ctypes.create_string_buffer(size)
    arguments = [ctypes.addressof(buffer) if each is _OUT else each for each in given]
    arguments += [0] * (5 - len(arguments))
    result = linux.checked(linux.libc.syscall(call.numbers[name], *arguments))
    # Those that return no length fill all of it.
    if data := buffer.raw[: size if "stat" in name else result]:
        call.check()
        call.write(to, data)
    return result


def _newfstatat(call: Call, folder: int, address: int, to: int, flags: int, *_: int) -> int:
    path = _path(call, folder, address, flags)
    return _fill(call, "newfstatat", to, _STAT_BYTES, AT_FDCWD, path, _OUT, NO_FOLLOW)


def _statx(call: Call, folder: int, address: int, flags: int, mask: int, to: int, *_: int) -> int:
    path = _path(call, folder, address, flags)
    return _fill(call, "statx", to, _STATX_BYTES, AT_FDCWD, path, NO_FOLLOW, mask, _OUT)


def _statfs(call: Call, address: int, to: int, *_: int) -> int:
    return _fill(call, "statfs", to, _STATFS_BYTES, _path(call, AT_FDCWD, address, 0), _OUT)


def _faccessat2(call: Call, folder: int, address: int, mode: int, flags: int, *_: int) -> int:
    path = places.by_descriptor(_elsewhere(call, folder, address, flags).pin(call)).encode()
    return linux.checked(linux.libc.access(path, as_int(mode)))


def _readlinkat(call: Call, folder: int, address: int, to: int, size: int, *_: int) -> int:
    path, size = _path(call, folder, address, NO_FOLLOW), min(as_int(size), _MAX_BYTES)
    return _fill(call, "readlinkat", to, size, AT_FDCWD, path, _OUT, size)


def _getxattr(call: Call, address: int, name: int, to: int, size: int, *_: int, flags: int) -> int:
    path, size = _path(call, AT_FDCWD, address, flags), min(size, _MAX_BYTES)
    return _fill(call, "lgetxattr", to, size, path, os.fsencode(call.text(name)), _OUT, size)


def _listxattr(call: Call, address: int, to: int, size: int, *_: int, flags: int) -> int:
    path, size = _path(call, AT_FDCWD, address, flags), min(size, _MAX_BYTES)
    return _fill(call, "llistxattr", to, size, path, _OUT, size)


def _chdir(call: Call, address: int, *_: int) -> None:
    restart.with_path(call, _elsewhere(call, AT_FDCWD, address, 0).path)


def _execve(call: Call, address: int, argv: int, *_: int) -> None:
    call.may_continue = True
    view, text = call.view, call.text(address)
    place = places.find(call, AT_FDCWD, text)
    if places.looks_absent(view, place.path):
        raise failure(errno.ENOENT)
    # Linux would look on the host for an interpreter such as /tmp/venv/bin/python.
    words = _interpreter(place.pin(call)) if place.path in view.scratch else []
    if words and (found := places.find(call, AT_FDCWD, words[0])).moved:
        restart.with_path(call, found.path, [*words, text], _pointers(call, argv)[1:])
    elif place.moved:
        # A script may go by the name of the link that it was run as.
        link = places.find(call, AT_FDCWD, text, follow=False).path
        restart.with_path(call, link if os.path.realpath(link) == place.path else place.path)


def _interpreter(handle: int) -> list[str]:
    """The words after a script's #!, as Linux splits them."""
    path = places.by_descriptor(handle)
    if not (os.path.isfile(path) and os.access(path, os.R_OK | os.X_OK)):
        return []
    with open(path, "rb") as file:
        line = file.readline(256)
    return list(map(os.fsdecode, line[2:].strip().split(None, 1))) if line[:2] == b"#!" else []


def _pointers(call: Call, address: int) -> list[int]:
    data = call.read(address, 8 * (_MAX_ARGUMENTS + 1))
    found = memoryview(data[: len(data) // 8 * 8]).cast("Q").tolist()
    if 0 not in found:
        raise failure(errno.E2BIG)
    return found[: found.index(0)]


HANDLERS: Handlers = {
    "newfstatat": _newfstatat,
    "statx": _statx,
    "statfs": _statfs,
    "faccessat2": _faccessat2,
    "readlinkat": _readlinkat,
    "getxattr": partial(_getxattr, flags=0),
    "lgetxattr": partial(_getxattr, flags=NO_FOLLOW),
    "listxattr": partial(_listxattr, flags=0),
    "llistxattr": partial(_listxattr, flags=NO_FOLLOW),
    "chdir": _chdir,
    "execve": _execve,
}
