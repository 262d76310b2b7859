"""The configuration file. Its schema needs pydantic, so that loads only when there is a file."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from oxios_server.home import Home

if TYPE_CHECKING:
    from oxios_server.nodes.settings import DatabaseSettings


@dataclass(frozen=True)
class Config:
    """Paths are absolute, and times are in seconds."""

    file: Path | None = None
    listen: tuple[str, ...] = ()
    sync: bool = False
    drain: float = 20
    log_level: str = "info"
    log_json: bool = False
    database: DatabaseSettings | None = None

    @property
    def private(self) -> list[str]:
        """The files that no guest may see."""
        return [str(self.file)] if self.file else []


def load(home: Home, path: str | None = None) -> Config:
    """Reads `path`, else OXIOS_CONFIG, else the home's config.toml, which alone may be absent.

    Raises InvalidRequest with the file and the key.
    """
    named = path if path is not None else os.environ.get("OXIOS_CONFIG") or None
    file = home.path / "config.toml" if named is None else Path(os.path.expanduser(named))
    if named is None and not os.path.lexists(file):
        return Config()
    from oxios_server.config.schema import read

    return read(Path(os.path.abspath(file)))
