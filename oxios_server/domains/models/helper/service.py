"""What the providers on HTTP share: where a key may go, and what a failure means."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx2

from oxios.errors import ContextFull, InvalidRequest, NotFound, OxiosError, Unavailable
from oxios_sandbox.egress.scrub import Scrubber, spellings
from oxios_server.domains import http
from oxios_server.domains.models.presets import Endpoint
from oxios_server.domains.models.provider import Draft, Overrun

# A local model on a small machine can read a long prompt for minutes.
TIMEOUT = httpx2.Timeout(600, connect=10)
_PLAIN_HEADERS = re.compile(r"host|accept(-encoding)?|content-.*|user-agent|anthropic-version")
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|(prompt|input) is too long|maximum prompt length"
    r"|exceeds the maximum number of tokens|request_too_large",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Service:
    name: str
    endpoint: Endpoint
    key: str = field(repr=False)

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
            draft.billable = True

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
        body = getattr(error, "body", None)
        said = self._quoted(_message(body))
        if status >= 300:
            draft.billable = False
        if status == 413 or (status != 429 and _TOO_LONG.search(str(body))):
            return ContextFull(f"the conversation is too long for the model: {said}")
        if status < 300:
            return Unavailable(f"the reply from {self.name} broke: {said or type(error).__name__}")
        answered = f"{self.name} answered {status}"
        if status in (401, 403):
            # What it says may quote part of the key.
            secret = self.endpoint.key or "a key in the models file"
            return InvalidRequest(f"{answered}: access was refused", remedy=f"check {secret}")
        if status < 400:
            return InvalidRequest(f"{answered}, and a key never follows a redirect")
        if status in (408, 409, 429) or status >= 500:
            return Unavailable(f"{answered}: {said}", retry_after=_retry_after(error))
        return (NotFound if status == 404 else InvalidRequest)(f"{answered}: {said}")

    def _quoted(self, text: str) -> str:
        if self.key:
            text = Scrubber(spellings(self.key, "[key]"), {self.key: "[key]"}).text(text)
        return " ".join(text.split())[:400]


def _message(body: Any) -> str:
    if isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        return _message(inner)
    return str(body or "")


def _retry_after(error: Any) -> float:
    seconds = error.response.headers.get("retry-after", "")
    return float(seconds) if re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", seconds) else 0
