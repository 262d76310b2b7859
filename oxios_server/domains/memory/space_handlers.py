from __future__ import annotations

from oxios.v1 import space_pb2 as pb
from oxios_server.core import pages
from oxios_server.core.call import Call
from oxios_server.domains.memory.spaces import Spaces


def create(call: Call, request: pb.CreateSpaceRequest) -> pb.CreateSpaceResponse:
    return pb.CreateSpaceResponse(space=call.get(Spaces).create(request.name, request.description))


def list_(call: Call, request: pb.ListSpacesRequest) -> pb.ListSpacesResponse:
    spaces, token = pages.page(
        lambda limit: call.get(Spaces).page(request.page_token, limit),
        pages.size(request.page_size, 100),
        lambda space: space.name,
    )
    return pb.ListSpacesResponse(spaces=spaces, next_page_token=token)


def get(call: Call, request: pb.GetSpaceRequest) -> pb.GetSpaceResponse:
    return pb.GetSpaceResponse(space=call.get(Spaces).get(request.name))


def archive(call: Call, request: pb.ArchiveSpaceRequest) -> pb.ArchiveSpaceResponse:
    call.get(Spaces).set_archived(request.name, True)
    return pb.ArchiveSpaceResponse()


def restore(call: Call, request: pb.RestoreSpaceRequest) -> pb.RestoreSpaceResponse:
    call.get(Spaces).set_archived(request.name, False)
    return pb.RestoreSpaceResponse()


def merge(call: Call, request: pb.MergeSpacesRequest) -> pb.MergeSpacesResponse:
    return pb.MergeSpacesResponse(moved=call.get(Spaces).merge(request.source, request.target))
