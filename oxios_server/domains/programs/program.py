"""A program, installed or bundled."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from oxios_server.domains.programs.manifest import Manifest
from oxios_server.runtime.runner import Runner


@dataclass(frozen=True)
class Recipe:
    """How a bundled program's component is built. `key` changes whenever the result would."""

    key: str
    build: Callable[[Runner], bytes]
    # Folders of the system that it reads.
    system: tuple[str, ...] = ()


@dataclass(frozen=True)
class Program:
    manifest: Manifest
    # On the host. No guest can change it.
    folder: Path
    digest: str
    bundled: bool = False
    # None for a bundled program means that its extra is not installed.
    recipe: Recipe | None = None

    @property
    def name(self) -> str:
        return self.manifest.program.name
