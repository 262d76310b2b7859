"""An image in the host's files: an OCI layout, what `docker save` writes, or the tar of a root."""

from __future__ import annotations

import itertools
import os
import posixpath
import stat
import tarfile
from collections.abc import Iterator
from contextlib import suppress

from pydantic import BaseModel, RootModel

from oxios.errors import InvalidRequest
from oxios_sandbox.wire import Message
from oxios_server.domains.images import limits
from oxios_server.domains.images.helper import manifests
from oxios_server.domains.images.helper.streams import Stream, members
from oxios_server.domains.images.helper.writing import CHUNK, Room, quoted

# A tar with more entries is a root's.
_MAX_MEMBERS = 10_000
_MAX_LINKS = 8


class _Saved(BaseModel):
    Config: str
    Layers: list[str]
    RepoTags: list[str] | None = None


class Files:
    def __init__(self, path: str, tag: str, folder: str, room: Room) -> None:
        self._path, self._tag = path, tag
        self._members: dict[str, tarfile.TarInfo] | None = None
        if os.path.isdir(path):
            return
        with open(path, "rb") as file:
            if (stream := Stream(file, limits.BYTES, hashed=False)).compressed:
                self._path = f"{folder}/archive"
                _expand(stream, self._path, room)
        with open(self._path, "rb") as file:
            found = members(Stream(file, limits.BYTES, hashed=False))
            entries = (member for _, member in itertools.islice(found, _MAX_MEMBERS))
            self._members = {posixpath.normpath(member.name): member for member in entries}

    def describe(self) -> Message:
        if self._members is None or {"oci-layout", "index.json"} <= self._members.keys():
            index = manifests.parsed(manifests.Manifest, self._json("index.json"), "index")
            if listed := index.manifests:
                chosen = manifests.tagged([each.names for each in listed], self._tag)
                index.manifests = [listed[number] for number in chosen]
            return manifests.resolve(index, lambda _, digest: self._json(digest))
        if saved := self._saved():
            image = saved[manifests.tagged([each.RepoTags or [] for each in saved], self._tag)[0]]
            blobs = [{"blob": name, "size": self._find(name)[2]} for name in image.Layers]
            found = manifests.described(self._json(image.Config), blobs)
            if not image.Config.removesuffix(".json").endswith(found["digest"][7:]):
                raise InvalidRequest(f"{quoted(image.Config)} does not have that digest")
            return found
        if not self._members:
            raise InvalidRequest("it is an empty tar")
        if "repositories" in self._members and any(n.endswith("/layer.tar") for n in self._members):
            raise InvalidRequest("it has no valid manifest.json", remedy="save it again")
        with open(self._path, "rb") as file:
            (stream := Stream(file, limits.BYTES)).seek(size := os.fstat(file.fileno()).st_size)
        layer = {"blob": "", "size": size, "diff_id": stream.digest}
        return {"digest": stream.digest, "env": {}, "working_dir": "", "layers": [layer]}

    def chunks(self, name: str) -> Iterator[bytes]:
        """`name` is a digest, a path in the archive, or empty for the whole archive."""
        path, start, left = self._find(name)
        with open(path, "rb") as file:
            file.seek(start)
            while data := file.read(min(left, CHUNK)):
                left -= len(data)
                yield data

    def _saved(self) -> list[_Saved]:
        # A root may have a file of that name too.
        with suppress(InvalidRequest):
            return manifests.parsed(RootModel[list[_Saved]], self._json("manifest.json"), "").root
        return []

    def _json(self, name: str) -> bytes:
        if self._find(name)[2] > limits.JSON_BYTES:
            raise manifests.too_large(quoted(name))
        return b"".join(self.chunks(name))

    def _find(self, name: str) -> tuple[str, int, int]:
        """The file that holds it, where it starts there, and its size."""
        if not name:
            return self._path, 0, os.path.getsize(self._path)
        name = posixpath.normpath(name.replace("sha256:", "blobs/sha256/"))
        if self._members is None:
            with suppress(OSError):
                if stat.S_ISREG((found := os.stat(path := f"{self._path}/{name}")).st_mode):
                    return path, 0, found.st_size
        # Docker stores a layer that occurs twice as a link.
        for _ in range(_MAX_LINKS):
            if not (member := (self._members or {}).get(name)):
                break
            if member.isreg() and not member.issparse():
                return self._path, member.offset_data, member.size
            above = posixpath.dirname(name) if member.issym() else ""
            name = posixpath.normpath(posixpath.join(above, member.linkname))
        raise InvalidRequest(f"it has no file {quoted(name)}")


def _expand(stream: Stream, path: str, room: Room) -> None:
    with open(path, "xb") as file:
        while data := stream.read(CHUNK):
            if data.count(0) == len(data):
                file.seek(len(data), os.SEEK_CUR)
            else:
                room.take(len(data))
                file.write(data)
        file.truncate()
