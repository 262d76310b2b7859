"""Pictures for a model. Only a helper decodes them, and what it says is checked."""

from __future__ import annotations

import base64
from collections.abc import Iterable

from oxios._shared.pictures import MAX_BYTES, type_of
from oxios.errors import InvalidRequest, Unavailable
from oxios.v1.files_pb2 import PictureResponse
from oxios_sandbox.helper import HelperSpec
from oxios_server.runtime.helpers import Helpers

MAX_SOURCE_BYTES = 32 << 20
_SPEC = HelperSpec("pictures", f"{__package__}.picture_helper", message_bytes=2 * MAX_BYTES)
_SECONDS = 60


def fitted(chunks: Iterable[bytes], helpers: Helpers) -> PictureResponse:
    """Empty if it is no picture."""
    source = bytearray()
    for chunk in chunks:
        source += chunk
        if not type_of(bytes(source[:16])):
            return PictureResponse()
        if len(source) > MAX_SOURCE_BYTES:
            raise InvalidRequest(f"a picture can have at most {MAX_SOURCE_BYTES >> 20} MiB")
    found = helpers.ask(_SPEC, "fit", {"data": bytes(source)}, seconds=_SECONDS, sharing="tree")
    try:
        data = base64.b64decode(found["data"])
        return PictureResponse(
            data=data,
            mime_type=type_of(data),
            width=found["width"],
            height=found["height"],
            change=found["change"][:100],
        )
    except (LookupError, TypeError, ValueError):
        raise Unavailable("the helper for pictures broke the protocol") from None
