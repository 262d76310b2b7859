"""Saved conversations: a folder that only its owner can enter, with a file for each."""

from __future__ import annotations

import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from oxios._shared import addressing
from oxios.agent._journal import Journal, State, as_error, read
from oxios.errors import InvalidRequest, NotFound, OxiosError

_PREFIX = "conv-"
_ID = re.compile(_PREFIX + "[0-9a-f]{12}")
_KEPT_BYTES = 1 << 30


@dataclass(frozen=True)
class SavedConversation:
    id: str
    # It comes from whoever gave the task, so escape it before it reaches a terminal.
    goal: str
    workspace: str
    model: str
    steps: int
    # Why its last run ended. Empty if that still runs, or was killed.
    stop: str
    updated_at: datetime


class Conversations:
    """By default in the home, which a kernel hides from every token."""

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, *, keep_days: float = 30
    ) -> None:
        if not keep_days > 0:
            raise InvalidRequest("keep_days must be more than 0")
        named = os.path.expanduser(folder or os.path.join(addressing.home(), "conversations"))
        self.folder = Path(os.path.realpath(named))
        self._keep_seconds = keep_days * 86_400

    def list(self, workspace: str | os.PathLike[str] | None = None) -> list[SavedConversation]:
        """The latest first. One that cannot be read is left out."""
        found = []
        for path, facts in self._files():
            with suppress(OxiosError):
                if workspace is None or read(path, lines=1).workspace == os.path.realpath(
                    workspace
                ):
                    state, when = read(path), datetime.fromtimestamp(facts.st_mtime, UTC)
                    about = (state.seed["goal"], state.workspace, state.model, state.steps)
                    found.append(SavedConversation(path.stem, *about, state.stop, when))
        return found

    def remove(self, id: str) -> None:
        """Raises Conflict while a run has it."""
        Journal.remove(self._path(id))

    def _latest(self, workspace: str, volume: str | None) -> str:
        for path, _ in self._files():
            with suppress(OxiosError):
                start = read(path, lines=1)
                if (start.workspace, start.volume) == (workspace, volume):
                    return path.stem
        raise NotFound(
            f"no conversation is saved for {workspace or 'a token with no workspace'}",
            remedy="see those of every project with: oxios agent --list-all",
        )

    def _create(self, state: State) -> Journal:
        with as_error("save a conversation in", self.folder):
            self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.folder.mkdir(0o700, exist_ok=True)
        self._prune()
        return Journal.create(self._path(_PREFIX + secrets.token_hex(6)), state)

    def _open(self, id: str) -> Journal:
        return Journal.open(self._path(id))

    def _path(self, id: str) -> Path:
        if not _ID.fullmatch(id):
            raise InvalidRequest(
                f"{id[:100]!r} is not a conversation's id", remedy="see oxios agent --list"
            )
        self._check_private()
        return self.folder / f"{id}.jsonl"

    def _check_private(self) -> None:
        """A conversation says what its run may do, so nobody else may have written it."""
        with as_error("read", self.folder), suppress(FileNotFoundError):
            facts = self.folder.stat()
            if facts.st_uid != os.geteuid() or facts.st_mode & 0o022:
                raise InvalidRequest(
                    f"another user can write to {self.folder}",
                    remedy="make it your own, with mode 700",
                )

    def _files(self) -> Iterator[tuple[Path, os.stat_result]]:
        """The latest first."""
        self._check_private()
        found = {}
        for path in self.folder.glob("*.jsonl"):
            with suppress(FileNotFoundError):
                if _ID.fullmatch(path.stem):
                    found[path] = path.lstat()
        yield from sorted(found.items(), key=lambda item: -item[1].st_mtime_ns)

    def _prune(self) -> None:
        total, oldest = 0, time.time() - self._keep_seconds
        for path, facts in self._files():
            if total > _KEPT_BYTES or facts.st_mtime < oldest:
                with suppress(OxiosError):
                    Journal.remove(path)
            total += facts.st_size
