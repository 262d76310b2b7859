"""Reads compressed streams and tars within limits."""

from __future__ import annotations

import hashlib
import importlib
import os
import sys
import tarfile
from collections.abc import Iterator
from typing import IO, Any

from oxios._shared.units import show_size
from oxios.errors import InvalidRequest
from oxios_server.domains.images import limits
from oxios_server.domains.images.helper.writing import CHUNK

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
# How a stream starts, and the module that reads it.
_MODULES = {
    (b"\x1f\x8b\x08",): "gzip",
    (b"\xfd7zXZ\0",): "lzma",
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): "bz2",
    # The others start a frame that a reader skips.
    (b"\x28\xb5\x2f\xfd", *(b"%c\x2a\x4d\x18" % n for n in range(0x50, 0x60))): _ZSTD,
}


class Stream:
    """A file's content, decompressed. It goes forward only, but for a plain file with no digest."""

    def __init__(self, file: IO[bytes], most: int, *, hashed: bool = True) -> None:
        size, start = os.fstat(file.fileno()).st_size, os.pread(file.fileno(), 16, 0)
        module = next((name for magic, name in _MODULES.items() if start.startswith(magic)), None)
        file.seek(0)
        self.compressed = bool(module)
        self._file: IO[bytes] = importlib.import_module(module).open(file) if module else file
        self._hash = hashlib.sha256() if hashed or module else None
        self._most, self._size = most, size
        self._at = 0
        # How much more may be read, while that is a header.
        self.allowance: int | None = None
        self.last = b""

    @property
    def digest(self) -> str:
        return f"sha256:{self._hash.hexdigest()}" if self._hash else ""

    def check(self, total: int) -> None:
        if total > self._most:
            raise InvalidRequest(f"it unpacks to more than {show_size(limits.BYTES)}")
        if total > self._size * limits.RATIO + limits.BEYOND_RATIO:
            raise InvalidRequest(
                f"it unpacks to more than {limits.RATIO} times its size"
                f" plus {show_size(limits.BEYOND_RATIO)}, as a compression bomb does"
            )

    def read(self, size: int) -> bytes:
        if self.allowance is not None:
            self.allowance -= size
            if size < 0 or self.allowance < 0:
                raise InvalidRequest(f"an entry's header is over {show_size(limits.HEADER_BYTES)}")
        self.last = self._read(size)
        return self.last

    def tell(self) -> int:
        return self._at

    def seek(self, to: int) -> None:
        if to < self._at:
            raise InvalidRequest("it is not a valid tar: an entry leads backwards")
        self.check(to)
        if not self._hash:
            self._at = self._file.seek(to)
        while self._at < to and self._read(min(CHUNK, to - self._at)):
            pass

    def _read(self, size: int) -> bytes:
        try:
            data = self._file.read(size)
        except Exception as error:  # Each module has kinds of its own.
            raise InvalidRequest(f"it is damaged or cut short: {error}") from None
        self._at += len(data)
        self.check(self._at)
        if self._hash:
            self._hash.update(data)
        return data


def members(stream: Stream) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    tar: Any = None
    while True:
        stream.allowance = limits.HEADER_BYTES
        try:
            tar = tar or tarfile.TarFile(fileobj=stream, encoding="utf-8")  # type: ignore[arg-type]
            member = tar.next()
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
            raise InvalidRequest(f"it is not a valid tar: {str(error)[:80]}") from None
        stream.allowance = None
        if not member:
            break
        if member.size < 0:
            raise InvalidRequest("it is not a valid tar: an entry's size is negative")
        # Or they would pile up.
        tar.members.clear()
        tar.pax_headers = {}
        yield tar, member
    # tarfile takes a damaged header for the end.
    if any(stream.last):
        raise InvalidRequest("it is not a valid tar: a header is damaged")
