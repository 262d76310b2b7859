"""Looks at the granted folders around each command, and now and then while a sandbox lasts.

Sandboxes that write to one folder share its tree. Whatever a look finds goes to all of them, since
nothing says which of them did it, or whether someone outside did.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from oxios.errors import OxiosError
from oxios_policies.patterns import within
from oxios_sandbox.changes import scan
from oxios_sandbox.changes.tree import Changes, Tree
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.helper import HelperSpec
from oxios_sandbox.masks import outermost
from oxios_sandbox.paths import Files
from oxios_sandbox.spec import View
from oxios_sandbox.wire import Message
from oxios_server.core import log
from oxios_server.core.account import Account
from oxios_server.core.context import Core
from oxios_server.runtime.changes import records
from oxios_server.runtime.changes.presence import Presence
from oxios_server.runtime.disk import walker

LOOK_SECONDS = 30
# A tree is listed again, unasked, only after this many times as long as that took.
_PATIENCE, _MAX_WAIT_SECONDS = 100, 570
# The git guard and the user's editor need some of Linux's inotify instances too.
_MAX_WATCHED, _KEPT_SECONDS = 4, 600
_MAX_CLOSED_ENTRIES, _CLOSED_SECONDS = 100_000, 60
_HOSTS_OWN = ("/proc", "/sys", "/dev")


@dataclass(eq=False)
class _Pending:
    """What one sandbox has yet to record of one folder."""

    folder: _Folder
    presence: Presence
    changes: Changes = field(default_factory=Changes)
    # Whether other recorded work could write there meanwhile.
    shared: bool = False
    # The folders that were listed while its guests ran, and so may have been written unheard
    # since, as through a mapping. None is all.
    listed: set[str] | None = field(default_factory=set)


class _Folder:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.lock = threading.Lock()
        self.listeners: set[_Pending] = set()
        # Recorder's lock guards these.
        self.users: set[_Pending] = set()
        self.used_at = 0.0

    def look(self, also: Iterable[str] | None, check: Callable[[], None] = lambda: None) -> None:
        """With the lock held."""
        changes = self.tree.look(also, check)
        for pending in self.listeners:
            pending.changes.add(changes)
            if changes.listed is None:
                pending.listed = None
            elif pending.listed is not None:
                pending.listed |= changes.listed


class Recorder:
    """A kernel's trees and recordings."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._private = [pattern.base for pattern in core.reserved.hide]
        self._lock = threading.Lock()
        self._folders: dict[str, _Folder] = {}
        self._closed = threading.Event()
        self.running: set[Recording] = set()

    @classmethod
    def open(cls, core: Core) -> Self:
        recorder = cls(core)
        core.on_close.callback(recorder._closed.set)
        threading.Thread(target=recorder._keep_time, name="oxios-changes", daemon=True).start()
        return recorder

    def tree(self, top: str) -> Tree:
        return Tree(top, {*self._private, *_HOSTS_OWN}, partial(self._enter, top))

    def join(self, top: str) -> _Pending:
        presence = Presence(self._core.home.path, top)
        with self._lock:
            if not (folder := self._folders.get(top)):
                self._forget_idle(keep=_MAX_WATCHED - 1)
                watched = sum(each.tree.may_watch for each in self._folders.values())
                folder = self._folders[top] = _Folder(self.tree(top))
                folder.tree.may_watch = watched < _MAX_WATCHED
            folder.users.add(pending := _Pending(folder, presence))
        self.mark_shared(top, pending)
        return pending

    def leave(self, pending: _Pending) -> None:
        pending.presence.close()
        with pending.folder.lock:
            pending.folder.listeners.discard(pending)
        with self._lock:
            pending.folder.users.discard(pending)
            pending.folder.used_at = time.monotonic()

    def mark_shared(self, path: str, own: _Pending | None = None) -> None:
        """Tells the recordings that overlap `path` of another writer, and `own` of them."""
        with self._lock:
            for top, folder in self._folders.items():
                for other in folder.users if within(top, path) or within(path, top) else ():
                    if other is not own:
                        other.shared = (own or other).shared = True

    def _forget_idle(self, keep: int) -> None:
        idle = (folder for folder in self._folders.values() if not folder.users)
        for folder in sorted(idle, key=lambda folder: folder.used_at):
            if len(self._folders) > keep or time.monotonic() > folder.used_at + _KEPT_SECONDS:
                del self._folders[folder.tree.top]

    def _keep_time(self) -> None:
        while not self._closed.wait(LOOK_SECONDS):
            for recording in self.running.copy():
                recording.tick()
            with self._lock:
                self._forget_idle(keep=_MAX_WATCHED)

    def _enter(self, top: str, folders: list[str]) -> Message | None:
        # No helper may be able to read the kernel's keys.
        if any(within(path, top) for path in self._private):
            return None
        spec = HelperSpec("changes", scan.__name__, (top,), message_bytes=64 << 20, as_root=True)
        request = {"folders": folders[:_MAX_CLOSED_ENTRIES], "most": _MAX_CLOSED_ENTRIES}
        with suppress(OxiosError, SandboxError):
            entered: Message = walker.ask(self._core, spec, request, _CLOSED_SECONDS)
            return entered
        return None


class Recording:
    """One sandbox's. Only `start` raises. It is `complete` unless the log refused a record."""

    def __init__(
        self, recorder: Recorder, account: Account, view: View, mounted: bool, persistent: bool
    ) -> None:
        """Unless its folders are `mounted` one by one, a guest can link to a file from outside."""
        self._recorder, self._account, self._view = recorder, account, view
        self._mounted = mounted
        self._lock = threading.Lock()
        self._pending: list[_Pending] = []
        # The accounts of the commands that are running in it.
        self._commands = [] if persistent else [account]
        self._overlapped = False
        self.complete = True

    def start(self, check: Callable[[], None]) -> None:
        """Before any guest runs. Call `close` even if this raises."""
        with self._lock:
            for top in outermost(self._view.write):
                self._pending.append(pending := self._recorder.join(top))
                with (folder := pending.folder).lock:
                    folder.look(() if self._mounted else None, check)
                    folder.listeners.add(pending)
                    folder.tree.settle()
        self._recorder.running.add(self)

    def begin(self, account: Account) -> None:
        """Before a command or a cell in a persistent sandbox, which `end` must follow."""
        with self._lock:
            self._record(self._commands[-1] if self._commands else None, gaps=False)
            self._overlapped = bool(self._commands)
            self._commands.append(account)
            for pending in self._pending:
                pending.folder.tree.settle()

    def end(self, account: Account) -> None:
        with self._lock:
            self._record(account)
            with suppress(ValueError):
                self._commands.remove(account)
            self._overlapped = len(self._commands) > 1

    def tick(self) -> None:
        with self._lock:
            self._record(self._commands[-1] if self._commands else None, gaps=False, due=True)

    def close(self) -> None:
        """Once nothing in the sandbox is running."""
        self._recorder.running.discard(self)
        with self._lock:
            self._record(self._commands[-1] if self._commands else None, last=True)
            while self._pending:
                self._recorder.leave(self._pending.pop())

    def _record(
        self, command: Account | None, *, gaps: bool = True, last: bool = False, due: bool = False
    ) -> None:
        """Without `gaps`, those alone are not worth a record, and wait for the next."""
        for pending in self._pending:
            folder, tree = pending.folder, pending.folder.tree
            with folder.lock:
                if pending not in folder.listeners:
                    continue
                wait = max(min(_PATIENCE * tree.cost, _MAX_WAIT_SECONDS), LOOK_SECONDS / 2)
                if not due or time.monotonic() > tree.listed_at + wait:
                    also = pending.listed if last else ()
                    self._look(pending, also if self._mounted and not due else None)
                if not (pending.changes.actions or (gaps and pending.changes.gaps)):
                    continue
                changes, pending.changes = pending.changes, Changes()
            shared = pending.presence.others() or pending.shared or self._overlapped
            pending.shared = False
            self._recorder.mark_shared(tree.top, pending)
            facts = {"shared": shared, "between_commands": not command}
            if not record(command or self._account, self._view, tree.top, changes, **facts):
                self.complete = False
                with folder.lock:
                    pending.changes.gaps[tree.top.rstrip("/") + "/"] = "not_recorded"

    def _look(self, pending: _Pending, also: Iterable[str] | None) -> None:
        try:
            pending.folder.look(also)
        except Exception:
            log.failure("a folder's changes could not be found")
            pending.changes.gaps[pending.folder.tree.top.rstrip("/") + "/"] = scan.UNREADABLE


def record(account: Account, view: View, top: str, changes: Changes, **flags: bool) -> bool:
    """Says whether the log took all of it."""
    facts: dict[str, Any] = {name: True for name, value in flags.items() if value}
    try:
        records.write(account, Files(view), top, changes, by=_by(account), **facts)
    except OxiosError as error:
        log.error("changes to files could not be audited", cause=error.message)
    except Exception:
        log.failure("changes to files could not be audited")
    else:
        return True
    return False


def _by(account: Account) -> str:
    """The call in a few words, so that a search by path says what changed the file."""
    asked = account.about.get("request", {})
    words = " ".join(asked.get("argv", ())) or asked.get("shell") or account.about.get("tool", "")
    return str(words)[:200]
