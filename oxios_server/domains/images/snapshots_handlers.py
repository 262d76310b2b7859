from __future__ import annotations

import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from oxios.errors import InvalidRequest, NotFound
from oxios.v1 import snapshots_pb2 as pb
from oxios_policies import decide
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.gate.refusals import denied
from oxios_server.domains.images import catalog, limits, names
from oxios_server.runtime.layer_records import Image, Snapshot
from oxios_server.runtime.layers import LayerStore

_PAGE = 1000


@dataclass(frozen=True)
class Handlers:
    _store: LayerStore
    _caller: Caller

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(LayerStore), call.caller)

    def list_(self, request: pb.ListSnapshotsRequest) -> pb.ListSnapshotsResponse:
        found = [each for each in self._store.snapshots() if each.managed_by(self._caller)]
        found = [each for each in self._store.live(found) if _place(each) > request.page_token]
        page = sorted(found, key=_place)[: min(request.page_size or _PAGE, _PAGE)]
        return pb.ListSnapshotsResponse(
            snapshots=map(_info, page),
            next_page_token=_place(page[-1]) if len(page) < len(found) else "",
        )

    def delete(self, request: pb.DeleteSnapshotRequest) -> pb.DeleteSnapshotResponse:
        self._store.disk.delete("snapshots", self._find(request.id).id)
        self._store.sweep_soon()
        return pb.DeleteSnapshotResponse()

    def save(self, request: pb.SaveSnapshotRequest) -> pb.SaveSnapshotResponse:
        store, caller = self._store, self._caller
        if not (caller.grant.owner or "images:write" in caller.grant.allow):
            held = "this token holds no allow grant for it"
            raise denied(decide.Refusal("save an image", held, "--allow images:write"))
        names.check_name(request.name)
        found = self._find(request.id)
        if not found.image:
            raise InvalidRequest(f"{found.id} has no root to save: its sandbox had no image")
        if len(found.layers) > limits.LAYERS:
            raise InvalidRequest(f"{found.id} has more layers than an image's {limits.LAYERS}")
        with ExitStack() as pinned:
            pinned.callback(store.sweep_soon)
            if not store.disk.pin(found.layers[0], pinned):
                raise NotFound(f"this token has no snapshot {found.id!r}")
            image = Image(
                layers=found.layers,
                image=request.name,
                env=found.env,
                working_dir=found.working_dir,
                ids=found.ids,
                created=time.time(),
                bytes=sum(store.disk.about(layer)["bytes"] for layer in found.layers),
                saved_by=() if caller.grant.owner else caller.ids,
            )
            catalog.put(store, caller, image, {})
        return pb.SaveSnapshotResponse(image=catalog.info(image))

    def _find(self, id: str) -> Snapshot:
        return self._store.snapshot(id, lambda each: each.managed_by(self._caller))


def _place(snapshot: Snapshot) -> str:
    return f"{snapshot.created:020.6f} {snapshot.id}"


def _info(snapshot: Snapshot) -> pb.SnapshotInfo:
    info = pb.SnapshotInfo(
        id=snapshot.id,
        token_id=snapshot.links[-1],
        label=snapshot.label,
        labels=snapshot.labels,
        image=snapshot.image,
        private=snapshot.private,
        size_bytes=snapshot.bytes,
    )
    info.created.FromMilliseconds(int(snapshot.created * 1000))
    return info
