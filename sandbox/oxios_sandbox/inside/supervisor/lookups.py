"""The calls that only look a path up: stat and its kin, chdir and execve.

They are here so that they agree with open about the private folders and what is out of sight.
Nothing rests on that, and any of them may continue.
"""

from __future__ import annotations

import ctypes
import errno
import os
from collections.abc import Callable
from functools import partial

from oxios_sandbox import linux
from oxios_sandbox.inside.supervisor import places, restart
from oxios_sandbox.inside.supervisor.call import Call, failure
from oxios_sandbox.inside.supervisor.forms import NO_FOLLOW, as_int
from oxios_sandbox.inside.supervisor.places import Place
from oxios_sandbox.inside.supervisor.view import View
from oxios_sandbox.linux import AT_FDCWD

_STAT_BYTES = {"x86_64": 144, "aarch64": 128}.get(linux.MACHINE, 0)
_STATX_BYTES, _STATFS_BYTES, _MAX_BYTES = 256, 120, 1 << 16
_MAX_ARGUMENTS = 1024
# Stands for the buffer among a call's arguments.
_OUT = None


class Lookups:
    def __init__(self, view: View, numbers: dict[str, int]) -> None:
        self._view = view
        self._numbers = numbers

    def handlers(self) -> dict[str, Callable[..., int | None]]:
        return {
            "newfstatat": self._newfstatat,
            "statx": self._statx,
            "statfs": self._statfs,
            "faccessat2": self._faccessat2,
            "readlinkat": self._readlinkat,
            "getxattr": partial(self._getxattr, flags=0),
            "lgetxattr": partial(self._getxattr, flags=NO_FOLLOW),
            "listxattr": partial(self._listxattr, flags=0),
            "llistxattr": partial(self._listxattr, flags=NO_FOLLOW),
            "chdir": self._chdir,
            "execve": self._execve,
        }

    def _elsewhere(self, call: Call, folder: int, address: int, flags: int) -> Place | None:
        """Where a path leads for the guest, if Linux would look in another place."""
        call.may_continue = True
        view, text = self._view, call.text(address)
        plain = not text.startswith("/") or text in view.readable
        if plain and view.hidden_names.isdisjoint(text.split("/")):
            return None
        place = places.find(view, call, folder, text, follow=not flags & NO_FOLLOW)
        if view.hides(place.path):
            return places.stand_in(view, call, place)
        if places.looks_absent(view, place.path):
            raise failure(errno.ENOENT)
        if place.moved and text.endswith("/"):
            place.pin(call, os.O_DIRECTORY)
        return place if place.moved else None

    def _path(self, call: Call, folder: int, address: int, flags: int) -> bytes | None:
        """The same, for a call of our own that does not follow a link at the end."""
        if not (place := self._elsewhere(call, folder, address, flags)):
            return None
        above, name = os.path.split(place.path)
        return os.fsencode(f"{places.by_descriptor(Place(above).pin(call))}/{name}")

    def _fill(self, call: Call, name: str, to: int, size: int, *given: int | bytes | None) -> int:
        """Makes a call that fills a buffer, and copies that to the guest."""
        buffer = ctypes.create_string_buffer(size)
        arguments = [ctypes.addressof(buffer) if each is _OUT else each for each in given]
        arguments += [0] * (5 - len(arguments))
        result = linux.checked(linux.libc.syscall(self._numbers[name], *arguments))
        # Those that return no length fill all of it.
        if data := buffer.raw[: size if "stat" in name else result]:
            call.check()
            call.write(to, data)
        return result

    def _newfstatat(self, call: Call, *arguments: int) -> int | None:
        folder, address, to, flags = arguments[:4]
        path = self._path(call, folder, address, flags)
        if not path:
            return None
        return self._fill(call, "newfstatat", to, _STAT_BYTES, AT_FDCWD, path, _OUT, NO_FOLLOW)

    def _statx(self, call: Call, *arguments: int) -> int | None:
        folder, address, flags, mask, to = arguments[:5]
        if not (path := self._path(call, folder, address, flags)):
            return None
        return self._fill(call, "statx", to, _STATX_BYTES, AT_FDCWD, path, NO_FOLLOW, mask, _OUT)

    def _statfs(self, call: Call, address: int, to: int, *_: int) -> int | None:
        path = self._path(call, AT_FDCWD, address, 0)
        return self._fill(call, "statfs", to, _STATFS_BYTES, path, _OUT) if path else None

    def _faccessat2(self, call: Call, *arguments: int) -> int | None:
        folder, address, mode, flags = arguments[:4]
        if not (place := self._elsewhere(call, folder, address, flags)):
            return None
        path = places.by_descriptor(place.pin(call)).encode()
        return linux.checked(linux.libc.access(path, as_int(mode)))

    def _readlinkat(self, call: Call, *arguments: int) -> int | None:
        folder, address, to, size = arguments[:4]
        if not (path := self._path(call, folder, address, NO_FOLLOW)):
            return None
        size = min(as_int(size), _MAX_BYTES)
        return self._fill(call, "readlinkat", to, size, AT_FDCWD, path, _OUT, size)

    def _getxattr(self, call: Call, *arguments: int, flags: int) -> int | None:
        address, name, to, size = arguments[:4]
        if not (path := self._path(call, AT_FDCWD, address, flags)):
            return None
        wanted, size = os.fsencode(call.text(name)), min(size, _MAX_BYTES)
        return self._fill(call, "lgetxattr", to, size, path, wanted, _OUT, size)

    def _listxattr(self, call: Call, *arguments: int, flags: int) -> int | None:
        address, to, size = arguments[:3]
        if not (path := self._path(call, AT_FDCWD, address, flags)):
            return None
        size = min(size, _MAX_BYTES)
        return self._fill(call, "llistxattr", to, size, path, _OUT, size)

    def _chdir(self, call: Call, address: int, *_: int) -> None:
        if place := self._elsewhere(call, AT_FDCWD, address, 0):
            restart.with_path(call, place.path)

    def _execve(self, call: Call, address: int, argv: int, *_: int) -> None:
        call.may_continue = True
        view, text = self._view, call.text(address)
        place = places.find(view, call, AT_FDCWD, text)
        if places.looks_absent(view, place.path):
            raise failure(errno.ENOENT)
        # Linux would look on the host for an interpreter such as /tmp/venv/bin/python.
        words = _interpreter(place.pin(call)) if place.path in view.scratch else []
        if words and (found := places.find(view, call, AT_FDCWD, words[0])).moved:
            restart.with_path(call, found.path, [*words, text], _pointers(call, argv)[1:])
        elif place.moved:
            # A script may go by the name of the link that it was run as.
            link = places.find(view, call, AT_FDCWD, text, follow=False).path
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
