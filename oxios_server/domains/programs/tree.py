"""A program's files in a private folder: copying them there within bounds, and checking them."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from oxios.errors import InvalidRequest
from oxios_sandbox.files.walk import scan
from oxios_sandbox.paths import Files, explained, open_regular

MAX_BYTES = 256 << 20
MAX_ENTRIES = 20_000
MAX_DEPTH = 32
MAX_PATH = 1024
_CHUNK = 1 << 20
# What version control and archivers leave, at any depth.
_LEFT_OUT = {".git", "__MACOSX", ".DS_Store"}
# Controls, and what stands for bytes that are not UTF-8.
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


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

    def weigh(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_BYTES:
            raise too_large()

    def file(self, name: str, source: IO[bytes], mode: int) -> None:
        if not (path := self._place(name)):
            return
        with _named(name), open(path, "xb", opener=partial(os.open, mode=_plain(mode))) as target:
            while data := source.read(_CHUNK):
                self.check()
                self.weigh(len(data))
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
        _check_target(name, target)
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
        _check_name(name, len(parts))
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


def _plain(mode: int) -> int:
    return 0o755 if mode & 0o100 else 0o644


def _check_name(name: str, depth: int) -> None:
    if _NOT_TEXT.search(name) or depth > MAX_DEPTH or len(name.encode()) > MAX_PATH:
        raise InvalidRequest(f"the name {name[:80]!a} is too long, too deep or not text")


def _check_target(name: str, target: str) -> None:
    if _NOT_TEXT.search(target) or len(target) > MAX_PATH or target.count("/") > 2 * MAX_DEPTH:
        raise InvalidRequest(f"the target of the link {name} is too long, too deep or not text")


def settle(root: Path, check: Callable[[], None]) -> None:
    """Holds a tree to the bounds of a copy, whoever wrote it, and gives its files their modes.

    Its writer must have ended, since each path is checked and then used.
    """
    bounds, folders = Copy(root, check), [root]
    for folder in folders:
        with os.scandir(folder) as listing:
            for entry in listing:
                bounds.count()
                name, status = str(Path(entry).relative_to(root)), entry.stat(follow_symlinks=False)
                _check_name(name, name.count("/") + 1)
                if stat.S_ISLNK(status.st_mode):
                    _check_target(name, os.readlink(entry))
                elif stat.S_ISDIR(status.st_mode):
                    os.chmod(entry, status.st_mode & 0o755 | 0o700)
                    folders.append(Path(entry))
                elif stat.S_ISREG(status.st_mode):
                    bounds.weigh(status.st_size)
                    os.chmod(entry, _plain(status.st_mode))
                else:
                    raise InvalidRequest(f"{name[:80]!a} is not a file, a folder or a link")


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


def too_large() -> InvalidRequest:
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
