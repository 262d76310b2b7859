"""The format of the thresholds of overload, version 1."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from oxios._shared import units
from oxios_server.settings.schema import Table


def _load(value: Any) -> float:
    if type(value) not in (int, float) or not value >= 0:
        raise ValueError(f"{value!r} is not a number from 0 up")
    return float(value)


def _size(value: Any) -> int:
    try:
        return 0 if value == 0 else units.size(value)
    except TypeError as error:
        raise ValueError(str(error)) from None


class Given(Table):
    max_load: Annotated[float, BeforeValidator(_load)] | None = None
    min_memory: Annotated[int, BeforeValidator(_size)] | None = None
    min_disk: Annotated[int, BeforeValidator(_size)] | None = None
    max_sandboxes: Annotated[int, Field(ge=1, le=100_000)] | None = None
    max_sandboxes_per_tree: Annotated[int, Field(ge=1, le=100_000)] | None = None
