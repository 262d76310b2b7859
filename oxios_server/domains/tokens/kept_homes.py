"""Homes that are kept: one folder for each name and workspace.

They lie beside the kernel's own home, since no guest may see into that. Each has a record next to
it that says whose it is. A guest that is granted a folder above them sees only its own home.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from oxios.errors import Conflict, InvalidRequest, Unavailable
from oxios_sandbox.staging.disk import remove_tree
from oxios_server.core.home import write_private

_VERSION = 1
_MAX_RECORD_BYTES = 1 << 15


@dataclass(frozen=True)
class KeptHome:
    name: str
    workspace: str
    folder: str


class KeptHomes:
    def __init__(self, kernels_home: str | Path) -> None:
        root = os.environ.get("OXIOS_KEPT_HOMES") or f"{os.path.abspath(kernels_home)}-homes"
        if not os.path.isabs(root := os.path.expanduser(root)):
            raise InvalidRequest(f"OXIOS_KEPT_HOMES must be an absolute path, and {root} is not")
        self.root = root

    def of(self, name: str, workspace: str) -> KeptHome:
        """`workspace` has no link in it. The path is short, since programs make sockets there."""
        digest = hashlib.sha256(os.fsencode(workspace)).hexdigest()[:12]
        return KeptHome(name, workspace, f"{self.root}/{name}-{digest}")

    def make(self, home: KeptHome) -> None:
        try:
            os.makedirs(self.root, 0o700, exist_ok=True)
            if not os.path.lexists(record := Path(f"{home.folder}.json")):
                facts = {"version": _VERSION, "name": home.name, "workspace": home.workspace}
                write_private(record, json.dumps(facts).encode())
            with suppress(FileExistsError):
                os.mkdir(home.folder, 0o700)
        except OSError as error:
            raise Unavailable(
                f"cannot keep a home in {self.root}: {error.strerror}",
                remedy="name another folder with OXIOS_KEPT_HOMES",
            ) from None
        if self._read(record) != home or os.path.islink(home.folder):
            raise Conflict(
                f"{home.folder} is not the home that was kept for {home.workspace}",
                remedy=f"remove it and {record}",
            )

    def all(self) -> Iterator[KeptHome]:
        for record in sorted(Path(self.root).glob("*.json")):
            if (home := self._read(record)) and f"{home.folder}.json" == str(record):
                yield home

    def delete(self, home: KeptHome) -> None:
        """Follows no link in it. The record goes last, so that what is left can be found."""
        folder = os.path.join(os.path.realpath(self.root), os.path.basename(home.folder))
        try:
            remove_tree(folder)
        except OSError as error:
            raise Unavailable(f"cannot delete {home.folder}: {error.strerror}") from None
        os.unlink(f"{home.folder}.json")

    def _read(self, record: Path) -> KeptHome | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            fd = os.open(record, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with open(fd, "rb") as file:
                facts = json.loads(file.read(_MAX_RECORD_BYTES))
            if facts["version"] == _VERSION:
                return self.of(facts["name"], facts["workspace"])
        return None
