"""Revokes the agents of kernels that have died."""

from contextlib import suppress

from oxios_server.core.context import Core
from oxios_server.core.home import HomeFull
from oxios_server.domains.agents.table import AgentTable


def start(core: Core) -> None:
    # What cannot be closed now is closed when it is next read.
    with suppress(HomeFull):
        AgentTable(core).sweep()
