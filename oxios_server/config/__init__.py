"""The configuration file. Its schema needs pydantic, so that loads only when there is a file."""

from __future__ import annotations

from pathlib import Path

from oxios_server.config.values import Config, Tls, Traces
from oxios_server.core.home import Home, config_file

__all__ = ["Config", "Tls", "Traces", "load", "load_for"]


def load(home: Home, path: str | None = None) -> Config:
    """Reads `path`, else OXIOS_CONFIG, else the home's config.toml, which alone may be absent.

    Raises InvalidRequest with the file and the key.
    """
    return load_for(home.path, home.named_config if path is None else path)


def load_for(home: Path, path: str | None = None) -> Config:
    """Like `load`, for a home that need not exist."""
    if not (file := config_file(home, path)):
        return Config()
    from oxios_server.config.schema import read

    return read(file)
