"""What the gate tells those who watch calls: ids and fixed names, never a caller's own text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Ending:
    call: str
    # Empty if the token was not genuine.
    link: str
    # OK, or an error's reason.
    status: str
    seconds: float


class Watch(Protocol):
    """One call, from before it is authenticated."""

    # The call's own place in a trace, or nothing.
    traceparent: str

    def end(self, ending: Ending) -> None: ...


# Takes the tool's name and the caller's traceparent. A gate's first one gives calls their place.
Watcher = Callable[[str, str], Watch]
