"""Files and folders between the caller's disk and a sandbox. What the sandbox says is hostile."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, BinaryIO

from oxios._sandbox import command
from oxios._sandbox.local import LocalFolder, Parts, check_size, is_plain
from oxios._sandbox.modes import settled
from oxios._sandbox.results import Entry, Progress, Transfer
from oxios._sandbox.streams import CHUNK, chunks
from oxios.errors import InvalidRequest

if TYPE_CHECKING:
    from oxios._sandbox.files import AsyncFiles

OnProgress = Callable[[Progress], object] | None


def too_large(path: str, limit: int) -> InvalidRequest:
    return InvalidRequest(f"{path} is over {limit} bytes", remedy="raise max_bytes", errno="EFBIG")


class Copier:
    def __init__(self, files: AsyncFiles, on_progress: OnProgress) -> None:
        self._files, self._on_progress = files, on_progress
        self._mode = files._session.mode
        self._done, self._total = Transfer(), 0

    async def _moved(self, path: str, count: int) -> None:
        self._done.size += count
        if self._on_progress:
            done = self._done.size
            await settled(self._on_progress(Progress(path, done, max(done, self._total))))

    async def upload(self, local: str, remote: str) -> Transfer:
        if not stat.S_ISDIR((status := os.stat(local)).st_mode):
            self._total = status.st_size
            with open(local, "rb") as file:
                await self._send(file, remote, status)
            return self._done
        folder = LocalFolder(local)
        entries = await self._mode.call(folder.walk)
        self._total = sum(each.st_size for _, each, _ in entries if stat.S_ISREG(each.st_mode))
        await self._files.mkdir(remote)
        for parts, status, target in entries:
            path = posixpath.join(remote, *parts)
            if stat.S_ISDIR(status.st_mode):
                await self._files.mkdir(path)
            elif stat.S_ISREG(status.st_mode):
                with folder.open(parts) as file:
                    await self._send(file, path, status)
            elif target:
                # No file tool makes a link.
                argv, user = ["ln", "-sfT", "--", target, path], self._files._user
                (await command.run(self._files._session, argv, {"user": user}, CHUNK)).check()
            else:
                self._done.skipped.append(path)
        return self._done

    async def _send(self, file: BinaryIO, path: str, status: os.stat_result) -> None:
        async def counted() -> AsyncIterator[bytes]:
            async for chunk in chunks(file, self._mode):
                yield chunk
                await self._moved(path, len(chunk))

        await self._files.write(path, counted(), mode=status.st_mode & 0o777 | 0o600)
        self._done.files += 1

    async def download(self, remote: str, local: str, limit: int) -> Transfer:
        top = await self._files.stat(remote)
        entries = await self._walk(remote) if top.kind == "folder" else {}
        self._total = top.size + sum(entry.size for entry in entries.values())
        if self._total > limit:
            raise too_large(remote, limit)
        if top.kind != "folder":
            # The caller chose this name, so it may be a link.
            above, name = os.path.split(os.path.realpath(local))
            os.makedirs(above, exist_ok=True)
            await self._fetch(top, LocalFolder(above), (name,), limit)
            return self._done
        os.makedirs(local, exist_ok=True)
        folder, links = LocalFolder(local), {}
        for parts, entry in entries.items():
            if entry.kind == "folder":
                folder.mkdir(parts)
            elif entry.kind == "file":
                await self._fetch(entry, folder, parts, limit)
            elif entry.kind == "link":
                links[parts] = entry.target
            else:
                self._done.skipped.append(entry.path)
        left = await self._mode.call(folder.link, links)
        self._done.skipped += [entries[parts].path for parts in left]
        return self._done

    async def _walk(self, remote: str) -> dict[Parts, Entry]:
        found: dict[Parts, Entry] = {}
        folders: list[Parts] = [()]
        for folder in folders:
            for entry in await self._files._entries(posixpath.join(remote, *folder)):
                check_size(parts := (*folder, entry.name), len(found))
                if not is_plain(entry.name) or parts in found:
                    raise InvalidRequest(f"{remote} lists a name that is not safe: {entry.name!r}")
                found[parts] = entry
                if entry.kind == "folder":
                    folders.append(parts)
        return found

    async def _fetch(self, entry: Entry, folder: LocalFolder, parts: Parts, limit: int) -> None:
        with folder.create(parts, entry.mode) as file:
            async with aclosing(self._files.stream(entry.path)) as pieces:
                async for piece in pieces:
                    if self._done.size + len(piece) > limit:
                        raise too_large(entry.path, limit)
                    await self._mode.call(file.write, piece)
                    await self._moved(entry.path, len(piece))
        self._done.files += 1
