"""The calls that make, remove and rename entries of a folder.

Any of them may continue, since Landlock lets a guest change nothing in a root that has a mask.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable

from oxios_sandbox import linux
from oxios_sandbox.inside.supervisor import places, repository
from oxios_sandbox.inside.supervisor.call import Call, failure
from oxios_sandbox.inside.supervisor.forms import EMPTY_PATH, FOLLOW, as_int
from oxios_sandbox.inside.supervisor.places import Place
from oxios_sandbox.inside.supervisor.view import View
from oxios_sandbox.linux import checked, libc

# A descriptor of a folder, and one name in it.
At = tuple[int, bytes]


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
            return checked(libc.mkdirat(*found[0], mode & 0o1777))

    def _mknodat(self, call: Call, folder: int, address: int, mode: int, *_: int) -> int | None:
        if not (found := self._entries(call, (folder, address))):
            return None
        with call.umask():
            os.mknod(found[0][1], mode & 0o171777, dir_fd=found[0][0])
        return 0

    def _symlinkat(self, call: Call, target: int, folder: int, address: int, *_: int) -> int | None:
        if not (found := self._entries(call, (folder, address))):
            return None
        return checked(libc.symlinkat(os.fsencode(call.text(target)), *found[0]))

    def _unlinkat(self, call: Call, folder: int, address: int, flags: int, *_: int) -> int | None:
        if not (found := self._entries(call, (folder, address))):
            return None
        return checked(libc.unlinkat(*found[0], as_int(flags)))

    def _renameat2(self, call: Call, *arguments: int) -> int | None:
        old_folder, old, new_folder, new, flags = arguments[:5]
        view, named = self._view, self._named(call, (old_folder, old), (new_folder, new))
        source, target = named[0][0], named[1][0]
        if not flags and repository.changes_nothing(view, call, target, source):
            return checked(libc.unlinkat(*_at(call, source, ""), 0))
        if not (found := self._allowed(call, named)):
            return -errno.EACCES if source.moved else None
        if target.path in view.indexes:
            repository.before_replacing(view, call, target, source)
        return linux.syscall("renameat2", *found[0], *found[1], flags)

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
        return checked(libc.linkat(linux.AT_FDCWD, handle, *found[0], FOLLOW))

    def _is_ours(self, place: Place) -> bool:
        """Whether the guest could not do this for itself."""
        return place.moved or place.path in self._view.with_masks

    def _entries(self, call: Call, *given: tuple[int, int], needed: bool = False) -> list[At]:
        return self._allowed(call, self._named(call, *given), needed=needed)

    def _named(self, call: Call, *given: tuple[int, int]) -> list[tuple[Place, str]]:
        call.may_continue = True
        return [places.entry(self._view, call, *pair) for pair in given]

    def _allowed(
        self, call: Call, found: list[tuple[Place, str]], needed: bool = False
    ) -> list[At]:
        """Empty if the call is left to Landlock, which refuses whatever is not allowed here."""
        if not all(self._view.may_replace(place.path) for place, _ in found):
            return []
        if not (needed or any(self._is_ours(place) for place, _ in found)):
            return []
        return [_at(call, place, slash) for place, slash in found]


def _at(call: Call, place: Place, slash: str) -> At:
    above, name = os.path.split(place.path)
    return Place(above).pin(call, os.O_DIRECTORY), os.fsencode(name + slash)
