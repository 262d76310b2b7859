from __future__ import annotations

from oxios._shared.structs import from_struct
from oxios.v1 import mcp_pb2 as pb
from oxios_policies import decide
from oxios_server.core.call import Call
from oxios_server.core.gate.refusals import denied
from oxios_server.domains.mcp.gateway import Gateway


def list_(call: Call, request: pb.ListMcpToolsRequest) -> pb.ListMcpToolsResponse:
    gateway = call.get(Gateway)
    if not request.server:
        return gateway.list_all()
    refusal = decide.named(call.grant, "mcp", f"{request.server}/*")
    # One tool is enough to list that tool.
    if refusal and not gateway.reaches(request.server):
        raise denied(refusal)
    return gateway.list(request.server)


def call(call: Call, request: pb.CallMcpToolRequest) -> pb.CallMcpToolResponse:
    return call.get(Gateway).call(
        request.tool, from_struct(request.arguments), request.timeout_seconds
    )
