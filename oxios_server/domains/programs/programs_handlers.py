from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice

from oxios.errors import InvalidRequest
from oxios.v1 import programs_pb2 as pb
from oxios.v1.exec_pb2 import RunResponse, StreamResponse
from oxios_server.core.call import Call
from oxios_server.domains.programs import needs, reading
from oxios_server.domains.programs.describe import describe
from oxios_server.domains.programs.digest import entries
from oxios_server.domains.programs.programs import Programs
from oxios_server.runtime.capture import captured, output_cap
from oxios_server.runtime.run import Ended
from oxios_server.runtime.runner import unheard
from oxios_server.runtime.streaming import streamed

_DEFAULT_HITS = 5
_MAX_QUERY = 4096
_MAX_FILES = 200


def list_(call: Call, request: pb.ListProgramsRequest) -> pb.ListProgramsResponse:
    found = call.get(Programs).available()
    return pb.ListProgramsResponse(programs=[describe(program, call.grant) for program in found])


def search(call: Call, request: pb.SearchProgramsRequest) -> pb.SearchProgramsResponse:
    if request.limit < 0:
        raise InvalidRequest(f"the limit cannot be {request.limit}")
    found = call.get(Programs).search(request.query[:_MAX_QUERY], request.limit or _DEFAULT_HITS)
    return pb.SearchProgramsResponse(programs=[describe(program, call.grant) for program in found])


def show(call: Call, request: pb.ShowProgramRequest) -> pb.ShowProgramResponse:
    program = call.get(Programs).get(request.name)
    manifest = program.manifest
    if request.file:
        return pb.ShowProgramResponse(text=reading.read_text(program.folder, request.file))
    return pb.ShowProgramResponse(
        program=describe(program, call.grant),
        text=reading.instructions(program.folder),
        capabilities=manifest.link,
        files=[name for name, _ in islice(entries(program.folder), _MAX_FILES)],
        mcp_servers=[server.name for server in manifest.mcp],
        missing_optional=needs.missing_binaries(manifest.host_requirements.optional, call.grant),
    )


def run(call: Call, request: pb.RunProgramRequest) -> RunResponse:
    cap = output_cap(request.max_output_bytes, call.grant)
    try:
        with call.get(Programs).start(request, unheard) as running:
            cap = min(cap, int(running.grant.limits["output_bytes"]))
            return running.finish(captured(running, request.stdin, cap))
    except Ended as ended:
        return ended.result


def stream(call: Call, requests: Iterator[pb.StreamProgramRequest]) -> Iterator[StreamResponse]:
    first = next(requests)
    start, job = first.start, first.job if first.HasField("job") else None
    yield from streamed(partial(call.get(Programs).start, start, job=job), start.stdin, requests)
