"""A folder on the caller's own disk, beneath which no link is ever followed.

A guest may be able to change that folder meanwhile, so each step is taken from a descriptor. Only
Windows has none, and no guest runs there.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from oxios.errors import InvalidRequest

# The names that lead from the top of a folder to something in it.
Parts = tuple[str, ...]
MAX_DEPTH, MAX_ENTRIES = 200, 1_000_000
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
_BY_DESCRIPTOR = os.open in os.supports_dir_fd


def is_plain(name: str) -> bool:
    """Whether it names one entry of a folder, and nothing else."""
    if os.name == "nt" and (set(name) & set("\\:") or name != name.rstrip(". ")):
        return False
    return name not in ("", ".", "..") and not set(name) & set("/\0")


def stays_inside(parts: Parts, target: str) -> bool:
    """For a link. A `..` after a name is refused, since that name may be a link too."""
    names = [name for name in target.split("/") if name not in ("", ".")]
    ups = next((at for at, name in enumerate(names) if name != ".."), len(names))
    return target[:1] not in ("", "/") and ups < len(parts) and all(map(is_plain, names[ups:]))


def check_size(parts: Parts, entries: int) -> None:
    if len(parts) > MAX_DEPTH or entries > MAX_ENTRIES:
        raise InvalidRequest(f"a folder can be {MAX_DEPTH} deep, and hold {MAX_ENTRIES:,} entries")


class LocalFolder:
    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)

    @contextmanager
    def _at(self, parts: Parts) -> Iterator[tuple[str, int | None]]:
        """A name, and the descriptor of its folder."""
        if not _BY_DESCRIPTOR:
            for depth in range(1, len(parts)):
                if os.path.realpath(above := os.path.join(self.path, *parts[:depth])) != above:
                    raise NotADirectoryError(f"{above} is a link")
            yield os.path.join(self.path, *parts), None
            return
        with ExitStack() as stack:
            fd = None
            for name in (self.path, *parts[:-1]):
                fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | _NO_FOLLOW, dir_fd=fd)
                stack.callback(os.close, fd)
            yield parts[-1], fd

    def walk(self) -> list[tuple[Parts, os.stat_result, str]]:
        """Each entry with its link's target, and each folder before what is in it."""
        found: list[tuple[Parts, os.stat_result, str]] = []
        folders: list[Parts] = [()]
        for folder in folders:
            for name in sorted(os.listdir(os.path.join(self.path, *folder))):
                check_size(parts := (*folder, name), len(found))
                with self._at(parts) as (path, fd):
                    status = os.lstat(path, dir_fd=fd)
                    target = os.readlink(path, dir_fd=fd) if stat.S_ISLNK(status.st_mode) else ""
                found.append((parts, status, target))
                if stat.S_ISDIR(status.st_mode):
                    folders.append(parts)
        return found

    def open(self, parts: Parts) -> BinaryIO:
        with self._at(parts) as (name, fd):
            flags = os.O_RDONLY | _NO_FOLLOW | getattr(os, "O_NONBLOCK", 0)
            return os.fdopen(os.open(name, flags, dir_fd=fd), "rb")

    def mkdir(self, parts: Parts) -> None:
        with self._at(parts) as (name, fd):
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=fd)
            if not stat.S_ISDIR(os.lstat(name, dir_fd=fd).st_mode):
                raise FileExistsError(f"{os.path.join(self.path, *parts)} is not a folder")

    @contextmanager
    def _replacing(self, parts: Parts) -> Iterator[tuple[str, int | None]]:
        """A new name beside it, which takes its place unless there is an error."""
        with self._at(parts) as (name, fd):
            draft = os.path.join(os.path.dirname(name), f".oxios-{os.urandom(8).hex()}")
            try:
                yield draft, fd
                os.replace(draft, name, src_dir_fd=fd, dst_dir_fd=fd)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=fd)

    @contextmanager
    def create(self, parts: Parts, mode: int) -> Iterator[BinaryIO]:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _NO_FOLLOW
        with (
            self._replacing(parts) as (draft, fd),
            os.fdopen(os.open(draft, flags, mode & 0o755 | 0o600, dir_fd=fd), "wb") as file,
        ):
            yield file

    def link(self, links: dict[Parts, str]) -> list[Parts]:
        """Makes the links that stay inside, and returns the others."""
        made = {parts for parts, target in links.items() if stays_inside(parts, target)}
        for parts in made:
            with self._replacing(parts) as (draft, fd):
                os.symlink(links[parts], draft, dir_fd=fd)
        # One may still lead out by way of a link that was there before.
        for parts in [*filter(self._leads_out, made)]:
            made.remove(parts)
            with self._at(parts) as (name, fd):
                os.unlink(name, dir_fd=fd)
        return [parts for parts in links if parts not in made]

    def _leads_out(self, parts: Parts) -> bool:
        real = os.path.realpath(os.path.join(self.path, *parts))
        return not os.path.join(real, "").startswith(os.path.join(self.path, ""))
