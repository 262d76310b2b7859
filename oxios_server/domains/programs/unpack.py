"""The helper that unpacks a tar or zip archive. It holds the archive, and one folder to write."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import stat
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from oxios.errors import Cancelled, InvalidRequest, OxiosError
from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message, readable
from oxios_server.domains.programs import tree
from oxios_server.domains.programs.tree import Copy, too_large

# One entry's headers. Some releases of tarfile take time and memory by the square of their size.
_MAX_HEADERS = 16 << 10
_MAX_GLOBAL_HEADERS = 64
# zipfile reads the whole list of entries at once, before we can count them.
_MAX_LISTING = 8 << 20
_COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}


def unpack(request: Message, caller: Caller) -> None:
    def check() -> None:
        if readable(caller.channel.fileno(), 0):
            raise Cancelled("the call was stopped")

    copy = Copy(Path(request["folder"]), check)
    with open(caller.fds[0], "rb", closefd=False) as archive:
        copy_archive(request["name"], archive, copy)
    copy.finish()


def copy_archive(name: str, archive: IO[bytes], copy: Copy) -> None:
    if archive.seek(0, os.SEEK_END) > tree.MAX_BYTES:
        raise too_large()
    archive.seek(0)
    start = archive.read(8)
    archive.seek(0)
    watched: Any = _Watched(archive, copy.check)
    try:
        if start.startswith(b"PK"):
            _copy_zip(watched, copy)
        else:
            opener = next((o for magic, o in _COMPRESSED.items() if start.startswith(magic)), None)
            _copy_tar(opener(watched) if opener else watched, copy)
    except OxiosError:
        raise
    except Exception as error:
        # The parsers answer damage with errors of every kind.
        cause = str(error)[:200].encode("unicode_escape").decode()
        raise InvalidRequest(f"{name} is not a sound tar or zip archive: {cause}") from None


class _Watched:
    """A parser can read for minutes and yield nothing, so the call may be stopped at each read."""

    def __init__(self, file: IO[bytes], check: Callable[[], None]) -> None:
        self._file = file
        self._check = check

    def read(self, size: int = -1) -> bytes:
        self._check()
        if size > _MAX_LISTING:
            raise ValueError(f"its list of entries is larger than {_MAX_LISTING >> 20} MiB")
        return self._file.read(size if size >= 0 else _MAX_LISTING)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class _Bounded:
    """Headers and skipped entries expand too, so the whole stream is bounded."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._position = 0
        self.next_header = 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._position += len(data)
        if self._position > tree.MAX_BYTES + 2048 * tree.MAX_ENTRIES:
            raise too_large()
        if self._position > self.next_header + _MAX_HEADERS:
            raise ValueError(f"a header is larger than {_MAX_HEADERS >> 10} KiB")
        return data


def _copy_tar(stream: IO[bytes], copy: Copy) -> None:
    bounded: Any = _Bounded(stream)
    with tarfile.open(fileobj=bounded, mode="r|", bufsize=4096) as archive:
        while member := archive.next():
            # Not by the member's size: a folder or a sparse file can claim any.
            bounded.next_header = archive.offset
            if len(archive.pax_headers) > _MAX_GLOBAL_HEADERS:
                raise ValueError("it has too many global headers")
            if member.isdir():
                copy.count()
            elif member.issym():
                copy.link(member.name, member.linkname)
            elif member.islnk():
                copy.duplicate(member.name, member.linkname)
            elif member.isreg() and (source := archive.extractfile(member)):
                copy.file(member.name, source, member.mode)
            else:
                raise InvalidRequest(f"{member.name[:80]!a} is not a file, a folder or a link")
            # Or tarfile keeps every header until the end.
            archive.members.clear()  # type: ignore[attr-defined]


def _copy_zip(file: IO[bytes], copy: Copy) -> None:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            # Some Windows archivers write backslashes.
            name, mode = member.filename.replace("\\", "/"), member.external_attr >> 16
            if name.endswith("/"):
                copy.count()
                continue
            # zipfile expands the other methods without a bound.
            plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if not plain or member.flag_bits & 1:
                raise InvalidRequest(f"{name[:80]!r} is encrypted, or not compressed with deflate")
            with archive.open(member) as source:
                if stat.S_ISLNK(mode):
                    copy.link(name, os.fsdecode(source.read(tree.MAX_PATH + 1)))
                else:
                    copy.file(name, source, mode)
