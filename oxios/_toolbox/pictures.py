"""Gets a model the picture in a file, and keeps every picture within what providers take."""

from __future__ import annotations

import struct
from dataclasses import replace
from typing import Any

from oxios._shared.pictures import MAX_BYTES, MAX_SIDE
from oxios._toolbox.results import Image, Result
from oxios.errors import OxiosError
from oxios.v1.files_pb2 import PictureRequest, PictureResponse, ReadResponse


def wanted(request: Any, reply: Any, result: Result) -> list[PictureRequest]:
    """What to ask of files.picture, which decodes in a helper."""
    if isinstance(reply, ReadResponse) and reply.binary:
        return [PictureRequest(path=request.path, sandbox_id=request.sandbox_id, user=request.user)]
    return [PictureRequest(data=image.data) for image in result.images if not _fits(image)]


def _fits(image: Image) -> bool:
    """Only a PNG says so at a fixed place."""
    header = image.data[12:24].ljust(12, b"\0")
    sides = struct.unpack(">II", header[4:]) if header.startswith(b"IHDR") else (0,)
    return (
        image.mime_type == "image/png" and len(image.data) <= MAX_BYTES and max(sides) <= MAX_SIDE
    )


def added(result: Result, asked: PictureRequest, answer: PictureResponse | OxiosError) -> Result:
    if isinstance(answer, OxiosError):
        small = 0 < len(asked.data) <= MAX_BYTES and not asked.data.startswith(b"\x89PNG")
        note = f"\n[a picture is not shown: {answer}]"
        return result if small else _swapped(result, asked.data, None, note)
    if not answer.data:
        return result
    image, size = Image(answer.mime_type, answer.data), f"{answer.width}x{answer.height}"
    if asked.path:
        facts = ", ".join(filter(None, (image.mime_type, size, answer.change, "attached")))
        return replace(result, text=f"[{facts}]", images=(image,))
    note = f"\n[a picture of {size}: {answer.change}]" if answer.change else ""
    return _swapped(result, asked.data, image, note)


def _swapped(result: Result, old: bytes, new: Image | None, note: str) -> Result:
    images = filter(None, (new if each.data == old else each for each in result.images))
    blocks = []
    for block in result.blocks:
        if block.get("data") != old:
            blocks.append(block)
        elif new:
            blocks.append({**block, "data": new.data, "mimeType": new.mime_type})
        else:
            blocks.append({"type": "text", "text": note.strip()})
    return replace(result, text=result.text + note, images=tuple(images), blocks=tuple(blocks))
