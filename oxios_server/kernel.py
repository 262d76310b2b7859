"""Wires a kernel together. Only this module opens the home, the keys and the sockets."""

from __future__ import annotations

import os
import resource
import socket
import stat
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc

from oxios import _address
from oxios._catalog import catalog
from oxios._token import MAX_LENGTH
from oxios._transport import MAX_MESSAGE_BYTES
from oxios.errors import Conflict, InvalidRequest
from oxios_sandbox import linux
from oxios_sandbox.artifacts import Cache
from oxios_sandbox.engine import Engine
from oxios_server import services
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
from oxios_server.home import Home
from oxios_server.mcp.gateway import Hub
from oxios_server.programs import bundled
from oxios_server.programs.library import Library
from oxios_server.runs.box import Yard
from oxios_server.runs.load import Gauge
from oxios_server.runs.shelf import Shelf
from oxios_server.runs.view import Reserved
from oxios_server.secrets import Secrets
from oxios_server.state import open_state

_M_ARENA_MAX = -8
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_metadata_size", 2 * MAX_LENGTH),
    ("grpc.absolute_max_metadata_size", 4 * MAX_LENGTH),
    # Or a second kernel could bind the same port and take half the calls.
    ("grpc.so_reuseport", 0),
)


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
        entries = table.build(catalog().values(), services.handlers(catalog().values()))
        with ExitStack() as stack:
            keys = Keys(home)
            self.owner = keys.owner()
            state = stack.enter_context(
                open_state(
                    home,
                    keys,
                    sync=config.sync,
                    database=config.database,
                    on_health=self.health.report_store,
                )
            )
            store, registry, peers = state.store, state.registry, state.peers
            self.engine = engine or Engine()
            stack.callback(self.engine.close)
            private = [home.spelling, *config.private]
            private += filter(None, map(_address.socket_path, (*addresses, *config.listen)))
            yard = Yard(
                engine=self.engine,
                reserved=Reserved.for_kernel(private),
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
            board = Board(store, state.ledger, registry, peers, deeds, channels)
            stack.callback(board.close)
            peers.on_nudge = board.bell.ring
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
            self._gate = Gate(parts, entries)
            stack.callback(self._gate.close)
            server = grpc.server(threads, [Handlers(self._gate, entries)], options=_OPTIONS)
            if addresses:
                self.health.add_services(server)
            with home.locked():
                self.addresses = [_listen(server, address) for address in addresses]
                # For its own agents and jobs.
                own = _listen(server, peers.private_address)
                self.address = self.addresses[0] if addresses else own
                server.start()
            stack.callback(lambda: server.stop(0).wait())
            # First, so that each caller is told how its command ended.
            stack.callback(registry.close)
            # An embedded kernel may be gone in a moment, so it leaves jobs to one that serves.
            self._stop_clock = _start_clock(board) if addresses else lambda: None
            stack.callback(self._stop_clock)
            self._stack = stack.pop_all()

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


def tune_process() -> None:
    """For a process that is the kernel's alone, before it has threads."""
    # With an arena for each thread, the buffers of one large transfer stay behind in all of them.
    if mallopt := getattr(linux.libc, "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
    # Each running command holds several descriptors.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 16_384)), hard))


def _start_clock(board: Board) -> Callable[[], None]:
    from oxios_server.delegation.cron import Clock

    return Clock(board).close


def _listen(server: grpc.Server, address: str) -> str:
    path = _address.socket_path(address)
    if path:
        _check_free(path)
    try:
        port = server.add_insecure_port(_address.target(address))
    except RuntimeError:
        raise InvalidRequest(f"cannot listen on {address}: it is in use, or not ours") from None
    if path:
        os.chmod(path, 0o600)
    return address if path else f"{address.rpartition(':')[0]}:{port}"


def _check_free(path: str) -> None:
    """gRPC would replace the socket of a live kernel without a word."""
    if not os.path.isdir(os.path.dirname(path)):
        raise InvalidRequest(f"cannot listen on {path}: its folder does not exist")
    with suppress(FileNotFoundError, ConnectionRefusedError):
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise InvalidRequest(f"cannot listen on {path}: it is not a socket")
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect(path)
        raise Conflict(f"a kernel is already serving at {path}")
