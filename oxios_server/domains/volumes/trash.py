"""A volume is deleted by one rename into the trash, so a crash leaves it whole or gone."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from oxios.errors import OxiosError
from oxios_sandbox import trees
from oxios_server.core import log
from oxios_server.core.context import Core
from oxios_server.core.home import sync_folder
from oxios_server.runtime.disk import walker

# Sandboxes that show a deleted volume end within a moment, on every node.
_TRIES, _PAUSE_SECONDS = 50, 0.1


def put(core: Core, name: str) -> bool:
    """False if there is no such volume."""
    folder = core.reserved.volume_folder(name)
    try:
        # Beside the volumes, so that it takes no new folder on a full disk.
        os.rename(folder, f"{core.reserved.volumes_folder}/.{os.urandom(8).hex()}")
    except FileNotFoundError:
        return False
    sync_folder(core.reserved.volumes_folder)
    return True


def empty(core: Core) -> None:
    """What cannot be removed now is left for the next deletion, or the next start."""
    for folder in contents(core):
        try:
            for _ in range(_TRIES):
                if walker.run(core, trees.remove, folder):
                    break
                time.sleep(_PAUSE_SECONDS)
        except (OSError, OxiosError):
            log.failure("a deleted volume could not be removed", folder=folder)


def contents(core: Core) -> list[str]:
    with suppress(FileNotFoundError):
        above = core.reserved.volumes_folder
        return [f"{above}/{name}" for name in os.listdir(above) if name.startswith(".")]
    return []
