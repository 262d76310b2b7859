from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from oxios._shared.scopes import VOLUME_PATH, normal_volume
from oxios.errors import NotFound, PermissionDenied
from oxios.v1 import volumes_pb2 as pb
from oxios_policies import decide
from oxios_policies.patterns import within
from oxios_sandbox import trees
from oxios_sandbox.spec import View
from oxios_sandbox.staging.stage import no_commit
from oxios_server.core import pages
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.gate.refusals import denied
from oxios_server.core.reserved import moved
from oxios_server.domains import checks
from oxios_server.domains.volumes import trash
from oxios_server.runtime.disk import walker
from oxios_server.runtime.disk.guard import DiskWatch
from oxios_server.runtime.disk.usage import Usage


@dataclass(frozen=True)
class Handlers:
    _core: Core
    _call: Call

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        if call.caller.alias:
            # What was lent is files, and not the volumes beneath the lender's.
            raise PermissionDenied("volumes cannot be listed or deleted under an alias")
        return cls(core, call)

    def list_(self, request: pb.ListVolumesRequest) -> pb.ListVolumesResponse:
        top = self._held(request.name) if request.name else self._call.grant.volume or ""
        later = [name for name in self._core.reserved.volumes(top) if name > request.page_token]
        size = pages.size(request.page_size, default=100)
        names, token = pages.page(lambda most: sorted(later)[:most], size, lambda name: name)
        usage, found = self._core.part(Usage), []
        for name in names:
            self._call.work.check()
            found.append(pb.Volume(name=name, used_bytes=usage.walk(usage.volume(name))))
        return pb.ListVolumesResponse(volumes=found, next_page_token=token)

    def delete(self, request: pb.DeleteVolumeRequest) -> pb.DeleteVolumeResponse:
        core, top = self._core, self._held(request.name)
        names = core.reserved.volumes(top) if request.recursive else [top]
        for name in names:
            self._call.work.check()
            self._check_masks(name)
        # A commit that lost its volume would put the originals back in the next of that name.
        with no_commit(str(core.home.path / "stages"), lambda: self._call.work.stopped is not None):
            deleted = [name for name in names if trash.put(core, name)]
        watch = core.part(DiskWatch)
        for guard in watch.guards.copy():
            guard.check_volume()
        for name in deleted:
            watch.usage.walk(watch.usage.volume(name))
        trash.empty(core)
        if not deleted:
            raise NotFound(f"there is no volume {top}")
        return pb.DeleteVolumeResponse(deleted=len(deleted))

    def _held(self, name: str) -> str:
        with checks.invalid("name"):
            name = normal_volume(name)
        if not self._call.grant.owner and (refusal := decide.volume(self._call.grant, name)):
            raise denied(refusal)
        return name

    def _check_masks(self, name: str) -> None:
        """A token must not destroy what it could not have removed file by file."""
        grant, folder = self._call.grant, self._core.reserved.volume_folder(name)
        masks = [m for m in moved((*grant.hide, *grant.protect), folder) if within(m.base, folder)]
        plain = [(mask.base, mask.parts, mask.exceptions) for mask in masks]
        if masks and (found := walker.run(self._core, trees.first_match, folder, plain)) >= 0:
            pattern = View(volume=folder).respelled(str(masks[found]))
            raise PermissionDenied(
                f"cannot delete the volume {name}: this token masks {pattern}, which is in it",
                remedy=f"use a token with no masks in {VOLUME_PATH}, or the owner's credential",
            )
