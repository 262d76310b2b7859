"""A kernel's configuration, once it has been read."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from oxios._shared.channel import KEEPALIVE_SECONDS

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
class Proxy:
    url: str = field(repr=False)
    no_proxy: tuple[str, ...] = ()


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
    # Where volumes, images and snapshots are kept, if not in the home.
    storage: str | None = None
    proxy: Proxy | None = None
    # The names of the file's other tables, which are read again at each use.
    groups: tuple[str, ...] = ()

    @property
    def private(self) -> list[str]:
        """The files that no guest may see."""
        own = [str(path) for path in (self.file, self.tls and self.tls.key, self.storage) if path]
        return own + (self.database.credential_files() if self.database else [])

    @property
    def trusted(self) -> list[str]:
        """The files that no guest may change."""
        return list(filter(None, (self.tls.certificate, self.tls.client_ca))) if self.tls else []
