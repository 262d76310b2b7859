from __future__ import annotations

from oxios.v1 import agent_pb2 as pb
from oxios_server.delegation import checks
from oxios_server.gate import Call


def spawn(call: Call, request: pb.SpawnAgentRequest) -> pb.SpawnAgentResponse:
    return pb.SpawnAgentResponse(agent=call.agents.spawn(checks.storable(request)))


def list_(call: Call, request: pb.ListAgentsRequest) -> pb.ListAgentsResponse:
    agents, token = call.agents.page(request)
    return pb.ListAgentsResponse(agents=agents, next_page_token=token)


def get(call: Call, request: pb.GetAgentRequest) -> pb.GetAgentResponse:
    return pb.GetAgentResponse(agent=call.agents.wait(request.id, 0))


def wait(call: Call, request: pb.WaitAgentRequest) -> pb.WaitAgentResponse:
    return pb.WaitAgentResponse(agent=call.agents.wait(request.id, checks.wait(request, 300)))


def kill(call: Call, request: pb.KillAgentRequest) -> pb.KillAgentResponse:
    return pb.KillAgentResponse(agent=call.agents.kill(request.id))


def budget(call: Call, request: pb.GetAgentBudgetRequest) -> pb.GetAgentBudgetResponse:
    return pb.GetAgentBudgetResponse(left=call.agents.budget(request.id))
