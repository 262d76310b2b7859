"""One caller's handle on its own browser."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar
from urllib.parse import quote, unquote, urlsplit

from google.protobuf import json_format

from oxios.errors import InvalidRequest, NotFound, OxiosError, PermissionDenied, Unavailable
from oxios.v1 import browser_pb2 as pb
from oxios.v1.exec_pb2 import Denial
from oxios_sandbox.egress import Refusal
from oxios_sandbox.inbound import Dial
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.directory import Directory
from oxios_server.core.gate.refusals import denied
from oxios_server.core.home import Home
from oxios_server.domains.browser import installation, replies
from oxios_server.domains.browser.session import Session
from oxios_server.domains.exec.ports import Ports
from oxios_server.domains.sessions import SessionPool
from oxios_server.domains.web import arguments
from oxios_server.runtime.command import within_limit
from oxios_server.runtime.run import denials_of
from oxios_server.runtime.runner import Runner

Response = TypeVar("Response")
MAX_PER_TREE = 8
_MAX_SECONDS = 3600


class Browsers(SessionPool[Session]):
    @classmethod
    def open(cls, core: Core) -> Self:
        browsers = cls("browsers", MAX_PER_TREE)
        core.peers.holders["browser"] = lambda caller, id: browsers.holds(caller)
        return browsers


@dataclass(frozen=True)
class Handlers:
    _home: Home
    _all: Browsers
    _call: Call
    _runner: Runner

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.home, core.part(Browsers), call, call.get(Runner))

    def navigate(self, request: pb.NavigateBrowserRequest) -> pb.NavigateBrowserResponse:
        # A javascript: or data: address would be `evaluate` without the right to it.
        arguments.check_url(request.url, "http", "https", "file")
        if request.url.lower().startswith("file:"):
            request.url = _granted_file(self._call, request.url)
        elif not request.sandbox_id and (
            refusal := arguments.without_proxy(self._runner.grant, request.url)
        ):
            raise denied(refusal)
        return self._perform("navigate", request, pb.NavigateBrowserResponse())

    def click(self, request: pb.ClickInBrowserRequest) -> pb.ClickInBrowserResponse:
        return self._perform("click", request, pb.ClickInBrowserResponse())

    def type_(self, request: pb.TypeInBrowserRequest) -> pb.TypeInBrowserResponse:
        return self._perform("type", request, pb.TypeInBrowserResponse())

    def evaluate(self, request: pb.EvaluateInBrowserRequest) -> pb.EvaluateInBrowserResponse:
        return self._perform("evaluate", request, pb.EvaluateInBrowserResponse())

    def text(self, request: pb.GetBrowserTextRequest) -> pb.GetBrowserTextResponse:
        request.max_chars = arguments.chars(request.offset, request.max_chars)
        return self._perform("text", request, pb.GetBrowserTextResponse())

    def html(self, request: pb.GetBrowserHtmlRequest) -> pb.GetBrowserHtmlResponse:
        request.max_chars = arguments.chars(request.offset, request.max_chars)
        return self._perform("html", request, pb.GetBrowserHtmlResponse())

    def query_all(self, request: pb.QueryBrowserRequest) -> pb.QueryBrowserResponse:
        request.limit = arguments.window(request.offset, request.limit, "limit", 50, 200)
        return self._perform("query_all", request, pb.QueryBrowserResponse())

    def screenshot(self, request: pb.CaptureBrowserRequest) -> pb.CaptureBrowserResponse:
        if request.selector and request.full_page:
            raise InvalidRequest("give either selector or full_page")
        return self._perform("screenshot", request, pb.CaptureBrowserResponse())

    def close(self, request: pb.CloseBrowserRequest) -> pb.CloseBrowserResponse:
        self._seek(certain=True)
        session = self._all.last(self._call.caller)
        if session is None:
            return pb.CloseBrowserResponse()
        was_open = not session.ending
        session.end("it was closed")
        session.wait()
        return pb.CloseBrowserResponse(closed=was_open)

    def _perform(self, action: str, request: Any, response: Response) -> Response:
        """Only `navigate` starts a browser. Fills in `response`, and returns it."""
        grant, work, opening = self._runner.grant, self._runner.work, action == "navigate"
        usual = 30 if opening else 10
        seconds = within_limit(request.timeout_seconds, grant, "timeout_seconds", usual) or usual
        fields = json_format.MessageToDict(
            request, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        session = self._session_for(request.sandbox_id) if opening else self._open_session()
        with session.turn(work):
            if opening:
                # They were the last page's.
                session.refusals()
            call = {"action": action, "request": fields}
            line = session.ask(call, min(seconds, _MAX_SECONDS), work)
            refusals = session.refusals()
        try:
            reply = replies.parse(line, response)
        except ValueError:
            session.end("its reply was not valid")
            raise Unavailable("the browser's reply was not valid, so it was closed") from None
        for refusal in refusals if opening else ():
            if _is_for(refusal, reply.target):
                kind = PermissionDenied if refusal.flag or refusal.method else Unavailable
                raise kind(f"cannot open {request.url}: {refusal.reason}", flag=refusal.flag)
        denials = denials_of(refusals)
        # With a sandbox it has a proxy, whatever its hosts.
        unseen = [url for url in reply.failed if url.startswith("file:") or not session.sandbox_id]
        for denial in replies.unproxied_denials(unseen, grant):
            if denial not in denials:
                denials.append(denial)
        if reply.error:
            raise _with_denials(reply.error, denials)
        response.page.denials.extend(denials)  # type: ignore[attr-defined]
        return response

    def _seek(self, *, certain: bool) -> None:
        if not self._all.holds(self._call.caller):
            self._call.get(Directory).redirect("browser", certain=certain)

    def _session_for(self, sandbox_id: str) -> Session:
        """No page, cookie or cache of one localhost may meet another."""
        work = self._runner.work
        localhost = self._call.get(Ports).dialer(sandbox_id) if sandbox_id else None
        if not localhost:
            # A second browser on this node would lack the cookies of the first.
            self._seek(certain=False)
        start = partial(self._start, sandbox_id, localhost)
        while (session := self._all.live(work.caller, start, work)).sandbox_id != sandbox_id:
            with session.turn(work):
                session.end("another sandbox_id was given")
        return session

    def _open_session(self) -> Session:
        self._seek(certain=True)
        session = self._all.last(self._call.caller)
        if session is None or session.ending:
            why = f" (the last browser ended: {session.ending})" if session else ""
            raise NotFound(f"no page is open{why}", remedy="call browser.navigate first")
        return session

    def _start(self, sandbox_id: str, localhost: Dial | None) -> Session:
        # Here, so that a kernel with no use for a browser does not load pydantic.
        from oxios_server.domains.web import config

        settings = config.load(self._home).browser
        runner, command, extras = installation.prepare(self._runner, settings.chromium)
        # A token's limit on time also bounds how long its pages run unasked.
        idle = min(settings.idle_seconds, runner.grant.limits.get("timeout_seconds", float("inf")))
        self._call.account.record("browser.start")
        extras = replace(extras, localhost=localhost)
        return Session(runner, command, extras, self._call.account, idle, sandbox_id)


def _granted_file(call: Call, url: str) -> str:
    """The sandbox would keep it out anyway. This is for a refusal that names the flag."""
    if not url.lower().startswith(("file:///", "file://localhost/")):
        raise InvalidRequest("a file's address is file:// and then its absolute path")
    parts = urlsplit(url)
    real = call.files.view.shown(call.files.resolve(unquote(parts.path)))
    return parts._replace(netloc="", path=quote(os.fsencode(real))).geturl()


def _is_for(refusal: Refusal, url: str) -> bool:
    """A rule may allow a page, and refuse what the page loads from the same host."""
    if (refusal.host, refusal.port) != arguments.endpoint(url):
        return False
    return not refusal.path or refusal.path == urlsplit(url).path


def _with_denials(error: OxiosError, denials: list[Denial]) -> OxiosError:
    """What was refused is often why a script failed, or an element never came."""
    text = error.message
    for denial in denials[:3]:
        text += f"; {denial.message}" + (f" (needs {denial.flag})" if denial.flag else "")
    return type(error)(text)
