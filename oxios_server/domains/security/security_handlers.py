from __future__ import annotations

from collections import Counter
from datetime import datetime

from oxios.v1 import security_pb2 as pb
from oxios_server.core import pages
from oxios_server.core.call import Call
from oxios_server.domains import checks
from oxios_server.domains.security.approvals import Approvals
from oxios_server.domains.security.audit_query import AuditQuery


def request(call: Call, request: pb.RequestApprovalRequest) -> pb.RequestApprovalResponse:
    answer = call.get(Approvals).request(checks.storable(request))
    return pb.RequestApprovalResponse(
        id=answer.id,
        state=answer.state,
        alias=answer.alias,
        expires_at=answer.expires_at if answer.alias else None,
        note=answer.note,
    )


def list_(call: Call, request: pb.ListApprovalsRequest) -> pb.ListApprovalsResponse:
    approvals, token = call.get(Approvals).page(request)
    return pb.ListApprovalsResponse(approvals=approvals, next_page_token=token)


def get(call: Call, request: pb.GetApprovalRequest) -> pb.GetApprovalResponse:
    approval, held = call.get(Approvals).get(request.id)
    return pb.GetApprovalResponse(approval=approval, held=held)


def approve(call: Call, request: pb.ApproveRequestRequest) -> pb.ApproveRequestResponse:
    return pb.ApproveRequestResponse(approval=call.get(Approvals).approve(checks.storable(request)))


def deny(call: Call, request: pb.DenyRequestRequest) -> pb.DenyRequestResponse:
    return pb.DenyRequestResponse(approval=call.get(Approvals).deny(checks.storable(request)))


def verify(call: Call, request: pb.VerifyAuditChainRequest) -> pb.VerifyAuditChainResponse:
    problem = call.get(AuditQuery).problem()
    return pb.VerifyAuditChainResponse(ok=not problem, problem=problem)


def query(call: Call, request: pb.QueryAuditRequest) -> pb.QueryAuditResponse:
    size, after = pages.size(request.page_size), pages.number(request.page_token)
    found, token = pages.page(
        lambda limit: call.get(AuditQuery).matching(request.filter, after or 0),
        size,
        lambda each: each[0].sequence,
        lambda each: len(each[0].body),
    )
    page = pb.QueryAuditResponse(next_page_token=token)
    for record, body in found:
        links = body.pop("links")
        event = page.records.add(
            sequence=record.sequence,
            event=body.pop("event"),
            tool=body.pop("tool", ""),
            link=links[-1] if links else "",
        )
        event.time.FromDatetime(datetime.fromisoformat(body.pop("time")))
        del body["version"]
        event.facts.update(body)
    return page


def count(call: Call, request: pb.CountAuditRequest) -> pb.CountAuditResponse:
    events: Counter[str] = Counter()
    tools: Counter[str] = Counter()
    for _, body in call.get(AuditQuery).matching(request.filter, 0):
        events[body["event"]] += 1
        tools[body.get("tool", "")] += 1
    del tools[""]
    return pb.CountAuditResponse(count=events.total(), by_event=events, by_tool=tools)
