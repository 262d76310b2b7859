"""Brings together what the guest and the host did to one file at the same time."""

from __future__ import annotations

import os
import re
from collections.abc import Collection

from oxios_policies.patterns import within, within_any
from oxios_sandbox.git import index, pointers

_PACKED_REF = re.compile(rb"^[0-9a-f]+ (.+)\n(?:\^.*\n)?", re.MULTILINE)


def packed_refs(old: bytes, guests: bytes, hosts: bytes) -> bytes:
    before, after, merged = (
        {ref[1]: ref[0] for ref in _PACKED_REF.finditer(text)} for text in (old, guests, hosts)
    )
    for name in before.keys() - after.keys():
        merged.pop(name, None)
    merged |= dict(after.items() - before.items())
    # With no header, git assumes nothing about the file.
    return b"".join(merged[name] for name in sorted(merged))


class SharedIndex:
    """One index, as the host and as the guest have it. Its methods raise ValueError."""

    def __init__(self, folder: str, tree: str, hidden: Collection[str]) -> None:
        self._folder, self._tree = folder, tree
        self._hidden = self._relative(hidden)
        self._skipped: set[index.Key] = set()
        # Whether the guest's has submodules that the host's has yet to get.
        self.is_behind = False

    def for_guest(self, content: bytes) -> bytes:
        """Tells git to pass over hidden files, which it would take to have been emptied."""
        self._skipped = set()
        # Version 4 does not spell paths out.
        if any(content[7:8] == b"\4" or path in content for path in self._hidden):
            parsed = self._parse(content)
            if not parsed.is_split and (keys := parsed.unskipped(self._hidden)):
                self._skipped = keys
                return parsed.skipping(keys, True).to_bytes()
        return content

    def merged(self, old: bytes, guests: bytes, hosts: bytes) -> bytes:
        if old == hosts and not self._skipped:
            return guests
        before, after, now = self._parse(old), self._parse(guests), self._parse(hosts)
        if after.is_split:
            return guests
        after = after.skipping(self._skipped, False)
        whole = old != hosts and not (before.is_split or now.is_split)
        return (now.with_changes(before, after) if whole else after).to_bytes()

    def for_host(self, merged: bytes, hosts: bytes, unchecked: Collection[str]) -> bytes:
        """Holds back new submodules in the `unchecked` folders: `git status` would enter them."""
        self.is_behind = False
        if not unchecked:
            return merged
        parsed = self._parse(merged)
        if new := parsed.submodules():
            new -= self._parse(hosts).submodules()
        new = {path for path in new if within_any(f"{self._tree}/{os.fsdecode(path)}", unchecked)}
        self.is_behind = bool(new) or (parsed.is_split and "/" in unchecked)
        if not self.is_behind:
            return merged
        return hosts if parsed.is_split else parsed.without(new).to_bytes()

    def restaged(self, old: bytes, new: bytes, paths: Collection[str]) -> list[str]:
        """The files at or beneath `paths` for which something else has been staged."""
        if not (inside := self._relative(paths)):
            return []
        changed = self._parse(new).staged(inside).items() - self._parse(old).staged(inside).items()
        return sorted(f"{self._tree}/{os.fsdecode(path)}" for (path, _), _ in changed)

    def _relative(self, paths: Collection[str]) -> list[bytes]:
        inside = (path for path in paths if self._tree and within(path, self._tree))
        return [os.fsencode(path[len(self._tree) + 1 :]) for path in inside]

    def _parse(self, content: bytes) -> index.Index:
        return index.parse(content, pointers.hash_bytes(self._folder))
