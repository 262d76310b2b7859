"""The helper that reads an image's source. It describes the image, then gets each layer asked for.

It has the network for a registry, or else the one file or layout. It unpacks no layer.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from oxios.errors import InvalidRequest
from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message
from oxios_server.domains.images.helper.files import Files
from oxios_server.domains.images.helper.writing import CHUNK, Room, explained


@explained
def serve(request: Message, caller: Caller) -> None:
    source: Files | Registry
    room = Room(request)
    if "path" in request:
        source = Files(request["path"], request["tag"], request["folder"], room)
    else:
        from oxios_server.domains.images.helper.registry import Registry

        source = Registry(**request["registry"])
    caller.send(image := source.describe())
    while asked := caller.receive()[0]:
        layer = image["layers"][asked["layer"]]
        _store(source.chunks(layer["blob"]), layer, asked["path"], room, caller)
        caller.send({"stored": True})


def _store(chunks: Iterable[bytes], layer: Message, path: str, room: Room, caller: Caller) -> None:
    digest, done, told = hashlib.sha256(), 0, 0
    with open(path, "xb") as file:
        for data in chunks:
            if (done := done + len(data)) > layer["size"]:
                break
            room.take(len(data))
            digest.update(data)
            file.write(data)
            if done >= told + 4 * CHUNK:
                caller.send({"done": (told := done)})
    if done != layer["size"]:
        raise InvalidRequest(f"it does not have the {layer['size']} bytes that its manifest says")
    # What has only a path is checked by its diff id.
    if layer["blob"].startswith("sha256:") and layer["blob"][7:] != digest.hexdigest():
        raise InvalidRequest(f"its digest is sha256:{digest.hexdigest()}, and not {layer['blob']}")
