"""One caller's handle on search and on pages."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from oxios.errors import InvalidRequest, NotFound, Unavailable
from oxios.v1 import web_pb2 as pb
from oxios_sandbox.helper import HelperSpec
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.gate.refusals import denied
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets
from oxios_server.domains.exec.ports import Ports
from oxios_server.domains.web import arguments
from oxios_server.domains.web.cache import Cache
from oxios_server.domains.web.engines import MAX_CHARS, MAX_RESULTS, PERIODS, is_address
from oxios_server.domains.web.fetch import download
from oxios_server.runtime.command import within_limit
from oxios_server.runtime.helpers import Helpers
from oxios_server.runtime.runner import Runner

if TYPE_CHECKING:
    from oxios_server.domains.web.config import Search

_MAX_QUERY_CHARS = 400
_MODULE = "oxios_server.domains.web.search_helper"
# For the helper to start. It times the engine itself.
_START_SECONDS = 30


@dataclass(frozen=True)
class Handlers:
    _home: Home
    _secrets: Secrets
    _cache: Cache
    _runner: Runner
    _helpers: Helpers
    _ports: Ports

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        handles = (call.get(Runner), call.get(Helpers), call.get(Ports))
        return cls(core.home, core.secrets, core.part(Cache), *handles)

    def search(self, request: pb.SearchWebRequest) -> pb.SearchWebResponse:
        # Here, so that a kernel that never searches does not load pydantic.
        from oxios_server.domains.web import config

        limit = arguments.window(0, request.limit, "limit", 10, 50)
        if not 0 < len(text := " ".join(request.query.split())) <= _MAX_QUERY_CHARS:
            raise InvalidRequest(f"a query has 1 to {_MAX_QUERY_CHARS} characters")
        if request.within not in ("", *PERIODS):
            raise InvalidRequest(f"within must be one of {', '.join(PERIODS)}")
        settings = config.load(self._home).search
        if settings is None:
            raise InvalidRequest(
                "no search engine is configured",
                remedy=f"the operator can write {self._home.path}/web.json as "
                '{"version": 1, "search": '
                '{"engine": "searxng", "url": "http://localhost:8888"}}, or there use '
                '{"engine": "brave", "secret": "BRAVE_API_KEY"} and run: '
                "oxios secret set BRAVE_API_KEY",
            )
        key = self._secrets.value(settings.secret) if settings.secret else ""
        found = _ask(settings, key, {"text": text, "within": request.within}, self._helpers)
        id = f"search-{os.urandom(6).hex()}"
        kept = pb.GetWebResultsResponse(results=found)
        self._cache.put(self._runner.work.caller, id, kept.SerializeToString())
        return pb.SearchWebResponse(results=found[:limit], search_id=id, total=len(found))

    def results(self, request: pb.GetWebResultsRequest) -> pb.GetWebResultsResponse:
        limit = arguments.window(request.offset, request.limit, "limit", 10, 50)
        kept = self._cache.get(self._runner.work.caller, id := request.search_id)
        if kept is None:
            raise NotFound(f"this token has no recent search {id[:40]!r}", remedy="search again")
        found = pb.GetWebResultsResponse.FromString(kept).results
        return pb.GetWebResultsResponse(results=found[request.offset :][:limit], total=len(found))

    def fetch(self, request: pb.FetchWebPageRequest) -> pb.FetchWebPageResponse:
        grant, caller = self._runner.grant, self._runner.work.caller
        arguments.check_url(request.url, "http", "https")
        end = request.offset + arguments.chars(request.offset, request.max_chars)
        seconds = within_limit(request.timeout_seconds, grant, "timeout_seconds", 30)
        localhost = self._ports.dialer(request.sandbox_id) if request.sandbox_id else None
        if not localhost and (refusal := arguments.without_proxy(grant, request.url)):
            raise denied(refusal)
        # A later part comes from the copy that was last fetched, so that the parts join up.
        key = (request.url, request.raw, request.sandbox_id)
        if request.offset and (kept := self._cache.get(caller, key)):
            page = pb.FetchWebPageResponse.FromString(kept)
        else:
            page = download(self._runner, request.url, request.raw, seconds, localhost)
            self._cache.put(caller, key, page.SerializeToString())
        total = page.total_chars = len(page.text)
        if request.offset > total:
            raise InvalidRequest(f"offset is past the end: the page has {total} characters")
        page.next_offset = end if end < total else 0
        page.text = page.text[request.offset : end]
        return page


def _ask(settings: Search, key: str, query: dict[str, str], helpers: Helpers) -> list[pb.WebResult]:
    """Through a helper. The key never enters a guest's sandbox."""
    if not (key.isascii() and key.isprintable() and key == key.strip()):
        raise InvalidRequest(f"the secret {settings.secret} cannot go in an HTTP header")
    name, seconds = f"the search engine ({settings.engine})", settings.timeout_seconds
    spec = HelperSpec(name, _MODULE, network=True, service=(settings.url, key))
    engine = {"engine": settings.engine, "url": settings.url, "key": key, "seconds": seconds}
    asked = {**engine, "query": query}
    found = helpers.ask(spec, "search", asked, seconds=seconds + _START_SECONDS, sharing="tree")
    try:
        return [_result(each) for each in found[:MAX_RESULTS] if is_address(each["url"])]
    except (ValueError, LookupError, TypeError):
        raise Unavailable(f"{name} did not answer with search results") from None


def _result(found: Any) -> pb.WebResult:
    """The helper's limits once more, since it may be in the engine's hands."""
    lines = {name: " ".join(str.split(found[name][:most])) for name, most in MAX_CHARS.items()}
    return pb.WebResult(url=found["url"], **lines)
