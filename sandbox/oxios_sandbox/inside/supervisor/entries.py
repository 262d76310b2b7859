"""The calls that make, remove and rename entries of a folder.

Any of them may continue, since Landlock lets a guest change nothing in a root that has a mask.
"""

from __future__ import annotations

import errno
import os

from oxios_sandbox import linux
from oxios_sandbox.inside.notification import Declined, failure
from oxios_sandbox.inside.supervisor import places, repository
from oxios_sandbox.inside.supervisor.call import Call, Handlers
from oxios_sandbox.inside.supervisor.forms import FOLLOW, as_int
from oxios_sandbox.inside.supervisor.places import Place
from oxios_sandbox.linux import checked, libc

# A descriptor of a folder, and one name in it.
At = tuple[int, bytes]


def _mkdirat(call: Call, folder: int, address: int, mode: int, *_: int) -> int:
    at = _entry(call, folder, address)
    with call.umask():
        return checked(libc.mkdirat(*at, mode & 0o1777))


def _mknodat(call: Call, folder: int, address: int, mode: int, *_: int) -> int:
    above, name = _entry(call, folder, address)
    with call.umask():
        os.mknod(name, mode & 0o171777, dir_fd=above)
    return 0


def _symlinkat(call: Call, target: int, folder: int, address: int, *_: int) -> int:
    at = _entry(call, folder, address)
    return checked(libc.symlinkat(os.fsencode(call.text(target)), *at))


def _unlinkat(call: Call, folder: int, address: int, flags: int, *_: int) -> int:
    return checked(libc.unlinkat(*_entry(call, folder, address), as_int(flags)))


def _renameat2(call: Call, *arguments: int) -> int | None:
    old_folder, old, new_folder, new, flags = arguments[:5]
    call.may_continue = True
    source, old_slash = places.entry(call, old_folder, old)
    target, new_slash = places.entry(call, new_folder, new)
    if not flags and repository.changes_nothing(call, target, source):
        return checked(libc.unlinkat(*_at(call, source, ""), 0))
    allowed = call.view.may_replace(source.path) and call.view.may_replace(target.path)
    if not (allowed and (source.needs_init(call.view) or target.needs_init(call.view))):
        return -errno.EACCES if source.moved else None
    both = *_at(call, source, old_slash), *_at(call, target, new_slash)
    if target.path in call.view.indexes:
        repository.before_replacing(call, target, source)
    return linux.syscall("renameat2", *both, flags)


def _linkat(call: Call, *arguments: int) -> int:
    old_folder, old, new_folder, new, flags = arguments[:5]
    call.may_continue = True
    text, follow = call.text(old), bool(flags & FOLLOW)
    source = places.find_or_held(call, old_folder, text, flags, follow=follow)
    at = _entry(call, new_folder, new, needed=source.needs_init(call.view))
    handle = places.by_descriptor(source.pin(call)).encode()
    # Its new name could be written, and read. Programs copy the file when they get this error.
    if not call.view.may_write(source.path):
        raise failure(errno.EXDEV)
    return checked(libc.linkat(linux.AT_FDCWD, handle, *at, FOLLOW))


def _entry(call: Call, folder: int, address: int, *, needed: bool = False) -> At:
    """Or else the call is left to Landlock, which refuses whatever is not allowed here."""
    call.may_continue = True
    place, slash = places.entry(call, folder, address)
    if not (call.view.may_replace(place.path) and (needed or place.needs_init(call.view))):
        raise Declined
    return _at(call, place, slash)


def _at(call: Call, place: Place, slash: str) -> At:
    above, name = os.path.split(place.path)
    return Place(above).pin(call, os.O_DIRECTORY), os.fsencode(name + slash)


HANDLERS: Handlers = {
    "mkdirat": _mkdirat,
    "mknodat": _mknodat,
    "symlinkat": _symlinkat,
    "unlinkat": _unlinkat,
    "linkat": _linkat,
    "renameat2": _renameat2,
}
