from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from typing import Any, Self, TypeVar

from google.protobuf.message import Message

from oxios._shared.catalog import catalog
from oxios.errors import InvalidRequest
from oxios.v1 import files_pb2 as pb
from oxios.v1.options_pb2 import RIGHT_WRITE
from oxios_sandbox.files.stop import Stop, checking
from oxios_sandbox.files.tools import TOOLS, Fields
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains.files import pictures, worker
from oxios_server.domains.files.ripgrep import sandboxed_ripgrep
from oxios_server.runtime.context import Runtime
from oxios_server.runtime.disk.room import Room
from oxios_server.runtime.helpers import Helpers
from oxios_server.runtime.quota import Quota
from oxios_server.runtime.runner import Runner
from oxios_server.runtime.tally import counting

M = TypeVar("M", bound=Message)
_LISTS = frozenset({"matches", "entries"})


class _Watches(Quota):
    @classmethod
    def open(cls, core: Core) -> Self:
        # Linux allows a user 128 in all, and editors need some.
        return cls("watches", per_tree=16, in_all=64)


class Handlers:
    def __init__(self, call: Call, watches: Quota, stopped: Stop) -> None:
        self._call = call
        self._watches = watches
        self._stopped = stopped

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(
            call, core.part(_Watches), core.part(Runtime).scheduler.arrivals.stop_for(call.work)
        )

    def read(self, request: pb.ReadRequest) -> pb.ReadResponse:
        return self._once("read", request, pb.ReadResponse)

    def write(self, request: pb.WriteRequest) -> pb.WriteResponse:
        return self._once("write", request, pb.WriteResponse)

    def edit(self, request: pb.EditRequest) -> pb.EditResponse:
        edits = [(each.old, each.new) for each in request.edits]
        return self._once("edit", request, pb.EditResponse, edits=edits)

    def grep(self, request: pb.GrepRequest) -> pb.GrepResponse:
        run = None if request.sandbox_id else sandboxed_ripgrep(self._call.get(Runner))
        return self._once("grep", request, pb.GrepResponse, globs=[*request.globs], run=run)

    def find(self, request: pb.FindRequest) -> pb.FindResponse:
        return self._once("find", request, pb.FindResponse, globs=[*request.globs])

    def ls(self, request: pb.LsRequest) -> pb.LsResponse:
        return self._once("ls", request, pb.LsResponse)

    def stat(self, request: pb.StatRequest) -> pb.StatResponse:
        return self._once("stat", request, pb.StatResponse)

    def mkdir(self, request: pb.MkdirRequest) -> pb.MkdirResponse:
        return self._once("mkdir", request, pb.MkdirResponse)

    def move(self, request: pb.MoveRequest) -> pb.MoveResponse:
        return self._once("move", request, pb.MoveResponse)

    def remove(self, request: pb.RemoveRequest) -> pb.RemoveResponse:
        return self._once("remove", request, pb.RemoveResponse)

    def watch(self, request: pb.WatchRequest) -> Iterator[pb.WatchResponse]:
        give_back = self._watches.take(self._call.caller)
        try:
            yield from self._stream("watch", request, pb.WatchResponse)
        finally:
            give_back()

    def upload(self, requests: Iterator[pb.UploadRequest]) -> pb.UploadResponse:
        start = next(requests).start
        with counting(self._call.account, "uploaded_bytes") as counted:
            chunks = map(counted, _chunks(requests))
            return self._once("upload", start, pb.UploadResponse, chunks=chunks)

    def download(self, request: pb.DownloadRequest) -> Iterator[pb.DownloadResponse]:
        replies = self._stream("download", request, pb.DownloadResponse)
        with counting(self._call.account, "downloaded_bytes") as counted, closing(replies):
            for reply in replies:
                counted(reply.data)
                yield reply

    def picture(self, request: pb.PictureRequest) -> pb.PictureResponse:
        if bool(request.path) == bool(request.data):
            raise InvalidRequest("give either path or data")
        helpers = self._call.get(Helpers)
        if request.data:
            return pictures.fitted([request.data], helpers)
        with closing(self._stream("download", request, pb.DownloadResponse)) as replies:
            return pictures.fitted((reply.data for reply in replies), helpers)

    def _once(self, tool: str, request: Message, reply: type[M], **more: Any) -> M:
        with closing(self._stream(tool, request, reply, **more)) as replies:
            found = [*islice(replies, 2)]
        if len(found) != 1:
            raise worker.malformed()
        return found[0]

    def _stream(
        self, tool: str, request: Message, reply: type[M], **more: Any
    ) -> Generator[M, None, None]:
        call = self._call
        fields = {field.name: value for field, value in request.ListFields()} | more
        user = fields.pop("user", "")
        writes = RIGHT_WRITE in catalog()[f"files.{tool}"].rights
        if writes and call.grant.volume:
            # So that the volume is measured again, even if nothing asks for room.
            call.get(Room)
        if not fields.pop("sandbox_id", ""):
            if user:
                raise InvalidRequest("user needs sandbox_id")
            files = call.files
            if writes and call.grant.record_changes:
                from oxios_server.runtime.changes.direct import RecordedFiles

                files = call.get(RecordedFiles)
            for each in TOOLS[tool](files, stopped=self._stopped, **fields):
                yield _built(reply, each, self._stopped)
            return
        with closing(worker.run(call, user, tool, fields, writes=writes)) as replies:
            for each in replies:
                try:
                    message = reply(**each)
                except (TypeError, ValueError):
                    raise worker.malformed() from None
                yield message


def _built(reply: type[M], fields: Fields, stopped: Stop) -> M:
    """No other thread runs while protobuf converts a list, so a long one goes in steps."""
    message = reply(**{name: fields[name] for name in fields if name not in _LISTS})
    for name in fields.keys() & _LISTS:
        add = getattr(message, name).add
        for each in checking(fields[name], stopped):
            add(**each)
    return message


def _chunks(requests: Iterator[pb.UploadRequest]) -> Iterator[bytes]:
    for request in requests:
        if request.finish:
            return
        if not request.HasField("data"):
            raise InvalidRequest("after start comes data or finish")
        yield request.data
    raise InvalidRequest("the upload ended without its finish, so nothing was stored")
