"""Code in a sandbox's interpreter."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypedDict

from oxios._sandbox.command import seconds
from oxios._sandbox.modes import each, settled
from oxios._sandbox.session import Session
from oxios._sandbox.streams import MAX_OUTPUT
from oxios._shared.transport import build
from oxios.v1.code_pb2 import CellError, RunCodeRequest, RunCodeResponse


class CellSettings(TypedDict, total=False):
    # Interrupt the cell after this many seconds, and keep its variables.
    timeout: float | None
    context: str
    language: str
    env: Mapping[str, str]
    on_stdout: Callable[[str], object] | None
    on_stderr: Callable[[str], object] | None
    on_display: Callable[[dict[str, bytes]], object] | None


@dataclass(frozen=True, repr=False)
class Cell:
    """What a cell gave. Printing it shows its error, or else its value."""

    # With timed_out, state_lost, the usage, and the denials, hints and warnings.
    details: RunCodeResponse
    stdout: str
    stderr: str
    # Figures, tables and the last value, each in its forms by MIME type.
    displays: list[dict[str, bytes]]

    @property
    def value(self) -> str:
        """The last expression's, as text."""
        return self.details.value

    @property
    def error(self) -> CellError | None:
        return self.details.error if self.details.HasField("error") else None

    @property
    def ok(self) -> bool:
        return self.error is None

    def __str__(self) -> str:
        return f"{self.error.name}: {self.error.message}" if self.error else self.value

    def __repr__(self) -> str:
        return f"<oxios.Cell {str(self)[:200]!r}, stdout={self.stdout[-200:]!r}>"


async def run_cell(session: Session, code: str, settings: CellSettings) -> Cell:
    if unknown := settings.keys() - CellSettings.__annotations__:
        raise TypeError(f"a cell has no setting {min(unknown)!r}")
    kernel = await session.open()
    given = {name: settings.get(name) for name in ("context", "language", "env")}
    timeout = seconds(session, settings.get("timeout"))
    cell = build(RunCodeRequest, code=code, sandbox_id=session.id, timeout_seconds=timeout, **given)
    texts = {"stdout": bytearray(), "stderr": bytearray()}
    displays: list[dict[str, bytes]] = []
    replies = kernel.code.stream(cell=cell)
    try:
        async for reply in each(replies):
            if (kind := reply.WhichOneof("message")) == "display":
                displays.append(piece := dict(reply.display.data))
            elif kind in texts:
                texts[kind] += (piece := getattr(reply, kind)).encode()
                del texts[kind][:-MAX_OUTPUT]
            if callable(callback := settings.get(f"on_{kind}")):
                await settled(callback(piece))
    finally:
        replies.cancel()
    stdout, stderr = (kept.decode(errors="replace") for kept in texts.values())
    return Cell(reply.result, stdout, stderr, displays)
