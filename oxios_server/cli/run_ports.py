"""The ports of `oxios run`. The kernel publishes them where it can, and else they are forwarded."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import oxios
from oxios._shared import addressing
from oxios._shared.listening import port_map
from oxios.v1.exec_pb2 import RunRequest
from oxios_server.cli import sessions


class RunPorts:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._forwards = addressing.is_remote() or bool(arguments.sandbox)
        # What a token merely holds is not chosen.
        self._chosen = bool(arguments.publish or arguments.policy or not sessions.has_token())
        # Narrowing moves the ports of the flags and the policy here, since they need no grant.
        self.forwarded: list[str] | None = [] if self._forwards else None

    @contextmanager
    def shown(self, kernel: oxios.Kernel, request: RunRequest) -> Iterator[str]:
        """Yields the name that the command must have, if any."""
        if self._chosen and not self._forwards:
            request.publish.extend(kernel.token._held.publish)
        if not self.forwarded:
            yield ""
            return
        from oxios._ports.blocking import Forward

        name = "" if request.sandbox_id else f"run-{os.urandom(6).hex()}"
        with ExitStack() as held:
            for here, port in port_map(self.forwarded).items():
                forward = Forward(kernel, name or request.sandbox_id, port, here, watch=not name)
                held.callback(forward._drain if name else forward.close)
            yield name
