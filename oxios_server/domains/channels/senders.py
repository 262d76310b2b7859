"""The channels that leave this machine. Neither puts its secret in an error."""

from __future__ import annotations

import base64
import binascii
import hmac
import json
import time
from datetime import UTC, datetime

from google.protobuf import json_format

from oxios._shared.extras import how_to_install
from oxios._shared.token import redact
from oxios.errors import InvalidRequest, Unavailable
from oxios_server.core.text import safe
from oxios_server.domains.channels import Notice

_TIMEOUT_SECONDS = 10
# Before each try.
_PAUSES = (0, 0.5, 5)


def webhook(url: str, secret: str, notice: Notice) -> None:
    """Posts JSON, signed as Standard Webhooks specifies. A retry keeps the id."""
    import httpx2

    key, body = _key(secret), _payload(notice)
    # No redirect is followed, so the notice goes only where the operator said.
    with httpx2.Client(timeout=_TIMEOUT_SECONDS, trust_env=url.startswith("https:")) as client:
        for pause in _PAUSES:
            time.sleep(pause)
            headers = _signed(key, notice.id, int(time.time()), body)
            try:
                with client.stream("POST", url, content=body, headers=headers) as reply:
                    status = reply.status_code
            except httpx2.HTTPError as error:
                problem = f"the webhook could not be reached ({type(error).__name__})"
                continue
            if 200 <= status < 300:
                return
            problem = f"the webhook answered {status}"
            if status < 500 and status != 429:
                break
    raise Unavailable(problem)


def apprise(url: str, notice: Notice) -> None:
    try:
        from apprise import Apprise, NotifyFormat
    except ImportError:
        raise Unavailable("Apprise is not installed", remedy=how_to_install("apprise")) from None
    service = Apprise()
    if not service.add(url):
        raise InvalidRequest("its secret is not a URL that Apprise knows")
    # As text, so that a requester's words are never taken for markup.
    if not service.notify(
        notice.body, f"oxios: {safe(notice.title)}", body_format=NotifyFormat.TEXT
    ):
        raise Unavailable("Apprise could not deliver it")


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


def _signed(key: bytes, id: str, now: int, body: bytes) -> dict[str, str]:
    signature = base64.b64encode(hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256"))
    return {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{signature.decode()}",
    }
