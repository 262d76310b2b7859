from __future__ import annotations

from collections.abc import Iterator

from oxios.v1 import model_pb2 as pb
from oxios_server.core.call import Call
from oxios_server.domains.models.handle import Models


def generate(call: Call, request: pb.GenerateRequest) -> Iterator[pb.GenerateResponse]:
    yield from call.get(Models).generate(request)


def serve(call: Call, requests: Iterator[pb.ServeModelRequest]) -> Iterator[pb.ServeModelResponse]:
    yield from call.get(Models).serve(requests)
