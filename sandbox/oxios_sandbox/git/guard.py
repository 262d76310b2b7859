"""The git guard of one sandbox, from its start to its end."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain

from oxios_sandbox.descriptors import beside
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.git import config, disk
from oxios_sandbox.git.baseline import Baseline, inode
from oxios_sandbox.git.copies import Copy
from oxios_sandbox.git.inplace import check, remove_links
from oxios_sandbox.git.mirror import Mirror
from oxios_sandbox.git.notes import Notes
from oxios_sandbox.git.survey import Survey, survey
from oxios_sandbox.masks import Masks
from oxios_sandbox.spec import View

_STEP_SECONDS = 0.1
_LOCK_SECONDS = 2
_EVERYWHERE = ("/",)
_GRAPHS = ("info/commit-graph", "info/commit-graphs/commit-graph-chain")


class Guard:
    """`gitconfig` is the guest's global configuration, which says what it had to leave out."""

    def __init__(self, view: View, gitconfig: bytes = b"") -> None:
        self._view = view
        self._gitconfig = gitconfig
        self._lock = threading.Lock()
        self._notes = Notes()
        self._mirrors: list[Mirror] = []
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._roots: dict[str, int] = {}

    @property
    def copies(self) -> list[Copy]:
        return [mirror.copy for mirror in self._mirrors]

    def start(
        self,
        found: Survey,
        masks: Masks,
        copies: Sequence[Copy] = (),
        root: int = -1,
        ahead: dict[Copy, Mirror] | None = None,
    ) -> None:
        """Takes all that is there now for the user's own. Only for while no guest is running.

        It takes what it can use out of `ahead`.
        """
        with self._lock:
            for folder in found.reviewer.roots:
                # The sandbox would go on writing to the old one, wherever that is now.
                if self._roots.setdefault(folder, inode(folder)) != inode(folder):
                    raise SandboxError(f"the granted path {folder} has been replaced")
            for copy in copies:
                try:
                    made = ahead.pop(copy, None) if ahead else None
                    self._mirrors.append(made or Mirror(copy, root, found, masks.hidden))
                    self._mirrors[-1].start(found, self._notes)
                    self._mirrors[-1].lock_worktrees()
                except OSError as error:
                    raise SandboxError(f"cannot copy {copy.folder}: {error.strerror}") from None
            self._found, self._masked = found, (*masks.hidden, *masks.protected)
            self._baseline = Baseline(found, self._masked, self._is_copied)
            shared = (f"{copy.folder}/{name}" for copy in copies for name, _ in copy.shared)
            stores = (path for path in shared if path.endswith("objects"))
            self._packs = {store: disk.signature_at(f"{store}/pack") for store in stores}
            self._logs = self._head_logs(found)

    def rest(self) -> None:
        """For a sandbox that has no command yet."""
        self._baseline.retire()

    def follow(self) -> None:
        """For a command that goes on: the user and the guest then see each other's changes."""
        if self._mirrors and not self._thread:
            self._thread = threading.Thread(target=self._follow, name="oxios-git", daemon=True)
            self._thread.start()

    def exchange(self, *, reset: bool = False) -> None:
        with self._lock:
            for mirror in self._mirrors:
                mirror.carry_back(mirror.changes(), _EVERYWHERE, last=False)
                mirror.bring_in(reset=reset)

    def finish(self, *, quiet: bool) -> tuple[list[str], list[str]]:
        """After a command. `quiet` is that no guest is left. Returns refusals and warnings."""
        with self._lock:
            changes = [(mirror, mirror.changes()) for mirror in self._mirrors]
            indexes = {m: list(filter(m.has_index, paths)) for m, paths in changes}
            for mirror, paths in changes:
                self._carry_back(
                    mirror, [p for p in paths if p not in indexes[mirror]], _EVERYWHERE
                )
            self._baseline.hand_over()
            for each in self._baseline.inherited:
                check(each, partial(_survey_again, each), self._notes)
            now = check(self._baseline, lambda: survey(self._view) or self._found, self._notes)
            if quiet:
                self._baseline.retire()
            for store, seen in self._packs.items():
                self._packs[store] = disk.signature_at(f"{store}/pack")
                if self._packs[store] != seen:
                    _drop_stale_graph(store)
            # Last, since an index is what leads git into the repositories that were just checked.
            for mirror in self._mirrors:
                paths = sorted({*indexes[mirror], *mirror.held_back()}, reverse=True)
                self._carry_back(mirror, paths, now.found.unsearched if quiet else _EVERYWHERE)
                if mirror.held_back():
                    self._notes.warn(
                        f"the index of {mirror.copy.folder} lacks its new submodules: they cannot"
                        " be checked while a guest is running, or in a folder that is not searched"
                    )
            if (logs := self._head_logs(now)).items() - self._logs.items():
                self._notes.warn(*self._left_out())
            self._logs = logs
            return self._notes.take()

    def close(self) -> None:
        """Once nothing of the guest can run."""
        self._closed.set()
        if any(mirror.held_back() for mirror in self._mirrors):
            self.finish(quiet=True)
        with self._lock:
            self._baseline.retire()
            while self._mirrors:
                self._mirrors.pop().close()

    def _follow(self) -> None:
        pause = _STEP_SECONDS
        while not self._closed.wait(pause):
            start = time.thread_time()
            self.exchange()
            with self._lock:
                if self._baseline.is_running and (now := survey(self._view)):
                    remove_links(self._baseline, now, self._notes)
            # A guest with many files must not keep the kernel busy.
            pause = max(_STEP_SECONDS, 20 * (time.thread_time() - start))

    def _carry_back(self, mirror: Mirror, paths: list[str], unchecked: Collection[str]) -> None:
        end = time.monotonic() + _LOCK_SECONDS
        while (paths := mirror.carry_back(paths, unchecked, last=True)) and time.monotonic() < end:
            time.sleep(0.02)
        for path in paths:
            mirror.save(path)

    def _is_copied(self, folder: str) -> bool:
        return any(mirror.reviews(folder) for mirror in self._mirrors)

    def _left_out(self) -> Sequence[str]:
        try:
            return config.parse(self._gitconfig).get("oxios.warning", ())
        except ValueError:
            return ()

    def _head_logs(self, found: Survey) -> dict[str, disk.Signature]:
        """One of these changes with each commit."""
        logs = (f"{folder}/logs/HEAD" for folder in found.found.folders if self._left_out())
        return {log: status for log in logs if (status := disk.signature_at(log))}


def _survey_again(baseline: Baseline) -> Survey:
    return survey(baseline.survey.view) or baseline.survey


def _drop_stale_graph(store: str) -> None:
    """A guest's `git gc` cannot rewrite the commit graph, which lies beside `alternates`.

    It is only a cache. Once every pack is newer, it may name commits that are gone.
    """
    for graph in _GRAPHS:
        with suppress(OSError), beside(f"{store}/{graph}") as (folder, name):
            written = os.lstat(name, dir_fd=folder).st_mtime_ns
            indexes = (file for file in os.listdir(f"{store}/pack") if file.endswith(".idx"))
            if all(os.stat(f"{store}/pack/{file}").st_mtime_ns > written for file in indexes):
                os.unlink(name, dir_fd=folder)


@contextmanager
def checked(view: View) -> Iterator[list[str]]:
    """Around a change that the kernel makes for a guest. The notes are there once it has ended."""
    notes: list[str] = []
    guard = Guard(view)
    if found := survey(view):
        # The change itself is refused for a path that a pattern names.
        named = (pattern.base for pattern in view.hide if not pattern.parts)
        guard.start(found, Masks(tuple(named), (), ()))
    try:
        yield notes
    finally:
        if found:
            notes += chain(*guard.finish(quiet=True))
