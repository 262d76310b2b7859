"""The programs that come with oxios. So far that is `python`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oxios_server.programs.library import Program
    from oxios_server.runs.view import Reserved


def programs(reserved: Reserved) -> Mapping[str, Program]:
    return _OnDemand(reserved)


class _OnDemand(Mapping[str, "Program"]):
    """A kernel that is embedded for one command seldom needs them."""

    def __init__(self, reserved: Reserved) -> None:
        self._reserved = reserved

    @cached_property
    def _programs(self) -> dict[str, Program]:
        from oxios_server.programs.bundled import cpython

        return {"python": cpython.program(self._reserved)}

    def __getitem__(self, name: str) -> Program:
        return self._programs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._programs)

    def __len__(self) -> int:
        return len(self._programs)
