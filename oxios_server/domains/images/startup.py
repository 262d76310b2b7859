"""Takes over the snapshots of earlier kernels, and sweeps up what a killed one has left."""

from __future__ import annotations

from glob import escape, iglob

from oxios_server.core.context import Core


def start(core: Core) -> None:
    stored, own = f"{escape(core.reserved.storage)}/layers/v1", escape(str(core.home.path))
    # An embedded kernel may be there for one command, so it looks only for what cannot wait.
    waiting = (f"{stored}/snapshots/*", f"{stored}/work/*", f"{own}/layers/*")
    if any(next(iglob(pattern), None) for pattern in (*waiting, *[stored] * core.serving)):
        from oxios_server.runtime.layers import LayerStore

        core.part(LayerStore)
