"""A notice, and the ways to deliver it.

Each way that leaves this machine has a helper, which holds its address and secret.
"""

from __future__ import annotations

import base64
import binascii
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from google.protobuf import json_format
from google.protobuf.message import Message

from oxios._shared.token import redact
from oxios.errors import InvalidRequest
from oxios_sandbox.helper import HelperSpec
from oxios_server.core import log
from oxios_server.core.text import safe
from oxios_server.core.work import Work
from oxios_server.runtime.helpers import Helpers

_MODULE = "oxios_server.domains.channels.helper"
_SECONDS = 120
# Apprise's services that start a program, or use a local socket or device. A helper can do none of
# that, and syslog would not even say so. One secret may hold several URLs.
_LOCAL = re.compile(
    r"(?:^|[\s,;\[\]])(blink1|dbus|gio|glib|gnome|kde|macosx|qt|syslog|windows)://", re.IGNORECASE
)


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


def webhook(url: str, secret: str, notice: Notice, helpers: Helpers) -> None:
    spec = HelperSpec("the webhook", _MODULE, network=True, service=(url, secret))
    post = {"url": url, "key": _key(secret), "id": notice.id, "body": _payload(notice)}
    helpers.ask(spec, "webhook", post, seconds=_SECONDS, sharing="kernel")


def apprise(url: str, notice: Notice, helpers: Helpers) -> None:
    if local := _LOCAL.search(url):
        raise InvalidRequest(
            f"{local[1].lower()}:// needs a program, socket or device of this machine,"
            " and Apprise runs confined",
            remedy="use a service on the network, such as ntfy:// or rsyslog://, or a webhook",
        )
    spec = HelperSpec("Apprise", _MODULE, network=True, service=(url,))
    post = {"url": url, "title": f"oxios: {safe(notice.title)}", "body": notice.body}
    helpers.ask(spec, "apprise", post, seconds=_SECONDS, sharing="kernel")


def _key(secret: str) -> bytes:
    if not secret.startswith("whsec_"):
        return secret.encode()
    try:
        return base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except binascii.Error:
        raise InvalidRequest("its secret starts with whsec_, and the rest is not base64") from None


def _payload(notice: Notice) -> bytes:
    payload = {
        "version": 1,
        "type": notice.event,
        "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
        "text": f"{safe(notice.title)}\n{notice.body}",
        "data": json_format.MessageToDict(notice.subject) if notice.subject else {},
    }
    return redact(json.dumps(payload)).encode()
