from __future__ import annotations

from oxios.v1 import agent_pb2 as pb
from oxios_server.core.call import Call
from oxios_server.domains import checks
from oxios_server.domains.agents.agents import Agents


def spawn(call: Call, request: pb.SpawnAgentRequest) -> pb.SpawnAgentResponse:
    return pb.SpawnAgentResponse(agent=call.get(Agents).spawn(checks.storable(request)))


def list_(call: Call, request: pb.ListAgentsRequest) -> pb.ListAgentsResponse:
    agents, token = call.get(Agents).page(request)
    return pb.ListAgentsResponse(agents=agents, next_page_token=token)


def get(call: Call, request: pb.GetAgentRequest) -> pb.GetAgentResponse:
    return pb.GetAgentResponse(agent=call.get(Agents).wait(request.id, 0))


def wait(call: Call, request: pb.WaitAgentRequest) -> pb.WaitAgentResponse:
    return pb.WaitAgentResponse(agent=call.get(Agents).wait(request.id, checks.wait(request, 300)))


def kill(call: Call, request: pb.KillAgentRequest) -> pb.KillAgentResponse:
    return pb.KillAgentResponse(agent=call.get(Agents).kill(request.id))


def budget(call: Call, request: pb.GetAgentBudgetRequest) -> pb.GetAgentBudgetResponse:
    return pb.GetAgentBudgetResponse(left=call.get(Agents).budget(request.id))
