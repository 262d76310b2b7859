"""One conversation's file, format version 1.

Each line is a JSON object with the fields of `State` that have changed. In it, `messages` has the
changed messages by position, and `length` how many there now are. A line counts only once its line
end is written, so a crash leaves the state as it was before that line. A run holds the file's lock.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, Self

from google.protobuf import json_format

from oxios._shared.token import redact
from oxios.errors import Conflict, InvalidRequest, NotFound, Unavailable
from oxios.v1.model_pb2 import ChatMessage

_VERSION = 1


@dataclass
class State:
    # What the conversation is about.
    workspace: str = ""
    volume: str | None = None
    seed: dict[str, Any] = field(default_factory=dict)
    persona: dict[str, str] = field(default_factory=dict)
    # Its latest run: the public ids of its links, what it held, and what was left of each link's
    # budget. `flags` are the command's own notes on how it made the token.
    links: list[str] = field(default_factory=list)
    revoked: bool = False
    grant: dict[str, Any] = field(default_factory=dict)
    budgets: dict[str, dict[str, float]] = field(default_factory=dict)
    flags: dict[str, Any] = field(default_factory=dict)
    model: str = ""
    # What the model is shown, beside the core tools.
    system: str = ""
    attended: bool = False
    tools: list[str] = field(default_factory=list)
    messages: list[ChatMessage] = field(default_factory=list)
    # The user's latest message, if that is not the goal.
    said: str = ""
    # The first call that has no result may have started, and is not one that only reads.
    in_flight: bool = False
    # A call has made something that ends with the run's link, such as a process or a stage.
    has_handles: bool = False
    steps: int = 0
    # The steps before the user's latest message, which the limit no longer counts.
    earlier_steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    output: str = ""
    stop: str = ""


@contextmanager
def as_error(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, FileNotFoundError) and path.suffix == ".jsonl":
            remedy = "see oxios agent --list"
            raise NotFound(f"there is no conversation {path.stem}", remedy=remedy) from None
        raise Unavailable(f"cannot {verb} {path}: {error.strerror}") from None


def read(path: Path, lines: int | None = None) -> State:
    with as_error("read", path), open(path, "rb", opener=_open) as file:
        return _replay(path, islice(file, lines))[0]


class Journal:
    def __init__(self, path: Path, file: BinaryIO, state: State, size: int) -> None:
        self.id, self.state = path.stem, state
        self._path, self._file, self._size = path, file, size
        self._written = deepcopy(state) if size else State()

    @classmethod
    def create(cls, path: Path, state: State) -> Self:
        journal = cls(path, _locked(path, "xb"), state, 0)
        try:
            journal.save(durably=True)
            with as_error("save", path):
                _sync(path.parent)
        except BaseException:
            path.unlink(missing_ok=True)
            journal.close()
            raise
        return journal

    @classmethod
    def open(cls, path: Path) -> Self:
        file = _locked(path, "r+b")
        try:
            with as_error("read", path):
                state, size = _replay(path, file)
                journal = cls(path, file, state, size)
                # The torn line may have been the one that announced a call.
                state.in_flight |= file.tell() > size
        except BaseException:
            file.close()
            raise
        return journal

    @staticmethod
    def remove(path: Path) -> None:
        with _locked(path, "rb"), as_error("remove", path):
            path.unlink()

    def save(self, *, durably: bool = False) -> None:
        """Writes what has changed in `state`. If that fails, the file means what it did before."""
        state, old = self.state, self._written
        changed = {k: v for k, v in vars(state).items() if k != "messages" and v != vars(old)[k]}
        messages = {
            at: message
            for at, message in enumerate(state.messages)
            if at >= len(old.messages) or message != old.messages[at]
        }
        record = dict(changed) if self._size else {"version": _VERSION, **changed}
        if messages or len(state.messages) != len(old.messages):
            record["length"] = len(state.messages)
            record["messages"] = {at: json_format.MessageToDict(m) for at, m in messages.items()}
        if not record:
            return
        line, fd = redact(json.dumps(record)).encode() + b"\n", self._file.fileno()
        with as_error("save", self._path):
            os.ftruncate(fd, self._size)
            done = 0
            while done < len(line):
                done += os.pwrite(fd, line[done:], self._size + done)
            if durably:
                os.fsync(fd)
        self._size += len(line)
        vars(old).update(deepcopy(changed))
        old.messages = [
            deepcopy(each) if at in messages else old.messages[at]
            for at, each in enumerate(state.messages)
        ]

    def close(self) -> None:
        self._file.close()


def _open(path: str | Path, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def _sync(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _locked(path: Path, mode: str) -> Any:
    import fcntl  # Windows has none, and can run an agent that is not saved.

    with as_error("open", path):
        file = open(path, mode, opener=_open)  # noqa: SIM115
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # It may have been removed in between.
            path.stat()
        except OSError as error:
            file.close()
            if isinstance(error, BlockingIOError):
                raise Conflict(f"the conversation {path.stem} is in use by another run") from None
            raise
    return file


def _replay(path: Path, lines: Iterable[bytes]) -> tuple[State, int]:
    """The state, and the bytes of the whole lines that gave it."""
    state, size = State(), 0
    for number, line in enumerate(lines, 1):
        if not line.endswith(b"\n"):
            break
        try:
            record = {**json.loads(line)}
            if number == 1 and (version := record.pop("version")) != _VERSION:
                raise InvalidRequest(
                    f"{path} has format version {version!r}, and only {_VERSION} is known",
                    remedy="upgrade oxios",
                )
            _apply(state, record)
        except (ValueError, TypeError, LookupError, AttributeError, json_format.ParseError):
            raise InvalidRequest(
                f"line {number} of {path} is damaged, so what its run did is not known",
                remedy=f"remove it with: oxios agent --forget {path.stem}",
            ) from None
        size += len(line)
    if not (state.messages and state.links and "goal" in state.seed):
        raise InvalidRequest(f"{path} holds no conversation")
    return state, size


def _apply(state: State, record: dict[str, Any]) -> None:
    for at, message in record.pop("messages", {}).items():
        state.messages[int(at) : int(at) + 1] = [json_format.ParseDict(message, ChatMessage())]
    del state.messages[record.pop("length", len(state.messages)) :]
    for key, value in record.items():
        if type(value) is not (str if key == "volume" else type(vars(state)[key])):
            raise TypeError(key)
        setattr(state, key, value)
