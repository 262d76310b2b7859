"""The backup's format, version 1: a gzipped tar of `oxios-backup.json`, then the files in `home/`.

The manifest has the files' total size and their digest.
"""

from __future__ import annotations

import gzip
import io
import json
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from oxios.errors import InvalidRequest, Unavailable
from oxios_server.core.home import sync_folder
from oxios_server.domains.programs.digest import digest_of, entries
from oxios_server.domains.programs.tree import check_links
from oxios_server.ops.backup.encryption import Cipher, Opener, is_encrypted

_VERSION = 1
_MANIFEST = "oxios-backup.json"
_MAX_HEADER_BYTES = 1 << 16
_MAX_DEPTH = 128


@dataclass(frozen=True)
class Manifest:
    version: int
    created: str
    size: int
    digest: str


def write(folder: Path, path: Path, created: datetime, cipher: Cipher | None = None) -> None:
    """The file appears whole, with mode 0600, and never replaces another."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".new-") as file:
        if cipher:
            # Beside the folder, so that nothing in the clear reaches the backup's disk.
            with tempfile.TemporaryFile(dir=folder.parent) as plain:
                _pack(folder, plain, created)
                plain.seek(0)
                cipher(plain, file)
        else:
            _pack(folder, file, created)
        file.flush()
        os.fsync(file.fileno())
        try:
            os.link(file.name, path)
        except PermissionError:
            # This file system has no hard links, so claim the name first.
            path.touch(0o600, exist_ok=False)
            os.replace(file.name, path)
            Path(file.name).touch()
    sync_folder(path.parent)


def _pack(folder: Path, file: IO[bytes], created: datetime) -> None:
    size = sum(status.st_size for _, status in entries(folder))
    when = created.astimezone(UTC).isoformat(timespec="seconds")
    text = json.dumps(asdict(Manifest(_VERSION, when, size, digest_of(folder)))).encode()
    first = tarfile.TarInfo(_MANIFEST)
    first.size, first.mode, first.mtime = len(text), 0o600, int(created.timestamp())
    with tarfile.open("oxios.tar", "w:gz", file, compresslevel=3) as tar:
        tar.addfile(first, io.BytesIO(text))
        tar.add(folder, "home")


@contextmanager
def _opened(path: Path, scratch: Path, opener: Opener | None) -> Iterator[IO[bytes]]:
    with path.open("rb") as file, tempfile.TemporaryFile(dir=scratch) as plain:
        # Without reading, since the backup may come through a pipe.
        if opener and is_encrypted(file.peek(100)):
            opener.decrypt(file, plain)
            plain.seek(0)
            yield plain
        else:
            yield file


def unpack(path: Path, parent: Path, opener: Opener | None = None) -> Manifest:
    """Makes `parent`/home. Raises InvalidRequest unless the whole archive is sound."""
    with _opened(path, parent, opener) as file:
        try:
            with (
                gzip.open(file) as stream,
                tarfile.open(fileobj=stream, mode="r|", tarinfo=_Header) as tar,
            ):
                manifest = _manifest(tar)
                if manifest.size > shutil.disk_usage(parent).free:
                    raise Unavailable(f"the home's disk has no room for {manifest.size} bytes")
                _extract(tar, parent, manifest.size)
                # Only at its end does gzip check its own sum.
                if len(stream.read(_MAX_HEADER_BYTES)) == _MAX_HEADER_BYTES:
                    raise ValueError("something follows its last file")
            if digest_of(parent / "home") != manifest.digest:
                raise ValueError("its files do not match its digest")
        except (ValueError, EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError) as error:
            raise InvalidRequest(f"{path} is damaged, or is not a backup: {error}") from None
        except RecursionError:
            raise InvalidRequest(f"{path} is not a backup: it is nested too deeply") from None
    for program in parent.glob("home/programs/*/"):
        check_links(program, lambda: None)
    return manifest


class _Header(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> _Header:
        header = super().frombuf(buf, encoding, errors)
        # tarfile would read an extended header into memory, whatever its size.
        if header.size < 0 or (not header.isreg() and header.size > _MAX_HEADER_BYTES):
            raise ValueError("a header is too long")
        return header


def _manifest(tar: tarfile.TarFile) -> Manifest:
    first = tar.next()
    if not (first and first.name == _MANIFEST and first.isreg()):
        raise ValueError(f"it does not start with {_MANIFEST}")
    source = tar.extractfile(first)
    assert source
    try:
        fields = json.loads(source.read(_MAX_HEADER_BYTES))
        if fields["version"] != _VERSION:
            raise InvalidRequest(
                f"the backup has format {fields['version']!r:.20}, and this oxios knows {_VERSION}",
                remedy="upgrade oxios",
            )
        return Manifest(_VERSION, str(fields["created"]), int(fields["size"]), fields["digest"])
    except (KeyError, TypeError, OverflowError):
        raise ValueError(f"{_MANIFEST} is incomplete") from None


def _extract(tar: tarfile.TarFile, parent: Path, room: int) -> None:
    """Each member is new, and goes in a folder made here, so nothing is written through a link."""
    folders: set[tuple[str, ...]] = set()
    while member := tar.next():
        parts = tuple(member.name.split("/"))
        placed = parts[:-1] in folders or (parts == ("home",) and member.isdir())
        target, shown = parent.joinpath(*parts), ascii(member.name[:80])
        if not placed or parts[-1] in ("", ".", "..") or len(parts) > _MAX_DEPTH:
            raise ValueError(f"{shown} is not in the home")
        if os.path.lexists(target):
            raise ValueError(f"it has {shown} twice")
        if (room := room - member.size) < 0 or member.size < 0:
            raise ValueError("it is larger than it says")
        if member.isdir():
            target.mkdir(0o700)
            folders.add(parts)
        elif member.isreg() and (source := tar.extractfile(member)):
            mode = 0o600 | member.mode & 0o100
            with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
        elif member.issym() and len(parts) > 3 and parts[1] == "programs":
            target.symlink_to(member.linkname)
        else:
            raise ValueError(f"{shown} is neither a file nor a folder")
    if not folders:
        raise ValueError("it holds no home")
    for parts in folders:
        sync_folder(parent.joinpath(*parts))
