"""Git's index file: enough to check its paths, merge two, and flag the files that are hidden."""

from __future__ import annotations

import hashlib
import re
import struct
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

# Path and merge stage.
Key = tuple[bytes, int]
# The file's status and object name, the flags that are not in the key, and the extended flags.
Entry = tuple[bytes, int, int]

_STATUS_BYTES = 40
_EXTENDED = _SKIP_WORKTREE = 0x4000
# Any other may tell git to read the entries in another way than this module does.
_PLAIN_EXTENSIONS = {b"TREE", b"REUC", b"UNTR", b"FSMN", b"sdir", b"link"}
# Git trusts its index, and would check such a path out wherever it leads.
_LEAVING = re.compile(rb"(\A|[\0/])(/|(\.|\.\.|\.git)[\0/])", re.IGNORECASE)


@dataclass(frozen=True)
class Index:
    hash_bytes: int
    entries: dict[Key, Entry] = field(default_factory=dict)
    extensions: frozenset[bytes] = frozenset()

    @property
    def is_split(self) -> bool:
        """Most of its entries are in another file, so it cannot be rewritten."""
        return b"link" in self.extensions

    @property
    def is_plain(self) -> bool:
        return self.extensions <= _PLAIN_EXTENSIONS

    def check(self) -> None:
        """Raises ValueError unless every path lies in the working tree."""
        if _LEAVING.search(b"\0".join([path for path, _ in self.entries]) + b"\0"):
            raise ValueError("it names a path outside the working tree")

    def submodules(self) -> set[bytes]:
        return {path for (path, _), entry in self.entries.items() if entry[0][26] >> 4 == 0xE}

    def staged(self, paths: Iterable[bytes]) -> dict[Key, object]:
        """What git would check out at or beneath `paths`."""
        folders = tuple(path + b"/" for path in paths)
        found = (key for key in self.entries if (key[0] + b"/").startswith(folders))
        return {key: _staged(self.entries[key])[:2] for key in found}

    def without(self, paths: Collection[bytes]) -> Index:
        return replace(self, entries={k: e for k, e in self.entries.items() if k[0] not in paths})

    def unskipped(self, paths: Iterable[bytes]) -> set[Key]:
        """The entries at or beneath `paths` that git compares with the working tree."""
        return {key for key in self.staged(paths) if not self.entries[key][2] & _SKIP_WORKTREE}

    def skipping(self, keys: Iterable[Key], skip: bool) -> Index:
        entries = dict(self.entries)
        for key in entries.keys() & keys:
            head, flags, more = entries[key]
            entries[key] = head, flags, more | _SKIP_WORKTREE if skip else more & ~_SKIP_WORKTREE
        return replace(self, entries=entries)

    def with_changes(self, before: Index, after: Index) -> Index:
        """A file's status alone is no change: any `git status` refreshes that."""
        entries = {
            k: e for k, e in self.entries.items() if k in after.entries or k not in before.entries
        }
        for key, entry in after.entries.items():
            if key not in before.entries or _staged(entry) != _staged(before.entries[key]):
                entries[key] = entry
        return replace(self, entries=entries)

    def to_bytes(self) -> bytes:
        """Leaves out the extensions that are only caches."""
        version = 3 if any(more for _, _, more in self.entries.values()) else 2
        parts = [b"DIRC", struct.pack(">II", version, len(self.entries))]
        for (path, stage), (head, flags, more) in sorted(self.entries.items()):
            flags |= stage << 12 | min(len(path), 0xFFF) | (_EXTENDED if more else 0)
            entry = head + flags.to_bytes(2) + (more.to_bytes(2) if more else b"") + path
            parts.append(entry + bytes(8 - len(entry) % 8))
        body = b"".join(parts) + (b"sdir" + bytes(4) if b"sdir" in self.extensions else b"")
        return body + hashlib.new("sha1" if self.hash_bytes == 20 else "sha256", body).digest()


def _staged(entry: Entry) -> tuple[bytes, bytes, int, int]:
    return entry[0][24:28], entry[0][_STATUS_BYTES:], entry[1], entry[2]


def parse(content: bytes, hash_bytes: int) -> Index:
    """No content is an empty index. Raises ValueError."""
    try:
        return _parse(content, hash_bytes) if content else Index(hash_bytes)
    except (ValueError, IndexError, struct.error):
        raise ValueError("it is not an index that git wrote") from None


def _parse(content: bytes, hash_bytes: int) -> Index:
    magic, version, count = struct.unpack_from(">4sII", content)
    if magic != b"DIRC" or version not in (2, 3, 4):
        raise ValueError
    entries: dict[Key, Entry] = {}
    # Version 4 spells only what differs from the path before, so a small file can stand for much.
    at, path, room = 12, b"", 8 * len(content)
    for _ in range(count):
        start, at = at, at + _STATUS_BYTES + hash_bytes + 2
        head, flags, more = content[start : at - 2], content[at - 2] << 8 | content[at - 1], 0
        if flags & _EXTENDED:
            more, at = content[at] << 8 | content[at + 1], at + 2
        kept = b""
        if version == 4:
            dropped, at = _number(content, at, len(path))
            kept = path[: len(path) - dropped]
        end = content.index(0, at)
        path = kept + content[at:end]
        at = end + 1 if version == 4 else start + (end - start + 8 & ~7)
        if flags & 0xFFF != min(len(path), 0xFFF) or (room := room - len(path)) < 0:
            raise ValueError
        # Entries of a split index that have no path stand for ones in the shared file.
        if path:
            if (key := (path, flags >> 12 & 3)) in entries:
                raise ValueError
            entries[key] = head, flags & 0x8000, more
    extensions = set()
    while at < len(content) - hash_bytes:
        name, size = struct.unpack_from(">4sI", content, at)
        extensions.add(name)
        at += 8 + size
    if at != len(content) - hash_bytes or (len(entries) < count and b"link" not in extensions):
        raise ValueError
    return Index(hash_bytes, entries, frozenset(extensions))


def _number(content: bytes, at: int, most: int) -> tuple[int, int]:
    """Git's variable-length integer, and the place after it."""
    number = -1
    while (number := (number + 1) << 7 | content[at] & 0x7F) <= most:
        at += 1
        if content[at - 1] < 0x80:
            return number, at
    raise ValueError
