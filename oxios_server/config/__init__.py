"""The configuration file. Its schema needs pydantic, so that loads only when there is a file."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from oxios._shared.channel import KEEPALIVE_SECONDS
from oxios_server.core.home import Home

if TYPE_CHECKING:
    from oxios_server.cluster.settings import DatabaseSettings


@dataclass(frozen=True)
class Tls:
    certificate: str
    key: str
    client_ca: str | None = None


@dataclass(frozen=True)
class Traces:
    endpoint: str
    sample: float = 1


@dataclass(frozen=True)
class Config:
    """Paths are absolute, and times are in seconds."""

    file: Path | None = None
    listen: tuple[str, ...] = ()
    sync: bool = False
    drain: float = 20
    keepalive: float = KEEPALIVE_SECONDS
    tls: Tls | None = None
    log_level: str = "info"
    log_json: bool = False
    # The HOST:PORT of the metrics and probes.
    metrics: str | None = None
    traces: Traces | None = None
    database: DatabaseSettings | None = None

    @property
    def private(self) -> list[str]:
        """The files that no guest may see."""
        own = [str(path) for path in (self.file, self.tls and self.tls.key) if path]
        return own + (self.database.credential_files() if self.database else [])

    @property
    def trusted(self) -> list[str]:
        """The files that no guest may change."""
        return list(filter(None, (self.tls.certificate, self.tls.client_ca))) if self.tls else []


def load(home: Home, path: str | None = None) -> Config:
    """Reads `path`, else OXIOS_CONFIG, else the home's config.toml, which alone may be absent.

    Raises InvalidRequest with the file and the key.
    """
    return load_for(home.path, path)


def load_for(home: Path, path: str | None = None) -> Config:
    """Like `load`, for a home that need not exist."""
    named = path if path is not None else os.environ.get("OXIOS_CONFIG") or None
    file = home / "config.toml" if named is None else Path(os.path.expanduser(named))
    if named is None and not os.path.lexists(file):
        return Config()
    from oxios_server.config.schema import read

    return read(Path(os.path.abspath(file)))
