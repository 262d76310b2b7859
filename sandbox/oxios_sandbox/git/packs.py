"""A guest's `git gc` cannot rewrite the commit graph, which lies beside `alternates`."""

from __future__ import annotations

import os
from contextlib import suppress

from oxios_sandbox.git import disk
from oxios_sandbox.git.copies import Copy

_GRAPHS = (("info", "commit-graph"), ("info/commit-graphs", "commit-graph-chain"))


class Packs:
    def __init__(self, copy: Copy) -> None:
        stores = (f"{copy.folder}/{name}" for name, _ in copy.shared if name.endswith("objects"))
        self._seen = {store: disk.signature_at(f"{store}/pack") for store in stores}

    def drop_stale_graph(self) -> None:
        """It is only a cache. Once every pack is newer, it may name commits that are gone."""
        for store, seen in self._seen.items():
            self._seen[store] = disk.signature_at(f"{store}/pack")
            for folder, name in _GRAPHS if self._seen[store] != seen else ():
                with (
                    suppress(OSError),
                    disk.opened(f"{store}/{folder}", os.O_PATH | os.O_DIRECTORY) as fd,
                    os.scandir(f"{store}/pack") as entries,
                ):
                    written = os.lstat(name, dir_fd=fd).st_mtime_ns
                    indexes = (entry for entry in entries if entry.name.endswith(".idx"))
                    if all(entry.stat().st_mtime_ns > written for entry in indexes):
                        os.unlink(name, dir_fd=fd)
