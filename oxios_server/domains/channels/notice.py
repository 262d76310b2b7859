"""What a channel is given to deliver."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from google.protobuf.message import Message

from oxios_server.core import log
from oxios_server.core.text import safe
from oxios_server.core.work import Work
from oxios_server.runtime.helpers import Helpers


@dataclass(frozen=True)
class Notice:
    event: str
    title: str
    lines: Sequence[str]
    # The same for programs.
    subject: Message | None = None
    # The call that waits for an answer to it. Revoking that call's token withdraws the notice.
    asking: Work | None = None
    id: str = field(default_factory=lambda: f"notice-{os.urandom(8).hex()}")

    @property
    def body(self) -> str:
        return "\n".join(map(safe, self.lines))


# Returns once the notice is delivered, or raises OxiosError with a message that holds no secret.
Send = Callable[[Notice, Helpers], None]


def terminal(notice: Notice, helpers: Helpers) -> None:
    log.warn(safe(notice.title), *notice.body.splitlines())
