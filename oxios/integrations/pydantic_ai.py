"""A workspace for pydantic-ai: `agent.run(prompt, workspace=OxiosWorkspace(kernel))`."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Self, Unpack

from oxios._shared.extras import needing

with needing("pydantic-ai", __name__):
    from pydantic_ai.workspaces import (
        CommandResult,
        FileEntry,
        WorkspaceOutputLimitError,
        WorkspaceRef,
        WorkspaceTimeoutError,
        WorkspaceUnavailableError,
    )

from oxios._client import AsyncKernel
from oxios._sandbox import AsyncSandbox, Entry, Output
from oxios._sandbox.session import Options
from oxios._sandbox.streams import MAX_OUTPUT
from oxios.integrations._errors import alive, notes, translated

__all__ = ["OxiosWorkspace"]
_PROVIDER = "oxios"


def _errors(path: str | None = None) -> AbstractContextManager[None]:
    return translated(WorkspaceUnavailableError, path)


def _entry(entry: Entry, path: str) -> FileEntry:
    name, size = posixpath.basename(path), entry.size if entry.kind == "file" else None
    return FileEntry(name=name, path=path, is_dir=entry.kind == "folder", size=size)


class OxiosWorkspace:
    """A persistent sandbox, made at its first use. With `ref`, the one that another has made.

    It lasts until `destroy`, the end of an `async with` block, or the end of its token.
    """

    def __init__(
        self,
        kernel: AsyncKernel | None = None,
        *,
        ref: WorkspaceRef | None = None,
        **options: Unpack[Options],
    ) -> None:
        if ref and ref.provider != _PROVIDER:
            raise ValueError(f"that workspace is {ref.provider}'s, not {_PROVIDER}'s")
        self.sandbox = AsyncSandbox(kernel, id=ref.id) if ref else AsyncSandbox(kernel, **options)
        self._files = self.sandbox.files
        self._working_dir = ""

    @property
    def ref(self) -> WorkspaceRef | None:
        return WorkspaceRef(provider=_PROVIDER, id=self.sandbox.id) if self.sandbox.id else None

    async def working_dir(self) -> str:
        self._working_dir = self._working_dir or await self.realpath(".")
        return self._working_dir

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        return await self.run_in_directory(command, cwd="", shell=shell, env=env, timeout=timeout)

    async def run_in_directory(
        self,
        command: str | Sequence[str],
        *,
        cwd: str,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("a string needs shell=True, and a list of arguments shell=False")
        if timeout is not None and not 0 < timeout < math.inf:
            raise ValueError("timeout must be a positive finite number or None")
        seen = {"stdout": bytearray(), "stderr": bytearray()}

        def texts() -> dict[str, str]:
            return {stream: data.decode(errors="replace") for stream, data in seen.items()}

        def keep(piece: Output) -> None:
            seen[piece.stream] += piece.data
            if len(seen[piece.stream]) > MAX_OUTPUT:
                message = f"the command wrote over {MAX_OUTPUT} bytes to {piece.stream}"
                raise WorkspaceOutputLimitError(message, limit=MAX_OUTPUT, **texts())

        with _errors():
            result = await self.sandbox.run(
                command, cwd=cwd, env=env, timeout=timeout or math.inf, on_output=keep, max_output=0
            )
            alive(result)
        if result.outcome == "timed out":
            raise WorkspaceTimeoutError(f"the command {result}", **texts())
        seen["stderr"] += notes(result).encode()
        return CommandResult(exit_code=result.exit_code, **texts())

    async def read_bytes(self, path: str) -> bytes:
        with _errors(path):
            return await self._files.read_bytes(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        with _errors(path):
            await self._files.write(path, data)

    async def stat(self, path: str) -> FileEntry:
        with _errors(path):
            return _entry(await self._files.stat(path), path)

    async def list_dir(self, path: str) -> list[FileEntry]:
        with _errors(path):
            entries = await self._files.list(path)
        return [await self._followed(entry) for entry in entries]

    async def _followed(self, entry: Entry) -> FileEntry:
        if entry.kind == "link":
            with suppress(OSError):
                return await self.stat(entry.path)
        return _entry(entry, entry.path)

    async def make_dir(self, path: str) -> None:
        with _errors(path):
            await self._files.mkdir(path)

    async def remove(self, path: str) -> None:
        above, name = posixpath.split(posixpath.normpath(path))
        itself = posixpath.normpath(posixpath.join(await self.realpath(above or "."), name))
        if posixpath.commonpath([itself, await self.working_dir()]) == itself:
            raise ValueError(f"{path} is the working directory, or holds it")
        with _errors(path):
            await self._files.remove(itself, recursive=True)

    async def move(self, src: str, dst: str) -> None:
        with _errors(src):
            await self._files.move(src, dst, overwrite=True)

    async def exists(self, path: str) -> bool:
        with _errors(path):
            return await self._files.exists(path)

    async def realpath(self, path: str) -> str:
        with _errors(path):
            return await self._files.realpath(path)

    async def destroy(self) -> None:
        """Ends the sandbox, with all that runs in it."""
        await self.sandbox.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.destroy()
