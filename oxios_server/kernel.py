"""Wires a kernel together. No other opens the home, the keys and the sockets."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import grpc

from oxios import _address
from oxios._catalog import catalog
from oxios.errors import InvalidRequest
from oxios_sandbox.artifacts import Cache
from oxios_sandbox.engine import Engine
from oxios_sandbox.errors import SandboxError
from oxios_server import listening, services
from oxios_server.authority.caller import Authenticator
from oxios_server.authority.deeds import Deeds
from oxios_server.authority.keys import Keys
from oxios_server.authority.quota import Quota
from oxios_server.channels import Channels
from oxios_server.config import Config, load
from oxios_server.delegation.agents import Roster
from oxios_server.delegation.board import Board
from oxios_server.drivers import Drivers
from oxios_server.gate import table
from oxios_server.gate.call import Parts
from oxios_server.gate.gate import THREADS, Gate
from oxios_server.gate.wire import Handlers
from oxios_server.health import Health
from oxios_server.home import SPARES_KEPT, Home, HomeFull, has_room
from oxios_server.mcp.gateway import Hub
from oxios_server.observe import setup as observe
from oxios_server.programs import bundled
from oxios_server.programs.library import Library
from oxios_server.runs.box import Yard
from oxios_server.runs.load import Gauge
from oxios_server.runs.shelf import Shelf
from oxios_server.runs.view import Reserved
from oxios_server.secrets import Secrets
from oxios_server.state import open_state

if TYPE_CHECKING:
    from oxios_server.certificates import Certificates

_FLUSH_SECONDS = 2


class Kernel:
    """Serves until it is closed. With no `addresses` it is embedded, on a socket of its own."""

    def __init__(
        self,
        home: Home,
        *addresses: str,
        engine: Engine | None = None,
        config: Config | None = None,
    ) -> None:
        config = config or load(home)
        self.health = Health()
        certificates = check(config, addresses) if addresses else None
        entries = table.build(catalog().values(), services.handlers(catalog().values()))
        with ExitStack() as stack:
            keys = Keys(home, pinned=not config.database)
            state = stack.enter_context(
                open_state(
                    home,
                    keys,
                    sync=config.sync,
                    database=config.database,
                    on_health=self.health.report_store,
                )
            )
            # Only now, since a node takes up the rotations that it has missed as it joins.
            self.owner = keys.owner()
            store, registry, peers = state.store, state.registry, state.peers
            if addresses and not peers.listed:
                raise HomeFull(home.path)
            self._store, self._peers = store, peers
            self.engine = engine or Engine()
            stack.callback(self.engine.close)
            yard = Yard(
                engine=self.engine,
                reserved=reserved(home.spelling, config, addresses),
                secrets=Secrets(home),
                modules=Cache(os.path.realpath(home.path / "cache" / "wasm")),
                room=Quota("sandboxes", per_tree=128, in_all=256),
                gauge=Gauge(home.path),
            )
            shelf = Shelf(str(home.path / "stages"), store, registry)
            shelf.recover()
            library = Library(state.programs, bundled.programs(yard.reserved))
            drivers = Drivers(home.path / "models.toml", yard.secrets)
            authenticator, channels = Authenticator(keys), Channels(home, yard.secrets)
            stack.callback(channels.close)
            deeds = Deeds(keys, authenticator)
            board = Board(store, state.ledger, registry, peers, deeds, channels, keys)
            stack.callback(board.close)
            peers.on_nudge = board.bell.ring
            # What cannot be closed now is closed when it is next read.
            with suppress(HomeFull):
                Roster(board).sweep()
            parts = Parts(
                store,
                keys,
                authenticator,
                registry,
                peers,
                yard,
                shelf,
                library,
                Hub(home),
                drivers,
                home.path / "web.json",
                state.knowledge,
                board,
            )
            threads = ThreadPoolExecutor(THREADS, "oxios-call")
            stack.callback(threads.shutdown, wait=False)
            observers = observe.Observers()
            if addresses:
                observers = observe.start(stack, config, self.health, yard.gauge, certificates)
            self.metrics_address = observers.metrics_address
            self._gate = Gate(parts, entries, observers.watchers)
            stack.callback(self._gate.close)
            options = listening.options(addresses, config.keepalive)
            server = grpc.server(threads, [Handlers(self._gate, entries)], options=options)
            if addresses:
                self.health.add_services(server)
            with home.locked():
                self.addresses = [
                    home.with_room(partial(listening.listen, server, address, certificates))
                    for address in addresses
                ]
                # For its own agents and jobs.
                own = listening.listen(server, peers.private_address)
                self.address = self.addresses[0] if addresses else own
                self.health.start()
                server.start()
            # A call counts as over just before its last reply is sent.
            stack.callback(lambda: server.stop(_FLUSH_SECONDS if addresses else 0).wait())
            # First, so that each caller is told how its command ended.
            stack.callback(registry.close)
            if addresses and not has_room(home.path):
                _make_room_for_the_probe(home, self.engine)
            # An embedded kernel may be gone in a moment, so it leaves jobs to one that serves.
            self._stop_clock = _start_clock(board) if addresses else lambda: None
            stack.callback(self._stop_clock)
            self._stack = stack.pop_all()

    def tie(self, link: str) -> None:
        """For a token that was minted for this embedded kernel: the tree shows it closed after."""
        self._store.tie(link, self._peers.id)

    def drain(self, seconds: float) -> bool:
        """Refuses new work and waits for the calls in progress. Revoking still works."""
        self.health.stop()
        self._stop_clock()
        return self._gate.calls.drain(seconds)

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Kernel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def check(config: Config, addresses: tuple[str, ...]) -> Certificates | None:
    """Raises InvalidRequest for what would stop a kernel from serving, short of a busy port."""
    if config.traces:
        importlib.import_module("oxios_server.observe.traces")
    if not config.tls:
        if secure := next(filter(_address.is_tls, addresses), None):
            raise listening.no_certificate(secure)
        return None
    from oxios_server.certificates import Certificates

    try:
        return Certificates(config.tls)
    except InvalidRequest as error:
        raise InvalidRequest(f"{config.file}: {error}") from None


def reserved(home: str, config: Config, addresses: tuple[str, ...] = ()) -> Reserved:
    """What the kernel keeps from every token."""
    sockets = filter(None, map(_address.socket_path, (*addresses, *config.listen)))
    own = Reserved.for_kernel([home, *config.private, *sockets])
    if not config.trusted:
        return own
    # Not hidden, since they are no secret and guests may need the same authority's certificate.
    return replace(own, protect=(*own.protect, *Reserved.for_kernel(config.trusted).hide))


def _make_room_for_the_probe(home: Home, engine: Engine) -> None:
    """Without namespaces a sandbox needs folders in /tmp, which may be on the home's disk."""
    try:
        _ = engine.host
    except SandboxError:
        # It is tried again when the host is next asked for.
        home.free_spares(SPARES_KEPT)


def _start_clock(board: Board) -> Callable[[], None]:
    from oxios_server.delegation.cron import Clock

    return Clock(board).close
