"""The calls that make, remove and rename entries of a folder.

Any of them may continue, since Landlock lets a guest change nothing in a root that has a mask.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from typing import NamedTuple

from oxios_sandbox import linux
from oxios_sandbox.inside.supervisor import git_index, places
from oxios_sandbox.inside.supervisor.call import Call, failure
from oxios_sandbox.inside.supervisor.forms import EMPTY_PATH, FOLLOW, as_int
from oxios_sandbox.inside.supervisor.places import Place
from oxios_sandbox.inside.supervisor.view import View
from oxios_sandbox.linux import checked, libc


class _Entry(NamedTuple):
    place: Place
    # A descriptor of its folder, and its name there.
    at: tuple[int, bytes]


class Entries:
    def __init__(self, view: View) -> None:
        self._view = view

    def handlers(self) -> dict[str, Callable[..., int | None]]:
        return {
            "mkdirat": self._mkdirat,
            "mknodat": self._mknodat,
            "symlinkat": self._symlinkat,
            "unlinkat": self._unlinkat,
            "linkat": self._linkat,
            "renameat2": self._renameat2,
        }

    def _mkdirat(self, call: Call, folder: int, address: int, mode: int, *_: int) -> int | None:
        if not (found := self._entries(call, (folder, address))):
            return None
        with call.umask():
            return checked(libc.mkdirat(*found[0].at, mode & 0o1777))

    def _mknodat(self, call: Call, folder: int, address: int, mode: int, *_: int) -> int | None:
        if not (found := self._entries(call, (folder, address))):
            return None
        with call.umask():
            os.mknod(found[0].at[1], mode & 0o171777, dir_fd=found[0].at[0])
        return 0

    def _symlinkat(self, call: Call, target: int, folder: int, address: int, *_: int) -> int | None:
        if not (found := self._entries(call, (folder, address))):
            return None
        return checked(libc.symlinkat(os.fsencode(call.text(target)), *found[0].at))

    def _unlinkat(self, call: Call, folder: int, address: int, flags: int, *_: int) -> int | None:
        if not (found := self._entries(call, (folder, address))):
            return None
        return checked(libc.unlinkat(*found[0].at, as_int(flags)))

    def _renameat2(self, call: Call, *arguments: int) -> int | None:
        old_folder, old, new_folder, new, flags = arguments[:5]
        if not (found := self._entries(call, (old_folder, old), (new_folder, new))):
            return None
        if found[1].place.path in self._view.indexes:
            git_index.before_replacing(self._view, call, found[1].place, found[0].place)
        return linux.syscall("renameat2", *found[0].at, *found[1].at, flags)

    def _linkat(self, call: Call, *arguments: int) -> int | None:
        old_folder, old, new_folder, new, flags = arguments[:5]
        call.may_continue = True
        if (text := call.text(old)) or not flags & EMPTY_PATH:
            source = places.find(self._view, call, old_folder, text, follow=bool(flags & FOLLOW))
        else:
            source = places.held(call, old_folder)
        if not (found := self._entries(call, (new_folder, new), needed=self._is_ours(source))):
            return None
        handle = places.by_descriptor(source.pin(call)).encode()
        # Its new name could be written, and read. Programs copy the file when they get this error.
        if not self._view.may_write(source.path):
            raise failure(errno.EXDEV)
        return checked(libc.linkat(linux.AT_FDCWD, handle, *found[0].at, FOLLOW))

    def _is_ours(self, place: Place) -> bool:
        """Whether the guest could not do this for itself."""
        return place.moved or place.path in self._view.with_masks

    def _entries(self, call: Call, *given: tuple[int, int], needed: bool = False) -> list[_Entry]:
        """Empty if the call is left to Landlock, which refuses whatever is not allowed here."""
        call.may_continue = True
        found = [places.entry(self._view, call, *pair) for pair in given]
        if not all(self._view.may_replace(place.path) for place, _ in found):
            return []
        if not (needed or any(self._is_ours(place) for place, _ in found)):
            return []
        return [_entry(call, place, slash) for place, slash in found]


def _entry(call: Call, place: Place, slash: str) -> _Entry:
    above, name = os.path.split(place.path)
    return _Entry(place, (Place(above).pin(call, os.O_DIRECTORY), os.fsencode(name + slash)))
