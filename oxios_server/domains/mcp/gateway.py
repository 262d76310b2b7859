"""One caller's handle on the servers that its token names."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from oxios._shared.scopes import meet_families
from oxios._shared.token import redact
from oxios.errors import InvalidRequest, NotFound, OxiosError, Unavailable
from oxios.v1 import mcp_pb2 as pb
from oxios_policies import decide
from oxios_sandbox.errors import SandboxError
from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains.mcp import messages
from oxios_server.domains.mcp.pool import Pool
from oxios_server.domains.mcp.servers import Definition, Servers
from oxios_server.domains.programs.programs import Programs
from oxios_server.runtime.command import within_limit
from oxios_server.runtime.hints import Setting, hints
from oxios_server.runtime.run import TAIL_BYTES
from oxios_server.runtime.runner import Runner

if TYPE_CHECKING:
    from mcp import ClientSession

    from oxios_server.domains.mcp.connection import Connection

# Whatever the token allows: an answer is parsed in the kernel, and must fit one reply.
_MAX_ANSWER_BYTES = 16 << 20
_MAX_PAGES = 100
_AT_ONCE = 8


class Gateway:
    def __init__(self, pool: Pool, servers: Servers, account: Account, runner: Runner) -> None:
        self._pool = pool
        self._servers = servers
        self._account = account
        self._runner = runner
        self._grant = runner.grant

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        servers = Servers(core.home, call.get(Programs).mcp_servers)
        return cls(core.part(Pool), servers, call.account, call.get(Runner))

    def reaches(self, server: str) -> bool:
        """Whether the token holds any tool of it."""
        return any(meet_families(held, f"{server}/*") for held in self._grant.mcp)

    def list_all(self) -> pb.ListMcpToolsResponse:
        def attempt(name: str) -> pb.ListMcpToolsResponse:
            try:
                return self.list(name)
            except (OxiosError, SandboxError) as error:
                failure = pb.McpFailure(server=name, message=redact(str(error)))
                return pb.ListMcpToolsResponse(failures=[failure])

        whole = pb.ListMcpToolsResponse()
        with ThreadPoolExecutor(_AT_ONCE, "oxios-mcp-list") as threads:
            for part in threads.map(attempt, filter(self.reaches, self._servers.names())):
                whole.MergeFrom(part)
        self._runner.work.check()
        return whole

    def list(self, name: str) -> pb.ListMcpToolsResponse:
        with self._connected(name) as (server, connection):
            found = connection.ask(_all_tools, self._runner.work, server.settings.start_seconds)
        reply = pb.ListMcpToolsResponse()
        for tool in found:
            if decide.named(self._grant, "mcp", f"{name}/{tool.name}") is None:
                try:
                    listed = messages.plain(tool, connection.link.scrub)
                    reply.tools.append(messages.tool(name, listed))
                except (ValueError, OverflowError) as error:
                    reply.failures.add(server=name, message=str(error))
        return reply

    def call(self, tool: str, arguments: dict[str, Any], timeout: float) -> pb.CallMcpToolResponse:
        name, _, inner = tool.partition("/")
        if not inner:
            raise InvalidRequest(f"{tool!r} is not SERVER/TOOL")
        work = self._runner.work
        asked = within_limit(timeout, self._grant, "timeout_seconds", None) if timeout else None
        with self._connected(name) as (server, connection):
            connection.wait_ready(work)
            link = connection.link
            earlier = len(link.denials())
            seconds = asked or self._at_most(server.settings.timeout_seconds)
            answer = connection.ask(lambda to: to.call_tool(inner, arguments), work, seconds)
        try:
            reply = messages.result(messages.plain(answer, link.scrub), link.scrub)
        except (ValueError, OverflowError) as error:
            raise Unavailable(f"{tool} ran, but its answer cannot be read: {error}") from None
        reply.denials.extend(link.denials()[earlier:])
        if reply.is_error and server.sandboxed and not reply.denials:
            said = "\n".join(part.text for part in reply.content).encode()[-TAIL_BYTES:]
            for hint in hints(said, Setting(self._grant, self._grant.workspace)):
                reply.hints.add(message=str(hint), flag=hint.flag)
        return reply

    def _at_most(self, seconds: float) -> float:
        return min(seconds, self._grant.limits.get("timeout_seconds", seconds))

    @contextmanager
    def _connected(self, name: str) -> Iterator[tuple[Definition, Connection]]:
        server = self._servers.get(name)
        if server is None:
            raise NotFound(
                f"there is no MCP server named {name}", remedy="add one with: oxios mcp add"
            )
        from oxios_server.domains.mcp.connection import Connection

        def connect() -> Connection:
            self._account.record("mcp.start", server=name)
            runner = self._runner.detached()
            max_bytes = int(min(self._grant.limits["output_bytes"], _MAX_ANSWER_BYTES))
            return Connection(
                name,
                lambda fail: server.open(runner, max_bytes, fail),
                runner.work,
                start=server.settings.start_seconds,
                # A token's limit on time also bounds how long its server runs unasked.
                idle=self._at_most(server.settings.idle_seconds),
            )

        with self._pool.hold(self._account.caller, name, server, connect) as connection:
            yield server, connection


async def _all_tools(session: ClientSession) -> list[Any]:
    from mcp_types import PaginatedRequestParams

    if not (session.server_capabilities and session.server_capabilities.tools):
        return []
    tools: list[Any] = []
    params = None
    for _ in range(_MAX_PAGES):
        page = await session.list_tools(params=params)
        tools += page.tools
        if not page.next_cursor:
            return tools
        params = PaginatedRequestParams(cursor=page.next_cursor)
    raise RuntimeError("the list has no end")
