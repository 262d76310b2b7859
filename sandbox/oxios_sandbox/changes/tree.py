"""What a folder held at the last look, and what has changed since.

A large tree is watched, so that a look lists only the folders in which a file was opened or made.
A hard link lets a guest change a file from another folder, and then remove the link. So the whole
tree is listed if anything is removed or renamed, if a file with several names changes, or if a
folder is made, since that is not watched at first.
"""

from __future__ import annotations

import marshal
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from oxios_sandbox.changes.scan import TOO_LARGE, UNHASHED, UNREADABLE, Entries, Scan
from oxios_sandbox.notifications import ACCESSES, REMOVALS, Notifications
from oxios_sandbox.paths import by_descriptor, status_of
from oxios_sandbox.wire import Message

CREATED, CHANGED, DELETED = ACTIONS = ("created", "changed", "deleted")
MAX_ENTRIES = 1_000_000
# Listing fewer is quicker than setting up a watch.
_WORTH_WATCHING = 500
# File times move in steps of a clock tick, or on some file systems of up to two seconds.
_TICK_NS, _COARSE_TICK_NS = 10_000_000, 2_000_000_000
# Lists folders that this process may not, as `scan.serve` does. None if it cannot either.
Enter = Callable[[list[str]], Message | None]


@dataclass
class Changes:
    # By folder, and then by name. Names and paths are as in scan.py.
    actions: dict[str, dict[str, str]] = field(default_factory=dict)
    # The folders in which there may be more, each with the reason.
    gaps: dict[str, str] = field(default_factory=dict)
    # The folders that one look listed. None is all.
    listed: set[str] | None = None

    def add(self, later: Changes) -> None:
        self.gaps |= later.gaps
        for folder, actions in later.actions.items():
            own = self.actions.setdefault(folder, {})
            for name, action in actions.items():
                if (earlier := own.get(name)) == CREATED and action == DELETED:
                    del own[name]
                elif earlier != CREATED:
                    own[name] = CHANGED if earlier == DELETED else action
            if not own:
                del self.actions[folder]


class Tree:
    """For one thread at a time. `top` may be a file, or missing. Folders in `skip` are left out."""

    def __init__(
        self, top: str, skip: Container[str] = (), enter: Enter = lambda folders: None
    ) -> None:
        self.top = top
        self.may_watch = False
        # When it was last listed whole, on the monotonic clock, and how long that took.
        self.listed_at = self.cost = 0.0
        self._skip, self._enter = skip, enter
        self._listings: dict[str, bytes] = {}
        self._gaps: dict[str, str] = {}
        self._size = self._newest_ns = 0
        self._watch: Notifications | None = None
        self._inode: tuple[int, int] | None = None
        # The folders that may differ from their listings. None if any may.
        self._dirty: set[str] | None = None

    def look(
        self, also: Iterable[str] | None = (), check: Callable[[], None] = lambda: None
    ) -> Changes:
        """The first finds nothing. If `check` raises, the next look finds what this one would.

        `also` has folders to list even if nothing was heard of them. None is all.
        """
        self._hear()
        inode = (status.st_dev, status.st_ino) if (status := status_of(self.top)) else None
        dirty, self._dirty = self._dirty, set()
        try:
            if also is None or dirty is None or inode != self._inode:
                changes = self._look_at_all(check)
            else:
                changes = self._look_at(dirty.union(also), check) or self._look_at_all(check)
        except BaseException:
            self._dirty = None
            raise
        self._inode = inode
        return changes

    def settle(self) -> None:
        """Waits until a change would give a file another time than the last look saw."""
        tick = _TICK_NS if self._newest_ns % 10**9 else _COARSE_TICK_NS
        time.sleep(min(max(self._newest_ns + tick - time.time_ns(), 0), tick) / 1e9)

    def _hear(self) -> None:
        heard = self._watch.changed() if self._watch else None
        self._dirty = None if heard is None or self._dirty is None else self._dirty | heard

    def _scan(self, most: int, check: Callable[[], None]) -> tuple[Scan, list[str]]:
        def before_listing(folder: str, fd: int) -> None:
            check()
            if not self._watch:
                return
            # Each listing is an event too, and Linux's queue is short.
            if len(scan.listings) % 1000 == 0:
                self._hear()
            try:
                self._watch.watch(folder, through=f"{by_descriptor(fd)}/.")
            except OSError:
                self._watch, self.may_watch = None, False

        scan = Scan(most, self._skip, before_listing)
        return scan, scan.top(self.top)

    def _look_at(self, dirty: Iterable[str], check: Callable[[], None]) -> Changes | None:
        """None if that is not enough."""
        scan, _ = self._scan(MAX_ENTRIES - self._size, check)
        scan.folders(
            [folder for folder in dirty if folder and folder in self._listings], self._listings
        )
        changes = Changes(listed=set(scan.listings))
        for folder, name, action, links in self._differences(scan.listings, scan):
            if links > 1 or action == DELETED or (action == CREATED and name.endswith("/")):
                return None
            changes.actions.setdefault(folder, {})[name] = action
            self._size += action == CREATED
        if scan.gaps or not scan.watchable:
            return None
        self._listings |= scan.listings
        self._newest_ns = max(self._newest_ns, scan.newest_ns)
        return changes

    def _look_at_all(self, check: Callable[[], None]) -> Changes:
        began, scan = time.monotonic(), self._list_all(check)
        changes = Changes(gaps=self._gaps | scan.gaps)
        if self.listed_at:
            folders = self._listings.keys() | scan.listings.keys()
            for folder, name, action, _ in self._differences(folders, scan):
                changes.actions.setdefault(folder, {})[name] = action
        self._listings, self._gaps, self._newest_ns = scan.listings, scan.gaps, scan.newest_ns
        self.listed_at = time.monotonic()
        self.cost = self.listed_at - began
        return changes

    def _list_all(self, check: Callable[[], None]) -> Scan:
        most = MAX_ENTRIES if self.listed_at or not self.may_watch else _WORTH_WATCHING
        if self.may_watch and self._size > _WORTH_WATCHING and not self._watch:
            most = MAX_ENTRIES
            with suppress(OSError):
                self._watch = Notifications(ACCESSES, anywhere=REMOVALS)
        scan, tops = self._scan(most, check)
        scan.folders(tops)
        full = TOO_LARGE in scan.gaps.values()
        self._size = most + 1 if full else most - scan.room
        if full and most < MAX_ENTRIES:
            return self._list_all(check)
        if scan.gaps or not scan.watchable:
            self._dirty = None
        closed = [folder for folder, why in scan.gaps.items() if why == UNREADABLE]
        if closed and (entered := self._enter(closed)):
            for folder, entries in entered["listings"].items():
                scan.gaps.pop(folder, None)
                scan.keep(folder, {name: tuple(state) for name, state in entries.items()})
            scan.gaps |= entered["gaps"]
            scan.newest_ns = time.time_ns()
        return scan

    def _differences(
        self, folders: Iterable[str], scan: Scan
    ) -> Iterator[tuple[str, str, str, int]]:
        """Each with the entry's number of links. Where a listing failed, nothing is known."""
        gaps = {*_unlisted(self._gaps), *_unlisted(scan.gaps)}
        for folder in folders:
            before, after = self._listings.get(folder), scan.listings.get(folder)
            if before == after or (gaps and not (before and after) and self._lost(folder, gaps)):
                continue
            old, new = _entries(before), _entries(after)
            for name, state in new.items():
                if (was := old.pop(name, None)) is None:
                    yield folder, name, CREATED, state[0]
                elif _differs(was, state):
                    yield folder, name, CHANGED, max(was[0], state[0])
            yield from ((folder, name, DELETED, 1) for name in old)

    def _lost(self, folder: str, gaps: set[str]) -> bool:
        folder = folder or self.top.rstrip("/") + "/"
        while folder and folder not in gaps:
            folder = folder[: folder.rfind("/", 0, -1) + 1]
        return bool(folder)


def _unlisted(gaps: dict[str, str]) -> Iterator[str]:
    return (folder for folder, why in gaps.items() if why != UNHASHED)


def _entries(listing: bytes | None) -> Entries:
    return marshal.loads(listing) if listing else {}


def _differs(old: tuple[object, ...], new: tuple[object, ...]) -> bool:
    """A digest that is not known is a gap, and no change."""
    return old[:-1] != new[:-1] if "" in (old[-1], new[-1]) else old != new
