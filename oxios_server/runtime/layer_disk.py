"""How layers lie in the storage root, and the locks that let several nodes share it.

    layers/ID/root         a folder in overlayfs's format, which never changes
    layers/ID/layer.json   names the layer beneath. Whoever uses it holds a shared lock on this
    images/, snapshots/    a record each, which keeps the layers that it names
    work/                  what is not finished, each folder with its maker's lock beside it

Records are written, and layers come and go, only under the store's lock. Every lock is on a
regular file, as NFS needs, and ends with its process.
"""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from oxios_sandbox.descriptors import try_lock
from oxios_sandbox.staging import disk
from oxios_server.core.home import sync_folder

_LOCK, _GONE = ".lock", ".gone"


def listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


@contextmanager
def _locked(path: str, how: int, flags: int = 0) -> Iterator[bool]:
    """Says whether it has the lock, on a file that is still there."""
    with ExitStack() as stack:
        try:
            fd = os.open(path, os.O_RDWR | flags, 0o600)
            stack.callback(os.close, fd)
            fcntl.flock(fd, how)
            held = os.path.samestat(os.fstat(fd), os.stat(path))
        except (FileNotFoundError, BlockingIOError):
            held = False
        yield held


@contextmanager
def scratch(parent: str, remove: Callable[[str], None]) -> Iterator[str]:
    """A new folder. If this process is killed, `sweep_scratch` removes it."""
    os.makedirs(parent, 0o700, exist_ok=True)
    while True:
        path = f"{parent}/{os.urandom(6).hex()}"
        with open(path + _LOCK, "x") as lock:
            # A sweep may have come in between.
            if not (try_lock(lock.fileno()) and os.path.exists(lock.name)):
                continue
            os.mkdir(path, 0o700)
            try:
                yield path
            finally:
                remove(path)
                os.unlink(lock.name)
            return


def sweep_scratch(parent: str, remove: Callable[[str], None]) -> None:
    for path in (f"{parent}/{name}" for name in listing(parent) if name.endswith(_LOCK)):
        with _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB) as abandoned:
            if abandoned:
                remove(path.removesuffix(_LOCK))
                os.unlink(path)


class LayerDisk:
    def __init__(self, storage: str) -> None:
        self._storage = storage
        self.path = f"{storage}/layers/v1"
        self.work = f"{self.path}/work"

    def prepare(self) -> None:
        os.makedirs(self._storage, 0o700, exist_ok=True)
        if not os.path.isdir(self.work):
            for name in ("layers", "images", "snapshots", "work"):
                os.makedirs(f"{self.path}/{name}", 0o700, exist_ok=True)
            # Now, since a full disk could not have them made.
            for name in ("store", "sweep"):
                Path(self.path, name + _LOCK).touch(0o600)
            for folder in list(Path(self.work).parents)[:4]:
                with suppress(PermissionError):
                    sync_folder(folder)

    @contextmanager
    def locked(self, name: str = "store") -> Iterator[None]:
        with open(f"{self.path}/{name}{_LOCK}", "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def root(self, layer: str) -> str:
        return f"{self.path}/layers/{layer}/root"

    def about(self, layer: str) -> dict[str, Any]:
        return disk.load(self._about(layer)) or {}

    def pin(self, layer: str, held: ExitStack) -> bool:
        """Keeps a layer, and so those beneath it, until `held` closes. False if it has gone."""
        return held.enter_context(_locked(self._about(layer), fcntl.LOCK_SH))

    def finish(self, folder: str, beneath: Sequence[str], **facts: object) -> None:
        """Readies a folder for `add`. Its `root` is on disk already."""
        parent = beneath[0] if beneath else ""
        disk.save(f"{folder}/layer.json", {"parent": parent, "height": len(beneath), **facts})

    def add(self, layers: Mapping[str, str]) -> None:
        """Under the lock: takes over finished folders, by their ids, the lowest first."""
        for layer, folder in layers.items():
            if not os.path.exists(self._about(layer)):
                os.rename(folder, f"{self.path}/layers/{layer}")
        sync_folder(Path(self.path, "layers"))

    def keys(self, kind: str) -> list[str]:
        names = listing(f"{self.path}/{kind}")
        return [name.removesuffix(".json") for name in names if name.endswith(".json")]

    def read(self, kind: str, key: str) -> dict[str, Any] | None:
        record = disk.load(f"{self.path}/{kind}/{key}.json")
        return record and {name: value for name, value in record.items() if name != "format"}

    def write(self, kind: str, key: str, record: dict[str, Any]) -> None:
        """Under the lock."""
        disk.save(f"{self.path}/{kind}/{key}.json", record)

    def delete(self, kind: str, key: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self.path}/{kind}/{key}.json")
        sync_folder(Path(self.path, kind))

    def collect(self, named: Callable[[], Collection[str]], remove: Callable[[str], None]) -> None:
        """Removes the layers that no record names and nobody uses. It needs no free space."""
        folder = f"{self.path}/layers"
        with self.locked("sweep"):
            with self.locked():
                # Records that a killed kernel was writing.
                for kind in ("images", "snapshots"):
                    for unfinished in Path(self.path, kind).glob("*.new"):
                        unfinished.unlink()
                kept = set(named())
                loose = {
                    name: self.about(name)
                    for name in listing(folder)
                    if name not in kept and not name.endswith(_GONE)
                }
                # From the top down, since only the topmost of a sandbox's layers is locked.
                for layer in sorted(loose, key=lambda name: -loose[name].get("height", 0)):
                    with _locked(self._about(layer), fcntl.LOCK_EX | fcntl.LOCK_NB) as free:
                        if free and layer not in kept:
                            os.rename(f"{folder}/{layer}", f"{folder}/{os.urandom(8).hex()}{_GONE}")
                        else:
                            kept.add(loose[layer].get("parent", ""))
            if gone := [name for name in listing(folder) if name.endswith(_GONE)]:
                # Or a crash could bring back a layer with half its files.
                sync_folder(Path(folder))
            for name in gone:
                remove(f"{folder}/{name}")
            sweep_scratch(self.work, remove)

    def _about(self, layer: str) -> str:
        return f"{self.path}/layers/{layer}/layer.json"
