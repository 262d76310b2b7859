"""Keeps a git folder and a guest's private copy of it in step, and reviews what comes back."""

from __future__ import annotations

import errno
import os
import posixpath
import stat
from collections.abc import Collection
from contextlib import suppress

from oxios_policies.patterns import within_any
from oxios_sandbox.descriptors import beside, opened
from oxios_sandbox.git import disk, merging, pointers
from oxios_sandbox.git.copies import Copy
from oxios_sandbox.git.disk import MAX_CONTROL_BYTES, MAX_INDEX_BYTES, Lock, Signature
from oxios_sandbox.git.entries import Kind, is_nested, is_temporary, kind_of
from oxios_sandbox.git.notes import Notes
from oxios_sandbox.git.survey import Survey
from oxios_sandbox.linux import open_exact

MAX_ENTRIES = 100_000
# An index or packed refs may grow to this, or to twice what the host has.
_MAX_NEW_BYTES = 32 << 20
_FOLDER: Signature = (stat.S_IFDIR, 0, 0, 0, 0)
# Unlike any file's, so that the next look finds a change.
_STALE: Signature = (0, 0, 0, 0, 0)
_UNREVIEWED = (Kind.DATA, Kind.UNKNOWN)
_REMOVABLE = (Kind.DATA, Kind.INDEX, Kind.TODO, Kind.ID)


class Mirror:
    """Paths are relative to the git folder. `root` is the sandbox's."""

    def __init__(self, copy: Copy, root: int, survey: Survey, hidden: Collection[str]) -> None:
        self.copy = copy
        self._survey, self._hidden, self._notes = survey, hidden, Notes()
        self._shared = {name for name, _ in copy.shared}
        flags = os.O_PATH | os.O_DIRECTORY
        self._real = open_exact(copy.folder, flags)
        try:
            self._private = open_exact(copy.folder[1:], flags, beneath=root)
        except OSError:
            os.close(self._real)
            raise
        # What each side had when they were last in step.
        self._hosts: dict[str, Signature] = {}
        self._guests: dict[str, Signature] = {}
        self._contents: dict[str, bytes] = {}
        self._indexes: dict[str, merging.SharedIndex] = {}
        # Where the guest has more than the host was given.
        self._refused: set[str] = set()
        self._listing: dict[str, Signature] = {}
        self._heads: set[str] = set()
        # What `copy_ahead` found on the host.
        self._ahead: dict[str, Signature] = {}

    @property
    def is_in_place(self) -> bool:
        """Linux takes the copy away if the host removes the real folder."""
        return (disk.signature_at(self.copy.folder) or _STALE)[1] == os.fstat(self._real).st_ino

    def reviews(self, folder: str) -> bool:
        """Whether a git folder is one that this takes for such, and not among another's data."""
        if not (self.copy.holds(folder) and self.is_in_place):
            return False
        return not self._locate(f"{folder}/"[len(self.copy.folder) + 1 :])[1]

    def close(self) -> None:
        os.close(self._real)
        os.close(self._private)

    def copy_ahead(self) -> None:
        """For a sandbox that waits for its call, so that `start` has only changes to copy."""
        found = self._list(self._real)
        self._ahead = {p: each if disk.is_settled(each) else _STALE for p, each in found.items()}
        self._bring_in_all(found, first=True)

    def start(self, survey: Survey, notes: Notes) -> None:
        """Makes the copy what the real folder is now. Only before any guest has had it."""
        found = self._list(self._real)
        stale = {path for path, _ in self._ahead.items() - found.items()}
        # How a file is copied depends on the repositories around it.
        if survey != self._survey or self._ahead.keys() != found.keys():
            stale, self._heads = set(self._ahead), {p for p in found if p.endswith("/HEAD")}
        for path in sorted(stale, reverse=True):
            self._match(path, None, self._real, self._private)
        self._survey, self._notes = survey, notes
        self._bring_in_all(found, first=True)

    def bring_in(self, *, reset: bool = False) -> None:
        """Gives the guest the host's changes. `reset` also takes back what was refused."""
        if reset:
            self._hosts |= dict.fromkeys(self._refused, _STALE)
            self._refused.clear()
        self._bring_in_all(self._list(self._real), first=False)

    def _bring_in_all(self, found: dict[str, Signature], *, first: bool) -> None:
        for path in _changed(self._real, found, self._hosts):
            try:
                self._bring_in(path, found.get(path))
            except OSError as error:
                # Later on, the next look tries again. A file may also have gone, or be closed.
                if first and error.errno not in (errno.ENOENT, errno.EACCES):
                    raise

    def lock_worktrees(self) -> None:
        """Git would take those that the sandbox does not show for gone, and prune their commits."""
        for folder, tree in self._survey.trees.items():
            path = f"{folder}/locked"[len(self.copy.folder) + 1 :]
            outside = tree and not within_any(tree, self._survey.reviewer.roots)
            is_worktree = self.reviews(folder) and f"{path[:-6]}gitdir" in self._hosts
            if outside and is_worktree and path not in self._hosts:
                with Lock(path, self._private) as lock:
                    lock.write(b"outside the sandbox\n")
                    self._guests[path] = lock.commit(0o644)

    def changes(self) -> list[str]:
        self._listing = self._list(self._private)
        if len(self._listing) >= MAX_ENTRIES:
            self._notes.refuse(self.copy.folder, f"keeps no more than {MAX_ENTRIES} new entries")
        return _changed(self._private, self._listing, self._guests)

    def has_index(self, path: str) -> bool:
        return self._listing.get(path, _FOLDER) != _FOLDER and posixpath.basename(path) == "index"

    def held_back(self) -> list[str]:
        return [path for path, shared in self._indexes.items() if shared.is_behind]

    def carry_back(self, paths: list[str], unchecked: Collection[str], *, last: bool) -> list[str]:
        """Returns those that git had locked. Unless `last`, a failure is left for the next try."""
        locked = []
        for path in paths:
            try:
                self._carry_back(path, unchecked, last)
            except FileExistsError:
                locked.append(path)
            except (OSError, ValueError) as error:
                if last:
                    self._refuse(path, getattr(error, "strerror", None) or str(error))
        return locked

    def save(self, path: str) -> None:
        """For a file whose lock was never let go. The lock is probably a crashed git's."""
        try:
            found = self._listing[path]
            with Lock(path, self._real, force=True) as lock:
                # Loose refs that the guest packed are nowhere else.
                if posixpath.basename(path) == "packed-refs":
                    self._carry_file(lock, path, found, ())
                    return
        except (OSError, KeyError):
            pass
        self._refuse(path, f"{posixpath.basename(path)}.lock is in the way")

    def _list(self, side: int) -> dict[str, Signature]:
        found: dict[str, Signature] = {}
        pending, device = [""], os.fstat(side).st_dev
        while pending and len(found) < MAX_ENTRIES:
            prefix = pending.pop()
            with (
                suppress(OSError),
                opened(prefix[:-1] or ".", os.O_RDONLY | os.O_DIRECTORY, side) as fd,
            ):
                for name in os.listdir(fd)[:MAX_ENTRIES]:
                    if (path := prefix + name) in self._shared:
                        continue
                    with suppress(FileNotFoundError):
                        status = os.lstat(name, dir_fd=fd)
                        if not stat.S_ISDIR(status.st_mode):
                            if not is_temporary(path):
                                found[path] = disk.signature(status)
                        # A guest can move a store about, by renaming the folder above it.
                        elif side == self._real or status.st_dev == device:
                            found[path] = _FOLDER
                            pending.append(f"{path}/")
        self._heads.update(path for path in found if path.endswith("/HEAD"))
        return found

    def _locate(self, path: str) -> tuple[str, str]:
        """The innermost git folder that holds `path`, as a prefix, and the rest."""
        start = end = 0
        while is_nested(path[start:]) and (end := path.find("/", end) + 1):
            inner, head = path[start:end], f"{path[:end]}HEAD"
            is_worktree = inner.startswith("worktrees/") and inner.count("/") == 2
            if is_worktree or (inner.count("/") > 1 and head in self._heads):
                start = end
        return path[:start], path[start:]

    def _on_host(self, path: str) -> str:
        return f"{self.copy.folder}/{path}".rstrip("/")

    def _index(self, path: str) -> merging.SharedIndex:
        if path not in self._indexes:
            folder = self._on_host(posixpath.dirname(path))
            tree = self._survey.trees.get(folder) or pointers.working_tree(folder)
            self._indexes[path] = merging.SharedIndex(folder, tree, self._hidden)
        return self._indexes[path]

    def _bring_in(self, path: str, found: Signature | None) -> None:
        if found is None or not stat.S_ISREG(found[0]):
            self._match(path, found, self._real, self._private)
            return
        kind = kind_of(name := self._locate(path)[1])
        with Lock(path, self._private) as lock:
            if lock.current() != self._guests.get(path) or path in self.held_back():
                # Carrying the guest's change back comes first, and merges the two.
                return
            if name == "packed-refs" or kind not in _UNREVIEWED:
                self._contents[path] = content = disk.read(path, MAX_INDEX_BYTES, self._real)
                if posixpath.basename(path) == "index":
                    with suppress(ValueError):
                        content = self._index(path).for_guest(content)
                lock.write(content)
            elif kind is Kind.DATA or found[2] <= MAX_CONTROL_BYTES:
                lock.copy(path, self._real)
            else:
                return
            self._guests[path] = lock.commit(stat.S_IMODE(found[0]), found[3])
            self._hosts[path] = found

    def _match(self, path: str, found: Signature | None, source: int, target: int) -> None:
        """Makes a folder or a link, or removes something, and records that the sides agree."""
        with suppress(FileNotFoundError), beside(path, target) as (parent, name):
            if found == _FOLDER:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=parent)
            elif self._guests.get(path) == _FOLDER:
                # It may hold more on that side.
                with suppress(OSError):
                    os.rmdir(name, dir_fd=parent)
            else:
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=parent)
            if found and stat.S_ISLNK(found[0]):
                os.symlink(os.readlink(path, dir_fd=source), name, dir_fd=parent)
                self._guests[path] = disk.signature(os.lstat(name, dir_fd=parent))
        if found is None:
            for record in (self._hosts, self._guests, self._contents, self._indexes):
                record.pop(path, None)
        else:
            self._hosts[path] = found
            if found == _FOLDER:
                self._guests[path] = found

    def _carry_back(self, path: str, unchecked: Collection[str], last: bool) -> None:
        prefix, name = self._locate(path)
        found, kind = self._listing.get(path), kind_of(name)
        if found is None:
            self._check_removal(path, prefix, kind)
            self._notes.withdraw(self._on_host(path))
            self._match(path, None, self._private, self._real)
        elif found == _FOLDER:
            if kind is not Kind.DATA and name != "hooks" and not is_nested(name):
                raise ValueError("it is not one of git's own folders")
            self._match(path, found, self._private, self._real)
        elif kind is Kind.UNKNOWN:
            raise ValueError("it is not one of git's own files")
        elif not stat.S_ISREG(found[0]):
            raise ValueError("it is not a regular file")
        elif kind is Kind.INDEX and name != "index" and "/" in unchecked:
            self._index(path).is_behind = True
        else:
            with Lock(path, self._real) as lock:
                self._carry_file(lock, path, found, unchecked)

    def _check_removal(self, path: str, prefix: str, kind: Kind) -> None:
        if prefix and prefix[:-1] not in self._listing:
            # `git worktree prune` takes a worktree that the sandbox does not show to be gone.
            tree = self._survey.trees.get(self._on_host(prefix))
            if tree and os.path.lexists(f"{tree}/.git"):
                raise ValueError(f"{tree} still uses it")
        elif self._hosts.get(path, _FOLDER) != _FOLDER and kind not in _REMOVABLE:
            raise ValueError("a guest cannot remove it")

    def _carry_file(
        self, lock: Lock, path: str, found: Signature, unchecked: Collection[str]
    ) -> None:
        prefix, name = self._locate(path)
        kind, current = kind_of(name), lock.current()
        if current and not stat.S_ISREG(current[0]):
            raise ValueError("the real one is not a regular file")
        mode = stat.S_IMODE(current[0]) if current else found[0] & 0o664 | 0o400
        mode |= found[0] & 0o111 if kind is Kind.HOOK or name.startswith("hooks/") else 0
        if kind is not Kind.CONFIG:
            self._notes.withdraw(self._on_host(path))
        if kind is Kind.DATA and name != "packed-refs":
            lock.copy(path, self._private, solid=True)
            self._hosts[path], self._guests[path] = lock.commit(mode, found[3]), found
            return
        now = disk.read(path, MAX_INDEX_BYTES, self._real) if current else None
        limit = min(max(_MAX_NEW_BYTES, 2 * len(now or b"")), MAX_INDEX_BYTES)
        limit = limit if kind in (Kind.INDEX, Kind.DATA) else MAX_CONTROL_BYTES
        old, new = self._contents.get(path), disk.read(path, limit, self._private, solid=True)
        verdict = self._survey.reviewer.review(self._on_host(prefix), name, kind, old, new, now)
        self._notes.warn(*verdict.warnings)
        content, both_changed = verdict.content, current != self._hosts.get(path)
        if verdict.refusal:
            self._refuse(path, verdict.refusal)
        elif name == "packed-refs" and both_changed:
            content = merging.packed_refs(old or b"", new, now or b"")
        elif name == "index":
            shared = self._index(path)
            merged = shared.merged(old or b"", content or b"", now or b"")
            for file in shared.restaged(old or b"", merged, self._survey.run):
                self._notes.warn(f"a change to {file} is staged, and git would run that file")
            content = new = shared.for_host(merged, now or b"", unchecked)
            if both_changed:
                # Or the guest's next change would seem to undo the host's.
                found, both_changed = self._replace_private(path, merged, found), False
        elif kind is Kind.INDEX:
            self._index(path).is_behind = False
        if content is not None and content != now and (content or kind is Kind.TODO):
            lock.write(content)
            current = lock.commit(mode, found[3])
        self._guests[path], self._contents[path] = found, new
        if current:
            self._hosts[path] = _STALE if both_changed else current

    def _replace_private(self, path: str, content: bytes, found: Signature) -> Signature:
        with Lock(path, self._private) as lock:
            if lock.current() != found:
                raise FileExistsError(path)
            lock.write(self._index(path).for_guest(content))
            return lock.commit(stat.S_IMODE(found[0]), found[3])

    def _refuse(self, path: str, why: str) -> None:
        self._notes.refuse(self._on_host(path), f"did not keep what the command did to it: {why}")
        self._refused.add(path)
        if found := self._listing.get(path):
            self._guests[path] = found
        else:
            self._guests.pop(path, None)


def _changed(side: int, found: dict[str, Signature], known: dict[str, Signature]) -> list[str]:
    """What is gone, innermost first; then what is new or different, outermost first."""
    gone = (path for path in known.keys() - found.keys() if _is_gone(path, side))
    return sorted(gone, reverse=True) + sorted(p for p, _ in found.items() - known.items())


def _is_gone(path: str, side: int) -> bool:
    """A listing also misses what is closed, and what is being renamed."""
    try:
        os.lstat(path, dir_fd=side)
    except OSError as error:
        return error.errno in (errno.ENOENT, errno.ENOTDIR)
    return False
