"""How a long operation learns that its caller is gone. It may also be paused as it asks."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from oxios_sandbox.errors import SandboxError

T = TypeVar("T")
Stop = Callable[[], bool]
_STEP = 256


class Stopped(SandboxError):
    """The call was cancelled, or its authority ended, before it finished."""


def never() -> bool:
    return False


def check(stopped: Stop) -> None:
    if stopped():
        raise Stopped("the call was stopped")


def checking(items: Iterable[T], stopped: Stop) -> Iterator[T]:
    """For a loop that does too little with each item to check every time."""
    rest = iter(items)
    while some := list(islice(rest, _STEP)):
        check(stopped)
        yield from some
