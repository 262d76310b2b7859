"""Asks the operator's engine. This runs in the kernel, so the key never enters a sandbox."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from urllib.parse import urlsplit

import httpx2

from oxios.errors import DeadlineExceeded, InvalidRequest, Unavailable
from oxios.v1.web_pb2 import WebResult
from oxios_sandbox.egress.addresses import is_loopback
from oxios_sandbox.egress.scrub import Scrubber
from oxios_sandbox.egress.trust import kernel_roots, verifying_context
from oxios_server.core.work import Work
from oxios_server.domains.web.config import Search
from oxios_server.domains.web.engines import ENGINES, Failed, Found, Query

MAX_RESULTS = 50
_MAX_ANSWER_BYTES = 4 << 20


def ask(settings: Search, key: str, query: Query, work: Work) -> list[WebResult]:
    if not (key.isascii() and key.isprintable() and key == key.strip()):
        raise InvalidRequest(f"the secret {settings.secret} cannot go in an HTTP header")
    name = f"the search engine ({settings.engine})"
    scrubber = Scrubber.blanking([key])
    try:
        # Not asyncio.run, which would wait for a name look-up that hangs.
        loop = asyncio.new_event_loop()
        try:
            body = loop.run_until_complete(_download(settings, key, query, work))
        finally:
            loop.run_until_complete(loop.shutdown_asyncgens())
            loop.close()
        found = ENGINES[settings.engine].results(json.loads(body))
        return list(islice(_results(found, scrubber), MAX_RESULTS))
    except asyncio.CancelledError:
        work.check()
        raise
    except TimeoutError:
        raise DeadlineExceeded(f"{name} did not answer in {settings.timeout_seconds:g} s") from None
    except httpx2.ConnectError as error:
        raise Unavailable(f"{name} cannot be reached: {error}") from None
    except httpx2.HTTPError as error:
        # Only the type: the message may quote what was sent or received.
        raise Unavailable(f"{name} broke off its answer: {type(error).__name__}") from None
    except Failed as error:
        raise Unavailable(f"{name} failed: {_line(str(error), 400, scrubber)}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unavailable(f"{name} did not answer with search results") from None


def _results(found: Iterable[Found], scrubber: Scrubber) -> Iterator[WebResult]:
    for title, url, snippet, published in found:
        if isinstance(url, str) and re.fullmatch(r"https?://\S{1,2048}", url) and url.isprintable():
            yield WebResult(
                title=_line(title, 300, scrubber),
                url=scrubber.text(url),
                snippet=_line(snippet, 1000, scrubber),
                published=_line(published, 40, scrubber),
            )


def _line(text: object, most: int, scrubber: Scrubber) -> str:
    """Scrubbed once nothing is left to decode, and before a cut could leave a part of the key."""
    if not isinstance(text, str):
        return ""
    return scrubber.text(" ".join(scrubber.text(text).split()))[:most]


async def _download(settings: Search, key: str, query: Query, work: Work) -> bytes:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task

    def cancel(why: object) -> None:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(task.cancel)

    work.on_stop(cancel)
    engine = ENGINES[settings.engine]
    url = (settings.url or engine.default_url).rstrip("/") + engine.path
    # What is compressed cannot be bounded by counting it as it arrives.
    headers = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "oxios"}
    headers |= engine.credentials(key) if key else {}
    # It follows no redirect, so the key goes to one host only.
    client = httpx2.AsyncClient(
        verify=verifying_context(kernel_roots()),
        timeout=None,
        trust_env=not is_loopback(urlsplit(url).hostname or ""),
    )
    async with (
        asyncio.timeout(settings.timeout_seconds),
        client,
        client.stream("GET", url, params=engine.parameters(query), headers=headers) as response,
    ):
        if (status := response.status_code) != 200:
            limited = status == 429
            raise Unavailable(
                f"the search engine ({settings.engine}) answered HTTP {status}",
                remedy="wait: its rate limit is reached"
                if limited
                else engine.remedies.get(status, ""),
                retry_after=_wait(response.headers) if limited else 0,
            )
        body = bytearray()
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > _MAX_ANSWER_BYTES:
                raise Failed(f"its answer is over {_MAX_ANSWER_BYTES >> 20} MiB")
    return bytes(body)


def _wait(headers: httpx2.Headers) -> int:
    # Brave lists one figure for each of its windows, the shortest first.
    text = headers.get("retry-after") or headers.get("x-ratelimit-reset", "").partition(",")[0]
    return int(text) if text.isascii() and text.isdigit() and len(text) < 8 else 1
