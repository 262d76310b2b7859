"""Safe paths: the only way that the kernel itself opens a file for a caller.

Links are followed here, one at a time and only inside the view, until the path has none. The
decision is made on that path, and `open_exact` then refuses any link, so a swap between the two
makes the open fail and cannot redirect it.
"""

from __future__ import annotations

import errno
import fnmatch
import io
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import BinaryIO

from oxios_policies.patterns import Pattern, components, within, within_any
from oxios_sandbox import linked_masks, linux
from oxios_sandbox.descriptors import opened
from oxios_sandbox.errors import BadInput, Missing, NoSpace, PathRefused
from oxios_sandbox.git.survey import Survey, survey
from oxios_sandbox.git.writes import is_control_file
from oxios_sandbox.layout import VOLUME
from oxios_sandbox.links import MAX_LINKS
from oxios_sandbox.linux import open_exact
from oxios_sandbox.spec import View
from oxios_sandbox.spelling import as_stored, folded, ignores_case

MAX_PATH = 4095


class explained:
    """Turns the system's errors about `path` into ours, as a context manager."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, FileNotFoundError):
            raise Missing(f"{self._path} does not exist") from None
        if isinstance(error, OSError) and error.errno == errno.ELOOP:
            raise BadInput(f"{self._path} was replaced by a symbolic link", errno="ELOOP") from None
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise NoSpace(self._path, quota=error.errno == errno.EDQUOT) from None
        if isinstance(error, OSError):
            raise failure(self._path, error.errno or errno.EIO) from None


def failure(path: str, code: int, remedy: str = "") -> BadInput:
    return BadInput(f"{path}: {os.strerror(code)}", remedy, errno.errorcode.get(code, ""))


class Files:
    """The files of one view, as they are now. Make one for each call."""

    def __init__(self, view: View, need_room: Callable[..., None] = lambda *_, **__: None) -> None:
        self.view = view
        # Hears of a file and its new size before it is written, and may raise. With `added`, the
        # size is what is appended. A later call for the same file takes the place of an earlier.
        self.need_room = need_room
        self._readable = view.read + view.write
        # What may be neither moved nor removed.
        self.roots = (*self._readable, *view.toolchains)
        self._host_only, self._hide = self._out_of_reach()
        self._vetted: dict[tuple[str, bool, bool], str] = {}
        self._bases = tuple([pattern.base for pattern in self._hide])

    def _out_of_reach(self) -> tuple[tuple[str, ...], tuple[Pattern, ...]]:
        """The host's own folders, and all that is hidden."""
        paths, patterns = _host_only(self._readable)
        view = self.view
        return paths, (*linked_masks.hidden(view.hide, view.ever_granted, view.volume), *patterns)

    @property
    def hiding(self) -> tuple[Pattern, ...]:
        """All that `hidden` depends on."""
        return self._hide

    def hidden(self, real: str) -> bool:
        return real.startswith(self._bases) and any(each.covers(real) for each in self._hide)

    def hides_entry(self, prefix: str, name: str) -> bool:
        """A fast `hidden` for an entry of a folder that is not hidden. `prefix` ends in /."""
        possible = not name.isascii() or self._hidden_names.match(name) is not None
        return possible and self.hidden(prefix + name)

    def readable(self, real: str) -> bool:
        return within_any(real, self._readable) and not self.hidden(real)

    def check(self, real: str, *, write: bool = False) -> None:
        """Raises PathRefused unless the view allows this access to a path that has no links."""
        verb = "write" if write else "read"
        if not within_any(real, self.view.write if write else self._readable):
            raise PathRefused(f"cannot {verb} {real}: it is not granted", real, write=write)
        if within_any(real, self._host_only) or (write and within(real, "/sys")):
            raise BadInput(f"cannot {verb} {real}: it is the host's own, whatever is granted")
        if self.hidden(real):
            raise PathRefused(f"cannot {verb} {real}: it is hidden", real, write=write, masked=True)
        if write and any(p.covers(real) or _would_be(real, p) for p in self._protect):
            message = f"cannot write {real}: it is protected"
            raise PathRefused(message, real, write=True, masked=True)

    def check_leaf(self, real: str) -> None:
        """Refuses a file or link in the place of a folder above something protected.

        With `.git/hooks` protected, a `.git` that points elsewhere would bring other hooks.
        """
        for pattern in self._protect:
            if pattern.base != real and within(pattern.base, real):
                message = f"cannot write {real}: {pattern} is protected"
                raise PathRefused(message, real, write=True, masked=True)

    def check_git(self, real: str) -> None:
        if self.repositories and is_control_file(real, self.repositories):
            message = f"cannot write {real}: it is protected, since it tells git what to run"
            raise PathRefused(message, real, write=True, masked=True)

    def resolve(self, path: str, *, write: bool = False, itself: bool = False) -> str:
        """The checked, link-free spelling of a caller's path, which need not exist.

        With `itself`, the last name may be a link. Open the result with `open_exact` only.
        """
        if real := self._vetted.pop((path, write, itself), ""):
            return real
        real = self.follow(path, write=write, itself=itself)
        self.check(real, write=write)
        if write:
            self.check_git(real)
        return real

    def vet(self, path: str, *, write: bool, itself: bool = False) -> None:
        """Raises as `resolve` would, and keeps the result for the one `resolve` that follows."""
        self._vetted[path, write, itself] = self.resolve(path, write=write, itself=itself)

    def follow(self, path: str, *, write: bool = False, itself: bool = False) -> str:
        """Follows the links in a caller's path as far as the view reaches. Decides nothing."""
        if "\0" in path:
            raise BadInput("a path cannot contain NUL")
        if len(path) > MAX_PATH:
            raise BadInput(f"a path cannot be longer than {MAX_PATH} bytes")
        if not path.startswith("/") and not self.view.workspace:
            raise BadInput(f"{path!r} is relative, and there is no workspace")
        whole = path if path.startswith("/") else f"{self.view.workspace}/{path}"
        # Above the view nothing is looked at, so the walk can start at its edge.
        edge = min([root for root in self._readable if within(whole, root)], default="/")
        here, links = edge.rpartition("/")[0], 0
        pending, here = components(whole[len(here) :])[::-1], here or "/"
        while pending:
            name = pending.pop()
            if name in (".", ".."):
                above = "/" if here == self.view.volume else posixpath.dirname(here)
                here = here if name == "." else above
                continue
            step = f"{here.rstrip('/')}/{name}"
            if within_any(here, self._readable) and not self.hidden(step):
                step = as_stored(step)
            stays = itself and not pending and within_any(step, self._readable)
            if stays or (target := self._link_at(step, write)) is None:
                here = step
                continue
            links += 1
            if links > MAX_LINKS:
                raise BadInput(f"{path}: too many levels of symbolic links", errno="ELOOP")
            pending += components(target)[::-1]
            if target.startswith("/"):
                here = "/"
        return here

    def open(self, path: str) -> BinaryIO:
        """Opens a regular file to read. Never blocks on a pipe or touches a device."""
        return open_regular(self.resolve(path))

    @cached_property
    def repositories(self) -> Survey | None:
        return survey(self.view)

    @cached_property
    def _protect(self) -> tuple[Pattern, ...]:
        return linked_masks.protected(self.view.protect, self.view.volume)

    @cached_property
    def _hidden_names(self) -> re.Pattern[str]:
        """Matches every name that could complete a hide pattern."""
        choices = []
        for pattern in self._hide:
            globs = [part for part in pattern.parts if part != "**"]
            choices.append(
                re.escape(globs[-1] if globs else posixpath.basename(pattern.base)) + "$"
            )
            choices += map(fnmatch.translate, globs[-1:])
        return re.compile("|".join(choices) or "(?!)")

    def _link_at(self, path: str, write: bool) -> str | None:
        if not within_any(path, self._readable):
            # Outside the view nothing is looked at, so that an error tells nothing about it.
            is_volume = self.view.volume and path == VOLUME
            return self.view.volume if is_volume else dict(self.view.aliases).get(path)
        if self.hidden(path):
            self.check(path, write=write)
        try:
            # Most names are no link, which this tells at less cost. Nothing is read through it.
            if not stat.S_ISLNK(os.lstat(path).st_mode):
                return None
            target = readlink(path)
        except OSError:
            return None
        if any(within(root, path) for root in self._readable):
            raise granted_link(path)
        return target


@lru_cache(256)
def _host_only(roots: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[Pattern, ...]]:
    """A sandbox has its own of these. The host's show the kernel and other programs' memory."""
    in_memory = any(root.startswith("/dev/shm/") for root in roots)
    paths = ("/proc",) if in_memory else ("/proc", "/dev")
    return paths, tuple(map(Pattern, paths))


def _would_be(real: str, pattern: Pattern) -> bool:
    """Whether making `real` would make a missing protected path, where case is ignored."""
    if pattern.parts or not within(folded(real), folded(pattern.base)):
        return False
    return ignores_case(posixpath.dirname(pattern.base))


def granted_link(path: str) -> BadInput:
    return BadInput(
        f"the granted path {path} leads through a symbolic link", "grant the place it points to"
    )


def open_regular(real: str) -> BinaryIO:
    """Opens a resolved path to read, if it is a regular file."""
    with explained(real):
        if linux.as_guest:
            # Without namespaces a guest's O_PATH is a real open, which would wait for a pipe.
            _require_regular(real, os.lstat(real).st_mode)
        handle = open_exact(real, os.O_PATH)
        try:
            _require_regular(real, os.fstat(handle).st_mode)
            return open(by_descriptor(handle), "rb", io.DEFAULT_BUFFER_SIZE)
        finally:
            os.close(handle)


def _require_regular(real: str, mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise BadInput(f"{real} is a folder", errno="EISDIR")
    if not stat.S_ISREG(mode):
        raise BadInput(f"{real} is not a regular file", errno="EINVAL")


def by_descriptor(fd: int) -> str:
    """A path to exactly what `fd` refers to, for the calls that take no O_PATH descriptor."""
    return f"/proc/self/fd/{fd}"


@contextmanager
def open_folder(real: str) -> Iterator[int]:
    """A descriptor of a resolved folder, for use as `dir_fd` with a single name."""
    fd = open_exact(real, os.O_PATH | os.O_DIRECTORY)
    try:
        yield fd
    finally:
        os.close(fd)


def status_of(real: str) -> os.stat_result | None:
    """The status of what is at a resolved path, be it a link. None if nothing can be seen there."""
    try:
        return lstat(real)
    except OSError:
        return None


def lstat(real: str) -> os.stat_result:
    if linux.as_guest:
        return os.lstat(real)
    with opened(real, os.O_PATH | os.O_NOFOLLOW) as fd:
        return os.fstat(fd)


def readlink(real: str) -> str:
    if linux.as_guest:
        return os.readlink(real)
    with opened(real, os.O_PATH | os.O_NOFOLLOW) as fd:
        return os.readlink("", dir_fd=fd)
