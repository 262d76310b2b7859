"""Unix stream sockets, in the folders that a guest may write.

Before ABI 9, Landlock does not restrict connecting, so neither call continues. Init cannot take a
guest's socket, so it binds or connects a new one and puts that in its place.
"""

from __future__ import annotations

import ctypes
import errno
import os
import socket
from functools import partial

from oxios_sandbox.inside.landlock import Ruleset
from oxios_sandbox.inside.notification import Declined, failure
from oxios_sandbox.inside.supervisor import places
from oxios_sandbox.inside.supervisor.call import Call, Handlers
from oxios_sandbox.inside.supervisor.forms import as_int
from oxios_sandbox.inside.supervisor.places import Place
from oxios_sandbox.linux import AT_FDCWD, checked, libc

_ADDRESS_BYTES = 110
_FAMILY = socket.AF_UNIX.to_bytes(2, "little")


def _bind(call: Call, fd: int, address: int, size: int, *_: int) -> int:
    place = _place(call, fd, address, size, follow=False)
    made = call.hold(socket.socket(socket.AF_UNIX).detach())
    hand_over = partial(_hand_over, call, as_int(fd), _flags(call, as_int(fd)))
    # By its whole name, since the guest may ask the socket for that.
    name, folder = _FAMILY + os.fsencode(place.path), os.path.dirname(place.path)

    def bind_beneath() -> int:
        """A link could be swapped into the name, from this sandbox or from another."""
        rules = Ruleset(call.abi)
        rules.allow(folder, "write")
        rules.enforce()
        checked(libc.bind(made, name, len(name)))
        return made

    Place(folder).pin(call, os.O_DIRECTORY)
    with call.umask():
        return call.finish_in_child(bind_beneath, hand_over)


def _connect(call: Call, fd: int, address: int, size: int, *_: int) -> int:
    place = _place(call, fd, address, size, follow=True)
    target = _FAMILY + places.by_descriptor(place.pin(call)).encode()
    flags = _flags(call, as_int(fd))
    hand_over = partial(_hand_over, call, as_int(fd), flags)
    try:
        return hand_over(_connected(call, target, wait=False))
    except BlockingIOError:
        if flags & os.O_NONBLOCK:
            raise
        return call.finish_in_child(partial(_connected, call, target, wait=True), hand_over)


def _place(call: Call, fd: int, address: int, size: int, *, follow: bool) -> Place:
    call.may_continue = landlock_decides = call.abi >= 9
    given = call.read(address, min(max(as_int(size), 0), _ADDRESS_BYTES))
    text = os.fsdecode(given[2:].partition(b"\0")[0])
    if not text or given[:2] != _FAMILY:
        raise Declined
    place = places.find(call, AT_FDCWD, text, follow=follow)
    if not call.view.may_write(place.path):
        raise Declined
    if landlock_decides and not place.needs_init(call.view):
        raise Declined
    try:
        kind = os.getxattr(f"/proc/{call.thread}/fd/{as_int(fd)}", "system.sockprotoname")
    except OSError:
        raise failure(errno.ENOTSOCK) from None
    # Only here can a guest have sockets of other kinds.
    if landlock_decides and not kind.startswith(b"UNIX-STREAM"):
        raise Declined
    return place


def _flags(call: Call, fd: int) -> int:
    return int(call.fact("flags", f"fdinfo/{fd}"), 8)


def _connected(call: Call, target: bytes, *, wait: bool) -> int:
    made = call.hold(socket.socket(socket.AF_UNIX).detach())
    os.set_blocking(made, wait)
    # Python's own connect takes an interrupted attempt for one that is under way.
    while libc.connect(made, target, len(target)):
        if (code := ctypes.get_errno()) != errno.EINTR:
            raise failure(code)
    return made


def _hand_over(call: Call, number: int, flags: int, made: int) -> int:
    os.set_blocking(made, not flags & os.O_NONBLOCK)
    call.replace(number, made, flags)
    return 0


HANDLERS: Handlers = {"bind": _bind, "connect": _connect}
