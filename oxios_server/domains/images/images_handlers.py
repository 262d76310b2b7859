from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from oxios.errors import InvalidRequest
from oxios.v1 import images_pb2 as pb
from oxios_sandbox.wire import Message
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.home import Home
from oxios_server.domains.images import catalog, config, names
from oxios_server.domains.images.importing import Import
from oxios_server.runtime.helpers import Helpers
from oxios_server.runtime.layers import LayerStore

_MAX_TEXT = 16 << 10


@dataclass(frozen=True)
class Handlers:
    _store: LayerStore
    _home: Home
    _call: Call

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(LayerStore), core.home, call)

    def load(self, request: pb.LoadImageRequest) -> Iterator[pb.LoadImageResponse]:
        names.check_name(request.name)
        source, asked = self._source(request)
        with ExitStack() as held:
            job = Import(self._store, self._call.get(Helpers), held)
            for progress in job.run(request.name, source, asked):
                if digest := progress.image.digest:
                    facts = {"name": request.name, "source": source, "digest": digest}
                    self._call.account.record("image.import", **facts)
                yield progress

    def list_(self, request: pb.ListImagesRequest) -> pb.ListImagesResponse:
        caller = self._call.caller
        held = (each for each in self._store.images() if not catalog.refusal(caller, each.image))
        return pb.ListImagesResponse(images=map(catalog.info, held))

    def remove(self, request: pb.RemoveImageRequest) -> pb.RemoveImageResponse:
        catalog.remove(self._store, self._call.caller, request.name)
        return pb.RemoveImageResponse()

    def _source(self, request: pb.LoadImageRequest) -> tuple[str, Message]:
        """What to call it, and what its helper is told."""
        if request.ByteSize() > _MAX_TEXT:
            raise InvalidRequest("the source and its credentials are over 16 KiB")
        if request.source.startswith("/") and "\0" not in request.source:
            return request.source, {"path": os.path.realpath(request.source), "tag": request.tag}
        if request.tag:
            raise InvalidRequest("a tag chooses among a file's images; a reference has its own")
        found = names.reference(request.source, config.check(self._home).registry)
        login = {"username": request.username, "password": request.password}
        return str(found), {"registry": {**found._asdict(), **login}}
