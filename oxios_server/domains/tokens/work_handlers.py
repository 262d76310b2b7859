from __future__ import annotations

from oxios.v1 import work_pb2 as pb
from oxios_server.core.call import Call
from oxios_server.core.directory import Directory
from oxios_server.core.work_list import MAX_LISTED


def list_(call: Call, request: pb.ListWorkRequest) -> pb.ListWorkResponse:
    answers = call.get(Directory).work()
    heard = [answer for answer in answers if answer.body]
    found = [(item, answer) for answer in heard for item in answer.body["work"]]
    found = sorted(found, key=lambda pair: pair[0]["started"])[:MAX_LISTED]
    reply = pb.ListWorkResponse(
        omitted=sum(answer.body["total"] for answer in heard) - len(found),
        silent=(answer.address or answer.kernel for answer in answers if not answer.body),
    )
    groups: dict[str, pb.TokenWork] = {}
    for item, answer in found:
        if (id := item["token_id"]) not in groups:
            groups[id] = reply.tokens.add(token_id=id)
        groups[id].label = groups[id].label or item["label"]
        fields = {name: item[name] for name in ("tool", "id", "detail", "stopping")}
        shown = groups[id].work.add(**fields, kernel=answer.kernel, address=answer.address)
        shown.started.FromMilliseconds(int(item["started"] * 1000))
    return reply
