"""What runs in the search engine's helper, and never in the kernel."""

from __future__ import annotations

import asyncio
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import httpx2

from oxios.errors import DeadlineExceeded, QuotaExhausted, Unavailable
from oxios_sandbox.egress.scrub import Scrubber
from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message
from oxios_server.domains import http
from oxios_server.domains.web.engines import (
    ENGINES,
    MAX_CHARS,
    MAX_RESULTS,
    Failed,
    Found,
    is_address,
    wait,
)

_MAX_ANSWER_BYTES = 4 << 20
_TOO_LARGE = f"its answer is over {_MAX_ANSWER_BYTES >> 20} MiB"


def search(asked: Message, caller: Caller) -> list[dict[str, str]]:
    name = f"the search engine ({asked['engine']})"
    scrubber = Scrubber.blanking([asked["key"]])
    try:
        body = http.run(_download(name, asked), caller)
        found = ENGINES[asked["engine"]].results(json.loads(body))
        return list(islice(_results(found, scrubber), MAX_RESULTS))
    except TimeoutError:
        raise DeadlineExceeded(f"{name} did not answer in {asked['seconds']:g} s") from None
    except httpx2.ConnectError as error:
        raise Unavailable(f"{name} cannot be reached: {error}") from None
    except httpx2.HTTPError as error:
        # Only the type: the message may quote what was sent or received.
        raise Unavailable(f"{name} broke off its answer: {type(error).__name__}") from None
    except Failed as error:
        raise Unavailable(f"{name} failed: {_line(str(error), 400, scrubber)}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unavailable(f"{name} did not answer with search results") from None


def _results(found: Iterable[Found], scrubber: Scrubber) -> Iterator[dict[str, str]]:
    for title, url, snippet, published in found:
        if is_address(url):
            parts = {"title": title, "snippet": snippet, "published": published}
            lines = {name: _line(text, MAX_CHARS[name], scrubber) for name, text in parts.items()}
            yield {"url": scrubber.text(str(url)), **lines}


def _line(text: object, most: int, scrubber: Scrubber) -> str:
    """Scrubbed once nothing is left to decode, and before a cut could leave a part of the key."""
    if not isinstance(text, str):
        return ""
    return scrubber.text(" ".join(scrubber.text(text).split()))[:most]


async def _download(name: str, asked: Message) -> bytes:
    engine, key = ENGINES[asked["engine"]], asked["key"]
    url = (asked["url"] or engine.default_url).rstrip("/") + engine.path
    parameters = engine.parameters(asked["query"]["text"], asked["query"]["within"])
    headers = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "oxios"}
    headers |= {**engine.headers, **(engine.credentials(key) if key else {})}
    async with (
        asyncio.timeout(asked["seconds"]),
        http.client(url, timeout=None) as client,
        client.stream("GET", url, params=parameters, headers=headers) as response,
    ):
        if (status := response.status_code) == 200:
            return await _body(response)
        said = b""
        with suppress(Failed, httpx2.HTTPError):
            said = await _body(response)
    if engine.spent(status, response.headers, said):
        hours = round(wait(response.headers) / 3600)
        raise QuotaExhausted(
            f"{name} answered HTTP {status}: its quota is spent",
            remedy="raise the plan's limit" + (f", or wait {hours} hours" if hours > 1 else ""),
        )
    limited = status == 429
    raise Unavailable(
        f"{name} answered HTTP {status}",
        remedy=engine.remedies.get(status, "wait: its rate limit is reached" if limited else ""),
        retry_after=wait(response.headers) if limited else 0,
    )


async def _body(response: httpx2.Response) -> bytes:
    """Unpacked here, since the client would unpack any amount."""
    body = b""
    async for chunk in response.aiter_raw():
        if len(body := body + chunk) > _MAX_ANSWER_BYTES:
            raise Failed(_TOO_LARGE)
    if response.headers.get("content-encoding", "").lower() == "gzip":
        try:
            body = zlib.decompressobj(wbits=31).decompress(body, _MAX_ANSWER_BYTES + 1)
        except zlib.error:
            raise Failed("its answer is not the gzip that it claims to be") from None
    if len(body) > _MAX_ANSWER_BYTES:
        raise Failed(_TOO_LARGE)
    return body
