from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from oxios.v1 import resource_pb2 as pb
from oxios_server.core import pages
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.runtime.context import Runtime
from oxios_server.runtime.load import LoadMonitor, Sample

_CPU_SECONDS = 0.1


@dataclass(frozen=True)
class _Host:
    load: LoadMonitor

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(Runtime).load)


def snapshot(call: Call, request: pb.ResourceSnapshotRequest) -> pb.ResourceSnapshotResponse:
    # The other tools here do without it.
    import psutil

    sample = call.get(_Host).load.sample()
    return pb.ResourceSnapshotResponse(
        sample=_shown(sample),
        cpu_percent=psutil.cpu_percent(_CPU_SECONDS),
        cores=psutil.cpu_count() or 1,
        memory_total_bytes=psutil.virtual_memory().total,
        disk_total_bytes=sample.disk_total,
        kernel_memory_bytes=psutil.Process().memory_info().rss,
    )


def history(call: Call, request: pb.ResourceHistoryRequest) -> pb.ResourceHistoryResponse:
    before = pages.number(request.page_token)
    earlier = [
        s for s in call.get(_Host).load.history() if before is None or s.milliseconds < before
    ]
    samples, token = pages.page(
        lambda limit: earlier[:limit], pages.size(request.page_size), lambda s: s.milliseconds
    )
    return pb.ResourceHistoryResponse(samples=map(_shown, samples), next_page_token=token)


def overloaded(call: Call, request: pb.ResourceOverloadedRequest) -> pb.ResourceOverloadedResponse:
    reasons = call.get(_Host).load.overloads()
    return pb.ResourceOverloadedResponse(overloaded=bool(reasons), reasons=reasons)


def _shown(sample: Sample) -> pb.ResourceSample:
    shown = pb.ResourceSample(
        load=sample.load,
        memory_available_bytes=sample.memory_available,
        disk_free_bytes=sample.disk_free,
        sandboxes=sample.sandboxes,
    )
    shown.time.FromMilliseconds(sample.milliseconds)
    return shown
