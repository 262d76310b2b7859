"""The helper that unpacks one layer. It reads that and the layers beneath, and writes one folder.

It follows links itself, as a guest would see them, so the system is never given a path with one.
"""

from __future__ import annotations

import os
import shutil
import stat
import tarfile
from dataclasses import dataclass, field
from typing import IO

from oxios.errors import InvalidRequest
from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message
from oxios_server.domains.images.helper.streams import Stream, members
from oxios_server.domains.images.helper.writing import (
    CHUNK,
    FOLDER,
    NEW_FILE,
    OPAQUE,
    Meta,
    NewLayer,
    explained,
    quoted,
)

_WHITEOUT, _ALL = ".wh.", ".wh..wh..opq"
_MAX_LINKS, _MAX_NAME = 40, 255
_ZEROS = bytes(CHUNK)


@explained
def unpack(request: Message, caller: Caller) -> Message:
    with open(request["blob"], "rb") as file:
        stream, total = Stream(file, request["bytes"]), 0
        tree = Tree(NewLayer(request), request["lower"], stream)
        for tar, member in members(stream):
            try:
                tree.add(tar, member)
            except tarfile.TarError:
                raise InvalidRequest(f"it is cut short in {quoted(member.name)}") from None
            if file.tell() > total + 16 * CHUNK:
                caller.send({"done": (total := file.tell())})
        while stream.read(CHUNK):
            pass
    if request["diff_id"] not in ("", stream.digest):
        raise InvalidRequest(f"its content is {stream.digest}, and not {request['diff_id']}")
    tree.finish(tree.root)
    return {**tree.layer.result(), "unpacked": max(stream.tell(), tree.size)}


@dataclass(eq=False)
class Folder:
    """One of the new layer's."""

    path: str
    parent: Folder | None
    # The same folder in the layers beneath, as far as overlayfs will merge them.
    lower: list[str]
    meta: Meta = field(default_factory=Meta)
    opaque: bool = False
    children: dict[str, Folder] = field(default_factory=dict)
    # The names whose entries in `lower` do not show.
    hidden: set[str] = field(default_factory=set)

    def below(self, name: str) -> list[tuple[str, os.stat_result]]:
        """What the layers beneath have of this name: a file, or the folders that merge."""
        found: list[tuple[str, os.stat_result]] = []
        for path in (f"{folder}/{name}" for folder in self.lower):
            if not (status := _status(path)):
                continue
            if not stat.S_ISDIR(status.st_mode):
                return found or ([] if stat.S_ISCHR(status.st_mode) else [(path, status)])
            found.append((path, status))
            if OPAQUE in os.listxattr(path):
                break
        return found

    def shown(self, name: str) -> list[tuple[str, os.stat_result]]:
        return [] if name in self.hidden else self.below(name)

    def hide(self, name: str) -> None:
        if self.lower:
            self.hidden.add(name)
            if child := self.children.get(name):
                child.hide_all()

    def hide_all(self) -> None:
        if self.lower and not self.opaque:
            # overlayfs ignores the mark on a layer's root, so that gets whiteouts.
            for name in self.children if self.parent else self._names_below():
                self.hide(name)
            self.lower, self.opaque = [] if self.parent else self.lower, True

    def _names_below(self) -> set[str]:
        return {name for folder in self.lower for name in os.listdir(folder)}


class Tree:
    def __init__(self, layer: NewLayer, lower: list[str], stream: Stream) -> None:
        self.layer = layer
        self.root = Folder("", None, lower)
        # Of its files, with their holes.
        self.size = 0
        self._stream = stream

    def add(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        self.layer.count()
        *above, name = self._parts(member.name) or [""]
        if not name and not member.isdir():
            raise InvalidRequest("its root is not a folder")
        # AUFS's own files.
        if not name or any(part.startswith(_WHITEOUT * 2) for part in above):
            return
        folder, meta = self._enter(above), _meta(member)
        if name == _ALL:
            folder.hide_all()
        elif name.startswith(_WHITEOUT):
            if (name := name.removeprefix(_WHITEOUT)) in ("", ".", ".."):
                raise InvalidRequest(f"the whiteout {quoted(member.name)} names no file")
            folder.hide(name)
        elif member.isdir():
            (folder.children.get(name) or self._make_folder(folder, name)).meta = meta
        elif member.islnk():
            self._hard_link(folder, name, member)
        elif member.issym():
            if not 0 < len(os.fsencode(member.linkname)) < 4096 or "\0" in member.linkname:
                raise InvalidRequest(f"the link {quoted(member.name)} has no valid target")
            os.symlink(member.linkname, path := self._clear(folder, name))
            self.layer.settle(path, meta)
        elif member.isdev():
            # Devices and FIFOs are left out.
            self._clear(folder, name)
        elif member.isreg() and (content := tar.extractfile(member)):
            self._grow(member.size)
            self._write(self._clear(folder, name), content, meta)
        else:
            raise InvalidRequest(f"{quoted(member.name)} is of an unknown kind")

    def finish(self, folder: Folder) -> None:
        """Last, since a folder's mode may forbid more entries, and each would change its time."""
        for child in folder.children.values():
            self.finish(child)
        for name in folder.hidden:
            if not _status(path := self._place(folder, name)) and folder.below(name):
                self.layer.count()
                os.mknod(path, stat.S_IFCHR, 0)
        fd = os.open(self.layer.place(folder.path), FOLDER)
        if folder.opaque and folder.parent:
            os.setxattr(fd, OPAQUE, b"y")
        self.layer.settle(fd, folder.meta)
        os.close(fd)

    def _parts(self, path: str) -> list[str]:
        """A name that starts with a slash is within the image too."""
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if ".." in parts or "\0" in path:
            raise InvalidRequest(f"the name {quoted(path)} has .. or a NUL in it")
        self.layer.place("/".join(parts))
        return parts

    def _place(self, folder: Folder, name: str) -> str:
        if len(os.fsencode(name)) > _MAX_NAME:
            raise InvalidRequest(f"the name {quoted(name)} is over {_MAX_NAME} bytes long")
        return self.layer.place(os.path.join(folder.path, name))

    def _find(self, folder: Folder, name: str) -> tuple[str, os.stat_result] | None:
        if status := _status(path := self._place(folder, name)):
            return path, status
        return next(iter(folder.shown(name)), None)

    def _enter(self, parts: list[str]) -> Folder:
        folder, pending, links = self.root, parts[::-1], 0
        while pending:
            if (name := pending.pop()) in ("", ".", ".."):
                folder = (name == ".." and folder.parent) or folder
            elif child := folder.children.get(name):
                folder = child
            elif name.startswith(_WHITEOUT):
                raise InvalidRequest(f"{quoted('/'.join(parts))} leads through a whiteout")
            elif not (found := self._find(folder, name)) or stat.S_ISDIR(found[1].st_mode):
                self.layer.count()
                folder = self._make_folder(folder, name)
            elif stat.S_ISLNK(found[1].st_mode) and (links := links + 1) <= _MAX_LINKS:
                target = os.readlink(found[0])
                folder = self.root if target.startswith("/") else folder
                pending += target.split("/")[::-1]
            else:
                raise InvalidRequest(f"{quoted('/'.join(parts))} does not lead to a folder")
        return folder

    def _make_folder(self, parent: Folder, name: str) -> Folder:
        """Until the layer says otherwise, it is as it was in the layers beneath."""
        if _status(path := self._place(parent, name)):
            os.unlink(path)
        os.mkdir(path, 0o700)
        merged = [each for each in parent.shown(name) if stat.S_ISDIR(each[1].st_mode)]
        folder = Folder(os.path.join(parent.path, name), parent, [each[0] for each in merged])
        folder.meta = Meta.of(merged[0][1]) if merged else Meta()
        folder.opaque = name in parent.hidden
        parent.children[name] = folder
        return folder

    def _clear(self, folder: Folder, name: str) -> str:
        path = self._place(folder, name)
        if folder.children.pop(name, None):
            shutil.rmtree(path)
        elif _status(path):
            os.unlink(path)
        folder.hide(name)
        return path

    def _grow(self, size: int) -> None:
        self.size += size
        self._stream.check(self.size)

    def _write(self, path: str, content: IO[bytes], meta: Meta) -> None:
        with open(os.open(path, NEW_FILE, 0o600), "wb") as file:
            while data := content.read(CHUNK):
                if data == _ZEROS:
                    file.seek(CHUNK, os.SEEK_CUR)
                else:
                    self.layer.room.take(len(data))
                    file.write(data)
            file.truncate()
            self.layer.settle(file.fileno(), meta)

    def _hard_link(self, folder: Folder, name: str, member: tarfile.TarInfo) -> None:
        *above, other = self._parts(member.linkname) or ["."]
        found = self._find(beside := self._enter(above), other)
        target, path = self._place(beside, other), self._place(folder, name)
        if not found or stat.S_ISDIR(found[1].st_mode) or target.startswith(f"{path}/"):
            raise InvalidRequest(f"the hard link {quoted(member.name)} leads to no file")
        if found[0] != target:
            # A layer beneath is shared, so both names get a copy.
            self.layer.count()
            self._copy(*found, self._clear(beside, other))
        if path != target:
            try:
                os.link(target, self._clear(folder, name), follow_symlinks=False)
            except OSError:
                # It has too many names already, or this Landlock forbids links between folders.
                self._copy(target, found[1], path)

    def _copy(self, source: str, status: os.stat_result, path: str) -> None:
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(source), path)
            self.layer.settle(path, Meta.of(status))
            return
        self._grow(status.st_size)
        with open(source, "rb") as content:
            self._write(path, content, Meta.of(status))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def _meta(member: tarfile.TarInfo) -> Meta:
    # In this order, a time that is not a number becomes 0.
    return Meta(
        member.mode, member.uid, member.gid, int(min(max(0, member.mtime), 1 << 33) * 10**9)
    )
