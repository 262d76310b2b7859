from __future__ import annotations

from typing import TYPE_CHECKING

from oxios.v1 import space_pb2 as pb
from oxios_server import pages
from oxios_server.gate import Call

if TYPE_CHECKING:
    from oxios_server.store.knowledge import Space


def create(call: Call, request: pb.CreateSpaceRequest) -> pb.CreateSpaceResponse:
    space = call.spaces.create(request.name, request.description)
    return pb.CreateSpaceResponse(space=_shown(space))


def list_(call: Call, request: pb.ListSpacesRequest) -> pb.ListSpacesResponse:
    spaces, token = pages.page(
        lambda limit: call.spaces.page(request.page_token, limit),
        pages.size(request.page_size, 100),
        lambda space: space.name,
    )
    return pb.ListSpacesResponse(spaces=map(_shown, spaces), next_page_token=token)


def get(call: Call, request: pb.GetSpaceRequest) -> pb.GetSpaceResponse:
    return pb.GetSpaceResponse(space=_shown(call.spaces.get(request.name)))


def archive(call: Call, request: pb.ArchiveSpaceRequest) -> pb.ArchiveSpaceResponse:
    call.spaces.set_archived(request.name, True)
    return pb.ArchiveSpaceResponse()


def restore(call: Call, request: pb.RestoreSpaceRequest) -> pb.RestoreSpaceResponse:
    call.spaces.set_archived(request.name, False)
    return pb.RestoreSpaceResponse()


def merge(call: Call, request: pb.MergeSpacesRequest) -> pb.MergeSpacesResponse:
    return pb.MergeSpacesResponse(moved=call.spaces.merge(request.source, request.target))


def _shown(space: Space) -> pb.Space:
    shown = pb.Space(
        name=space.name,
        description=space.description,
        archived=space.archived,
        memories=space.memories,
    )
    if space.created:
        shown.created.FromSeconds(int(space.created))
    return shown
