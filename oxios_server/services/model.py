from __future__ import annotations

from collections.abc import Iterator

from oxios.v1 import model_pb2 as pb
from oxios_server.gate import Call


def generate(call: Call, request: pb.GenerateRequest) -> Iterator[pb.GenerateResponse]:
    yield from call.models.generate(request)


def serve(call: Call, requests: Iterator[pb.ServeModelRequest]) -> Iterator[pb.ServeModelResponse]:
    yield from call.models.serve(requests)
