"""A command's arguments, and running it to its end."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from oxios._sandbox.modes import each
from oxios._sandbox.results import Result
from oxios._sandbox.session import Session
from oxios._sandbox.streams import Callbacks, Data, Decoder, Tail, chunks, tell
from oxios._shared.terms import StrPath
from oxios._shared.transport import build
from oxios.errors import InvalidRequest
from oxios.v1.exec_pb2 import RunRequest, StreamRequest, Terminal

# A line for the shell, or a program and its arguments.
Command = str | Sequence[StrPath]
_NEVER = 1e9


class Settings(Callbacks, total=False):
    stdin: Data | None
    cwd: StrPath | None
    env: Mapping[str, str] | None
    user: str | None
    # In seconds. math.inf is as long as the token allows.
    timeout: float | None
    # True, or its rows and columns. All output then arrives as stdout.
    terminal: bool | tuple[int, int]


def seconds(session: Session, timeout: float | None) -> float | None:
    if timeout is not None and not timeout > 0:
        raise InvalidRequest(f"the timeout cannot be {timeout}")
    if timeout == math.inf:
        return session.kernel.token._held.limits.get("timeout_seconds", _NEVER)
    return timeout


def fields(session: Session, command: Command, settings: Settings) -> dict[str, Any]:
    """For either of the kernel's ways to start a command."""
    if unknown := settings.keys() - Settings.__annotations__:
        raise TypeError(f"a command has no setting {min(unknown)!r}")
    size = settings.get("terminal")
    rows, columns = size if isinstance(size, tuple) else (0, 0)
    return {
        **({"shell": command} if isinstance(command, str) else {"argv": list(command)}),
        **{name: settings.get(name) for name in ("cwd", "env", "user")},
        "sandbox_id": session.id,
        "timeout_seconds": seconds(session, settings.get("timeout")),
        "terminal": Terminal(rows=rows, columns=columns) if size else None,
    }


async def run(session: Session, command: Command, settings: Settings, max_output: int) -> Result:
    kernel = await session.open()
    start = build(RunRequest, **fields(session, command, settings))

    async def requests() -> AsyncIterator[StreamRequest]:
        yield StreamRequest(start=start)
        if (stdin := settings.get("stdin")) is not None:
            async for chunk in chunks(stdin, session.mode):
                yield StreamRequest(stdin=chunk)

    tail, decoder = Tail(max_output), Decoder()
    replies = kernel.exec.stream(session.mode.requests(requests()))
    try:
        async for reply in each(replies):
            tail.add(reply)
            for piece in decoder.pieces(reply):
                await tell(settings, piece)
    finally:
        # This is what kills the command, whatever has gone wrong here.
        replies.cancel()
    return tail.result(reply.result)
