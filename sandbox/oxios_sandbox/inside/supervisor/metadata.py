"""chmod, chown and utime.

Landlock does not restrict them, and a guest runs as the owner of the user's files, so none of them
ever continues.
"""

from __future__ import annotations

import errno
import os
import stat

from oxios_sandbox import linux
from oxios_sandbox.inside.notification import failure
from oxios_sandbox.inside.supervisor import places
from oxios_sandbox.inside.supervisor.call import Call, Handlers
from oxios_sandbox.inside.supervisor.forms import EMPTY_PATH, NO_FOLLOW, as_int


def _chmod(call: Call, folder: int, address: int, mode: int, flags: int, *_: int) -> int:
    handle = _writable(call, folder, address, flags)
    if mode & (stat.S_ISUID | (0 if os.path.isdir(handle) else stat.S_ISGID)):
        raise failure(errno.EPERM)
    os.chmod(handle, mode & 0o7777)
    return 0


def _chown(
    call: Call, folder: int, address: int, user: int, group: int, flags: int, *_: int
) -> int:
    os.chown(_writable(call, folder, address, flags), as_int(user), as_int(group))
    return 0


def _utime(call: Call, folder: int, address: int, times: int, flags: int, *_: int) -> int:
    handle = _writable(call, folder, address, flags if address else EMPTY_PATH)
    given = call.read(times, 32).ljust(32, b"\0") if times else None
    return linux.checked(linux.libc.utimensat(linux.AT_FDCWD, handle.encode(), given, 0))


def _writable(call: Call, folder: int, address: int, flags: int) -> str:
    """A path to exactly the file that the call names, if the guest may write it."""
    text = call.text(address) if address else ""
    place = places.find_or_held(call, folder, text, flags, follow=not flags & NO_FOLLOW)
    handle = place.pin(call)
    if not call.view.may_write(place.path):
        raise failure(errno.EPERM)
    return places.by_descriptor(handle)


HANDLERS: Handlers = {"fchmodat2": _chmod, "fchownat": _chown, "utimensat": _utime}
