"""Who may give an image a name, and take it away."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict

from oxios.errors import Conflict, NotFound, PermissionDenied
from oxios.v1.images_pb2 import ImageInfo
from oxios_policies import decide
from oxios_server.core.caller import Caller
from oxios_server.core.gate.refusals import denied
from oxios_server.domains.images import limits
from oxios_server.runtime.layer_records import Image
from oxios_server.runtime.layers import LayerStore, image_key


def refusal(caller: Caller, name: str) -> decide.Refusal | None:
    return None if caller.grant.owner else decide.named(caller.grant, "images", name)


def _changeable(store: LayerStore, caller: Caller, name: str) -> Image | None:
    if refused := refusal(caller, name):
        raise denied(refused)
    if (found := store.image(name)) and not caller.reaches(tuple(found.saved_by)):
        raise PermissionDenied(f"cannot replace or remove {name}: this token did not save it")
    return found


def put(store: LayerStore, caller: Caller, image: Image, layers: Mapping[str, str]) -> None:
    """`layers` are the new ones. The caller has pinned the others."""
    with store.disk.locked():
        replaced = _changeable(store, caller, image.image)
        if not replaced and len(store.disk.keys("images")) >= limits.IMAGES:
            raise Conflict(f"there are {limits.IMAGES} images already", remedy="remove some")
        store.disk.add(layers)
        store.disk.write("images", image_key(image.image), asdict(image))


def remove(store: LayerStore, caller: Caller, name: str) -> None:
    store.disk.prepare()
    with store.disk.locked():
        if not _changeable(store, caller, name):
            raise NotFound(f"there is no image {name[:128]!r}")
        store.disk.delete("images", image_key(name))
    store.sweep_soon()


def info(image: Image) -> ImageInfo:
    found = ImageInfo(
        name=image.image, digest=image.digest, size_bytes=image.bytes, layers=len(image.layers)
    )
    found.created.FromMilliseconds(int(image.created * 1000))
    return found
