"""Which of a home's files a backup is about."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from oxios.errors import InvalidRequest
from oxios_policies.policy import read_toml
from oxios_server.cluster import marker
from oxios_server.core.home import RESERVE
from oxios_server.core.store import pending, watermark

KEYS, OWNER, STATE = "keys.json", "owner.token", "state.db"
DATABASES = (STATE, "knowledge.db")
REPLACED = "replaced-"
SCRATCH = ".new-"
# A stage is an overlay on the workspace as it was then, so it is of no use later or elsewhere.
_LEFT_ALONE = ("cache", "run", "stages", "layers", "storage", "lost+found", RESERVE)
# They are about this very copy of the store, so a backup takes in what they say and leaves them.
NOTES = (watermark.NAME, pending.NAME)


def names_in(home: Path) -> list[str]:
    return sorted(
        path.name
        for path in home.iterdir()
        if not (path.name in _LEFT_ALONE or path.name.startswith((REPLACED, SCRATCH)))
        and not path.is_socket()
    )


def uses_postgres(home: Path) -> bool:
    """Unvalidated, since the files that a configuration names may not be on this machine yet."""
    if (home / marker.NAME).exists():
        return True
    with suppress(InvalidRequest):
        named = os.path.expanduser(os.environ.get("OXIOS_CONFIG", ""))
        return "database" in read_toml(Path(named or home / "config.toml"))
    return False
