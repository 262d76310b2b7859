"""What the providers on HTTP share: where a key may go, and how a failure comes out."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import httpx2

from oxios.errors import OxiosError, Unavailable
from oxios_sandbox.egress.scrub import Scrubber, spellings
from oxios_server.domains import http
from oxios_server.domains.models.helper.failures import Failure
from oxios_server.domains.models.history import json_object
from oxios_server.domains.models.presets import Endpoint
from oxios_server.domains.models.provider import Draft, Overrun

# A local model on a small machine can read a long prompt for minutes.
TIMEOUT = httpx2.Timeout(600, connect=10)
_PLAIN_HEADERS = re.compile(r"host|accept(-encoding)?|content-.*|user-agent|anthropic-version")
_LOOK_UP_SECONDS, _MAX_LOOK_UP_BYTES = 10, 1 << 20
# A key this long is no word, and its ends are worth hiding too.
_LONG_KEY = 16


class Broken(Exception):
    """A stream that says that it failed. `body` is its error."""

    def __init__(self, body: object) -> None:
        self.body = body


@dataclass(frozen=True)
class Service:
    name: str
    endpoint: Endpoint
    key: str = field(repr=False)
    # One that the endpoint takes, or nothing.
    effort: str
    tool_choice: str

    @asynccontextmanager
    async def client(self, draft: Draft) -> AsyncIterator[httpx2.AsyncClient]:
        """For an SDK to use. Whatever the SDK raises inside comes out as OxiosError."""

        async def sending(request: httpx2.Request) -> None:
            # An SDK adds headers from its maker's variables, which no other provider may see.
            if not self.endpoint.url_variable:
                for name in [n for n in request.headers if not _PLAIN_HEADERS.fullmatch(n)]:
                    del request.headers[name]
            request.headers.pop("authorization", None)
            if self.key and self.endpoint.protocol == "anthropic":
                request.headers["x-api-key"] = self.key
            elif self.key:
                request.headers["authorization"] = f"Bearer {self.key}"
            draft.billable |= request.method == "POST"

        try:
            hooks = {"request": [sending]}
            async with http.client(self.endpoint.base_url, event_hooks=hooks) as client:
                yield client
        except (Overrun, OxiosError):
            raise
        except Exception as error:
            raise self._failure(error, draft) from None

    def _failure(self, error: Exception, draft: Draft) -> OxiosError:
        status: int = getattr(error, "status_code", 200)
        if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            draft.billable = False
            where = httpx2.URL(self.endpoint.base_url).netloc.decode()
            cause = self._quoted(str(error.__cause__)) or "timed out"
            return Unavailable(f"cannot reach {self.name} at {where}: {cause}")
        if status >= 300:
            draft.billable = False
        body = getattr(error, "body", None) or ("" if status >= 300 else type(error).__name__)
        headers = getattr(getattr(error, "response", None), "headers", {})
        secret = self.endpoint.key or "a key in the models file"
        return Failure(self.name, status, body, headers).error(secret, self._quoted)

    def _quoted(self, text: str) -> str:
        if self.key:
            text = Scrubber(spellings(self.key, "[key]"), {self.key: "[key]"}).text(text)
        # A provider may show a key's two ends, with stars between.
        ends = (self.key[:10], f"*{self.key[-4:]}") if len(self.key) >= _LONG_KEY else ()
        words = ("[key]" if any(end in word for end in ends) else word for word in text.split())
        return " ".join(words)[:400]


async def look_up(client: httpx2.AsyncClient, url: str, **headers: str) -> dict[str, Any]:
    """What a server tells about a model, or nothing: many that speak a protocol lack these."""
    body, headers = b"", {"accept-encoding": "identity", **headers}
    with suppress(httpx2.HTTPError, TimeoutError):
        async with (
            asyncio.timeout(_LOOK_UP_SECONDS),
            client.stream("GET", url, headers=headers) as response,
        ):
            async for chunk in response.aiter_raw():
                if len(body := body + chunk) > _MAX_LOOK_UP_BYTES:
                    return {}
            if response.is_success:
                return json_object(body.decode(errors="replace")) or {}
    return {}
