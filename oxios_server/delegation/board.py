"""What this package's handles share within one kernel."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import grpc

import oxios
from oxios._transport import CHANNEL_OPTIONS, Transport
from oxios_server import log
from oxios_server.authority.account import Account
from oxios_server.authority.caller import Caller
from oxios_server.authority.deeds import Deeds
from oxios_server.authority.keys import Keys
from oxios_server.authority.peers import Peers
from oxios_server.authority.standing import Standing
from oxios_server.authority.work import Registry, Stop, Work
from oxios_server.channels import Channels
from oxios_server.store import Store
from oxios_server.store.ledger import Ledger

T = TypeVar("T")
# Nothing rings when a token expires or a kernel dies.
_RECHECK_SECONDS = 1
MAX_AGENTS = 128


class Bell:
    """Says that something may have changed. Read `rung` first, then look, then `wait`."""

    def __init__(self) -> None:
        self.rung = 0
        self._changed = threading.Condition()

    def ring(self, *_: object) -> None:
        with self._changed:
            self.rung += 1
            self._changed.notify_all()

    def wait(self, seen: int, seconds: float | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.rung != seen, seconds)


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


@dataclass(frozen=True)
class Board:
    store: Store
    ledger: Ledger
    registry: Registry
    peers: Peers
    deeds: Deeds
    channels: Channels
    keys: Keys
    bell: Bell = field(default_factory=Bell)
    # The ids of the rows that a thread of this kernel is yet to close.
    attended: set[str] = field(default_factory=set)
    # Reads that close a row whose end may not have been written. The clock retries them.
    unsettled: deque[Callable[[], object]] = field(default_factory=deque)
    # Set once the kernel takes no new calls.
    draining: threading.Event = field(default_factory=threading.Event)
    seats: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(MAX_AGENTS))

    def client(self, token: oxios.Token) -> oxios.Kernel:
        """A handle on this kernel's own socket. It has no way round the gate."""
        return oxios.Kernel(Transport(self._channel, self.peers.private_address, token))

    @cached_property
    def _channel(self) -> grpc.Channel:
        return grpc.insecure_channel(self.peers.private_address, CHANNEL_OPTIONS)

    def close(self) -> None:
        if "_channel" in vars(self):
            self._channel.close()

    @property
    def standing(self) -> Standing:
        return Standing(self.store, self.keys, self.peers)

    def account(self, caller: Caller, id: str) -> Account:
        """For the records of something that is no call."""
        return Account(self.store, self.peers, caller, id)

    def announce(self) -> None:
        """Wakes whoever waits, on every kernel."""
        self.bell.ring()
        self.peers.nudge()

    def until(self, work: Work, seconds: float, look: Callable[[], T | None]) -> T | None:
        """What `look` finds, or None once the time is up. Raises if the work is stopped."""
        end = time.monotonic() + seconds
        work.on_stop(self.bell.ring)
        while True:
            seen = self.bell.rung
            work.check()
            if (found := look()) is not None or (left := end - time.monotonic()) <= 0:
                # What it found may come of a revocation that this work has not been told of yet.
                if self.store.revoked_among(work.caller.ids):
                    work.stop(Stop.REVOKED)
                    work.check()
                return found
            self.bell.wait(seen, min(left, _RECHECK_SECONDS))


@dataclass(frozen=True)
class Handle:
    """The base of each handle that is scoped to one call."""

    _board: Board
    _account: Account
    _work: Work

    @property
    def _caller(self) -> Caller:
        return self._account.caller

    def _revoke(self, link: str) -> None:
        """Returns once the link's work has stopped."""
        board = self._board
        board.standing.check_reach(self._caller, link)
        self._account.revoke(link)
        done: Future[int] = Future()

        def stop() -> None:
            try:
                done.set_result(board.peers.stop_revoked())
            except Exception as error:
                done.set_exception(error)
            board.bell.ring()

        # In a thread: if this call's own token is revoked meanwhile, it would wait for itself.
        threading.Thread(target=stop, name="oxios-revoke", daemon=True).start()
        board.until(self._work, float("inf"), lambda: done.result() if done.done() else None)
