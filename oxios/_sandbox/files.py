"""A sandbox's files, as its commands see them."""

from __future__ import annotations

import builtins
import os
import posixpath
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, Self

from oxios._sandbox.local import check_size
from oxios._sandbox.modes import Opening, each, settled
from oxios._sandbox.results import Change, Entry, Transfer
from oxios._sandbox.session import Session
from oxios._sandbox.streams import Data, chunks
from oxios._sandbox.transfer import Copier, OnProgress, too_large
from oxios._shared.terms import StrPath
from oxios.errors import InvalidRequest, OxiosError
from oxios.v1.files_pb2 import UploadRequest, UploadStart

_READ_BYTES, _DOWNLOAD_BYTES = 1 << 30, 8 << 30


def to_wire(path: StrPath) -> str:
    r"""The file tools write a byte that is not UTF-8 as \xNN. Here a name is as Python has it."""
    text = re.sub(r"\\(?=x([89a-f][0-9a-f]|5c))", r"\\x5c", os.fspath(path))
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def from_wire(name: str) -> str:
    escape = rb"\\x([89a-f][0-9a-f]|5c)"
    raw = re.sub(escape, lambda found: bytes.fromhex(found[1].decode()), name.encode())
    return raw.decode(errors="surrogateescape")


def _entry(found: Any, path: str) -> Entry:
    mode = int(found.mode, 8) if re.fullmatch("[0-7]{1,4}", found.mode) else 0
    modified = getattr(found, "modified_ns", 0) / 1e9 or found.modified
    name, target, size = from_wire(found.name), from_wire(found.target), max(0, found.size)
    return Entry(name, path, found.kind, size, mode, modified, found.owner, found.group, target)


class AsyncFiles:
    """A relative path starts at the sandbox's working folder."""

    def __init__(self, session: Session, user: str | None = None) -> None:
        self._session, self._user = session, user

    def as_user(self, user: str | None) -> AsyncFiles:
        """The same files, with that user's permissions. The sandbox must have root."""
        return AsyncFiles(self._session, user)

    async def _call(self, tool: str, path: StrPath, **request: Any) -> Any:
        stub = getattr((await self._session.open()).files, tool)
        where = {"path": to_wire(path), "sandbox_id": self._session.id, "user": self._user}
        return await settled(stub(**where, **request))

    async def stream(self, path: StrPath) -> AsyncGenerator[bytes, None]:
        """A file's bytes, a piece at a time."""
        replies = await self._call("download", path)
        try:
            async for reply in each(replies):
                yield reply.data
        finally:
            replies.cancel()

    async def read_bytes(self, path: StrPath, *, max_bytes: int = _READ_BYTES) -> bytes:
        data = bytearray()
        async with aclosing(self.stream(path)) as pieces:
            async for piece in pieces:
                data += piece
                if len(data) > max_bytes:
                    raise too_large(os.fspath(path), max_bytes)
        return bytes(data)

    async def read(
        self, path: StrPath, *, encoding: str = "utf-8", max_bytes: int = _READ_BYTES
    ) -> str:
        """A file's text, with its own line ends."""
        return (await self.read_bytes(path, max_bytes=max_bytes)).decode(encoding)

    async def write(self, path: StrPath, data: Data, *, mode: int | None = None) -> int:
        """Stores all of `data` or nothing, making the folders above. Returns the size."""
        session = self._session
        kernel = await session.open()
        start = UploadStart(path=to_wire(path), sandbox_id=session.id, user=self._user or "")
        start.mode = "" if mode is None else f"{mode:03o}"

        async def requests() -> AsyncIterator[UploadRequest]:
            yield UploadRequest(start=start)
            async for chunk in chunks(data, session.mode):
                yield UploadRequest(data=chunk)
            yield UploadRequest(finish=True)

        return (await settled(kernel.files.upload(session.mode.requests(requests())))).size

    async def upload(
        self, local: StrPath, remote: StrPath, *, on_progress: OnProgress = None
    ) -> Transfer:
        """Copies a file or a folder, so that it is at `remote`. Links in a folder stay links."""
        return await Copier(self, on_progress).upload(os.fspath(local), os.fspath(remote))

    async def download(
        self,
        remote: StrPath,
        local: StrPath,
        *,
        on_progress: OnProgress = None,
        max_bytes: int = _DOWNLOAD_BYTES,
    ) -> Transfer:
        """Copies a file or a folder, so that it is at `local`. Nothing in it can lead outside."""
        copier = Copier(self, on_progress)
        return await copier.download(os.fspath(remote), os.fspath(local), max_bytes)

    async def stat(self, path: StrPath, *, follow: bool = True) -> Entry:
        """Without `follow`, it describes a link itself."""
        return _entry(await self._call("stat", path, follow=follow), os.fspath(path))

    async def exists(self, path: StrPath) -> bool:
        try:
            return bool((await self._call("stat", path, follow=True, missing_ok=True)).kind)
        except InvalidRequest as error:
            if error.errno not in ("ELOOP", "ENOTDIR"):
                raise
            return False

    async def realpath(self, path: StrPath = ".") -> str:
        """Absolute, and through no link. It need not exist."""
        return from_wire((await self._call("stat", path, follow=True, missing_ok=True)).real_path)

    async def list(self, path: StrPath = ".") -> builtins.list[Entry]:
        """A folder's entries, by name. Links are not followed."""
        # The kernel would list a file as a folder that holds it.
        if (await self.stat(path)).kind != "folder":
            raise InvalidRequest(f"{os.fspath(path)}: Not a directory", errno="ENOTDIR")
        return await self._entries(os.fspath(path))

    async def _entries(self, path: str) -> builtins.list[Entry]:
        found: list[Entry] = []
        while True:
            page = await self._call("ls", path, offset=len(found))
            found += [_entry(e, posixpath.join(path, from_wire(e.name))) for e in page.entries]
            check_size((), len(found))
            if not (page.truncated and page.entries):
                return found

    async def mkdir(self, path: StrPath) -> bool:
        """Makes the folders above it too. False if it was there."""
        return bool((await self._call("mkdir", path, parents=True)).created)

    async def move(self, path: StrPath, to: StrPath, *, overwrite: bool = False) -> None:
        """`to` is its whole new path."""
        await self._call("move", path, to=to_wire(to), overwrite=overwrite)

    async def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        await self._call("remove", path, recursive=recursive)

    def watch(self, path: StrPath = ".", *, recursive: bool = False) -> Opening[AsyncWatch]:
        """The changes in a folder, from the moment that this returns."""

        async def begin() -> AsyncWatch:
            watch = AsyncWatch(await self._call("watch", path, recursive=recursive), path)
            try:
                await anext(watch)
            except BaseException:
                watch.close()
                raise
            return watch

        return Opening(begin())


class AsyncWatch:
    """Iterate over it for changes, until it is closed or its folder is gone."""

    def __init__(self, replies: Any, folder: StrPath) -> None:
        self._replies, self._folder = replies, os.fspath(folder)
        self._events = each(replies)
        self._closed = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        try:
            if not self._closed:
                event = await anext(self._events)
                path = posixpath.normpath(posixpath.join(self._folder, from_wire(event.name)))
                return Change(event.event, path, event.folder)
        except OxiosError:
            if not self._closed:
                raise
        raise StopAsyncIteration

    def close(self) -> None:
        self._closed = True
        # Past the stub, which would then cancel any task that is waiting for a change.
        self._replies._call.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
