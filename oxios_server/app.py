"""Wires a kernel together. No other opens the home, the keys and the sockets."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import grpc

from oxios._shared import addressing
from oxios._shared.catalog import catalog
from oxios.errors import InvalidRequest
from oxios_sandbox.engine import Engine
from oxios_sandbox.errors import SandboxError
from oxios_server.config import Config, load
from oxios_server.core.context import Core, P
from oxios_server.core.gate import table
from oxios_server.core.gate.gate import Gate
from oxios_server.core.gate.record import Watcher
from oxios_server.core.gate.wire import Handlers
from oxios_server.core.home import SPARES_KEPT, Home, HomeFull, has_room
from oxios_server.core.keys import Keys
from oxios_server.core.reserved import Reserved
from oxios_server.domains import loading
from oxios_server.domains.tokens.kept_homes import KeptHomes
from oxios_server.ops import listening, observers
from oxios_server.ops.health import Health
from oxios_server.runtime.context import Runtime
from oxios_server.runtime.load import read_thresholds
from oxios_server.runtime.scheduler import THREADS
from oxios_server.runtime.upstream import ProxySetting
from oxios_server.state import open_state

if TYPE_CHECKING:
    from oxios_server.ops.certificates import Certificates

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
        certificates = check(home, config, addresses) if addresses else None
        with ExitStack() as stack:
            self._core = core = self._open_core(stack, home, config, addresses)
            runtime = Runtime.open(core, engine)
            core.provide(Runtime, lambda: runtime)
            self.engine, self._scheduler = runtime.engine, runtime.scheduler
            loading.start(core)
            watching = observers.Observers()
            if addresses:
                watching = observers.start(stack, config, self.health, runtime.load, certificates)
            self.metrics_address = watching.metrics_address
            self._serve(stack, watching.watchers, addresses, config, certificates)
            if addresses and not has_room(home.path):
                _make_room_for_the_probe(home, self.engine)
            stack.callback(core.drain)
            for start in core.on_ready:
                start()
            self._stack = stack.pop_all()

    def _open_core(
        self, stack: ExitStack, home: Home, config: Config, addresses: tuple[str, ...]
    ) -> Core:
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
        if addresses and not state.peers.listed:
            raise HomeFull(home.path)
        own = reserved(home.spelling, config, addresses)
        stores = (state.store, state.ledger, state.registry, state.peers)
        core = Core(home, keys, *stores, own, serving=bool(addresses))
        stack.enter_context(core.on_close)
        state.provide(core)
        if proxy := config.proxy:
            core.provide(ProxySetting, lambda: ProxySetting.configured(proxy.url, proxy.no_proxy))
        return core

    def _serve(
        self,
        stack: ExitStack,
        watchers: Sequence[Watcher],
        addresses: tuple[str, ...],
        config: Config,
        certificates: Certificates | None,
    ) -> None:
        core, rpcs = self._core, catalog().values()
        entries = table.build(rpcs, loading.handlers(rpcs))
        threads = ThreadPoolExecutor(THREADS, "oxios-call")
        stack.callback(threads.shutdown, wait=False)
        gate = Gate(core, entries, self._scheduler, watchers)
        stack.callback(gate.close)
        options = listening.options(addresses, config.keepalive)
        server = grpc.server(threads, [Handlers(gate, entries)], options=options)
        if addresses:
            self.health.add_services(server)
            self.health.watch(self._check_state)
            stack.callback(self.health.stop)
        with core.home.locked():
            self.addresses = [
                core.home.with_room(partial(listening.listen, server, address, certificates))
                for address in addresses
            ]
            # For its own agents and jobs.
            own = listening.listen(server, core.peers.private_address)
            self.address = self.addresses[0] if addresses else own
            self.health.start()
            server.start()
        # A call counts as over just before its last reply is sent.
        stack.callback(lambda: server.stop(_FLUSH_SECONDS if addresses else 0).wait())
        # First, so that each caller is told how its command ended.
        stack.callback(core.registry.close)

    def _check_state(self) -> None:
        self._core.keys.refresh()
        # A distant store is watched by the node, and could hold up a probe.
        if not self._core.store.distant:
            self._core.store.revoked_among(())

    def part(self, kind: type[P]) -> P:
        """For a command that started this kernel, and uses what no rpc offers."""
        return self._core.part(kind)

    def tie(self, link: str) -> None:
        """For a token that was minted for this embedded kernel: the tree shows it closed after."""
        self._core.store.tie(link, self._core.peers.id)

    def drain(self, seconds: float) -> bool:
        """Refuses new work and waits for the calls in progress. Revoking still works."""
        self.health.stop()
        self._core.drain()
        return self._scheduler.calls.drain(seconds)

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Kernel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def check(home: Home, config: Config, addresses: tuple[str, ...]) -> Certificates | None:
    """Raises InvalidRequest for what would stop a kernel from serving, short of a busy port."""
    # A mistake in a file of its own fails only the calls that need that file.
    if "resources" in config.groups:
        read_thresholds(home)
    loading.check_settings(home, config.groups)
    if config.traces:
        importlib.import_module("oxios_server.ops.traces")
    if not config.tls:
        if secure := next(filter(addressing.is_tls, addresses), None):
            raise listening.no_certificate(secure)
        return None
    from oxios_server.ops.certificates import Certificates

    try:
        return Certificates(config.tls)
    except InvalidRequest as error:
        raise InvalidRequest(f"{config.file}: {error}") from None


def reserved(home: str, config: Config, addresses: tuple[str, ...] = ()) -> Reserved:
    """What the kernel keeps from every token."""
    sockets = filter(None, map(addressing.socket_path, (*addresses, *config.listen)))
    storage = config.storage or os.path.join(home, "storage")
    own = Reserved.for_kernel([home, *config.private, *sockets], storage)
    own = replace(own, kept_homes=os.path.realpath(KeptHomes(home).root))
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
