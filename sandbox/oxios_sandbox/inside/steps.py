"""Makes a failure name the step that it happened in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class StepFailed(Exception):
    pass


@contextmanager
def step(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StepFailed(f"cannot {name}: {error.strerror}") from None
