"""One caller's handle on the servers that its token names."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

from oxios._shared.scopes import meet_families
from oxios._shared.token import redact
from oxios.errors import DeadlineExceeded, InvalidRequest, NotFound, OxiosError, Unavailable
from oxios.v1 import mcp_pb2 as pb
from oxios_policies import decide
from oxios_policies.grant import Grant
from oxios_sandbox.errors import SandboxError
from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.gate.refusals import denied
from oxios_server.domains.mcp import arguments
from oxios_server.domains.mcp.connection import Connection
from oxios_server.domains.mcp.servers import Distant, Servers
from oxios_server.domains.programs.library import Library
from oxios_server.domains.sessions import SessionPool, until_over
from oxios_server.runtime.command import within_limit
from oxios_server.runtime.helpers import HelperPool, Helpers
from oxios_server.runtime.hints import Setting, hints
from oxios_server.runtime.run import TAIL_BYTES
from oxios_server.runtime.runner import Runner

MAX_PER_TREE = 32
# Whatever the token allows: an answer must fit one reply.
_MAX_ANSWER_BYTES = 16 << 20
_MAX_PATIENCE = 3600
# How often a watch reads the configuration.
_LOOK_SECONDS = 2


class Connections(SessionPool[Connection]):
    def __init__(self) -> None:
        super().__init__("MCP servers", MAX_PER_TREE)
        # What to set when a token's tools change, with that token's links.
        self.watchers: dict[threading.Event, tuple[str, ...]] = {}

    @classmethod
    def open(cls, core: Core) -> Self:
        return cls()

    def changed(self, links: tuple[str, ...]) -> None:
        for event, watched in list(self.watchers.items()):
            if watched == links:
                event.set()


@dataclass(frozen=True)
class Handlers:
    _pool: Connections
    _helpers: HelperPool
    _known: Callable[[], Servers]
    _draining: threading.Event
    _account: Account
    _runner: Runner
    _grant: Grant

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        known = partial(Servers, core.home, core.part(Library), call.get(Helpers))
        pools = core.part(Connections), core.part(HelperPool)
        return cls(*pools, known, core.draining, call.account, call.get(Runner), call.grant)

    @cached_property
    def _servers(self) -> Servers:
        return self._known()

    def list_(self, request: pb.ListMcpToolsRequest) -> pb.ListMcpToolsResponse:
        if not 0 <= (patience := request.patience_seconds) <= _MAX_PATIENCE:
            raise InvalidRequest(f"patience_seconds is 0 to {_MAX_PATIENCE}")
        if not request.server:
            return self._list_all(patience)
        refusal = decide.named(self._grant, "mcp", f"{request.server}/*")
        # One tool is enough to list that tool.
        if refusal and not self._reaches(request.server):
            raise denied(refusal)
        return self._begin_list(request.server)(patience)

    def watch(
        self, requests: Iterator[pb.WatchMcpToolsRequest]
    ) -> Iterator[pb.WatchMcpToolsResponse]:
        work, changed = self._runner.work, threading.Event()
        self._pool.watchers[changed] = work.caller.ids
        over = until_over(requests, work, changed)
        try:
            definitions = self._definitions()
            yield pb.WatchMcpToolsResponse()
            while True:
                if told := changed.wait(_LOOK_SECONDS):
                    changed.clear()
                work.check()
                if over.is_set() or self._draining.is_set():
                    return
                if definitions != (definitions := self._definitions()) or told:
                    yield pb.WatchMcpToolsResponse()
        finally:
            del self._pool.watchers[changed]

    def _definitions(self) -> object:
        with suppress(OxiosError, SandboxError):
            return self._known().outline(self._reaches)
        return None

    def call(self, request: pb.CallMcpToolRequest) -> pb.CallMcpToolResponse:
        (last,) = self._call(request, progress=False)
        return last.result

    def stream(self, request: pb.StreamMcpToolRequest) -> Iterator[pb.StreamMcpToolResponse]:
        yield from self._call(request.call, progress=True)

    def _call(
        self, request: pb.CallMcpToolRequest, *, progress: bool
    ) -> Iterator[pb.StreamMcpToolResponse]:
        name, _, inner = request.tool.partition("/")
        if not inner:
            raise InvalidRequest(f"{request.tool!r} is not SERVER/TOOL")
        message = {"tool": inner, "arguments": arguments.of(request), "progress": progress}
        work, timeout = self._runner.work, request.timeout_seconds
        asked = within_limit(timeout, self._grant, "timeout_seconds", None) if timeout else None
        with self._connected(name) as connection:
            connection.wait_ready(work)
            earlier = connection.refused
            seconds = asked or self._at_most(connection.server.settings.timeout_seconds)
            with closing(connection.ask(message, pb.CallMcpToolResponse, work, seconds)) as replies:
                for reply in replies:
                    if progress and isinstance(reply, pb.McpProgress):
                        yield pb.StreamMcpToolResponse(progress=reply)
        assert isinstance(reply, pb.CallMcpToolResponse)
        # These are the kernel's word, whatever the helper put there.
        del reply.denials[:], reply.hints[:]
        reply.denials.extend(connection.denials(earlier))
        if reply.is_error and not isinstance(connection.server, Distant) and not reply.denials:
            said = "\n".join(part.text for part in reply.content).encode()[-TAIL_BYTES:]
            for hint in hints(said, Setting(self._grant, self._grant.workspace)):
                reply.hints.add(message=str(hint), flag=hint.flag)
        yield pb.StreamMcpToolResponse(result=reply)

    def _reaches(self, server: str) -> bool:
        """Whether the token holds any tool of it."""
        return any(meet_families(held, f"{server}/*") for held in self._grant.mcp)

    def _list_all(self, patience: float) -> pb.ListMcpToolsResponse:
        """Every server is started before any is waited for."""
        whole, begun = pb.ListMcpToolsResponse(), {}
        for name in filter(self._reaches, self._servers.names()):
            with _noting(whole, name):
                begun[name] = self._begin_list(name)
        for name, finish in begun.items():
            with _noting(whole, name):
                whole.MergeFrom(finish(patience))
        self._runner.work.check()
        return whole

    def _begin_list(self, name: str) -> Callable[[float], pb.ListMcpToolsResponse]:
        with self._connected(name) as connection:
            return partial(self._listed, connection, connection.listing.begin())

    def _listed(
        self, connection: Connection, fetching: Future[pb.ListMcpToolsResponse], patience: float
    ) -> pb.ListMcpToolsResponse:
        name, reply = connection.name, pb.ListMcpToolsResponse()
        if (found := connection.listing.result(fetching, self._runner.work, patience)) is None:
            raise DeadlineExceeded(f"the MCP server {name} is not ready after {patience:g} s")
        for tool in found.tools:
            if decide.named(self._grant, "mcp", f"{name}/{tool.name}") is None:
                reply.tools.append(tool)
                reply.tools[-1].name = f"{name}/{tool.name}"
        return reply

    def _at_most(self, seconds: float) -> float:
        return min(seconds, self._grant.limits.get("timeout_seconds", seconds))

    @contextmanager
    def _connected(self, name: str) -> Iterator[Connection]:
        server = self._servers.get(name)
        if server is None:
            raise NotFound(
                f"there is no MCP server named {name}", remedy="add one with: oxios mcp add"
            )
        own: Connection | None = None

        def connect() -> Connection:
            nonlocal own
            self._account.record("mcp.start", server=name)
            max_bytes = int(min(self._grant.limits["output_bytes"], _MAX_ANSWER_BYTES))
            # A token's limit on time also bounds how long its server runs unasked.
            idle = self._at_most(server.settings.idle_seconds)
            changed = partial(self._pool.changed, self._account.caller.ids)
            runner = self._runner.detached()
            own = Connection(name, server, runner, self._helpers, max_bytes, idle, changed)
            return own

        while True:
            connection = self._pool.live(self._account.caller, connect, self._runner.work, name)
            if connection.server != server:
                connection.end(Unavailable(f"the MCP server {name} was configured anew"))
            if connection is own or connection.hold():
                break
        try:
            yield connection
        finally:
            connection.release()


@contextmanager
def _noting(listing: pb.ListMcpToolsResponse, server: str) -> Iterator[None]:
    """One server's failure must not hide the others."""
    try:
        yield
    except (OxiosError, SandboxError) as error:
        listing.failures.add(server=server, message=redact(str(error)))
