from __future__ import annotations

import re
from collections.abc import Iterator

from oxios.errors import InvalidRequest
from oxios.v1 import files_pb2 as pb
from oxios_sandbox.files import edit as editing
from oxios_sandbox.files import grep as searching
from oxios_sandbox.files import listing
from oxios_sandbox.files import read as reading
from oxios_sandbox.files import write as writing
from oxios_sandbox.files.stop import Stop
from oxios_server.core.call import Call
from oxios_server.domains.files.ripgrep import sandboxed_ripgrep
from oxios_server.runtime.runner import Runner
from oxios_server.runtime.tally import counting


def read(call: Call, request: pb.ReadRequest) -> pb.ReadResponse:
    page = reading.read(
        call.files,
        request.path,
        offset=request.offset,
        limit=request.limit,
        column=request.column,
        max_bytes=request.max_bytes,
        encoding=request.encoding,
        stopped=_stopped(call),
    )
    return pb.ReadResponse(**vars(page), truncated=page.next_offset > 0, binary=not page.encoding)


def write(call: Call, request: pb.WriteRequest) -> pb.WriteResponse:
    done = writing.write(
        call.files,
        request.path,
        request.text,
        append=request.append,
        verbatim=request.verbatim,
        encoding=request.encoding,
        stopped=_stopped(call),
    )
    return pb.WriteResponse(
        size=done.size, created=done.created, in_place=not done.atomic, warning=done.warning
    )


def edit(call: Call, request: pb.EditRequest) -> pb.EditResponse:
    edits = [(each.old, each.new) for each in request.edits]
    done = editing.edit(
        call.files,
        request.path,
        edits,
        dry_run=request.dry_run,
        encoding=request.encoding,
        stopped=_stopped(call),
    )
    return pb.EditResponse(
        diff=done.diff,
        diff_truncated=done.diff_truncated,
        in_place=not done.atomic,
        warning=done.warning,
    )


def grep(call: Call, request: pb.GrepRequest) -> pb.GrepResponse:
    found = searching.grep(
        call.files,
        request.pattern,
        request.path,
        literal=request.literal,
        ignore_case=request.ignore_case,
        context=request.context,
        globs=request.globs,
        include_ignored=request.include_ignored,
        first_only=request.first_only,
        limit=request.limit,
        encoding=request.encoding,
        run=sandboxed_ripgrep(call.get(Runner)),
        stopped=_stopped(call),
    )
    return pb.GrepResponse(
        matches=[pb.Match(**vars(match)) for match in found.matches],
        truncated=found.truncated,
        engine="ripgrep" if found.used_ripgrep else "re2",
        warning=found.warning,
    )


def find(call: Call, request: pb.FindRequest) -> pb.FindResponse:
    found = listing.find(
        call.files,
        request.path,
        globs=request.globs,
        kind=request.kind,
        max_depth=request.max_depth,
        include_ignored=request.include_ignored,
        limit=request.limit,
        stopped=_stopped(call),
    )
    return pb.FindResponse(
        entries=map(_entry, found.entries), truncated=found.truncated, unreadable=found.unreadable
    )


def ls(call: Call, request: pb.LsRequest) -> pb.LsResponse:
    found = listing.ls(
        call.files, request.path, offset=request.offset, limit=request.limit, stopped=_stopped(call)
    )
    return pb.LsResponse(entries=map(_entry, found.entries), truncated=found.truncated)


def upload(call: Call, requests: Iterator[pb.UploadRequest]) -> pb.UploadResponse:
    start = next(requests).start
    if not re.fullmatch("(0?[0-7]{3})?", start.mode):
        raise InvalidRequest("mode must be three octal digits, such as 644")
    with counting(call.account, "uploaded_bytes") as counted:
        done = writing.upload(
            call.files,
            start.path,
            map(counted, _chunks(requests)),
            mode=int(start.mode, 8) if start.mode else None,
            sha256=start.sha256,
            stopped=_stopped(call),
        )
    return pb.UploadResponse(
        size=done.size, created=done.created, in_place=not done.atomic, sha256=done.sha256
    )


def download(call: Call, request: pb.DownloadRequest) -> Iterator[pb.DownloadResponse]:
    with counting(call.account, "downloaded_bytes") as counted:
        for status, data in reading.download(
            call.files, request.path, offset=request.offset, stopped=_stopped(call)
        ):
            mode = listing.octal(status.st_mode)
            yield pb.DownloadResponse(data=counted(data), size=status.st_size, mode=mode)


def _chunks(requests: Iterator[pb.UploadRequest]) -> Iterator[bytes]:
    for request in requests:
        if request.finish:
            return
        if not request.HasField("data"):
            raise InvalidRequest("after start comes data or finish")
        yield request.data
    raise InvalidRequest("the upload ended without its finish, so nothing was stored")


def _entry(entry: listing.Entry) -> pb.FileEntry:
    return pb.FileEntry(**vars(entry))


def _stopped(call: Call) -> Stop:
    return lambda: call.work.stopped is not None
