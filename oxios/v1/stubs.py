# Generated from proto/ by scripts/generate.py. Do not edit.
from __future__ import annotations

from collections.abc import AsyncIterable, Iterable, Mapping
from typing import Any

from oxios._transport import AsyncReplies, AsyncTransport, Replies, Transport, build
from oxios.v1 import audit_pb2
from oxios.v1 import exec_pb2
from oxios.v1 import grant_pb2
from oxios.v1 import processes_pb2
from oxios.v1 import sandboxes_pb2
from oxios.v1 import tokens_pb2
from oxios.v1 import tools_pb2


class AuditStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def verify(
        self,
        *,
        checkpoint: str | None = None,
        deadline: float | None = None,
    ) -> audit_pb2.VerifyResponse:
        """Checks the chain from its first record to its last."""
        return self._transport.unary(
            "/oxios.v1.AuditService/Verify", build(audit_pb2.VerifyRequest, checkpoint=checkpoint), audit_pb2.VerifyResponse, deadline
        )

    def export(
        self,
        *,
        after: int | None = None,
        deadline: float | None = None,
    ) -> Replies[audit_pb2.ExportResponse]:
        """Streams the records, oldest first."""
        return self._transport.stream(
            "/oxios.v1.AuditService/Export", build(audit_pb2.ExportRequest, after=after), audit_pb2.ExportResponse, deadline
        )


class ExecStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def run(
        self,
        *,
        argv: Iterable[str] | None = None,
        shell: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes | None = None,
        timeout_seconds: float | None = None,
        max_output_bytes: int | None = None,
        fuel: int | None = None,
        terminal: exec_pb2.Terminal | Mapping[str, Any] | None = None,
        sandbox_id: str | None = None,
        deadline: float | None = None,
    ) -> exec_pb2.RunResponse:
        """Runs a command in a sandbox and returns its exit code and output. Give either argv or
        shell. Only the granted folders are visible, and nothing that the command starts
        outlives it."""
        return self._transport.unary(
            "/oxios.v1.ExecService/Run", build(exec_pb2.RunRequest, argv=argv, shell=shell, cwd=cwd, env=env, stdin=stdin, timeout_seconds=timeout_seconds, max_output_bytes=max_output_bytes, fuel=fuel, terminal=terminal, sandbox_id=sandbox_id), exec_pb2.RunResponse, deadline
        )

    def stream(
        self,
        requests: Iterable[exec_pb2.StreamRequest],
        *,
        deadline: float | None = None,
    ) -> Replies[exec_pb2.StreamResponse]:
        """Runs a command with its input and output streamed. A reader that falls behind slows the
        command down, and nothing is cut. Cancelling the call kills the command."""
        return self._transport.stream(
            "/oxios.v1.ExecService/Stream", requests, exec_pb2.StreamResponse, deadline
        )


class ProcessesStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def start(
        self,
        *,
        argv: Iterable[str] | None = None,
        shell: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_seconds: float | None = None,
        terminal: exec_pb2.Terminal | Mapping[str, Any] | None = None,
        sandbox_id: str | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.StartProcessResponse:
        """Starts a command in the background, such as a server or a REPL, and returns its id."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/StartProcess", build(processes_pb2.StartProcessRequest, argv=argv, shell=shell, cwd=cwd, env=env, timeout_seconds=timeout_seconds, terminal=terminal, sandbox_id=sandbox_id), processes_pb2.StartProcessResponse, deadline
        )

    def list(
        self,
        *,
        deadline: float | None = None,
    ) -> processes_pb2.ListProcessesResponse:
        """Lists background processes, running and recently ended."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/ListProcesses", build(processes_pb2.ListProcessesRequest), processes_pb2.ListProcessesResponse, deadline
        )

    def read(
        self,
        *,
        id: str | None = None,
        offset: int | None = None,
        wait_seconds: float | None = None,
        max_bytes: int | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.ReadProcessResponse:
        """Returns a background process's output from an offset. Pass next_offset to get what
        follows."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/ReadProcess", build(processes_pb2.ReadProcessRequest, id=id, offset=offset, wait_seconds=wait_seconds, max_bytes=max_bytes), processes_pb2.ReadProcessResponse, deadline
        )

    def attach(
        self,
        *,
        id: str | None = None,
        offset: int | None = None,
        deadline: float | None = None,
    ) -> Replies[processes_pb2.AttachProcessResponse]:
        """Streams a background process's output from an offset until it ends. Leaving does not
        stop it."""
        return self._transport.stream(
            "/oxios.v1.ProcessesService/AttachProcess", build(processes_pb2.AttachProcessRequest, id=id, offset=offset), processes_pb2.AttachProcessResponse, deadline
        )

    def write(
        self,
        *,
        id: str | None = None,
        stdin: bytes | None = None,
        close: bool | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.WriteProcessResponse:
        """Writes to a background process's standard input."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/WriteProcess", build(processes_pb2.WriteProcessRequest, id=id, stdin=stdin, close=close), processes_pb2.WriteProcessResponse, deadline
        )

    def signal(
        self,
        *,
        id: str | None = None,
        signal: int | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.SignalProcessResponse:
        """Sends a signal to a background process's group: 2 interrupts, 15 terminates, 9 kills."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/SignalProcess", build(processes_pb2.SignalProcessRequest, id=id, signal=signal), processes_pb2.SignalProcessResponse, deadline
        )

    def resize(
        self,
        *,
        id: str | None = None,
        terminal: exec_pb2.Terminal | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.ResizeProcessResponse:
        """Changes the size of a background process's terminal."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/ResizeProcess", build(processes_pb2.ResizeProcessRequest, id=id, terminal=terminal), processes_pb2.ResizeProcessResponse, deadline
        )

    def wait(
        self,
        *,
        id: str | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.WaitProcessResponse:
        """Waits for a background process to end. If it has not ended in time, it is left running."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/WaitProcess", build(processes_pb2.WaitProcessRequest, id=id, timeout_seconds=timeout_seconds), processes_pb2.WaitProcessResponse, deadline
        )


class SandboxesStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(
        self,
        *,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.CreateSandboxResponse:
        """Makes a persistent sandbox. Commands given its id share localhost, /tmp and the home,
        and what they leave running stays, so one can start a server and the next can call
        it."""
        return self._transport.unary(
            "/oxios.v1.SandboxesService/CreateSandbox", build(sandboxes_pb2.CreateSandboxRequest, timeout_seconds=timeout_seconds), sandboxes_pb2.CreateSandboxResponse, deadline
        )

    def list(
        self,
        *,
        deadline: float | None = None,
    ) -> sandboxes_pb2.ListSandboxesResponse:
        """Lists persistent sandboxes."""
        return self._transport.unary(
            "/oxios.v1.SandboxesService/ListSandboxes", build(sandboxes_pb2.ListSandboxesRequest), sandboxes_pb2.ListSandboxesResponse, deadline
        )

    def close(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.CloseSandboxResponse:
        """Ends a persistent sandbox, with everything that runs in it."""
        return self._transport.unary(
            "/oxios.v1.SandboxesService/CloseSandbox", build(sandboxes_pb2.CloseSandboxRequest, id=id), sandboxes_pb2.CloseSandboxResponse, deadline
        )


class TokensStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def mint(
        self,
        *,
        grant: grant_pb2.Restriction | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.MintResponse:
        """Issues a new token. Needs the owner's credential."""
        return self._transport.unary(
            "/oxios.v1.TokensService/Mint", build(tokens_pb2.MintRequest, grant=grant), tokens_pb2.MintResponse, deadline
        )

    def inspect(
        self,
        *,
        deadline: float | None = None,
    ) -> tokens_pb2.InspectResponse:
        """Shows what the caller's token holds, and how much of each budget is spent."""
        return self._transport.unary(
            "/oxios.v1.TokensService/Inspect", build(tokens_pb2.InspectRequest), tokens_pb2.InspectResponse, deadline
        )

    def revoke(
        self,
        *,
        id: str | None = None,
        token: str | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.RevokeResponse:
        """Ends a link and every token derived from it, for good. Returns once their work has
        stopped. A token may revoke itself and what was derived from it; the owner may
        revoke anything."""
        return self._transport.unary(
            "/oxios.v1.TokensService/Revoke", build(tokens_pb2.RevokeRequest, id=id, token=token), tokens_pb2.RevokeResponse, deadline
        )

    def tree(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.TreeResponse:
        """Lists the caller's link and those beneath it that the kernel has seen, parents first.
        The owner sees every link."""
        return self._transport.unary(
            "/oxios.v1.TokensService/Tree", build(tokens_pb2.TreeRequest, page_size=page_size, page_token=page_token), tokens_pb2.TreeResponse, deadline
        )


class ToolsStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(
        self,
        *,
        deadline: float | None = None,
    ) -> tools_pb2.ListToolsResponse:
        """Lists the tools that the caller's token may call."""
        return self._transport.unary(
            "/oxios.v1.ToolsService/ListTools", build(tools_pb2.ListToolsRequest), tools_pb2.ListToolsResponse, deadline
        )


class Stubs:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    @property
    def audit(self) -> AuditStub:
        return AuditStub(self._transport)

    @property
    def exec(self) -> ExecStub:
        return ExecStub(self._transport)

    @property
    def processes(self) -> ProcessesStub:
        return ProcessesStub(self._transport)

    @property
    def sandboxes(self) -> SandboxesStub:
        return SandboxesStub(self._transport)

    @property
    def tokens(self) -> TokensStub:
        return TokensStub(self._transport)

    @property
    def tools(self) -> ToolsStub:
        return ToolsStub(self._transport)


class AsyncAuditStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def verify(
        self,
        *,
        checkpoint: str | None = None,
        deadline: float | None = None,
    ) -> audit_pb2.VerifyResponse:
        """Checks the chain from its first record to its last."""
        return await self._transport.unary(
            "/oxios.v1.AuditService/Verify", build(audit_pb2.VerifyRequest, checkpoint=checkpoint), audit_pb2.VerifyResponse, deadline
        )

    def export(
        self,
        *,
        after: int | None = None,
        deadline: float | None = None,
    ) -> AsyncReplies[audit_pb2.ExportResponse]:
        """Streams the records, oldest first."""
        return self._transport.stream(
            "/oxios.v1.AuditService/Export", build(audit_pb2.ExportRequest, after=after), audit_pb2.ExportResponse, deadline
        )


class AsyncExecStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def run(
        self,
        *,
        argv: Iterable[str] | None = None,
        shell: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes | None = None,
        timeout_seconds: float | None = None,
        max_output_bytes: int | None = None,
        fuel: int | None = None,
        terminal: exec_pb2.Terminal | Mapping[str, Any] | None = None,
        sandbox_id: str | None = None,
        deadline: float | None = None,
    ) -> exec_pb2.RunResponse:
        """Runs a command in a sandbox and returns its exit code and output. Give either argv or
        shell. Only the granted folders are visible, and nothing that the command starts
        outlives it."""
        return await self._transport.unary(
            "/oxios.v1.ExecService/Run", build(exec_pb2.RunRequest, argv=argv, shell=shell, cwd=cwd, env=env, stdin=stdin, timeout_seconds=timeout_seconds, max_output_bytes=max_output_bytes, fuel=fuel, terminal=terminal, sandbox_id=sandbox_id), exec_pb2.RunResponse, deadline
        )

    def stream(
        self,
        requests: Iterable[exec_pb2.StreamRequest] | AsyncIterable[exec_pb2.StreamRequest],
        *,
        deadline: float | None = None,
    ) -> AsyncReplies[exec_pb2.StreamResponse]:
        """Runs a command with its input and output streamed. A reader that falls behind slows the
        command down, and nothing is cut. Cancelling the call kills the command."""
        return self._transport.stream(
            "/oxios.v1.ExecService/Stream", requests, exec_pb2.StreamResponse, deadline
        )


class AsyncProcessesStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def start(
        self,
        *,
        argv: Iterable[str] | None = None,
        shell: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_seconds: float | None = None,
        terminal: exec_pb2.Terminal | Mapping[str, Any] | None = None,
        sandbox_id: str | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.StartProcessResponse:
        """Starts a command in the background, such as a server or a REPL, and returns its id."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/StartProcess", build(processes_pb2.StartProcessRequest, argv=argv, shell=shell, cwd=cwd, env=env, timeout_seconds=timeout_seconds, terminal=terminal, sandbox_id=sandbox_id), processes_pb2.StartProcessResponse, deadline
        )

    async def list(
        self,
        *,
        deadline: float | None = None,
    ) -> processes_pb2.ListProcessesResponse:
        """Lists background processes, running and recently ended."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/ListProcesses", build(processes_pb2.ListProcessesRequest), processes_pb2.ListProcessesResponse, deadline
        )

    async def read(
        self,
        *,
        id: str | None = None,
        offset: int | None = None,
        wait_seconds: float | None = None,
        max_bytes: int | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.ReadProcessResponse:
        """Returns a background process's output from an offset. Pass next_offset to get what
        follows."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/ReadProcess", build(processes_pb2.ReadProcessRequest, id=id, offset=offset, wait_seconds=wait_seconds, max_bytes=max_bytes), processes_pb2.ReadProcessResponse, deadline
        )

    def attach(
        self,
        *,
        id: str | None = None,
        offset: int | None = None,
        deadline: float | None = None,
    ) -> AsyncReplies[processes_pb2.AttachProcessResponse]:
        """Streams a background process's output from an offset until it ends. Leaving does not
        stop it."""
        return self._transport.stream(
            "/oxios.v1.ProcessesService/AttachProcess", build(processes_pb2.AttachProcessRequest, id=id, offset=offset), processes_pb2.AttachProcessResponse, deadline
        )

    async def write(
        self,
        *,
        id: str | None = None,
        stdin: bytes | None = None,
        close: bool | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.WriteProcessResponse:
        """Writes to a background process's standard input."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/WriteProcess", build(processes_pb2.WriteProcessRequest, id=id, stdin=stdin, close=close), processes_pb2.WriteProcessResponse, deadline
        )

    async def signal(
        self,
        *,
        id: str | None = None,
        signal: int | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.SignalProcessResponse:
        """Sends a signal to a background process's group: 2 interrupts, 15 terminates, 9 kills."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/SignalProcess", build(processes_pb2.SignalProcessRequest, id=id, signal=signal), processes_pb2.SignalProcessResponse, deadline
        )

    async def resize(
        self,
        *,
        id: str | None = None,
        terminal: exec_pb2.Terminal | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.ResizeProcessResponse:
        """Changes the size of a background process's terminal."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/ResizeProcess", build(processes_pb2.ResizeProcessRequest, id=id, terminal=terminal), processes_pb2.ResizeProcessResponse, deadline
        )

    async def wait(
        self,
        *,
        id: str | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.WaitProcessResponse:
        """Waits for a background process to end. If it has not ended in time, it is left running."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/WaitProcess", build(processes_pb2.WaitProcessRequest, id=id, timeout_seconds=timeout_seconds), processes_pb2.WaitProcessResponse, deadline
        )


class AsyncSandboxesStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def create(
        self,
        *,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.CreateSandboxResponse:
        """Makes a persistent sandbox. Commands given its id share localhost, /tmp and the home,
        and what they leave running stays, so one can start a server and the next can call
        it."""
        return await self._transport.unary(
            "/oxios.v1.SandboxesService/CreateSandbox", build(sandboxes_pb2.CreateSandboxRequest, timeout_seconds=timeout_seconds), sandboxes_pb2.CreateSandboxResponse, deadline
        )

    async def list(
        self,
        *,
        deadline: float | None = None,
    ) -> sandboxes_pb2.ListSandboxesResponse:
        """Lists persistent sandboxes."""
        return await self._transport.unary(
            "/oxios.v1.SandboxesService/ListSandboxes", build(sandboxes_pb2.ListSandboxesRequest), sandboxes_pb2.ListSandboxesResponse, deadline
        )

    async def close(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.CloseSandboxResponse:
        """Ends a persistent sandbox, with everything that runs in it."""
        return await self._transport.unary(
            "/oxios.v1.SandboxesService/CloseSandbox", build(sandboxes_pb2.CloseSandboxRequest, id=id), sandboxes_pb2.CloseSandboxResponse, deadline
        )


class AsyncTokensStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def mint(
        self,
        *,
        grant: grant_pb2.Restriction | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.MintResponse:
        """Issues a new token. Needs the owner's credential."""
        return await self._transport.unary(
            "/oxios.v1.TokensService/Mint", build(tokens_pb2.MintRequest, grant=grant), tokens_pb2.MintResponse, deadline
        )

    async def inspect(
        self,
        *,
        deadline: float | None = None,
    ) -> tokens_pb2.InspectResponse:
        """Shows what the caller's token holds, and how much of each budget is spent."""
        return await self._transport.unary(
            "/oxios.v1.TokensService/Inspect", build(tokens_pb2.InspectRequest), tokens_pb2.InspectResponse, deadline
        )

    async def revoke(
        self,
        *,
        id: str | None = None,
        token: str | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.RevokeResponse:
        """Ends a link and every token derived from it, for good. Returns once their work has
        stopped. A token may revoke itself and what was derived from it; the owner may
        revoke anything."""
        return await self._transport.unary(
            "/oxios.v1.TokensService/Revoke", build(tokens_pb2.RevokeRequest, id=id, token=token), tokens_pb2.RevokeResponse, deadline
        )

    async def tree(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.TreeResponse:
        """Lists the caller's link and those beneath it that the kernel has seen, parents first.
        The owner sees every link."""
        return await self._transport.unary(
            "/oxios.v1.TokensService/Tree", build(tokens_pb2.TreeRequest, page_size=page_size, page_token=page_token), tokens_pb2.TreeResponse, deadline
        )


class AsyncToolsStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def list(
        self,
        *,
        deadline: float | None = None,
    ) -> tools_pb2.ListToolsResponse:
        """Lists the tools that the caller's token may call."""
        return await self._transport.unary(
            "/oxios.v1.ToolsService/ListTools", build(tools_pb2.ListToolsRequest), tools_pb2.ListToolsResponse, deadline
        )


class AsyncStubs:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    @property
    def audit(self) -> AsyncAuditStub:
        return AsyncAuditStub(self._transport)

    @property
    def exec(self) -> AsyncExecStub:
        return AsyncExecStub(self._transport)

    @property
    def processes(self) -> AsyncProcessesStub:
        return AsyncProcessesStub(self._transport)

    @property
    def sandboxes(self) -> AsyncSandboxesStub:
        return AsyncSandboxesStub(self._transport)

    @property
    def tokens(self) -> AsyncTokensStub:
        return AsyncTokensStub(self._transport)

    @property
    def tools(self) -> AsyncToolsStub:
        return AsyncToolsStub(self._transport)
