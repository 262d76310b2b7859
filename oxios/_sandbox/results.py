"""What the sandbox objects return."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from oxios.v1.exec_pb2 import Outcome, RunResponse


@dataclass(frozen=True, repr=False)
class Result:
    """How a command ended. Printing it says so in words."""

    # With the usage, the isolation, and the denials, hints and warnings.
    details: RunResponse
    stdout_bytes: bytes = b""
    stderr_bytes: bytes = b""
    # How much earlier output was dropped to keep the end.
    lost_bytes: int = 0

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    @property
    def exit_code(self) -> int:
        return self.details.exit_code

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def outcome(self) -> str:
        """Such as "exited", "signalled", "timed out", "out of memory" or "revoked"."""
        known = self.details.outcome in Outcome.values()
        name = Outcome.Name(self.details.outcome) if known else "ended"
        return name.removeprefix("OUTCOME_").replace("_", " ").lower()

    def check(self) -> Result:
        """Raises CommandFailed unless the exit code is 0."""
        if not self.ok:
            raise CommandFailed(self)
        return self

    def __str__(self) -> str:
        if self.outcome == "exited":
            return f"exited with code {self.exit_code}"
        message = self.details.message
        if message.startswith(self.outcome):
            return message
        return f"{self.outcome}: {message}" if message else self.outcome

    def __repr__(self) -> str:
        return (
            f"<oxios.Result {self}, stdout={self.stdout[-200:]!r}, stderr={self.stderr[-200:]!r}>"
        )


class CommandFailed(Exception):
    """A command that was checked did not exit with 0."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        details = self.result.details
        notes = [each.message for each in (*details.denials, *details.hints)]
        lines = [f"the command failed: {self.result}", self.result.stderr[-2000:].strip(), *notes]
        return "\n".join(filter(None, lines))


class Output(NamedTuple):
    """A piece of output. Printing it gives its text."""

    # stdout or stderr.
    stream: str
    # A character that is split between two pieces comes with the second.
    text: str
    data: bytes

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Entry:
    name: str
    path: str
    # file, folder, link, pipe, socket or device. Empty if it could not be examined.
    kind: str
    size: int
    mode: int
    # In seconds since 1970.
    modified: float
    owner: str
    group: str
    # What a link points to.
    target: str


class Change(NamedTuple):
    # create, write, chmod, remove, rename or overflow.
    event: str
    path: str
    folder: bool


class Progress(NamedTuple):
    # The file that is on its way, as the sandbox names it.
    path: str
    # Bytes of the whole transfer.
    done: int
    total: int


@dataclass
class Transfer:
    files: int = 0
    size: int = 0
    # Pipes, sockets and devices, and links that would have led out of a downloaded folder.
    skipped: list[str] = field(default_factory=list)
