"""What runs in a channel's helper, and never in the kernel. No error holds the secret."""

from __future__ import annotations

import asyncio
import base64
import hmac
import time

import httpx2

from oxios._shared.extras import how_to_install
from oxios.errors import InvalidRequest, Unavailable
from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message
from oxios_server.domains import http

_TIMEOUT_SECONDS = 10
# Before each try.
_PAUSES = (0, 0.5, 5)
_NO_FILES = "check the URL, which cannot name a file such as a template or a key: it runs confined"


def webhook(post: Message, caller: Caller) -> None:
    """Posts JSON, signed as Standard Webhooks specifies. A retry keeps the id."""
    http.run(_post(**post), caller)


def apprise(post: Message, caller: Caller) -> None:
    try:
        from apprise import Apprise, NotifyFormat, OverflowMode
    except ImportError:
        raise Unavailable("Apprise is not installed", remedy=how_to_install("apprise")) from None
    service = Apprise()
    if not service.add(post["url"]):
        raise InvalidRequest("its secret is not a URL that Apprise knows", remedy=_NO_FILES)
    # Or a service with a short limit would refuse a long notice, or cut off how to answer it.
    if "overflow=" not in post["url"].lower():
        for each in service:
            each.overflow_mode = OverflowMode.SPLIT
    # As text, so that a requester's words are never taken for markup.
    if not service.notify(post["body"], post["title"], body_format=NotifyFormat.TEXT):
        raise Unavailable("Apprise could not deliver it", remedy=_NO_FILES)


async def _post(url: str, key: bytes, id: str, body: bytes) -> None:
    async with http.client(url, timeout=_TIMEOUT_SECONDS) as client:
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            headers = _signed(key, id, int(time.time()), body)
            try:
                async with client.stream("POST", url, content=body, headers=headers) as reply:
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


def _signed(key: bytes, id: str, now: int, body: bytes) -> dict[str, str]:
    signature = base64.b64encode(hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256"))
    return {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{signature.decode()}",
    }
