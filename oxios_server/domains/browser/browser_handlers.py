from __future__ import annotations

import os
from urllib.parse import quote, unquote, urlsplit

from oxios.errors import InvalidRequest
from oxios.v1 import browser_pb2 as pb
from oxios_server.core.call import Call
from oxios_server.core.gate.refusals import denied
from oxios_server.domains.browser.handle import Browser
from oxios_server.domains.web import arguments


def navigate(call: Call, request: pb.NavigateBrowserRequest) -> pb.NavigateBrowserResponse:
    # A javascript: or data: address would be `evaluate` without the right to it.
    arguments.check_url(request.url, "http", "https", "file")
    if request.url.lower().startswith("file:"):
        request.url = _granted_file(call, request.url)
    elif refusal := arguments.without_proxy(call.grant, request.url):
        raise denied(refusal)
    return call.get(Browser).perform("navigate", request, pb.NavigateBrowserResponse())


def _granted_file(call: Call, url: str) -> str:
    """The sandbox would keep it out anyway. This is for a refusal that names the flag."""
    if not url.lower().startswith(("file:///", "file://localhost/")):
        raise InvalidRequest("a file's address is file:// and then its absolute path")
    parts = urlsplit(url)
    real = call.files.resolve(unquote(parts.path))
    return parts._replace(netloc="", path=quote(os.fsencode(real))).geturl()


def click(call: Call, request: pb.ClickInBrowserRequest) -> pb.ClickInBrowserResponse:
    return call.get(Browser).perform("click", request, pb.ClickInBrowserResponse())


def type_(call: Call, request: pb.TypeInBrowserRequest) -> pb.TypeInBrowserResponse:
    return call.get(Browser).perform("type", request, pb.TypeInBrowserResponse())


def evaluate(call: Call, request: pb.EvaluateInBrowserRequest) -> pb.EvaluateInBrowserResponse:
    return call.get(Browser).perform("evaluate", request, pb.EvaluateInBrowserResponse())


def text(call: Call, request: pb.GetBrowserTextRequest) -> pb.GetBrowserTextResponse:
    request.max_chars = arguments.chars(request.offset, request.max_chars)
    return call.get(Browser).perform("text", request, pb.GetBrowserTextResponse())


def html(call: Call, request: pb.GetBrowserHtmlRequest) -> pb.GetBrowserHtmlResponse:
    request.max_chars = arguments.chars(request.offset, request.max_chars)
    return call.get(Browser).perform("html", request, pb.GetBrowserHtmlResponse())


def query_all(call: Call, request: pb.QueryBrowserRequest) -> pb.QueryBrowserResponse:
    request.limit = arguments.window(request.offset, request.limit, "limit", 50, 200)
    return call.get(Browser).perform("query_all", request, pb.QueryBrowserResponse())


def screenshot(call: Call, request: pb.CaptureBrowserRequest) -> pb.CaptureBrowserResponse:
    if request.selector and request.full_page:
        raise InvalidRequest("give either selector or full_page")
    return call.get(Browser).perform("screenshot", request, pb.CaptureBrowserResponse())


def close(call: Call, request: pb.CloseBrowserRequest) -> pb.CloseBrowserResponse:
    return pb.CloseBrowserResponse(closed=call.get(Browser).close())
