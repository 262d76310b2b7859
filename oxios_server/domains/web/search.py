"""Asks the operator's engine, through a helper. The key never enters a guest's sandbox."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from oxios.errors import InvalidRequest, Unavailable
from oxios.v1.web_pb2 import WebResult
from oxios_sandbox.helper import HelperSpec
from oxios_server.domains.web.config import Search
from oxios_server.domains.web.engines import MAX_CHARS, MAX_RESULTS, Query, is_address
from oxios_server.runtime.helpers import Helpers

_MODULE = "oxios_server.domains.web.search_helper"
# For the helper to start. It times the engine itself.
_START_SECONDS = 30


def ask(settings: Search, key: str, query: Query, helpers: Helpers) -> list[WebResult]:
    if not (key.isascii() and key.isprintable() and key == key.strip()):
        raise InvalidRequest(f"the secret {settings.secret} cannot go in an HTTP header")
    name, seconds = f"the search engine ({settings.engine})", settings.timeout_seconds
    spec = HelperSpec(name, _MODULE, network=True, service=(settings.url, key))
    engine = {"engine": settings.engine, "url": settings.url, "key": key, "seconds": seconds}
    asked = {**engine, "query": asdict(query)}
    found = helpers.ask(spec, "search", asked, seconds=seconds + _START_SECONDS, sharing="tree")
    try:
        return [_result(each) for each in found[:MAX_RESULTS] if is_address(each["url"])]
    except (ValueError, LookupError, TypeError):
        raise Unavailable(f"{name} did not answer with search results") from None


def _result(found: Any) -> WebResult:
    """The helper's limits once more, since it may be in the engine's hands."""
    lines = {name: " ".join(str.split(found[name][:most])) for name, most in MAX_CHARS.items()}
    return WebResult(url=found["url"], **lines)
