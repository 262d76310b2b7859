"""Has the file tools ask for room, and finishes the deletions that a crash interrupted."""

from __future__ import annotations

import os
import threading

from oxios_server.core.context import Core
from oxios_server.runtime.disk.room import Room


def start(core: Core) -> None:
    core.need_room = lambda call, *what, **how: call.get(Room).need(*what, **how)
    if core.serving and os.path.exists(core.reserved.volumes_folder):
        from oxios_server.domains.volumes import trash

        core.on_ready.append(threading.Thread(target=trash.empty, args=(core,), daemon=True).start)
