"""Runs in a helper: decodes a picture, and makes it one that every provider of models takes."""

from __future__ import annotations

import base64
import io
import struct
import warnings

from PIL import Image, ImageOps, UnidentifiedImageError

from oxios._shared.pictures import MAX_BYTES, MAX_SIDE
from oxios.errors import InvalidRequest
from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_MAX_PIXELS = 100_000_000
_ORIENTATION = 0x0112


def fit(request: Message, caller: Caller) -> Message:
    Image.MAX_IMAGE_PIXELS = _MAX_PIXELS
    warnings.simplefilter("error", Image.DecompressionBombWarning)
    try:
        return _fit(request["data"])
    except (Image.DecompressionBombError, Image.DecompressionBombWarning, MemoryError):
        raise InvalidRequest(f"the picture has more than {_MAX_PIXELS} pixels") from None
    except UnidentifiedImageError:
        raise InvalidRequest("the picture is damaged") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InvalidRequest(f"the picture is damaged: {error}") from None


def _fit(data: bytes) -> Message:
    source = Image.open(io.BytesIO(data), formats=_FORMATS)
    # A camera's JPEG with a preview in it is an MPO.
    kind, (width, height) = (source.format or "").replace("MPO", "JPEG"), source.size
    animated = kind != "JPEG" and getattr(source, "is_animated", False)
    source.load()
    turned = _is_turned(source)
    changes = ["only its first frame"] * animated
    odd = animated or turned or source.mode == "CMYK"
    if odd or len(data) > MAX_BYTES or max(width, height) > MAX_SIDE:
        picture = _plain(ImageOps.exif_transpose(source) if turned else source)
        width, height = picture.size
        picture.thumbnail((MAX_SIDE, MAX_SIDE))
        if kind == "JPEG" or len(data := _encoded(picture, kind := "PNG")) > MAX_BYTES:
            while len(data := _encoded(_on_white(picture), kind := "JPEG")) > MAX_BYTES:
                picture = picture.reduce(2)
        if picture.size != (width, height):
            changes.append(f"scaled to {picture.width}x{picture.height}")
    return {
        "data": base64.b64encode(data).decode(),
        "width": width,
        "height": height,
        "change": ", ".join(changes),
    }


def _is_turned(picture: Image.Image) -> bool:
    try:
        return bool(picture.getexif().get(_ORIENTATION, 1) != 1)
    except (SyntaxError, struct.error):
        # A viewer shows a picture whose notes it cannot read.
        return False


def _plain(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):
        # Converting would clip 16 bits to 8, and leave it white.
        picture = picture.point(lambda level: level / 256)
    return picture.convert("RGBA" if picture.has_transparency_data else "RGB")


def _on_white(picture: Image.Image) -> Image.Image:
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")


def _encoded(picture: Image.Image, kind: str) -> bytes:
    picture.save(out := io.BytesIO(), kind, quality=85, compress_level=3)
    return out.getvalue()
