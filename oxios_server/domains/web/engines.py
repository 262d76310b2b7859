"""Search engines: how each is asked, and how its answer is read. No I/O."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

PERIODS = ("day", "month", "year")
MAX_RESULTS = 50
# Of each part of a result but its address.
MAX_CHARS = {"title": 300, "snippet": 1000, "published": 40}
# A title, an address, a snippet and a date: decoded, but not yet checked, scrubbed or shortened.
Found = tuple[object, object, object, object]


@dataclass(frozen=True)
class Engine:
    default_url: str
    path: str
    # Takes the text, and one of PERIODS or nothing.
    parameters: Callable[[str, str], dict[str, str]]
    # Takes the key.
    credentials: Callable[[str], dict[str, str]]
    # Takes the parsed JSON. Raises Failed, or any error of a look-up if its shape is wrong.
    results: Callable[[Any], Iterator[Found]]
    # What an HTTP status means to this engine.
    remedies: Mapping[int, str]
    headers: Mapping[str, str] = field(default_factory=dict)
    # Takes an error's status, headers and body, and says whether the account's quota is spent.
    spent: Callable[[int, Mapping[str, str], bytes], bool] = lambda status, headers, body: False


class Failed(Exception):
    """A well-formed answer that says the search did not happen."""


def is_address(url: object) -> bool:
    return (
        isinstance(url, str)
        and bool(re.fullmatch(r"https?://\S{1,2048}", url))
        and url.isprintable()
    )


def _searxng_parameters(text: str, within: str) -> dict[str, str]:
    period = {"time_range": within} if within else {}
    return {"q": text, "format": "json", **period}


def _searxng_results(answer: Any) -> Iterator[Found]:
    if not answer["results"] and (silent := answer.get("unresponsive_engines")):
        causes = ", ".join(f"{name} ({why})" for name, why, *_ in silent)
        raise Failed(f"its sources did not answer: {causes}")
    for item in answer["results"]:
        yield item.get("title"), item.get("url"), item.get("content"), item.get("publishedDate")


def _brave_parameters(text: str, within: str) -> dict[str, str]:
    period = {"freshness": f"p{within[0]}"} if within else {}
    return {"q": text, "count": "20", "text_decorations": "false", **period}


def _brave_results(answer: Any) -> Iterator[Found]:
    if answer["type"] != "search":
        raise KeyError("type")
    # It leaves "web" out when nothing was found.
    for item in (answer.get("web") or {}).get("results", ()):
        title, snippet = (html.unescape(item.get(name) or "") for name in ("title", "description"))
        yield title, item.get("url"), snippet, item.get("page_age")


def _figures(headers: Mapping[str, str], name: str) -> list[int]:
    """Brave gives one for each of its windows: a second, then a month."""
    text = headers.get(name, "")
    listed = re.fullmatch(r"[0-9]{1,9}( *, *[0-9]{1,9})*", text)
    return list(map(int, text.split(","))) if listed else []


def _full_windows(headers: Mapping[str, str]) -> list[int]:
    """The seconds until each that has run out starts again. A limit of 0 is no limit."""
    columns = (_figures(headers, f"x-ratelimit-{name}") for name in ("limit", "remaining", "reset"))
    return [reset for limit, left, reset in zip(*columns, strict=False) if limit and not left]


def wait(headers: Mapping[str, str]) -> int:
    """Seconds until a search that met a limit could pass."""
    given = _figures(headers, "retry-after")[:1] + _full_windows(headers)
    return max(given or _figures(headers, "x-ratelimit-reset")[:1], default=1)


def _brave_spent(status: int, headers: Mapping[str, str], body: bytes) -> bool:
    named = re.search(rb'"code": *"(QUOTA_LIMITED|USAGE_LIMIT_EXCEEDED)"', body)
    monthly = status == 429 and max(_full_windows(headers), default=0) > 60
    return status == 402 or bool(named) or monthly


ENGINES = {
    "searxng": Engine(
        default_url="",
        path="/search",
        parameters=_searxng_parameters,
        # SearXNG has no keys. This is for a reverse proxy in front of it.
        credentials=lambda key: {"Authorization": f"Bearer {key}"},
        results=_searxng_results,
        remedies={
            403: "add json to search.formats in the instance's settings.yml",
            429: "its rate limit allows few searches in JSON: add this host to pass_ip in the"
            " instance's limiter.toml",
        },
        # Its limiter refuses a request that lacks either, or that takes no compression.
        headers={"Accept": "application/json, text/html;q=0.1", "Accept-Language": "*"},
    ),
    "brave": Engine(
        default_url="https://api.search.brave.com",
        path="/res/v1/web/search",
        parameters=_brave_parameters,
        credentials=lambda key: {"X-Subscription-Token": key},
        results=_brave_results,
        remedies=dict.fromkeys((401, 403), "check the key")
        | {422: "check the key, and keep the query to 50 words"},
        spent=_brave_spent,
    ),
}
