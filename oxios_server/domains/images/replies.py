"""Checks what this domain's helpers say and leave, since any may be in a stranger's hands."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from oxios.errors import InvalidRequest
from oxios_server.runtime.helper_channel import HelperFailed

M = TypeVar("M", bound=BaseModel)
_Count = Annotated[int, Field(ge=0, lt=1 << 63)]
_Digest = Annotated[str, Field(pattern="^sha256:[0-9a-f]{64}$")]
_Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class Layer(BaseModel):
    diff_id: _Digest
    size: _Count


class Described(BaseModel):
    digest: _Digest
    env: dict[Annotated[str, Field(pattern=r"^[^\x00=]+$")], _Text]
    working_dir: _Text
    layers: list[Layer]


class Step(BaseModel):
    done: _Count = 0
    stored: bool = False


class Made(BaseModel):
    """Of a new layer."""

    bytes: _Count
    entries: _Count
    # Whether any file is another's than root's.
    owners: bool
    unpacked: _Count = 0


def checked(model: type[M], value: Any) -> M:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        what = next(iter(error.errors()[0]["loc"]), "description")
        raise InvalidRequest(f"its {what} is not valid") from None


def check_layer(folder: str) -> None:
    """Once its helper has ended. A link here would show a guest whatever it led to."""
    if os.listdir(folder) != ["root"] or not stat.S_ISDIR(os.lstat(f"{folder}/root").st_mode):
        raise HelperFailed("the helper that made a layer broke the protocol")


@contextmanager
def about(action: str) -> Iterator[None]:
    """A helper's refusals speak only of "it"."""
    try:
        yield
    except InvalidRequest as error:
        raise type(error)(f"cannot {action}: {error.message}", remedy=error.remedy) from None
