"""Model providers, and the way from a model's name to one.

Every start of a kernel imports this file, so it leaves the rest until a model is used.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from oxios.v1 import model_pb2 as pb
from oxios_server.authority.account import Account
from oxios_server.authority.work import Work
from oxios_server.secrets import Secrets

if TYPE_CHECKING:
    from oxios_server.drivers.inline import Served


@dataclass(frozen=True)
class Drivers:
    """A kernel's own."""

    file: Path
    secrets: Secrets
    served: list[Served] = field(default_factory=list)


@dataclass(frozen=True)
class Models:
    """One caller's handle on them."""

    _drivers: Drivers
    _account: Account
    _work: Work

    def generate(self, request: pb.GenerateRequest) -> Iterator[pb.GenerateResponse]:
        from oxios_server.drivers import generation, routes

        route = routes.find(self._drivers, self._account.caller, request.model)
        return generation.generate(route, self._account, self._work, request)

    def serve(self, requests: Iterator[pb.ServeModelRequest]) -> Iterator[pb.ServeModelResponse]:
        from oxios_server.drivers import inline

        return inline.serve(self._drivers.served, self._work, requests)
