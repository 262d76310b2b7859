"""Puts a backup in place. Nothing in the home is touched until the backup has been verified."""

from __future__ import annotations

import os
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from oxios.errors import Conflict, InvalidRequest
from oxios_server.cluster import marker
from oxios_server.core.account import record_body
from oxios_server.core.home import Home, sync_folder
from oxios_server.core.peers import in_use
from oxios_server.core.store.sqlite import SqliteStore
from oxios_server.ops.backup import archive, carrying, checking
from oxios_server.ops.backup.contents import KEYS, NOTES, REPLACED, SCRATCH, STATE, names_in
from oxios_server.ops.backup.encryption import Opener


@dataclass(frozen=True)
class Restored:
    created: str
    # Whether every rotation, revocation and charge since the backup still holds.
    carried_over: bool
    # Whether those were in a database, which a restore does not touch.
    joined: bool
    # Where the home's earlier files went.
    replaced: Path | None


def restore(home: Home, path: Path, *, replace: bool, opener: Opener | None = None) -> Restored:
    # A kernel that starts meanwhile waits for this lock.
    with home.locked():
        if in_use(home):
            raise Conflict(f"a kernel is using {home.path}", remedy="stop it first")
        earlier = names_in(home.path)
        if set(earlier) - set(NOTES) and not replace:
            raise Conflict(
                f"the home {home.path} is not empty",
                remedy="add --replace, which sets its files aside and keeps its revocations",
            )
        with tempfile.TemporaryDirectory(dir=home.path, prefix=SCRATCH) as folder:
            scratch, new = Path(folder), Path(folder, "home")
            manifest = archive.unpack(path, scratch, opener)
            if strays := set(os.listdir(new)) - (set(names_in(new)) - set(NOTES)):
                raise InvalidRequest(f"{path} is not a backup: it holds {min(strays)[:80]!a}")
            checking.check(new, str(path))
            carried = carrying.carry_over(home.path, new, scratch / "later")
            if (new / STATE).exists():
                with closing(SqliteStore(new / STATE, sync=True)) as store:
                    facts = {"backup_created": manifest.created[:64], "carried_over": carried}
                    # The next kernel takes it up, under whichever keys the home now has.
                    store.identify("")
                    store.append(record_body("restore", "", (), **facts))
            joined = marker.NAME in earlier
            return Restored(manifest.created, carried, joined, _swap(home.path, earlier, new))


def _swap(home: Path, earlier: list[str], new: Path) -> Path | None:
    """The keys leave first and arrive last, so no token works in a half-restored home."""
    aside, moves = None, []
    if earlier:
        stamp = time.strftime("%Y%m%d-%H%M%S-", time.gmtime())
        aside = Path(tempfile.mkdtemp(dir=home, prefix=REPLACED + stamp))
        moves = [(home / name, aside / name) for name in sorted(earlier, key=KEYS.__ne__)]
    moves += [(new / name, home / name) for name in sorted(os.listdir(new), key=KEYS.__eq__)]
    try:
        for source, target in moves:
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves):
            if not os.path.lexists(source):
                target.rename(source)
        if aside:
            aside.rmdir()
        raise
    for folder in filter(None, (aside, home)):
        sync_folder(folder)
    return aside
