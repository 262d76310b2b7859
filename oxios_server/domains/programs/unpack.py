"""Copies a folder or an archive into a private folder, within bounds. Nothing in it is run."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from oxios.errors import InvalidRequest, OxiosError
from oxios_sandbox.files.walk import scan
from oxios_sandbox.paths import Files, explained, open_regular

MAX_BYTES = 256 << 20
MAX_ENTRIES = 20_000
MAX_DEPTH = 32
_CHUNK = 1 << 20
_MAX_PATH = 1024
# One entry's headers. Some releases of tarfile take time and memory by the square of their size.
_MAX_HEADERS = 16 << 10
_MAX_GLOBAL_HEADERS = 64
# zipfile reads the whole list of entries at once, before we can count them.
_MAX_LISTING = 8 << 20
# What version control and archivers leave, at any depth.
_LEFT_OUT = {".git", "__MACOSX", ".DS_Store"}
# Controls, and what stands for bytes that are not UTF-8.
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}


class Copy:
    """Links are made last, so that nothing is ever written through one."""

    def __init__(self, root: Path, check: Callable[[], None]) -> None:
        self._root = root
        self.check = check
        self._bytes = self._entries = 0
        self._links: dict[Path, str] = {}
        self._folders = {root}

    def count(self) -> None:
        self.check()
        self._entries += 1
        if self._entries > MAX_ENTRIES:
            raise InvalidRequest(f"a program can have at most {MAX_ENTRIES} files and folders")

    def file(self, name: str, source: IO[bytes], mode: int) -> None:
        if not (path := self._place(name)):
            return
        with _named(name), open(path, "xb") as target:
            os.fchmod(target.fileno(), 0o755 if mode & 0o100 else 0o644)
            while data := source.read(_CHUNK):
                self.check()
                self._bytes += len(data)
                if self._bytes > MAX_BYTES:
                    raise _too_large()
                target.write(data)

    def duplicate(self, name: str, original: str) -> None:
        """A hard link becomes a copy of a file that came before it."""
        path = self._place(original)
        if not path or not path.is_file():
            raise InvalidRequest(f"{name[:80]!a} is a hard link to no file of the archive")
        with path.open("rb") as source:
            self.file(name, source, path.stat().st_mode)

    def link(self, name: str, target: str) -> None:
        if not (path := self._place(name)):
            return
        if _NOT_TEXT.search(target) or len(target) > _MAX_PATH or target.count("/") > 2 * MAX_DEPTH:
            raise InvalidRequest(f"the target of the link {name} is too long, too deep or not text")
        self._links[path] = target

    def finish(self) -> None:
        for path, target in self._links.items():
            with _named(str(path.relative_to(self._root))):
                os.symlink(target, path)

    def _place(self, name: str) -> Path | None:
        self.count()
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if name.startswith("/") or ".." in parts or not parts:
            raise InvalidRequest(f"{name!r} is not a place inside the program's folder")
        if _NOT_TEXT.search(name) or len(parts) > MAX_DEPTH or len(name.encode()) > _MAX_PATH:
            raise InvalidRequest(f"the name {name[:80]!a} is too long, too deep or not text")
        if _LEFT_OUT.intersection(parts) or parts[-1].startswith("._"):
            return None
        path = self._root.joinpath(*parts)
        for folder in reversed(path.parents[: len(parts) - 1]):
            if folder not in self._folders:
                self.count()
                with _named(name):
                    folder.mkdir()
                self._folders.add(folder)
        return path


def check_links(folder: Path, check: Callable[[], None]) -> None:
    """Refuses a link that leaves the folder at any step, wherever the folder is later put."""
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            check()
            if path.is_symlink() and not _stays_inside(folder, path):
                raise InvalidRequest(
                    f"{path.relative_to(folder)} is a link that leaves the program's folder"
                )


def _stays_inside(folder: Path, link: Path) -> bool:
    here, pending, followed = link.parent, [link.name], 0
    while pending:
        name = pending.pop()
        if name == "..":
            if here == folder:
                return False
            here = here.parent
        elif not os.path.islink(here / name):
            here /= name
        elif (target := os.readlink(here / name)).startswith("/") or (followed := followed + 1) > 8:
            return False
        else:
            pending += reversed(target.split("/"))
    return True


def _too_large() -> InvalidRequest:
    return InvalidRequest(f"a program can be at most {MAX_BYTES >> 20} MiB")


@contextmanager
def _named(name: str) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise InvalidRequest(f"{name} clashes with another entry of the same name") from None
    except OSError as error:
        raise InvalidRequest(f"{name}: {error.strerror or error}") from None


def copy_folder(files: Files, real: str, copy: Copy, prefix: str = "") -> None:
    """Reads through the caller's view. What that hides is left out."""
    with explained(real):
        fd, entries = scan(real)
    try:
        for entry in entries:
            path, name = f"{real.rstrip('/')}/{entry.name}", prefix + entry.name
            if entry.name in _LEFT_OUT or files.hidden(path):
                continue
            if entry.is_symlink():
                copy.link(name, os.readlink(entry.name, dir_fd=fd))
            elif not entry.is_dir(follow_symlinks=False):
                with open_regular(path) as source:
                    copy.file(name, source, os.fstat(source.fileno()).st_mode)
            elif name.count("/") >= MAX_DEPTH:
                raise InvalidRequest(f"{name} is more than {MAX_DEPTH} folders deep")
            else:
                copy.count()
                copy_folder(files, path, copy, f"{name}/")
    finally:
        os.close(fd)


def copy_archive(name: str, archive: IO[bytes], copy: Copy) -> None:
    if archive.seek(0, os.SEEK_END) > MAX_BYTES:
        raise _too_large()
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
        if self._position > MAX_BYTES + 2048 * MAX_ENTRIES:
            raise _too_large()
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
                    copy.link(name, os.fsdecode(source.read(_MAX_PATH + 1)))
                else:
                    copy.file(name, source, mode)
