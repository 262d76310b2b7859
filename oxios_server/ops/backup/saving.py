"""Takes a backup while kernels go on working."""

from __future__ import annotations

import fcntl
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from oxios.errors import Conflict, InvalidRequest, NotFound, Unavailable
from oxios_server.core.home import Home
from oxios_server.domains.programs.store import FolderPrograms
from oxios_server.ops.backup import archive, checking
from oxios_server.ops.backup.contents import DATABASES, KEYS, NOTES, SCRATCH, names_in
from oxios_server.ops.backup.encryption import Cipher


def back_up(home: Home, path: Path, cipher: Cipher | None = None) -> None:
    if not (home.path / KEYS).exists():
        raise NotFound(f"there is nothing to back up: {home.path} has no {KEYS}")
    if os.path.lexists(path):
        raise Conflict(f"{path} already exists")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InvalidRequest(f"{path.parent} is not a folder that you can write in")
    if path.resolve().is_relative_to(home.path):
        raise InvalidRequest("a backup cannot be kept inside the home")
    created = datetime.now(UTC)
    # In the home, where no guest can see it.
    with tempfile.TemporaryDirectory(dir=home.path, prefix=SCRATCH) as scratch:
        _snapshot(home, Path(scratch))
        checking.check(Path(scratch), "the home")
        for name in NOTES:
            Path(scratch, name).unlink(missing_ok=True)
        archive.write(Path(scratch), path, created, cipher)


def _snapshot(home: Home, copy: Path) -> None:
    # Before the store, which is then as new as they say or newer.
    for name in NOTES:
        _copy(home.path / name, copy / name)
    # The databases come next, so that every key that they mention is in the backup.
    for name in DATABASES:
        if (home.path / name).exists():
            # SQLite would take it for a new one, and delete its -wal file.
            if not (home.path / name).stat().st_size:
                raise InvalidRequest(f"the home is not sound: {name} is empty")
            _copy_database(home.path / name, copy / name)
    if (home.path / "programs").exists():
        _copy_programs(home, copy / "programs")
    with home.locked():
        for name in names_in(home.path):
            if name not in ("programs", *NOTES) and name.partition("-")[0] not in DATABASES:
                _copy(home.path / name, copy / name)


def _copy_database(source: Path, target: Path) -> None:
    """One read transaction, which holds up no writer."""
    target.touch(0o600)
    try:
        with closing(sqlite3.connect(source, 30)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)
    except sqlite3.Error as error:
        raise Unavailable(f"{source} cannot be copied: {error}") from None


def _copy_programs(home: Home, target: Path) -> None:
    source, programs = home.path / "programs", FolderPrograms(home)
    target.mkdir(0o700)
    fd = os.open(source, os.O_RDONLY)
    try:
        # Installing and removing wait for this.
        fcntl.flock(fd, fcntl.LOCK_SH)
        _copy(source / "index.json", target / "index.json")
        for digest in {record.digest for record in programs.records().values()} - {""}:
            shutil.copytree(programs.folder(digest), target / digest, symlinks=True)
    finally:
        os.close(fd)


def _copy(source: Path, target: Path) -> None:
    """Follows links, since keys and settings may be mounted from elsewhere."""
    try:
        if source.is_dir():
            target.mkdir(0o700)
            for child in source.iterdir():
                if not child.name.startswith(SCRATCH):
                    _copy(child, target / child.name)
        elif source.is_file():
            shutil.copyfile(source, target)
            target.chmod(0o600 | source.stat().st_mode & 0o100)
        elif source.is_symlink() and not source.exists():
            raise NotFound(f"{source} is a link that leads nowhere")
    except FileNotFoundError:
        # It was removed just now.
        pass
