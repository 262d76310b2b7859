"""What a spawned agent and a job's firing both need: a thread, and a client of the kernel."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import grpc

import oxios
from oxios._shared.transport import CHANNEL_OPTIONS, Transport, close_channel
from oxios_server.core import log
from oxios_server.core.context import Core


@dataclass(frozen=True)
class _OwnChannel:
    channel: grpc.Channel

    @classmethod
    def open(cls, core: Core) -> Self:
        channel = grpc.insecure_channel(core.peers.private_address, CHANNEL_OPTIONS)
        core.on_close.callback(close_channel, channel)
        return cls(channel)


def client(core: Core, token: oxios.Token) -> oxios.Kernel:
    """On this kernel's own socket. It has no way round the gate."""
    channel = core.part(_OwnChannel).channel
    return oxios.Kernel(Transport(channel, core.peers.private_address, token))


def hand_over(held: ExitStack, live: Callable[[], None], name: str) -> None:
    """Runs `live` in a thread, which lets go of what is held when it ends."""
    taken = held.pop_all()

    def run() -> None:
        with taken:
            try:
                live()
            except Exception:
                log.failure("the end of an agent or a firing could not be recorded")

    try:
        threading.Thread(target=run, name=name, daemon=True).start()
    except RuntimeError:
        taken.close()
        raise
