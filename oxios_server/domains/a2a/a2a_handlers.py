from __future__ import annotations

from oxios.v1 import a2a_pb2 as pb
from oxios_server.core.call import Call
from oxios_server.domains import checks
from oxios_server.domains.a2a.a2a import A2a


def publish(call: Call, request: pb.PublishCardRequest) -> pb.PublishCardResponse:
    return pb.PublishCardResponse(card=call.get(A2a).publish(checks.storable(request)))


def withdraw(call: Call, request: pb.WithdrawCardRequest) -> pb.WithdrawCardResponse:
    call.get(A2a).withdraw()
    return pb.WithdrawCardResponse()


def query(call: Call, request: pb.QueryCardsRequest) -> pb.QueryCardsResponse:
    cards, token = call.get(A2a).cards(request)
    return pb.QueryCardsResponse(cards=cards, next_page_token=token)


def send(call: Call, request: pb.SendMessageRequest) -> pb.SendMessageResponse:
    return pb.SendMessageResponse(id=call.get(A2a).send(checks.storable(request)))


def receive(call: Call, request: pb.ReceiveMessagesRequest) -> pb.ReceiveMessagesResponse:
    return call.get(A2a).receive(request)


def messages(call: Call, request: pb.ListMessagesRequest) -> pb.ListMessagesResponse:
    found, token = call.get(A2a).messages(request)
    return pb.ListMessagesResponse(messages=found, next_page_token=token)


def delegate(call: Call, request: pb.DelegateTaskRequest) -> pb.DelegateTaskResponse:
    return pb.DelegateTaskResponse(task=call.get(A2a).delegate(checks.storable(request)))


def wait(call: Call, request: pb.WaitTaskRequest) -> pb.WaitTaskResponse:
    return pb.WaitTaskResponse(task=call.get(A2a).wait(request.id, checks.wait(request, 300)))


def complete(call: Call, request: pb.CompleteTaskRequest) -> pb.CompleteTaskResponse:
    return pb.CompleteTaskResponse(state=call.get(A2a).complete(checks.storable(request)).state)


def cancel(call: Call, request: pb.CancelTaskRequest) -> pb.CancelTaskResponse:
    return pb.CancelTaskResponse(state=call.get(A2a).cancel(request.id).state)


def tasks(call: Call, request: pb.ListTasksRequest) -> pb.ListTasksResponse:
    found, token = call.get(A2a).tasks(request)
    return pb.ListTasksResponse(tasks=found, next_page_token=token)
