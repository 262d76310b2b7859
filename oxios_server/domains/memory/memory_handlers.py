from __future__ import annotations

from oxios.v1 import memory_pb2 as pb
from oxios_server.core import pages
from oxios_server.core.call import Call
from oxios_server.domains.memory.memories import Memories
from oxios_server.domains.memory.store import Memory


def write(call: Call, request: pb.WriteMemoryRequest) -> pb.WriteMemoryResponse:
    importance = request.importance if request.HasField("importance") else 0.5
    kind = Memories.labels(request.type, request.tags)
    memory = call.get(Memories).write(request.space, request.text, kind, importance)
    return pb.WriteMemoryResponse(id=memory.id, space=memory.space)


def read(call: Call, request: pb.ReadMemoryRequest) -> pb.ReadMemoryResponse:
    return pb.ReadMemoryResponse(memory=_shown(call.get(Memories).read(request.id)))


def list_(call: Call, request: pb.ListMemoriesRequest) -> pb.ListMemoriesResponse:
    only = Memories.labels(request.type, request.tags)
    before = pages.number(request.page_token)
    memories, token = pages.page(
        lambda limit: call.get(Memories).latest(request.space, only, before, limit),
        pages.size(request.page_size),
        lambda memory: memory.number,
    )
    return pb.ListMemoriesResponse(memories=map(_shown, memories), next_page_token=token)


def search(call: Call, request: pb.SearchMemoriesRequest) -> pb.SearchMemoriesResponse:
    only, limit = Memories.labels(request.type, request.tags), pages.size(request.limit, 10)
    found = call.get(Memories).search(request.space, request.query, only, limit)
    return pb.SearchMemoriesResponse(memories=map(_shown, found))


def forget(call: Call, request: pb.ForgetMemoryRequest) -> pb.ForgetMemoryResponse:
    call.get(Memories).forget(request.id)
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
