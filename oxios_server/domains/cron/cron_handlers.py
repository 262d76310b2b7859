from __future__ import annotations

from oxios.v1 import cron_pb2 as pb
from oxios_server.core.call import Call
from oxios_server.domains import checks
from oxios_server.domains.cron.cron import Cron


def add(call: Call, request: pb.AddJobRequest) -> pb.AddJobResponse:
    return pb.AddJobResponse(job=call.get(Cron).add(checks.storable(request)))


def list_(call: Call, request: pb.ListJobsRequest) -> pb.ListJobsResponse:
    jobs, token = call.get(Cron).page(request)
    return pb.ListJobsResponse(jobs=jobs, next_page_token=token)


def remove(call: Call, request: pb.RemoveJobRequest) -> pb.RemoveJobResponse:
    call.get(Cron).remove(request.id)
    return pb.RemoveJobResponse()


def trigger(call: Call, request: pb.TriggerJobRequest) -> pb.TriggerJobResponse:
    return pb.TriggerJobResponse(firing=call.get(Cron).trigger(request))


def history(call: Call, request: pb.ListFiringsRequest) -> pb.ListFiringsResponse:
    firings, token = call.get(Cron).history(request)
    return pb.ListFiringsResponse(firings=firings, next_page_token=token)
