"""Makes a first link exact: absolute paths that exist, with their symbolic links resolved.

This is the only place where a link in a granted path is followed. From here on every open refuses
links, so nothing that is planted later can redirect a grant.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from oxios._shared.scopes import VOLUME_PATH, normal_path
from oxios._shared.terms import respell_hosts
from oxios.errors import InvalidRequest, NotFound, Unavailable
from oxios.v1.grant_pb2 import Limits, Restriction
from oxios_policies.grant import first
from oxios_policies.patterns import components, within, within_any

# Linux's own limit.
_MAX_LINKS = 40
_MAX_NOTED_LINKS = 1000


class WritableFolders:
    """The folders that a home has ever granted for writing, where a guest may have left anything.

    Each is a file named by a digest, so a look-up costs the same however many there are. It lists
    the links that were directly in the folder before any guest was.
    """

    def __init__(self, home: str | Path) -> None:
        self._folder = os.path.join(home, "writable", "v1")

    def _file(self, real: str) -> str:
        return f"{self._folder}/{hashlib.sha256(os.fsencode(real)).hexdigest()}"

    def __contains__(self, real: str) -> bool:
        return os.path.exists(self._file(real))

    def add(self, real: str) -> None:
        # A guest that could write the user's home could set PATH itself, through a shell's files.
        if real in self or within(os.path.realpath(os.path.expanduser("~")), real):
            return
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            links = _links_of(real)
            note = os.open(self._file(real), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            return
        except OSError as error:
            raise Unavailable(f"cannot write to {self._folder}: {error.strerror}") from None
        # A note that is left empty, as on a full disk, vouches for no link.
        with suppress(OSError), open(note, "w") as file:
            file.write(json.dumps({"version": 1, "links": links}) if links else "")

    def above(self, path: str) -> list[str]:
        return [str(folder) for folder in Path(path).parents if str(folder) in self]

    def predates_guests(self, link: str) -> bool:
        folder, name = os.path.split(link)
        with suppress(OSError, ValueError, LookupError):
            noted = json.loads(Path(self._file(folder)).read_bytes())["links"][name]
            return noted == os.readlink(link) and self.above(link) == [folder]
        return False


def _links_of(folder: str) -> dict[str, str]:
    with suppress(OSError), os.scandir(folder) as entries:
        links = islice((entry for entry in entries if entry.is_symlink()), _MAX_NOTED_LINKS)
        return {link.name: os.readlink(link) for link in links}
    return {}


def links_in(path: str) -> Iterator[tuple[str, str]]:
    """Each link that an absolute path leads through, with the path as that link rewrites it."""
    real, rest, followed = "/", components(path), 0
    while rest and followed < _MAX_LINKS:
        above, real = real, os.path.normpath(os.path.join(real, rest.pop(0)))
        try:
            target = os.readlink(real)
        except OSError:
            continue
        link, real, rest = real, "/" if target.startswith("/") else above, components(target) + rest
        followed += 1
        yield link, os.path.normpath(os.path.join(real, *rest))


def exact(asked: Restriction, written: WritableFolders | None = None) -> Restriction:
    """With `written`, the link is for a real token, and what it may write is added there."""
    if asked.origin.owner or asked.origin.aliases:
        raise InvalidRequest("origin.owner and origin.aliases are the kernel's to set")
    link = Restriction()
    link.CopyFrom(asked)
    try:
        _resolve_paths(link, written)
        respell_hosts(link)
        # Written out, so that the token means the same when a default changes.
        link.limits.CopyFrom(Limits(**first(link).limits))  # type: ignore[arg-type]
    except ValueError as error:
        raise InvalidRequest(str(error)) from None
    if written:
        for folder in link.paths.write:
            if not _is_in_volume(link, folder):
                written.add(folder)
    return link


def _is_in_volume(link: Restriction, path: str) -> bool:
    return bool(link.volume) and within(path, VOLUME_PATH)


def _resolve_paths(link: Restriction, earlier: WritableFolders | None) -> None:
    if link.volume and not link.workspace:
        link.workspace = VOLUME_PATH
    spelled = link.workspace and normal_path(link.workspace, "", {})
    lists = (link.paths.read, link.paths.write, link.toolchains.names, link.devices.names)
    written = [normal_path(path, spelled, {}) for path in link.paths.write]
    # Where a guest of an earlier token may have left a link.
    exposed = [*written, *([spelled] if spelled else [])]
    guests = [os.path.realpath(folder) for folder in exposed if folder != "/"]
    # The way to the workspace is the user's own, unless an earlier guest could have changed it.
    own = {at for at, _ in links_in(spelled)}

    def resolve(path: str) -> str:
        if _is_in_volume(link, path):
            return path
        if _is_in_volume(link, real := _real(path)):
            raise ValueError(f"{path} is the host's {real}, and that path means the volume")
        above = [folder for folder in exposed if folder not in (path, "/") and within(path, folder)]
        for folder in above:
            if real != _real(folder) + path.removeprefix(folder):
                raise ValueError(f"{path} is a link inside {folder}; to grant {real}, name that")
        reached = path
        for at, spelling in links_in(path):
            reached = spelling
            doubtful = at not in own and within_any(os.path.dirname(at), guests)
            if earlier and earlier.above(at):
                doubtful = not (at in own and earlier.predates_guests(at))
            if doubtful:
                raise ValueError(f"a guest may have made the link {at}; to grant {real}, name that")
        # A guest may be swapping a link in and out at this moment.
        if reached != real:
            raise ValueError(f"the links in {path} are changing; to grant {real}, name that")
        if real != path and not above:
            link.origin.aliases[path] = real
        return real

    if spelled:
        link.workspace = resolve(spelled)
        if not (_is_in_volume(link, spelled) or os.path.isdir(link.workspace)):
            raise ValueError(f"the workspace {spelled} is not a folder")
    for paths in lists:
        if paths:
            paths[:] = dict.fromkeys([resolve(normal_path(path, spelled, {})) for path in paths])
    for name, path in dict(link.origin.caches).items():
        link.origin.caches[name] = resolve(normal_path(path, "", {}))


def _real(path: str) -> str:
    try:
        real = os.path.realpath(path, strict=True)
        real.encode()
    except (FileNotFoundError, NotADirectoryError):
        raise NotFound(f"cannot grant {path}: it does not exist") from None
    except OSError as error:
        raise ValueError(f"cannot grant {path}: {error.strerror}") from None
    except UnicodeEncodeError:
        raise ValueError(f"cannot grant {path}: its real name is not UTF-8") from None
    return real
