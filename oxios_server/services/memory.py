from __future__ import annotations

from typing import TYPE_CHECKING

from oxios.v1 import memory_pb2 as pb
from oxios_server import pages
from oxios_server.gate import Call

if TYPE_CHECKING:
    from oxios_server.store.knowledge import Memory


def write(call: Call, request: pb.WriteMemoryRequest) -> pb.WriteMemoryResponse:
    importance = request.importance if request.HasField("importance") else 0.5
    kind = call.memories.labels(request.type, request.tags)
    memory = call.memories.write(request.space, request.text, kind, importance)
    return pb.WriteMemoryResponse(id=memory.id, space=memory.space)


def read(call: Call, request: pb.ReadMemoryRequest) -> pb.ReadMemoryResponse:
    return pb.ReadMemoryResponse(memory=_shown(call.memories.read(request.id)))


def list_(call: Call, request: pb.ListMemoriesRequest) -> pb.ListMemoriesResponse:
    only = call.memories.labels(request.type, request.tags)
    before = pages.number(request.page_token)
    memories, token = pages.page(
        lambda limit: call.memories.latest(request.space, only, before, limit),
        pages.size(request.page_size),
        lambda memory: memory.number,
    )
    return pb.ListMemoriesResponse(memories=map(_shown, memories), next_page_token=token)


def search(call: Call, request: pb.SearchMemoriesRequest) -> pb.SearchMemoriesResponse:
    only, limit = call.memories.labels(request.type, request.tags), pages.size(request.limit, 10)
    found = call.memories.search(request.space, request.query, only, limit)
    return pb.SearchMemoriesResponse(memories=map(_shown, found))


def forget(call: Call, request: pb.ForgetMemoryRequest) -> pb.ForgetMemoryResponse:
    call.memories.forget(request.id)
    return pb.ForgetMemoryResponse()


def _shown(memory: Memory) -> pb.Memory:
    shown = pb.Memory(
        id=memory.id,
        space=memory.space,
        text=memory.text,
        type=memory.type,
        tags=memory.tags,
        importance=memory.importance,
        token_id=memory.author,
    )
    shown.created.FromSeconds(int(memory.created))
    return shown
