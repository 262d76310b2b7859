"""One caller's handle on the servers that its token names."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from oxios._shared.scopes import meet_families
from oxios._shared.structs import from_struct
from oxios._shared.token import redact
from oxios.errors import InvalidRequest, NotFound, OxiosError, Unavailable
from oxios.v1 import mcp_pb2 as pb
from oxios_policies import decide
from oxios_policies.grant import Grant
from oxios_sandbox.errors import SandboxError
from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.gate.refusals import denied
from oxios_server.domains.mcp.connection import Connection
from oxios_server.domains.mcp.servers import Distant, Servers
from oxios_server.domains.programs.library import Library
from oxios_server.domains.sessions import SessionPool
from oxios_server.runtime.command import within_limit
from oxios_server.runtime.helpers import HelperPool, Helpers
from oxios_server.runtime.hints import Setting, hints
from oxios_server.runtime.run import TAIL_BYTES
from oxios_server.runtime.runner import Runner

MAX_PER_TREE = 32
# Whatever the token allows: an answer must fit one reply.
_MAX_ANSWER_BYTES = 16 << 20
_AT_ONCE = 8


class Connections(SessionPool[Connection]):
    @classmethod
    def open(cls, core: Core) -> Self:
        return cls("MCP servers", MAX_PER_TREE)


@dataclass(frozen=True)
class Handlers:
    _pool: Connections
    _helpers: HelperPool
    _servers: Servers
    _account: Account
    _runner: Runner
    _grant: Grant

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        servers = Servers(core.home, core.part(Library), call.get(Helpers))
        pools = core.part(Connections), core.part(HelperPool)
        return cls(*pools, servers, call.account, call.get(Runner), call.grant)

    def list_(self, request: pb.ListMcpToolsRequest) -> pb.ListMcpToolsResponse:
        if not request.server:
            return self._list_all()
        refusal = decide.named(self._grant, "mcp", f"{request.server}/*")
        # One tool is enough to list that tool.
        if refusal and not self._reaches(request.server):
            raise denied(refusal)
        return self._list(request.server)

    def call(self, request: pb.CallMcpToolRequest) -> pb.CallMcpToolResponse:
        arguments = from_struct(request.arguments)
        name, _, inner = request.tool.partition("/")
        if not inner:
            raise InvalidRequest(f"{request.tool!r} is not SERVER/TOOL")
        work, timeout = self._runner.work, request.timeout_seconds
        asked = within_limit(timeout, self._grant, "timeout_seconds", None) if timeout else None
        with self._connected(name) as connection:
            connection.wait_ready(work)
            earlier = len(connection.denials())
            seconds = asked or self._at_most(connection.server.settings.timeout_seconds)
            message = {"tool": inner, "arguments": arguments}
            reply = connection.ask(message, pb.CallMcpToolResponse, work, seconds)
        # These are the kernel's word, whatever the helper put there.
        del reply.denials[:], reply.hints[:]
        reply.denials.extend(connection.denials()[earlier:])
        if reply.is_error and not isinstance(connection.server, Distant) and not reply.denials:
            said = "\n".join(part.text for part in reply.content).encode()[-TAIL_BYTES:]
            for hint in hints(said, Setting(self._grant, self._grant.workspace)):
                reply.hints.add(message=str(hint), flag=hint.flag)
        return reply

    def _reaches(self, server: str) -> bool:
        """Whether the token holds any tool of it."""
        return any(meet_families(held, f"{server}/*") for held in self._grant.mcp)

    def _list_all(self) -> pb.ListMcpToolsResponse:
        def attempt(name: str) -> pb.ListMcpToolsResponse:
            try:
                return self._list(name)
            except (OxiosError, SandboxError) as error:
                failure = pb.McpFailure(server=name, message=redact(str(error)))
                return pb.ListMcpToolsResponse(failures=[failure])

        whole = pb.ListMcpToolsResponse()
        with ThreadPoolExecutor(_AT_ONCE, "oxios-mcp-list") as threads:
            for part in threads.map(attempt, filter(self._reaches, self._servers.names())):
                whole.MergeFrom(part)
        self._runner.work.check()
        return whole

    def _list(self, name: str) -> pb.ListMcpToolsResponse:
        with self._connected(name) as connection:
            seconds = connection.server.settings.start_seconds
            found = connection.ask({}, pb.ListMcpToolsResponse, self._runner.work, seconds)
        reply = pb.ListMcpToolsResponse()
        for tool in found.tools:
            tool.name = f"{name}/{tool.name}"
            if decide.named(self._grant, "mcp", tool.name) is None:
                reply.tools.append(tool)
        for failure in found.failures:
            if decide.named(self._grant, "mcp", f"{name}/{failure.server}") is None:
                reply.failures.add(server=name, message=failure.message)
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
            own = Connection(name, server, self._runner.detached(), self._helpers, max_bytes, idle)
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
