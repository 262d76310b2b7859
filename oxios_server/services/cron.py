from __future__ import annotations

from oxios.v1 import cron_pb2 as pb
from oxios_server.delegation import checks
from oxios_server.gate import Call


def add(call: Call, request: pb.AddJobRequest) -> pb.AddJobResponse:
    return pb.AddJobResponse(job=call.cron.add(checks.storable(request)))


def list_(call: Call, request: pb.ListJobsRequest) -> pb.ListJobsResponse:
    jobs, token = call.cron.page(request)
    return pb.ListJobsResponse(jobs=jobs, next_page_token=token)


def remove(call: Call, request: pb.RemoveJobRequest) -> pb.RemoveJobResponse:
    call.cron.remove(request.id)
    return pb.RemoveJobResponse()


def trigger(call: Call, request: pb.TriggerJobRequest) -> pb.TriggerJobResponse:
    return pb.TriggerJobResponse(firing=call.cron.trigger(request))


def history(call: Call, request: pb.ListFiringsRequest) -> pb.ListFiringsResponse:
    firings, token = call.cron.history(request)
    return pb.ListFiringsResponse(firings=firings, next_page_token=token)
