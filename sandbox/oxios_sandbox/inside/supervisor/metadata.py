"""chmod, chown and utime.

Landlock does not restrict them, and a guest runs as the owner of the user's files, so none of them
ever continues.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable

from oxios_sandbox import linux
from oxios_sandbox.inside.supervisor import places
from oxios_sandbox.inside.supervisor.call import Call, failure
from oxios_sandbox.inside.supervisor.forms import EMPTY_PATH, NO_FOLLOW, as_int
from oxios_sandbox.inside.supervisor.view import View


class Metadata:
    def __init__(self, view: View) -> None:
        self._view = view

    def handlers(self) -> dict[str, Callable[..., int | None]]:
        return {"fchmodat2": self._chmod, "fchownat": self._chown, "utimensat": self._utime}

    def _chmod(self, call: Call, folder: int, address: int, mode: int, flags: int, *_: int) -> int:
        handle = self._writable(call, folder, address, flags)
        if mode & (stat.S_ISUID | (0 if os.path.isdir(handle) else stat.S_ISGID)):
            raise failure(errno.EPERM)
        os.chmod(handle, mode & 0o7777)
        return 0

    def _chown(self, call: Call, folder: int, address: int, *rest: int) -> int:
        user, group, flags = rest[:3]
        os.chown(self._writable(call, folder, address, flags), as_int(user), as_int(group))
        return 0

    def _utime(self, call: Call, folder: int, address: int, times: int, flags: int, *_: int) -> int:
        handle = self._writable(call, folder, address, flags if address else EMPTY_PATH)
        given = call.read(times, 32).ljust(32, b"\0") if times else None
        return linux.checked(linux.libc.utimensat(linux.AT_FDCWD, handle.encode(), given, 0))

    def _writable(self, call: Call, folder: int, address: int, flags: int) -> str:
        """A path to exactly the file that the call names, if the guest may write it."""
        text = call.text(address) if address else ""
        if text or not flags & EMPTY_PATH:
            place = places.find(self._view, call, folder, text, follow=not flags & NO_FOLLOW)
        else:
            place = places.held(call, folder)
        handle = place.pin(call)
        if not self._view.may_write(place.path):
            raise failure(errno.EPERM)
        return places.by_descriptor(handle)
