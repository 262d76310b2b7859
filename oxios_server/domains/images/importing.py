"""Imports an image: one helper reads the source, and another unpacks each layer that is new."""

from __future__ import annotations

import hashlib
import os
import posixpath
import stat
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack

from oxios._shared.units import show_size
from oxios.errors import InvalidRequest, NotFound
from oxios.v1.images_pb2 import LoadImageResponse as Progress
from oxios_sandbox.helper import HelperSpec
from oxios_sandbox.wire import Message
from oxios_server.domains.images import catalog, limits, replies
from oxios_server.domains.images.replies import Described, Layer, Made, Step, checked
from oxios_server.runtime.helper_channel import Channel, HelperFailed
from oxios_server.runtime.helpers import Helpers
from oxios_server.runtime.layer_records import Image, id_map
from oxios_server.runtime.layers import LayerStore

_SOURCE, _UNPACK = f"{__package__}.helper.source", f"{__package__}.helper.unpack"


def readable(path: str) -> tuple[str, ...]:
    """What of a source the helper needs."""
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError) as error:
        raise NotFound(f"cannot read {path[:512]}: {getattr(error, 'strerror', error)}") from None
    if stat.S_ISREG(mode):
        return (path,)
    index, blobs = parts = (f"{path}/index.json", f"{path}/blobs")
    if os.path.isfile(index) and os.path.isdir(blobs) and not any(map(os.path.islink, parts)):
        return parts
    raise InvalidRequest(
        f"{path} is neither a regular file nor an OCI layout, with index.json and blobs",
        remedy="to import a root, make a tar of it",
    )


class Import:
    """Nothing enters the store before the whole image is ready."""

    def __init__(self, store: LayerStore, helpers: Helpers, held: ExitStack) -> None:
        self._store, self._helpers, self._held = store, helpers, held
        # For what it replaces, and for layers that only its pins have kept.
        held.callback(store.sweep_soon)
        self._folder = held.enter_context(store.scratch())
        self._ids = id_map()
        # The topmost first.
        self._layers: list[str] = []
        self._made: list[Made] = []
        self._new: dict[str, str] = {}

    def run(self, name: str, source: str, request: Message) -> Iterator[Progress]:
        os.mkdir(inbox := f"{self._folder}/inbox")
        path = request.get("path")
        spec = HelperSpec(
            "reading an image",
            _SOURCE,
            read=readable(path) if path else (),
            write=(inbox,),
            network=not path,
        )
        request = {**request, "folder": inbox, "min_disk": self._store.min_disk()}
        with self._helpers.call(spec, "serve", request) as channel:
            with replies.about(f"import {source}"), channel.deadline(limits.SECONDS):
                described = _within_limits(checked(Described, channel.receive()))
            for number, layer in enumerate(described.layers):
                with replies.about(f"import layer {number + 1} of {source}"):
                    for step, done in self._add(channel, number, layer):
                        yield Progress(
                            layer=number + 1,
                            layers=len(described.layers),
                            step=step,
                            done_bytes=done,
                            total_bytes=layer.size,
                        )
        folder = described.working_dir
        image = Image(
            layers=self._layers,
            image=name,
            env=described.env,
            working_dir=folder and posixpath.normpath(f"/{folder.lstrip('/')}"),
            ids=self._ids if any(made.owners for made in self._made) else None,
            created=time.time(),
            bytes=sum(made.bytes for made in self._made),
            digest=described.digest,
        )
        self._helpers.work.check()
        catalog.put(self._store, self._helpers.work.caller, image, self._new)
        self._held.close()
        yield Progress(image=catalog.info(image))

    def _add(self, source: Channel, number: int, layer: Layer) -> Iterator[tuple[str, int]]:
        disk = self._store.disk
        # What a layer unpacks to depends on those beneath it, and on the ids.
        chain = f"{self._layers[:1]} {layer.diff_id} {self._ids}"
        id = hashlib.sha256(chain.encode()).hexdigest()[:32]
        if not self._new and disk.pin(id, self._held):
            made = Made.model_validate(disk.about(id))
            yield "present", layer.size
        else:
            blob, folder = f"{self._folder}/inbox/{number}", f"{self._folder}/{id}"
            yield "fetching", 0
            source.send({"layer": number, "path": blob})
            with source.deadline(limits.SECONDS):
                while not (step := checked(Step, source.receive())).stored:
                    yield "fetching", step.done
            yield "unpacking", 0
            made = yield from self._unpack(blob, folder, layer)
            disk.finish(folder, self._layers, **made.model_dump())
            self._new[id] = folder
            yield "unpacked", layer.size
        self._layers.insert(0, id)
        self._made.append(made)

    def _unpack(
        self, fetched: str, folder: str, layer: Layer
    ) -> Generator[tuple[str, int], None, Made]:
        # Out of the other helper's reach, which could make it a link to anything.
        os.rename(fetched, blob := f"{self._folder}/blob")
        if not stat.S_ISREG(os.lstat(blob).st_mode):
            raise HelperFailed("the helper for reading an image broke the protocol")
        os.mkdir(folder)
        lower = [
            f"{self._new[id]}/root" if id in self._new else self._store.disk.root(id)
            for id in self._layers
        ]
        spec = HelperSpec("unpacking a layer", _UNPACK, (blob, *lower), (folder,), as_root=True)
        request = {
            "blob": blob,
            "diff_id": layer.diff_id,
            "folder": folder,
            "lower": lower,
            "min_disk": self._store.min_disk(),
            "ranged": bool(self._ids),
            "bytes": limits.BYTES - sum(made.unpacked for made in self._made),
            "entries": limits.ENTRIES - sum(made.entries for made in self._made),
        }
        with (
            self._helpers.call(spec, "unpack", request) as channel,
            channel.deadline(limits.SECONDS),
        ):
            for message in channel:
                yield "unpacking", checked(Step, message).done
            made = checked(Made, channel.result())
        os.unlink(blob)
        replies.check_layer(folder)
        return made


def _within_limits(image: Described) -> Described:
    if not 0 < len(image.layers) <= limits.LAYERS:
        raise InvalidRequest(f"it has {len(image.layers)} layers, and not 1 to {limits.LAYERS}")
    if sum(layer.size for layer in image.layers) > limits.BYTES:
        raise InvalidRequest(f"its layers are over {show_size(limits.BYTES)}")
    texts = (image.working_dir, *image.env, *image.env.values())
    if len("".join(texts).encode()) > limits.ENV_BYTES:
        raise InvalidRequest(f"its Env and WorkingDir are over {show_size(limits.ENV_BYTES)}")
    return image
