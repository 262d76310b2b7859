"""One caller's handle on search and on pages."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Self

from oxios.errors import InvalidRequest, NotFound
from oxios.v1 import web_pb2 as pb
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets
from oxios_server.domains.web import fetch
from oxios_server.domains.web.cache import Cache
from oxios_server.domains.web.engines import Query
from oxios_server.runtime.helpers import Helpers
from oxios_server.runtime.runner import Runner


@dataclass(frozen=True)
class Web:
    _home: Home
    _secrets: Secrets
    _cache: Cache
    _runner: Runner
    _helpers: Helpers

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.home, core.secrets, core.part(Cache), call.get(Runner), call.get(Helpers))

    def search(self, query: Query) -> tuple[str, list[pb.WebResult]]:
        """The new search's id, and all its results."""
        # Here, so that a kernel that never searches does not load pydantic.
        from oxios_server.domains.web import config, search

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
        results = search.ask(settings, key, query, self._helpers)
        id = f"search-{os.urandom(6).hex()}"
        kept = pb.GetWebResultsResponse(results=results)
        self._cache.put(self._runner.work.caller, id, kept.SerializeToString())
        return id, results

    def results(self, id: str) -> list[pb.WebResult]:
        kept = self._cache.get(self._runner.work.caller, id)
        if kept is None:
            raise NotFound(f"this token has no recent search {id[:40]!r}", remedy="search again")
        return list(pb.GetWebResultsResponse.FromString(kept).results)

    def page(
        self, url: str, *, raw: bool, fresh: bool, seconds: float | None
    ) -> pb.FetchWebPageResponse:
        """The whole page. Unless `fresh`, the copy that was last fetched, so that parts join up."""
        caller = self._runner.work.caller
        if not fresh and (kept := self._cache.get(caller, (url, raw))):
            return pb.FetchWebPageResponse.FromString(kept)
        page = fetch.download(self._runner, url, raw, seconds)
        self._cache.put(caller, (url, raw), page.SerializeToString())
        return page
