"""What a run reports, as it goes and at its end."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from oxios.errors import OxiosError
from oxios.v1.model_pb2 import ChatMessage, ModelUsage


class Stop(enum.StrEnum):
    # The model said that the goal is met, and any checks passed.
    FINISHED = "finished"
    # It answered in words, and the seed had no criteria or checks to hold that against.
    ANSWERED = "answered"
    # It answered in words, and would not say that the acceptance criteria are met.
    UNCONFIRMED = "unconfirmed"
    GAVE_UP = "gave_up"
    CHECK_FAILED = "check_failed"
    # Its replies were empty, or cut off.
    SILENT = "silent"
    STEP_LIMIT = "step_limit"
    BUDGET = "budget"
    CANCELLED = "cancelled"
    # The token was revoked, or expired.
    TOKEN_ENDED = "token_ended"
    ERROR = "error"


@dataclass(frozen=True)
class Event:
    """Its text comes from a model or a guest, so escape it before it reaches a terminal."""

    kind: Literal["text", "call", "result", "notice"]
    # More of the model's words, a call's arguments, its result, or the runtime's own news.
    text: str
    tool: str = ""
    is_error: bool = False


Listener = Callable[[Event], object]


@dataclass(frozen=True)
class Result:
    stop: Stop
    # The model's summary, or else its last words.
    output: str
    # The model's turns, in the whole conversation.
    steps: int
    # As far as the provider reported it.
    usage: ModelUsage
    # The conversation as the model last saw it.
    messages: tuple[ChatMessage, ...]
    # The run's link, for the audit log.
    link_id: str
    error: OxiosError | None = None
    # What to resume it by. Empty if it is not saved.
    conversation_id: str = ""

    @property
    def success(self) -> bool:
        return self.stop is Stop.FINISHED
