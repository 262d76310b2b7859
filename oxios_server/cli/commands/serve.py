"""`oxios serve` and `oxios status`."""

from __future__ import annotations

import argparse
import os
import re
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import grpc

from oxios._shared import addressing, rpc_status
from oxios._shared.channel import open_channel
from oxios.errors import OxiosError, Unavailable
from oxios_sandbox.errors import SandboxError
from oxios_server.cli import FAILED
from oxios_server.cli.output import complain, print_json
from oxios_server.config import Config, load
from oxios_server.core import log
from oxios_server.core.home import Home

if TYPE_CHECKING:
    from oxios_server.cli import Commands

_STOP = {signal.SIGINT, signal.SIGTERM}
# A start that ends this soon after a signal is followed by an orderly stop.
_START_GRACE_SECONDS = 2
_ADDRESS_HELP = (
    "unix:PATH, tls://HOST:PORT, or HOST:PORT on loopback"
    " (default: OXIOS_ADDRESS, or the home's socket)"
)


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "serve", help="run the kernel", description="Runs the kernel until SIGTERM or Ctrl-C."
    )
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="the configuration, which the other flags override"
        " (default: OXIOS_CONFIG, or config.toml in the home)",
    )
    parser.add_argument(
        "--check", action="store_true", help="check the configuration, and exit without serving"
    )
    parser.add_argument(
        "--address",
        dest="listen",
        metavar="ADDRESS",
        action="append",
        help=f"{_ADDRESS_HELP}; can be repeated",
    )
    parser.add_argument(
        "--sync",
        action=argparse.BooleanOptionalAction,
        help="sync audit and budget records to disk, so that they survive a power cut",
    )
    parser.add_argument(
        "--drain",
        metavar="SECONDS",
        type=float,
        help="on stopping, let calls in progress finish for this long (default: 20)",
    )
    parser.add_argument("--log-level", choices=log.LEVELS, help="default: info")
    parser.add_argument(
        "--json", dest="log_json", action=argparse.BooleanOptionalAction, help="log JSON lines"
    )
    parser.set_defaults(handler=serve)

    parser = commands.add_parser(
        "status", help="check that a kernel answers", description="Exits 0 if a kernel answers."
    )
    parser.add_argument("--address", help=_ADDRESS_HELP)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=status)


def _configured(home: Home, arguments: argparse.Namespace) -> Config:
    config = load(home)
    flags = {name: getattr(arguments, name) for name in ("sync", "drain", "log_level", "log_json")}
    return replace(
        config,
        listen=tuple(map(addressing.resolve, arguments.listen or config.listen or [None])),
        **{name: value for name, value in flags.items() if value is not None},
    )


def serve(arguments: argparse.Namespace) -> int:
    from oxios_server.app import check
    from oxios_server.state import check_database

    home = Home(config=arguments.config)
    config = _configured(home, arguments)
    if arguments.check:
        check(home, config, config.listen)
        if config.database:
            check_database(config.database)
        print(f"{config.file or 'the default configuration'} is valid")
        return 0
    log.configure(config.log_level, as_json=config.log_json)
    log.capture_the_rest()
    try:
        _serve(home, config)
    except (OxiosError, SandboxError, OSError) as error:
        if not config.log_json:
            raise
        log.error("cannot serve", cause=str(error))
        return FAILED
    return 0


def _serve(home: Home, config: Config) -> None:
    from oxios_server.app import Kernel
    from oxios_server.cli.tuning import tune_process

    tune_process()
    # Before any thread starts, so that only the wait below takes them.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP)
    with _abandoned_on_signal():
        kernel = Kernel(home, *config.listen, config=config)
    with kernel:
        host = kernel.engine.host
        log.info(
            "serving",
            address=kernel.address,
            addresses=kernel.addresses,
            metrics=kernel.metrics_address,
            tier=host.tier,
            shortfall=host.shortfall or None,
            memory=host.isolations["process"].memory,
            cgroup_shortfall=host.cgroup_shortfall and str(host.cgroup_shortfall),
        )
        _tell_systemd("READY=1")
        log.info("stopping", signal=signal.Signals(signal.sigwait(_STOP)).name)
        end = time.monotonic() + config.drain
        # A second signal cuts the wait short.
        while not kernel.drain(0.1) and time.monotonic() < end and not _STOP & signal.sigpending():
            pass


def _tell_systemd(state: str) -> None:
    """As sd_notify does. A unit of Type=notify counts as started only once it hears this."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(state.encode(), re.sub("^@", "\0", address))
    except OSError as error:
        log.error("cannot reach NOTIFY_SOCKET", address=address, cause=str(error))


@contextmanager
def _abandoned_on_signal() -> Iterator[None]:
    """For a start that waits on a stalled database, where nothing can interrupt it.

    It has taken no work yet, and what it has written survives a crash.
    """
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.1):
            if (pending := _STOP & signal.sigpending()) and not over.wait(_START_GRACE_SECONDS):
                log.info("stopping before it has started", signal=signal.Signals(min(pending)).name)
                os._exit(0)

    threading.Thread(target=watch, name="oxios-start", daemon=True).start()
    try:
        yield
    finally:
        over.set()


def status(arguments: argparse.Namespace) -> int:
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    address = addressing.resolve(arguments.address)
    problem: OxiosError | None = None
    with open_channel(address) as channel:
        try:
            stub: Any = health_pb2_grpc.HealthStub(channel)
            reply = stub.Check(health_pb2.HealthCheckRequest(), timeout=5)
            if reply.status != health_pb2.HealthCheckResponse.SERVING:
                problem = Unavailable(
                    f"the kernel at {address} is stopping, or has lost its keys or its store",
                    remedy="any call names the cause, such as: oxios token tree",
                )
        except grpc.RpcError as failure:
            problem = rpc_status.unpack(failure, address)
            if not isinstance(problem, Unavailable):
                problem = Unavailable(f"no kernel answers at {address}: {problem}")
    if arguments.json:
        cause = {"cause": problem.message} if problem else {}
        print_json({"address": address, "serving": not problem, **cause})
    elif problem:
        complain(problem.message, problem.remedy)
    else:
        print(f"a kernel is serving at {address}")
    return 1 if problem else 0
