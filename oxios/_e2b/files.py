"""Describes, lists, makes, moves and removes a sandbox's files."""

from __future__ import annotations

import posixpath
import stat
from collections.abc import AsyncIterator
from contextlib import suppress

from pydantic import Field

from oxios._e2b import connect, http, limits
from oxios._e2b.failures import Failure
from oxios._e2b.http import Body, Json
from oxios._e2b.sessions import Actor
from oxios.errors import InvalidRequest, NotFound, OxiosError, PermissionDenied
from oxios.v1.files_pb2 import FileEntry, StatResponse

_LETTERS = {"folder": "d", "link": "L", "pipe": "p", "socket": "S", "device": "D"}


class _Path(Body):
    path: str = ""


class _Listing(_Path):
    depth: int = Field(0, ge=0)


class _Move(Body):
    source: str = ""
    destination: str = ""


async def _stat(actor: Actor, path: str, *, follow: bool = False) -> StatResponse:
    try:
        return await actor.kernel.files.stat(
            path=path, follow=follow, sandbox_id=actor.box, user=actor.user
        )
    except InvalidRequest as error:
        if error.errno == "ENOTDIR":
            raise NotFound(error.message, errno="ENOENT") from None
        raise


async def _described(actor: Actor, path: str, found: FileEntry | StatResponse) -> Json:
    mode = int(found.mode, 8) & 0o777 if found.mode.isdecimal() else 0
    seconds = found.modified_ns / 1e9 if isinstance(found, StatResponse) else found.modified
    entry = {
        "name": posixpath.basename(path) or "/",
        "path": path,
        "type": _type(found.kind),
        "size": str(found.size),
        "mode": mode,
        "permissions": _LETTERS.get(found.kind, "-") + stat.filemode(mode)[1:],
        "owner": found.owner,
        "group": found.group,
        "modifiedTime": http.moment(seconds),
    }
    if found.kind == "link":
        entry |= {"isSymlink": True, "type": "FILE_TYPE_SYMLINK", "symlinkTarget": found.target}
        with suppress(NotFound, InvalidRequest, PermissionDenied):
            target = await _stat(actor, path, follow=True)
            entry |= {"type": _type(target.kind), "symlinkTarget": target.real_path}
    return entry


def _type(kind: str) -> str:
    return "FILE_TYPE_DIRECTORY" if kind == "folder" else "FILE_TYPE_FILE"


async def entry(actor: Actor, path: str) -> Json:
    return await _described(actor, path, await _stat(actor, path))


async def describe(actor: Actor, asked: _Path) -> Json:
    return {"entry": await entry(actor, actor.path(asked.path))}


async def _walk(actor: Actor, folder: str, depth: int) -> AsyncIterator[Json]:
    offset, more = 0, True
    while more:
        page = await actor.kernel.files.ls(
            path=folder, offset=offset, sandbox_id=actor.box, user=actor.user
        )
        offset, more = offset + len(page.entries), page.truncated and bool(page.entries)
        for found in page.entries:
            yield await _described(actor, path := posixpath.join(folder, found.name), found)
            if found.kind == "folder" and depth > 1:
                try:
                    async for inner in _walk(actor, path, depth - 1):
                        yield inner
                except OxiosError as error:
                    # One that has gone meanwhile, or that this user cannot enter.
                    if not error.errno:
                        raise


async def list_(actor: Actor, asked: _Listing) -> Json:
    entries, folder = [], actor.path(asked.path)
    if (await _stat(actor, folder, follow=True)).kind != "folder":
        raise Failure(400, f"{folder} is not a folder")
    size = 0
    async for found in _walk(actor, folder, min(asked.depth, 200)):
        entries.append(found)
        # A guest chooses the names, and each entry repeats its folder's.
        if (size := size + len(http.encoded(found))) > limits.LISTED_BYTES:
            raise Failure(400, f"a listing can have at most {limits.LISTED_BYTES >> 20} MiB")
        if len(entries) > limits.LISTED_ENTRIES:
            raise Failure(400, f"a listing can have at most {limits.LISTED_ENTRIES} entries")
    return {"entries": entries}


async def make_folder(actor: Actor, asked: _Path) -> Json:
    path, files = actor.path(asked.path), actor.kernel.files
    made = await files.mkdir(path=path, parents=True, sandbox_id=actor.box, user=actor.user)
    if not made.created:
        raise Failure(409, f"{path} exists already")
    return {"entry": await entry(actor, path)}


async def move(actor: Actor, asked: _Move) -> Json:
    source, target = actor.path(asked.source), actor.path(asked.destination)
    await actor.kernel.files.move(
        path=source, to=target, overwrite=True, sandbox_id=actor.box, user=actor.user
    )
    return {"entry": await entry(actor, target)}


async def remove(actor: Actor, asked: _Path) -> Json:
    if not asked.path:
        raise Failure(400, "name the path to remove")
    try:
        await actor.kernel.files.remove(
            path=actor.path(asked.path), recursive=True, sandbox_id=actor.box, user=actor.user
        )
    except NotFound as error:
        if not error.errno:
            raise
    return {}


ROUTES = {
    "POST /filesystem.Filesystem/Stat": connect.unary(_Path, describe),
    "POST /filesystem.Filesystem/ListDir": connect.unary(_Listing, list_),
    "POST /filesystem.Filesystem/MakeDir": connect.unary(_Path, make_folder),
    "POST /filesystem.Filesystem/Move": connect.unary(_Move, move),
    "POST /filesystem.Filesystem/Remove": connect.unary(_Path, remove),
}
