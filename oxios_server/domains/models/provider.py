"""The provider vtable, and the reply that a provider fills in."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from oxios.v1 import model_pb2 as pb

if TYPE_CHECKING:
    from oxios_server.runtime.helpers import Helpers

T = TypeVar("T")
# Few tokens are this long, and no run of them averages it.
_CHARACTERS_PER_TOKEN = 32
_MAX_CHARACTERS = 8 << 20
_MAX_CALLS = 10_000


class Overrun(Exception):
    """The provider is going on past the limit that it was given."""


@dataclass
class DraftCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class Draft:
    def __init__(self, max_tokens: int, on_text: Callable[[str], None] = lambda text: None) -> None:
        self.calls: list[DraftCall] = []
        # What the provider wants back with this message, as JSON values.
        self.state: dict[str, Any] = {}
        # Left unset, the stream counts as broken.
        self.end = pb.REPLY_END_UNSPECIFIED
        self.usage: pb.ModelUsage | None = None
        # Whether the provider may have begun work that it will bill.
        self.billable = False
        self.characters = 0
        # The model's context window, if its server tells.
        self.context_tokens = 0
        self._kept = 0
        self._text: list[str] = []
        self._on_text = on_text
        self._room = min(max_tokens * _CHARACTERS_PER_TOKEN or _MAX_CHARACTERS, _MAX_CHARACTERS)

    def counted(self, piece: str | None) -> str:
        """Every piece of the model's output passes through here."""
        self.characters += len(piece or "")
        if self.characters > self._room:
            raise Overrun
        # JSON can carry half a surrogate pair, and protobuf cannot.
        return (piece or "").encode(errors="replace").decode()

    def kept(self, value: T) -> T:
        """For JSON that is no measure of the model's output, such as a signature."""
        text = json.dumps(value, ensure_ascii=False)
        self._kept += len(text)
        if self._kept > _MAX_CHARACTERS:
            raise Overrun
        whole: T = json.loads(text.encode(errors="replace"))
        return whole

    def note(self, part: dict[str, Any]) -> dict[str, Any]:
        """Records the reply's next thought, text or call. See reasoning.in_order."""
        self.state.setdefault("parts", []).append(part := self.kept(part))
        return part

    def set_context(self, tokens: object) -> None:
        if isinstance(tokens, int) and 0 < tokens < 2**31:
            self.context_tokens = tokens

    def say(self, piece: str | None) -> str:
        if text := self.counted(piece):
            self._text.append(text)
            self._on_text(text)
        return text

    def finish(self, reply: pb.ModelReply) -> None:
        """Takes the calls, usage and end of a reply that another process has made."""
        for call in reply.message.tool_calls:
            if len(self.calls) == _MAX_CALLS:
                raise Overrun
            self.calls.append(DraftCall(call.id, call.name, [self.counted(call.arguments)]))
        self.report(reply.usage.input_tokens, reply.usage.output_tokens)
        self.end = reply.end

    def cut(self) -> None:
        self.end, self.usage = pb.REPLY_END_CUT, None

    def report(self, input_tokens: int, output_tokens: int) -> None:
        """No request is free, so zeros are a server's way of not counting."""
        if 0 < input_tokens < 2**40 and 0 <= output_tokens < 2**40:
            self.usage = pb.ModelUsage(input_tokens=input_tokens, output_tokens=output_tokens)

    def reply(self, driver: str) -> pb.ModelReply:
        # Half a thought has no signature, and no provider takes it back.
        whole = self.state and self.end == pb.REPLY_END_COMPLETE
        message = pb.ChatMessage(
            role=pb.CHAT_ROLE_ASSISTANT,
            text="".join(self._text),
            driver=driver,
            driver_state=json.dumps(self.state, ensure_ascii=False) if whole else "",
        )
        # Mistral says "null" for none.
        ids = {"", "null"}
        for call in self.calls:
            id = os.urandom(5).hex()[:9] if call.id in ids else call.id
            ids.add(id)
            message.tool_calls.add(id=id, name=call.name, arguments="".join(call.arguments))
        return pb.ModelReply(
            message=message, end=self.end, usage=self.usage, context_tokens=self.context_tokens
        )


# Fills in the draft and yields its text, or raises OxiosError. It ends once the work is stopped.
Provider = Callable[[pb.GenerateRequest, Draft, "Helpers"], Generator[str, None, None]]
