"""Lists and calls a token's tools, with a blocking handle or an asyncio one."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import grpc
from google.protobuf.message import Message

from oxios._client import AsyncKernel, Kernel
from oxios._shared import rpc_status
from oxios._shared.catalog import Rpc
from oxios._shared.scopes import one_of
from oxios._toolbox import aliases, arguments, gateway, pictures, released, results, slips
from oxios._toolbox.arguments import Arguments
from oxios._toolbox.results import MAX_CHARS, Result
from oxios._toolbox.tools import Tool, describe, model_name, offered
from oxios.errors import Cancelled, InvalidRequest, NotFound, OxiosError, PermissionDenied
from oxios.v1 import options_pb2 as options
from oxios.v1.files_pb2 import PictureResponse
from oxios.v1.mcp_pb2 import CallMcpToolRequest, ListMcpToolsResponse, McpProgress
from oxios.v1.tools_pb2 import ListToolsResponse

if TYPE_CHECKING:
    from oxios._toolbox.tmp import AsyncSharedTmp, SharedTmp

OnProgress = Callable[[McpProgress], Awaitable[None]]
_PICTURE = "/oxios.v1.FilesService/Picture"


class _Box:
    def __init__(self, max_chars: int) -> None:
        self._max_chars = max_chars
        self._rpcs = offered()
        self._relayed: dict[str, str] = {}
        # Whether the kernel is new enough to relay progress, as far as is known.
        self._streams = True
        # Whether it is known to be newer than the first release.
        self._current = False

    def _describe(self, listing: ListToolsResponse) -> list[Tool]:
        self._current = listing.checked
        # A newer kernel may have tools that this client has no descriptors for.
        names = [model_name(tool.name) for tool in listing.tools if not tool.unavailable]
        known = [describe(self._rpcs[name]) for name in names if name in self._rpcs]
        return known + aliases.beside(names)

    def _relay(self, listing: ListMcpToolsResponse) -> list[Tool]:
        for failure in listing.failures:
            _warn(failure.message)
        tools = {}
        # What a server no longer lists is forgotten.
        answered = {theirs.name.partition("/")[0] for theirs in listing.tools}
        names = {k: v for k, v in self._relayed.items() if v.partition("/")[0] not in answered}
        for theirs in listing.tools:
            with _optional():
                tool = gateway.describe(theirs)
                tools[tool.name], names[tool.name] = tool, theirs.name
        self._relayed = names
        self._streams = all(theirs.listed_json for theirs in listing.tools)
        return list(tools.values())

    def _prepare(
        self, name: str, given: Arguments, workspace: str
    ) -> tuple[Rpc, Message, list[slips.Doubt]]:
        if gateway.SEPARATOR in name:
            tool = self._relayed.get(name) or name.replace(gateway.SEPARATOR, "/", 1)
            name, given = "mcp_call", {"tool": tool, "arguments": arguments.as_object(given)}
        try:
            rpc = self._rpcs[one_of(model_name(name), self._rpcs, "tool")]
        except ValueError as error:
            raise NotFound(str(error)) from None
        given, theirs = dict(arguments.as_object(given)), None
        if rpc.name == "mcp.call" and isinstance(given.get("arguments"), Mapping):
            theirs = given.pop("arguments")
        request: Any = arguments.request(rpc, given)
        if theirs:
            gateway.set_arguments(request, theirs)
        pages = any(field.name.startswith("next_") for field in rpc.method.output_type.fields)
        if pages and getattr(request, "max_bytes", None) == 0:
            # A page that fits is better than a longer one with its middle cut out.
            request.max_bytes = self._max_chars * 3 // 4
            # The first page of a file, or any of a process, comes with the end.
            later = rpc.service == "files" and (request.offset > 1 or getattr(request, "limit", 0))
            if getattr(request, "tail_bytes", None) == 0 and not later:
                request.tail_bytes = self._max_chars // 8
        return rpc, request, slips.doubts(rpc.method.input_type, given, workspace)

    def _result(self, rpc: Rpc, reply: Message) -> Result:
        judge_exit = rpc.effect != options.EFFECT_READ_ONLY
        try:
            return results.success(reply, self._max_chars, judge_exit=judge_exit)
        except (OxiosError, ValueError) as error:
            return self._failure(OxiosError(f"the call ran, but its reply is unreadable: {error}"))

    def _failure(self, error: OxiosError) -> Result:
        return results.failure(error, self._max_chars)


def _warn(cause: str) -> None:
    # By default on standard error, which hosts keep. The words may be a server's, so not raw.
    logging.getLogger("oxios").warning("oxios: some MCP tools are missing: %r", cause)


@contextmanager
def _optional() -> Iterator[None]:
    """The kernel's own tools work without the gateway's."""
    try:
        yield
    except (OxiosError, ValueError) as error:
        _warn(str(error))


@contextmanager
def _unless_found(doubt: slips.Doubt) -> Iterator[None]:
    """A name that exists is no slip, however odd."""
    try:
        yield
    except (NotFound, InvalidRequest, PermissionDenied):
        raise doubt.error from None


def _has_gateway(tools: list[Tool]) -> bool:
    return {"mcp_list", "mcp_call"} <= {tool.name for tool in tools}


class Toolbox(_Box):
    """Safe to share between threads."""

    def __init__(
        self, kernel: Kernel, *, max_chars: int = MAX_CHARS, tmp: SharedTmp | None = None
    ) -> None:
        super().__init__(max_chars)
        self._kernel, self._tmp = kernel, tmp

    def tools(self) -> list[Tool]:
        """What the token may call, which starts its MCP servers. Raises OxiosError."""
        tools = self._describe(self._kernel.tools.list(check=True))
        if _has_gateway(tools):
            with _optional():
                tools += self._relay(self._kernel.mcp.list())
        return tools

    def call(self, name: str, arguments: Arguments = None) -> Result:
        """Bad arguments and refusals are results too."""
        return self.start(name, arguments).result()

    def start(self, name: str, arguments: Arguments = None) -> Pending:
        """Returns at once, so that calls can run side by side or be cancelled."""
        try:
            alias, name, arguments = aliases.unwrap(name, arguments)
            kernel = self._kernel.with_alias(alias) if alias else self._kernel
            rpc, request, doubts = self._prepare(name, arguments, kernel.token._workspace)
            if not self._current and (refusal := released.refusal(rpc, request)):
                self._describe(self._kernel.tools.list(check=True))
                if not self._current:
                    raise refusal
            if self._tmp and not alias:
                self._tmp.apply(rpc, request)
            for doubt in doubts:
                with _unless_found(doubt):
                    where = getattr(request, "sandbox_id", "")
                    kernel.files.ls(path=doubt.path, limit=1, sandbox_id=where)
        except OxiosError as error:
            return Pending(self, error)
        future = kernel._transport.future(rpc.path, request, rpc.response)
        return Pending(self, (partial(self._finish, kernel, rpc, request), future))

    def _finish(self, kernel: Kernel, rpc: Rpc, request: Message, reply: Message) -> Result:
        result = self._result(rpc, reply)
        for asked in pictures.wanted(request, reply, result):
            try:
                answer = kernel._transport.unary(_PICTURE, asked, PictureResponse, None)
                result = pictures.added(result, asked, answer)
            except OxiosError as error:
                result = pictures.added(result, asked, error)
        return result


class Pending:
    """A call that has been started."""

    def __init__(
        self, box: Toolbox, call: tuple[Callable[[Message], Result], Any] | OxiosError
    ) -> None:
        self._box = box
        self._call = call

    def cancel(self) -> None:
        """Kills the call's command. Any thread may."""
        if isinstance(self._call, tuple):
            self._call[1].cancel()

    def result(self) -> Result:
        if isinstance(self._call, OxiosError):
            return self._box._failure(self._call)
        finish, future = self._call
        try:
            return finish(future.result())
        except grpc.FutureCancelledError:
            return self._box._failure(Cancelled("the call was stopped before it finished"))
        except grpc.RpcError as failure:
            return self._box._failure(rpc_status.unpack(failure, self._box._kernel.address))
        finally:
            # An interrupt must not leave the command running.
            future.cancel()


class AsyncToolbox(_Box):
    """`Toolbox` for asyncio. Cancelling a call kills its command.

    A list leaves out any MCP server that takes longer than `patience` seconds, unless that is 0.
    """

    def __init__(
        self,
        kernel: AsyncKernel,
        *,
        max_chars: int = MAX_CHARS,
        tmp: AsyncSharedTmp | None = None,
        patience: float = 0,
    ) -> None:
        super().__init__(max_chars)
        self._kernel, self._tmp, self._patience = kernel, tmp, patience

    async def tools(self) -> list[Tool]:
        tools = self._describe(await self._kernel.tools.list(check=True))
        if _has_gateway(tools):
            with _optional():
                tools += self._relay(await self._kernel.mcp.list(patience_seconds=self._patience))
        return tools

    async def call(
        self, name: str, arguments: Arguments = None, on_progress: OnProgress | None = None
    ) -> Result:
        try:
            alias, name, arguments = aliases.unwrap(name, arguments)
            kernel = self._kernel.with_alias(alias) if alias else self._kernel
            if gateway.is_hashed(name) and name not in self._relayed:
                await self.tools()
            rpc, request, doubts = self._prepare(name, arguments, kernel.token._workspace)
            if not self._current and (refusal := released.refusal(rpc, request)):
                self._describe(await self._kernel.tools.list(check=True))
                if not self._current:
                    raise refusal
            if self._tmp and not alias:
                await self._tmp.apply(rpc, request)
            for doubt in doubts:
                with _unless_found(doubt):
                    where = getattr(request, "sandbox_id", "")
                    await kernel.files.ls(path=doubt.path, limit=1, sandbox_id=where)
            if on_progress and self._streams and isinstance(request, CallMcpToolRequest):
                reply = await _streamed(kernel, request, on_progress)
            else:
                reply = await kernel._transport.unary(rpc.path, request, rpc.response, None)
        except OxiosError as error:
            return self._failure(error)
        result = self._result(rpc, reply)
        for asked in pictures.wanted(request, reply, result):
            try:
                answer = await kernel._transport.unary(_PICTURE, asked, PictureResponse, None)
                result = pictures.added(result, asked, answer)
            except OxiosError as error:
                result = pictures.added(result, asked, error)
        return result

    async def lacks(self, name: str, result: Result) -> bool:
        """Whether a call failed since there is no such tool. One that is withheld exists."""
        if gateway.SEPARATOR not in name:
            return name != aliases.TOOL.name and model_name(name) not in self._rpcs
        suspects = InvalidRequest | NotFound | PermissionDenied | None
        if name in self._relayed or not (result.is_error and isinstance(result.error, suspects)):
            return False
        try:
            self._relay(await self._kernel.mcp.list(server=name.partition(gateway.SEPARATOR)[0]))
        except OxiosError as error:
            return isinstance(error, PermissionDenied) or "no MCP server named" in error.message
        return name not in self._relayed and not isinstance(result.error, PermissionDenied)


async def _streamed(
    kernel: AsyncKernel, request: CallMcpToolRequest, on_progress: OnProgress
) -> Message:
    result = None
    async with kernel.mcp.stream(call=request) as replies:
        async for reply in replies:
            if reply.HasField("result"):
                result = reply.result
            else:
                await on_progress(reply.progress)
    if result is None:
        raise OxiosError("the call ended with no result")
    return result
