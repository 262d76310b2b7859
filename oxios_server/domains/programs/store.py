"""Installed programs: a record for each name, and folders of files named by their digest."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from oxios.errors import Unavailable
from oxios_server.core.home import Home, write_private

_VERSION = 1


@dataclass(frozen=True)
class Installed:
    name: str
    # Empty for a bundled program, whose record only says whether it is enabled.
    digest: str = ""
    enabled: bool = True
    location: str = ""
    ref: str = ""
    subfolder: str = ""


class FolderPrograms:
    """Folders in use are locked, so kernels that share the home never remove one another's."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._root = home.path / "programs"
        self._index = self._root / "index.json"

    def records(self) -> dict[str, Installed]:
        try:
            data = json.loads(self._index.read_bytes())
            if data["version"] != _VERSION:
                raise Unavailable(f"{self._index} has version {data['version']}, not {_VERSION}")
            return {record["name"]: Installed(**record) for record in data["programs"]}
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError):
            raise Unavailable(
                f"{self._index} is damaged", remedy="restore it, or remove it and install again"
            ) from None

    @contextmanager
    def changing(self) -> Iterator[dict[str, Installed]]:
        """The records, to be changed in place. They are saved together, or not at all."""
        with _locked(self._home.folder("programs"), fcntl.LOCK_EX):
            records = self.records()
            yield records
            listed = [asdict(records[name]) for name in sorted(records)]
            data = {"version": _VERSION, "programs": listed}
            write_private(self._index, json.dumps(data, indent=1).encode())
            self._sweep({record.digest for record in records.values()})

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty private folder, which is removed afterwards."""
        with ExitStack() as stack:
            with _locked(self._home.folder("programs"), fcntl.LOCK_EX):
                path = Path(tempfile.mkdtemp(dir=self._root, prefix="new-"))
                stack.enter_context(_locked(path, fcntl.LOCK_SH))
            stack.callback(shutil.rmtree, path, ignore_errors=True)
            yield path

    def keep(self, folder: Path, digest: str) -> None:
        """Takes over files from `staging`. Call it while `changing`."""
        target = self.folder(digest)
        if target.exists():
            target.rename(tempfile.mkdtemp(dir=self._root, prefix="old-"))
        folder.rename(target)

    def folder(self, digest: str) -> Path:
        return self._root / digest

    def holding(self, digest: str) -> AbstractContextManager[None]:
        """Keeps files in place for a run, even if their program is replaced or removed."""
        return _locked(self.folder(digest), fcntl.LOCK_SH)

    def _sweep(self, wanted: set[str]) -> None:
        for path in self._root.iterdir():
            if path.is_dir() and path.name not in wanted:
                with suppress(OSError), _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    shutil.rmtree(path)


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, how)
        yield
    finally:
        os.close(fd)
