"""A backend for deepagents: `create_deep_agent(model, backend=OxiosSandbox(kernel))`.

It is not a BaseSandbox, which builds its file calls as shell lines and needs Python in the guest.
"""

from __future__ import annotations

import asyncio
import base64
import errno
import math
import posixpath
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from functools import wraps
from typing import Any, Self, TypeVar, Unpack, cast

from oxios._shared.extras import needing

with needing("deepagents", __name__):
    from deepagents.backends import protocol, utils

from oxios._client import Kernel
from oxios._sandbox import Process, Result, Sandbox
from oxios._sandbox.files import from_wire, to_wire
from oxios._sandbox.session import Options
from oxios.errors import InvalidRequest, InvalidToken, PermissionDenied
from oxios.integrations._errors import alive, notes, translated

__all__ = ["OxiosSandbox"]
F = TypeVar("F", bound=Callable[..., Any])

_TIMEOUT = 120
_PAGE_BYTES, _OUTPUT_BYTES, _EDIT_BYTES = 500 << 10, 1 << 20, 32 << 20
_MATCHES = 10_000
_CODES = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
}


def _answering(result: Any) -> Callable[[F], F]:
    """The model reads a failure, and goes on. An ended token or sandbox ends the run."""

    def decorate(method: F) -> F:
        @wraps(method)
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                with translated(ConnectionError):
                    return method(*arguments, **keywords)
            except ConnectionError as error:
                raise error.__cause__ or error from None
            except (OSError, InvalidRequest, ValueError) as error:
                code = _CODES.get(getattr(error, "errno", 0))
                words = getattr(error, "strerror", None) or str(error)
                return result(error=f"{code}: {words}" if code else words)

        return cast(F, call)

    return decorate


def _info(path: str, kind: str, size: int, modified: float) -> dict[str, Any]:
    # Any time can be set on a file.
    time = datetime.fromtimestamp(min(max(modified, 0), 1e11), UTC).isoformat()
    return {"path": path, "is_dir": kind == "folder", "size": size, "modified_at": time}


def _response(result: Result) -> Any:
    if result.outcome in ("revoked", "expired"):
        raise InvalidToken(f"the command was {result}")
    output = alive(result).stdout + result.stderr + notes(result)
    cut = result.lost_bytes > 0 or len(output) > _OUTPUT_BYTES
    return protocol.ExecuteResponse(output[-_OUTPUT_BYTES:], result.exit_code, cut)


class OxiosSandbox(protocol.SandboxBackendProtocol):
    """A persistent sandbox, or with `id` one that exists. `close`, or leaving `with`, ends it.

    As deepagents' conformance suite requires, `write` refuses a file that exists unless
    `overwrite` is set.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        id: str | None = None,
        overwrite: bool = False,
        **options: Unpack[Options],
    ) -> None:
        self.sandbox = Sandbox(kernel, id=id, **options)
        self._files, self._overwrite = self.sandbox.files, overwrite
        # A model may send several edits of one file at once.
        self._editing = threading.Lock()

    @property
    def id(self) -> str:
        return self.sandbox.id

    def close(self) -> None:
        self.sandbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _tool(self, name: str, path: str, **request: Any) -> Any:
        tool = getattr(self.sandbox.kernel.files, name)
        return tool(path=to_wire(path), sandbox_id=self.id, **request)

    def _start(self, command: str, timeout: int | None) -> Any:
        """The process, or the response to a command that was refused."""
        limit = self.sandbox.kernel.token._held.limits.get("timeout_seconds", math.inf)
        seconds = min(_TIMEOUT, limit) if timeout is None else timeout or math.inf
        try:
            return self.sandbox.start(f"exec 2>&1 </dev/null; {command}", timeout=seconds)
        except (PermissionDenied, InvalidRequest) as error:
            return protocol.ExecuteResponse(f"oxios: {error}", 125)

    def execute(self, command: str, *, timeout: int | None = None) -> Any:
        if not isinstance(process := self._start(command, timeout), Process):
            return process
        try:
            return _response(process.wait())
        except BaseException:
            process.kill()
            raise

    async def aexecute(self, command: str, *, timeout: int | None = None) -> Any:
        starting = asyncio.ensure_future(asyncio.to_thread(self._start, command, timeout))
        try:
            if not isinstance(process := await asyncio.shield(starting), Process):
                return process
            return _response(await asyncio.to_thread(process.wait))
        except asyncio.CancelledError:
            if isinstance(process := await starting, Process):
                # Not in the loop's pool, which those waits may have filled.
                threading.Thread(target=process.kill).start()
            raise

    @_answering(protocol.LsResult)
    def ls(self, path: str) -> Any:
        entries = [_info(e.path, e.kind, e.size, e.modified) for e in self._files.list(path)]
        return protocol.LsResult(entries=entries)

    @_answering(protocol.ReadResult)
    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> Any:
        offset, limit = utils.normalize_read_bounds(offset, limit)
        window = {"offset": offset + 1, "limit": limit or 1, "max_bytes": _PAGE_BYTES}
        page = self._tool("read", file_path, **window)
        if page.binary or (page.size and utils._get_backend_read_file_type(file_path) != "text"):
            if page.size > _PAGE_BYTES:
                why = f"Binary file exceeds maximum preview size of {_PAGE_BYTES} bytes"
                return protocol.ReadResult(error=f"File '{file_path}': {why}")
            data = base64.b64encode(self._files.read_bytes(file_path, max_bytes=_PAGE_BYTES))
            return protocol.ReadResult(file_data={"content": data.decode(), "encoding": "base64"})
        if not (page.size and limit):
            nothing = {"content": "", "encoding": "utf-8"}
            return protocol.ReadResult(file_data=nothing, no_lines_requested=bool(page.size))
        if not page.text:
            return protocol.ReadResult(error=f"Line offset {offset} exceeds file length")
        text = page.text.replace("\r\n", "\n").removesuffix("\n")
        end = offset + text.count("\n") + 1
        return protocol.ReadResult(
            file_data={"content": text + " [cut]" * bool(page.next_column), "encoding": "utf-8"},
            start_line=offset + 1,
            end_line=end,
            **({"next_offset": end} if page.truncated else {"total_lines": end}),
        )

    @_answering(protocol.WriteResult)
    def write(self, file_path: str, content: str) -> Any:
        if not self._overwrite and self._files.exists(file_path):
            raise ValueError(f"File '{file_path}' already exists. Edit it, or delete it first")
        self._files.write(file_path, content)
        return protocol.WriteResult(path=file_path)

    @_answering(protocol.EditResult)
    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> Any:
        with self._editing:
            text = self._files.read(file_path, max_bytes=_EDIT_BYTES)
            # `read` shows every line end as LF.
            if "\r\n" in text and "\r" not in old_string + new_string:
                crlf = [each.replace("\n", "\r\n") for each in (old_string, new_string)]
                old_string, new_string = crlf if crlf[0] in text else (old_string, new_string)
            if old_string and text.count(old_string) > 1 and not replace_all:
                raise ValueError(f"'{old_string}' appears multiple times. Use replace_all=True")
            done = utils.perform_string_replacement(text, old_string, new_string, replace_all)
            if isinstance(done, str):
                return protocol.EditResult(error=done)
            self._files.write(file_path, done[0])
        return protocol.EditResult(path=file_path, occurrences=done[1])

    @_answering(protocol.DeleteResult)
    def delete(self, file_path: str) -> Any:
        self._files.remove(file_path, recursive=True)
        return protocol.DeleteResult(path=file_path)

    def _search(
        self, tool: str, path: str | None, glob: str | None, **request: Any
    ) -> tuple[Any, list[tuple[str, Any]]]:
        """The reply, and what `glob` matches of it, each with its path from the searched folder."""
        cwd, top = self._files.realpath(), self._files.realpath(path or ".")
        matches = utils.compile_grep_include_glob(glob) if glob else lambda name: True
        # The kernel's globs match a little more than deepagents' do, and there ! excludes.
        globs = ["\\" * glob.startswith("!") + glob] if glob else []
        reply = self._tool(tool, top, globs=globs, include_ignored=True, **request)
        found = [
            (posixpath.relpath(posixpath.join(cwd, from_wire(each.path)), top), each)
            for each in (reply.matches if tool == "grep" else reply.entries)
        ]
        return reply, [(name, each) for name, each in found if name == "." or matches(name)]

    @_answering(protocol.GrepResult)
    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> Any:
        most = _MATCHES if max_count is None else min(max_count, _MATCHES)
        reply, found = self._search("grep", path, glob, pattern=pattern, literal=True, limit=most)
        top = path or self._files.realpath()
        matches = [
            {"path": posixpath.normpath(posixpath.join(top, name)), "line": m.line, "text": m.text}
            for name, m in found
        ]
        cut = reply.truncated or len(matches) > most
        return protocol.GrepResult(matches=matches[:most], truncated=cut)

    @_answering(protocol.GlobResult)
    def glob(self, pattern: str, path: str | None = None) -> Any:
        """As the conformance suite requires, paths start at `path`, and folders match too."""
        reply, found = self._search("find", path, pattern, limit=_MATCHES)
        top = "" if path else self._files.realpath()
        matches = [_info(posixpath.join(top, n), e.kind, e.size, e.modified) for n, e in found]
        reason = "budget" if reply.truncated else "unreadable" if reply.unreadable else None
        return protocol.GlobResult(
            matches=matches, truncated=bool(reason), truncation_reason=reason
        )

    def _transfer(
        self, path: str, work: Callable[..., Any], *data: bytes
    ) -> tuple[Any, str | None]:
        """What `work` gave, and deepagents' code for its failure."""
        if not path.startswith("/"):
            return None, "invalid_path"
        done = _answering(dict)(work)(path, *data)
        if not isinstance(done, dict):
            return done, None
        code = done["error"].partition(":")[0]
        return None, code if code in _CODES.values() else done["error"]

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[Any]:
        errors = ((path, self._transfer(path, self._files.write, data)[1]) for path, data in files)
        return [protocol.FileUploadResponse(path, error) for path, error in errors]

    def download_files(self, paths: list[str]) -> list[Any]:
        read = self._files.read_bytes
        return [protocol.FileDownloadResponse(path, *self._transfer(path, read)) for path in paths]
