"""Which of a home's files a backup is about."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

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
# An older copy of a conversation would have its agent repeat what it has done since.
_LEFT_ALONE = (
    "cache",
    "conversations",
    "run",
    "stages",
    "layers",
    "storage",
    "lost+found",
    RESERVE,
)
# They are about this very copy of the store, so a backup takes in what they say and leaves them.
NOTES = (watermark.NAME, pending.NAME)


def names_in(home: Path) -> list[str]:
    stored = storage_of(home)
    return sorted(
        path.name
        for path in home.iterdir()
        if not (path.name in _LEFT_ALONE or path.name.startswith((REPLACED, SCRATCH)))
        and not (path.is_socket() or stored.is_relative_to(path))
    )


def storage_of(home: Path) -> Path:
    """The folder of volumes, images and snapshots."""
    file, settings = _settings(home)
    match settings:
        case {"storage": {"root": str(root)}}:
            return Path(os.path.abspath(file.parent / os.path.expanduser(root)))
    return home / "storage"


def uses_postgres(home: Path) -> bool:
    return (home / marker.NAME).exists() or "database" in _settings(home)[1]


def _settings(home: Path) -> tuple[Path, dict[str, Any]]:
    """Unvalidated, since the files that a configuration names may not be on this machine yet."""
    file = Path(os.path.expanduser(os.environ.get("OXIOS_CONFIG", "")) or home / "config.toml")
    with suppress(InvalidRequest):
        return file, read_toml(file)
    return file, {}
