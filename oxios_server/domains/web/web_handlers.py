from __future__ import annotations

from oxios.errors import InvalidRequest
from oxios.v1 import web_pb2 as pb
from oxios_server.core.call import Call
from oxios_server.core.gate.refusals import denied
from oxios_server.domains.web import arguments
from oxios_server.domains.web.engines import PERIODS, Query
from oxios_server.domains.web.handle import Web
from oxios_server.runtime.command import within_limit

_MAX_QUERY_CHARS = 400


def search(call: Call, request: pb.SearchWebRequest) -> pb.SearchWebResponse:
    limit = arguments.window(0, request.limit, "limit", 10, 50)
    if not 0 < len(text := " ".join(request.query.split())) <= _MAX_QUERY_CHARS:
        raise InvalidRequest(f"a query has 1 to {_MAX_QUERY_CHARS} characters")
    if request.within not in ("", *PERIODS):
        raise InvalidRequest(f"within must be one of {', '.join(PERIODS)}")
    id, found = call.get(Web).search(Query(text, request.within))
    return pb.SearchWebResponse(results=found[:limit], search_id=id, total=len(found))


def results(call: Call, request: pb.GetWebResultsRequest) -> pb.GetWebResultsResponse:
    limit = arguments.window(request.offset, request.limit, "limit", 10, 50)
    found = call.get(Web).results(request.search_id)
    return pb.GetWebResultsResponse(results=found[request.offset :][:limit], total=len(found))


def fetch(call: Call, request: pb.FetchWebPageRequest) -> pb.FetchWebPageResponse:
    arguments.check_url(request.url, "http", "https")
    end = request.offset + arguments.chars(request.offset, request.max_chars)
    seconds = within_limit(request.timeout_seconds, call.grant, "timeout_seconds", 30)
    if refusal := arguments.without_proxy(call.grant, request.url):
        raise denied(refusal)
    page = call.get(Web).page(
        request.url, raw=request.raw, fresh=not request.offset, seconds=seconds
    )
    page.total_chars = len(page.text)
    if request.offset > page.total_chars:
        raise InvalidRequest(f"offset is past the end: the page has {page.total_chars} characters")
    page.next_offset = end if end < page.total_chars else 0
    page.text = page.text[request.offset : end]
    return page
