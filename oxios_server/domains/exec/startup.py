"""Takes over the stages that an earlier kernel left."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oxios_server.core.context import Core

if TYPE_CHECKING:
    from oxios_server.domains.exec.stage_registry import StageRegistry


def start(core: Core) -> None:
    core.peers.holders["stage"] = lambda caller, id: _stages(core).holds(caller, id)
    if (core.home.path / "stages").exists():
        _stages(core).recover()


def _stages(core: Core) -> StageRegistry:
    # Most kernels never stage a run.
    from oxios_server.domains.exec.stage_registry import StageRegistry

    return core.part(StageRegistry)
