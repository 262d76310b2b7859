"""A sandbox client for the OpenAI Agents SDK: `SandboxRunConfig(client=OxiosSandboxClient())`."""

from __future__ import annotations

import asyncio
import io
import math
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from oxios._shared.extras import needing

with needing("openai-agents", __name__):
    from agents.sandbox import Manifest, errors
    from agents.sandbox.files import EntryKind, FileEntry
    from agents.sandbox.session import (
        BaseSandboxClient,
        BaseSandboxSession,
        SandboxSessionState,
        pty_types,
    )
    from agents.sandbox.snapshot import resolve_snapshot
    from agents.sandbox.types import ExecResult, ExposedPortEndpoint, Permissions
    from agents.sandbox.util import tar_utils

from oxios._client import AsyncKernel
from oxios._ports.asynchronous import AsyncForward
from oxios._sandbox import AsyncFiles, AsyncProcess, Output, Result
from oxios._sandbox.command import Settings
from oxios._sandbox.streams import MAX_OUTPUT
from oxios._shared.listening import check_port
from oxios.errors import Conflict, InvalidRequest, OxiosError
from oxios.integrations._errors import alive, notes, translated
from oxios.integrations._private import Config, PrivateSandbox, default_kernel

__all__ = ["OxiosSandboxClient", "OxiosSandboxSession", "OxiosSandboxSessionState"]
_ARCHIVE_BYTES = 1 << 30
_KINDS = {"file": EntryKind.FILE, "folder": EntryKind.DIRECTORY, "link": EntryKind.SYMLINK}


class OxiosSandboxSessionState(SandboxSessionState):
    """It holds no authority, so a stored one cannot ask for any."""

    type: Literal["oxios"] = "oxios"
    sandbox_id: str = ""


@contextmanager
def _running(command: list[str]) -> Iterator[None]:
    try:
        with translated(ConnectionError):
            yield
    except (OSError, InvalidRequest) as error:
        raise errors.ExecTransportError(
            command=command, message=str(error), cause=error, retryable=False
        ) from error


@contextmanager
def _on_file(path: Path, kind: Any) -> Iterator[None]:
    try:
        with translated(ConnectionError):
            yield
    except (OSError, InvalidRequest) as error:
        if isinstance(error, FileNotFoundError) and kind is errors.WorkspaceArchiveReadError:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        failure = kind(path=path, cause=error, retryable=False)
        # Its own words do not give the cause.
        failure.args = (f"{path}: {getattr(error, 'strerror', None) or error}",)
        failure.message = failure.args[0]
        raise failure from error


class OxiosSandboxSession(BaseSandboxSession):
    def __init__(self, state: OxiosSandboxSessionState, private: PrivateSandbox) -> None:
        self.state, self.sandbox, self._private = state, private.box, private
        # Each with the output that has not been returned yet.
        self._processes: dict[int, tuple[AsyncProcess, bytearray, bool]] = {}
        self._forwards: dict[int, AsyncForward] = {}
        self._forwarding = asyncio.Lock()

    def _name(self, user: Any) -> str | None:
        return self._private.user(getattr(user, "name", user))

    def _files(self, user: Any = None) -> AsyncFiles:
        return self.sandbox.files.as_user(self._name(user))

    async def _settings(self, user: Any, timeout: float | None) -> Settings:
        env, cwd = await self.state.manifest.environment.resolve(), self.state.manifest.root
        return Settings(cwd=cwd, env=env, user=self._name(user), timeout=timeout or math.inf)

    async def _prepare_backend_workspace(self) -> None:
        with _on_file(root := Path(self.state.manifest.root), errors.WorkspaceArchiveWriteError):
            if not await self._files().exists(root):
                await self._files().mkdir(root)

    async def _shutdown_backend(self) -> None:
        while self._forwards:
            await self._forwards.popitem()[1].close()
        await self._private.close()

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        """On this machine's loopback, wherever the kernel is."""
        try:
            async with self._forwarding:
                if port not in self._forwards:
                    self._forwards[port] = await self.sandbox.forward(port)
        except (OxiosError, ValueError) as error:
            raise errors.ExposedPortUnavailableError(
                port=port,
                exposed_ports=self.state.exposed_ports,
                reason="backend_unavailable",
                context={"backend": "oxios", "detail": str(error)},
                cause=error,
            ) from error
        return ExposedPortEndpoint("127.0.0.1", self._forwards[port].port)

    async def running(self) -> bool:
        with suppress(ConnectionError), translated(ConnectionError):
            return await self.sandbox.running()
        return False

    async def exec(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: Any = True,
        user: Any = None,
    ) -> ExecResult:
        # The base class would change user with sudo.
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        return await self._exec_internal(*argv, timeout=timeout, user=user)

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None, user: Any = None
    ) -> ExecResult:
        with _running(argv := [*map(str, command)]):
            result = alive(await self.sandbox.run(argv, **await self._settings(user, timeout)))
        if result.outcome == "timed out":
            raise errors.ExecTimeoutError(command=argv, timeout_s=timeout)
        stderr = result.stderr_bytes + notes(result).encode()
        return ExecResult(stdout=result.stdout_bytes, stderr=stderr, exit_code=result.exit_code)

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: Any = True,
        user: Any = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> Any:
        argv, output = self._prepare_exec_command(*command, shell=shell, user=None), bytearray()

        def keep(piece: Output) -> None:
            output.extend(piece.data)
            del output[:-MAX_OUTPUT]

        settings = await self._settings(user, timeout)
        settings.update({"on_output": keep, "terminal": tty, "stdin": None if tty else b""})
        with _running(argv):
            if len(self._processes) >= pty_types.PTY_PROCESSES_MAX:
                await self._processes.pop(next(iter(self._processes)))[0].kill()
            process = await self.sandbox.start(argv, **settings)
            id = pty_types.allocate_pty_process_id(set(self._processes))
            self._processes[id] = (process, output, tty)
            wait = pty_types.clamp_pty_yield_time_ms(1000 * (yield_time_s or 10))
            return await self._update(id, wait, max_output_tokens)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> Any:
        process, _, tty = self._resolve_pty_session_entry(
            pty_processes=self._processes, session_id=session_id
        )
        if chars and not tty:
            # The SDK's tool knows these words.
            raise RuntimeError("stdin is not available for this process")
        asked = {"yield_time_ms": 1000 * (yield_time_s or 0), "input_empty": not chars}
        with _running(["write_stdin"]):
            with suppress(Conflict):
                await process.write(chars)
            wait = pty_types.resolve_pty_write_yield_time_ms(**asked)
            return await self._update(session_id, wait, max_output_tokens)

    async def _update(self, id: int, milliseconds: float, max_tokens: int | None) -> Any:
        process, output, _ = self._processes[id]
        result: Result | None = None
        try:
            with suppress(TimeoutError):
                result = alive(await process.wait(milliseconds / 1000))
                self._processes.pop(id, None)
        except asyncio.CancelledError:
            await process.kill()
            raise
        text = output.decode(errors="replace") + (notes(result) if result else "")
        output.clear()
        text, count = pty_types.truncate_text_by_tokens(text, max_tokens)
        return pty_types.PtyExecUpdate(
            None if result else id, text.encode(), result.exit_code if result else None, count
        )

    async def pty_terminate_all(self) -> None:
        while self._processes:
            await self._processes.popitem()[1][0].kill()

    async def _inside(self, path: Path | str, user: Any, *, for_write: bool = False) -> Path:
        """The SDK keeps file calls in the workspace, even through a link."""
        real = await self._files(user).realpath(self.normalize_path(path, for_write=for_write))
        return Path(self.normalize_path(real, for_write=for_write))

    async def read(self, path: Path, *, user: Any = None) -> io.IOBase:
        with _on_file(path, errors.WorkspaceArchiveReadError):
            return io.BytesIO(await self._files(user).read_bytes(await self._inside(path, user)))

    async def write(self, path: Path, data: Any, *, user: Any = None) -> None:
        with _on_file(path, errors.WorkspaceArchiveWriteError):
            await self._files(user).write(await self._inside(path, user, for_write=True), data)

    async def ls(self, path: Path | str, *, user: Any = None) -> list[FileEntry]:
        # The base class parses the output of ls, which a name with a newline can forge.
        files, path = self._files(user), self.normalize_path(path)
        with _on_file(Path(path), errors.WorkspaceArchiveReadError):
            top = await files.stat(await self._inside(path, user))
            entries = await files.list(path) if top.kind == "folder" else [top]
        return [
            FileEntry(
                path=e.path,
                permissions=Permissions.from_mode(e.mode | stat.S_IFDIR * (e.kind == "folder")),
                owner=e.owner,
                group=e.group,
                size=e.size,
                kind=_KINDS.get(e.kind, EntryKind.OTHER),
            )
            for e in entries
        ]

    async def persist_workspace(self) -> io.IOBase:
        archive, root = io.BytesIO(), Path(self.state.manifest.root)

        def keep(piece: Output) -> None:
            if piece.stream == "stdout" and archive.write(piece.data) and archive.tell() > limit:
                raise OSError(f"the workspace is over {limit} bytes")

        limit = _ARCHIVE_BYTES
        skipped = [f"--exclude=./{p.as_posix()}" for p in self._persist_workspace_skip_relpaths()]
        argv = ["tar", "--no-wildcards", *skipped, "-cf", "-", "."]
        with _on_file(root, errors.WorkspaceArchiveReadError):
            settings = await self._settings(None, None)
            settings["on_output"] = keep
            result = alive(await self.sandbox.run(argv, max_output=4096, **settings))
            # 1 says that a file changed as it was read.
            if result.exit_code > 1:
                raise OSError(result.stderr + notes(result))
        archive.seek(0)
        return archive

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        await self._prepare_backend_workspace()
        with _on_file(Path(self.state.manifest.root), errors.WorkspaceArchiveWriteError):
            try:
                tar_utils.validate_tar_bytes(
                    raw := data.read(), allow_external_symlink_targets=False
                )
            except tar_utils.UnsafeTarMemberError as error:
                raise OSError(str(error)) from error
            settings = await self._settings(None, None)
            settings["stdin"] = tar_utils.prepare_tar_bytes_for_hydration(raw)
            result = alive(await self.sandbox.run(["tar", "-xf", "-"], **settings))
            if not result.ok:
                raise OSError(result.stderr + notes(result))


class OxiosSandboxClient(BaseSandboxClient):
    """Each session gets a sandbox that shares no file, unless `config` names folders.

    With no kernel it uses OXIOS_TOKEN, or else embeds one while it has sessions. `config` is as
    for Inspect: image, root, user, env, net, read, write, mounts and terms. `exposed_ports` are
    those that a session's `resolve_exposed_port` may be asked for.
    """

    backend_id = "oxios"
    supports_default_options = True

    def __init__(
        self,
        kernel: AsyncKernel | None = None,
        *,
        instrumentation: Any = None,
        dependencies: Any = None,
        exposed_ports: Iterable[int] = (),
        **config: Any,
    ) -> None:
        self._config, self._exposed_ports = Config(**config), tuple(map(check_port, exposed_ports))
        self._kernel = kernel or default_kernel(self._config)
        self._instrumentation, self._dependencies = instrumentation, dependencies

    async def create(
        self, *, snapshot: Any = None, manifest: Any = None, options: Any = None
    ) -> Any:
        if options is not None:
            raise TypeError("give the options to OxiosSandboxClient itself")
        id, manifest = uuid.uuid4(), self._validate_manifest_for_create(manifest or Manifest())
        saved = resolve_snapshot(snapshot, str(id))
        return await self.resume(
            OxiosSandboxSessionState(session_id=id, manifest=manifest, snapshot=saved)
        )

    async def resume(self, state: Any) -> Any:
        """Takes over the sandbox if it still runs. Otherwise the SDK fills a new one."""
        if not isinstance(state, OxiosSandboxSessionState):
            raise TypeError(f"this is not the state of an oxios session: {type(state).__name__}")
        state.assert_path_grants_rebound()
        manifest, config = state.manifest, self._config
        if manifest.mount_targets() or any(each.host_path for each in manifest.extra_path_grants):
            raise ValueError(
                "oxios mounts nothing that a manifest names; give the client read, write and mounts"
            )
        labels = {"openai-agents.session": str(state.session_id)}
        private = await PrivateSandbox(self._kernel, config).open(labels, state.sandbox_id)
        kept, state.sandbox_id = private.box.id == state.sandbox_id, private.box.id
        # Only an image's root can be written. The SDK's own local client moves this folder too.
        mounted = manifest.root in config.mounts.values()
        if manifest.root == Manifest().root and not (config.image or mounted):
            state.manifest = manifest.model_copy(update={"root": private.path("workspace")})
        state.workspace_root_ready &= kept
        state.exposed_ports = self._exposed_ports
        session = OxiosSandboxSession(state, private)
        session._set_start_state_preserved(kept)
        return self._wrap_session(session, instrumentation=self._instrumentation)

    async def delete(self, session: Any) -> Any:
        await session._inner._shutdown_backend()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> Any:
        return self._deserialize_session_state_payload(payload, OxiosSandboxSessionState)
