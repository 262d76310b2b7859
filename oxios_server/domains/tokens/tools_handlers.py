from __future__ import annotations

from oxios._shared.catalog import catalog
from oxios.v1 import tools_pb2 as pb
from oxios_policies import decide
from oxios_server.core.call import Call
from oxios_server.domains.availability import Availability
from oxios_server.domains.code import has_ipython


def list_(call: Call, request: pb.ListToolsRequest) -> pb.ListToolsResponse:
    allowed = (rpc for rpc in catalog().values() if rpc.listed and not decide.rpc(call.grant, rpc))
    if not has_ipython():
        allowed = (rpc for rpc in allowed if rpc.service != "code")
    rpcs = list(allowed)
    names = [rpc.name for rpc in rpcs]
    obstacles = call.get(Availability).obstacles(names) if request.check else {}
    return pb.ListToolsResponse(
        tools=(
            pb.ToolInfo(
                name=rpc.name,
                description=rpc.description,
                effect=rpc.effect,
                rights=rpc.rights,
                rpc=rpc.path,
                unavailable=obstacles.get(rpc.name, ""),
            )
            for rpc in rpcs
        ),
        checked=request.check,
    )
