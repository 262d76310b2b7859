"""One caller's handle on the models that its token names."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from oxios.v1 import model_pb2 as pb
from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains.models import generation, inline, routes
from oxios_server.runtime.helpers import Helpers


@dataclass(frozen=True)
class Models:
    _drivers: routes.Drivers
    _account: Account
    _helpers: Helpers

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(routes.Drivers), call.account, call.get(Helpers))

    def generate(self, request: pb.GenerateRequest) -> Iterator[pb.GenerateResponse]:
        route = routes.find(self._drivers, self._account.caller, request.model)
        return generation.generate(route, self._account, self._helpers, request)

    def serve(self, requests: Iterator[pb.ServeModelRequest]) -> Iterator[pb.ServeModelResponse]:
        return inline.serve(self._drivers.served, self._helpers.work, requests)
