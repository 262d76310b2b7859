"""A provider on HTTP. Its SDK runs in a helper, whose every word is checked as a stranger's."""

from __future__ import annotations

import base64
import os
from collections.abc import Generator
from dataclasses import asdict, dataclass, field
from typing import TypeGuard

from google.protobuf.message import DecodeError

from oxios.v1 import model_pb2 as pb
from oxios_sandbox.helper import HelperSpec
from oxios_sandbox.wire import MAX_BYTES, Message
from oxios_server.domains.models.history import json_object
from oxios_server.domains.models.presets import Endpoint
from oxios_server.domains.models.provider import Draft
from oxios_server.runtime.helper_channel import HelperFailed
from oxios_server.runtime.helpers import Helpers

# What an SDK makes headers from. Only its maker's own preset gets them.
_SDK_VARIABLES = {
    "OPENAI_BASE_URL": ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS"),
    "ANTHROPIC_BASE_URL": ("ANTHROPIC_CUSTOM_HEADERS",),
}
# Of the reply but for its text, in base64.
_MAX_REPLY_BYTES = 16 << 20
# The helper times the provider's silences. This is for a reply, or a helper, that never ends.
_MAX_SECONDS = 6 * 3600


def _is_usage(counts: object) -> TypeGuard[list[int]]:
    return isinstance(counts, list) and list(map(type, counts)) == [int, int]


@dataclass(frozen=True)
class Remote:
    name: str
    endpoint: Endpoint
    key: str = field(repr=False)
    effort: str = ""
    tool_choice: str = "auto"

    def generate(
        self, request: pb.GenerateRequest, draft: Draft, helpers: Helpers
    ) -> Generator[str, None, None]:
        with (
            helpers.call(
                self._spec(), "generate", self.message(request), sharing="tree"
            ) as channel,
            channel.deadline(_MAX_SECONDS),
        ):
            # From here on it is billed, unless the first word is that nothing was done.
            draft.billable = True
            for at, message in enumerate(channel):
                if at == 0 and message == {"free": True}:
                    draft.billable = False
                elif draft.billable and isinstance(text := message.get("text"), str) and text:
                    yield draft.say(text)
                elif draft.billable and _is_usage(counts := message.get("usage")):
                    # It finished, and an error follows.
                    draft.report(*counts)
                else:
                    raise self._nonsense()
            rest = channel.result()
        if not (draft.billable and isinstance(rest, str) and len(rest) <= _MAX_REPLY_BYTES):
            raise self._nonsense()
        try:
            reply = pb.ModelReply.FromString(base64.b64decode(rest))
        except (ValueError, DecodeError):
            raise self._nonsense() from None
        draft.state = json_object(reply.message.driver_state) or {}
        draft.set_context(reply.context_tokens)
        draft.finish(reply)

    def message(self, request: pb.GenerateRequest) -> Message:
        """What the helper is asked."""
        return {**asdict(self), "request": request.SerializeToString()}

    def _spec(self) -> HelperSpec:
        passed = _SDK_VARIABLES.get(self.endpoint.url_variable, ())
        return HelperSpec(
            f"the model provider {self.name}",
            "oxios_server.domains.models.helper",
            network=True,
            env=tuple((name, os.environ[name]) for name in passed if name in os.environ),
            service=(self.endpoint.base_url, self.key),
            message_bytes=MAX_BYTES,
        )

    def _nonsense(self) -> HelperFailed:
        return HelperFailed(f"the helper for the model provider {self.name} sent no reply")
