"""The ports of `oxios run`. The kernel publishes them where it can, and else they are forwarded."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import oxios
from oxios._shared import addressing
from oxios._shared.listening import port_map
from oxios.v1.exec_pb2 import RunRequest
from oxios_server.cli import sessions


class RunPorts:
    def __init__(self, arguments: argparse.Namespace, terms: dict[str, Any]) -> None:
        """Takes out of `terms` the ports that this process will listen on, which need no grant."""
        forwards = sessions.has_token() and (addressing.is_remote() or arguments.sandbox)
        # Narrowing adds the policy's. None if the kernel listens.
        self.forwarded: list[str] | None = list(terms.pop("publish", ())) if forwards else None
        # What a token merely holds is not chosen.
        self._chosen = bool(arguments.publish or arguments.policy) and not forwards

    @contextmanager
    def shown(self, kernel: oxios.Kernel, request: RunRequest) -> Iterator[str]:
        """Yields the name that the command must have, if any."""
        if self._chosen:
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
