"""One caller's handle on its own browser."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self, TypeVar

from google.protobuf import json_format

from oxios.errors import NotFound, OxiosError, PermissionDenied, Unavailable
from oxios.v1.exec_pb2 import Denial
from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.directory import Directory
from oxios_server.core.home import Home
from oxios_server.domains.browser import installation, replies
from oxios_server.domains.browser.session import Session
from oxios_server.domains.sessions import SessionPool
from oxios_server.domains.web.arguments import endpoint
from oxios_server.runtime.command import within_limit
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
class Browser:
    _home: Home
    _all: Browsers
    _account: Account
    _runner: Runner
    _directory: Directory

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(
            core.home,
            core.part(Browsers),
            call.account,
            call.get(Runner),
            call.get(Directory),
        )

    def perform(self, action: str, request: Any, response: Response) -> Response:
        """Only `navigate` starts a browser. Fills in `response`, and returns it."""
        grant, work, opening = self._runner.grant, self._runner.work, action == "navigate"
        usual = 30 if opening else 10
        seconds = within_limit(request.timeout_seconds, grant, "timeout_seconds", usual) or usual
        fields = json_format.MessageToDict(
            request, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        # A second browser on this node would lack the cookies of the first.
        self._seek(certain=not opening)
        session = (
            self._all.live(work.caller, self._start, work) if opening else self._open_session()
        )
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
            if (refusal.host, refusal.port) == endpoint(reply.target):
                kind = PermissionDenied if refusal.flag else Unavailable
                raise kind(f"cannot open {request.url}: {refusal.reason}", flag=refusal.flag)
        denials = [Denial(message=refusal.reason, flag=refusal.flag) for refusal in refusals]
        for denial in replies.unproxied_denials(reply.failed, grant):
            if denial not in denials:
                denials.append(denial)
        if reply.error:
            raise _with_denials(reply.error, denials)
        response.page.denials.extend(denials)  # type: ignore[attr-defined]
        return response

    def close(self) -> bool:
        self._seek(certain=True)
        session = self._all.last(self._account.caller)
        if session is None:
            return False
        was_open = not session.ending
        session.end("it was closed")
        session.wait()
        return was_open

    def _seek(self, *, certain: bool) -> None:
        if not self._all.holds(self._account.caller):
            self._directory.redirect("browser", certain=certain)

    def _open_session(self) -> Session:
        session = self._all.last(self._account.caller)
        if session is None or session.ending:
            why = f" (the last browser ended: {session.ending})" if session else ""
            raise NotFound(f"no page is open{why}", remedy="call browser.navigate first")
        return session

    def _start(self) -> Session:
        # Here, so that a kernel with no use for a browser does not load pydantic.
        from oxios_server.domains.web import config

        settings = config.load(self._home).browser
        runner, command, extras = installation.prepare(self._runner, settings.chromium)
        # A token's limit on time also bounds how long its pages run unasked.
        idle = min(settings.idle_seconds, runner.grant.limits.get("timeout_seconds", float("inf")))
        self._account.record("browser.start")
        return Session(runner, command, extras, self._account, idle)


def _with_denials(error: OxiosError, denials: list[Denial]) -> OxiosError:
    """What was refused is often why a script failed, or an element never came."""
    text = error.message
    for denial in denials[:3]:
        text += f"; {denial.message}" + (f" (needs {denial.flag})" if denial.flag else "")
    return type(error)(text)
