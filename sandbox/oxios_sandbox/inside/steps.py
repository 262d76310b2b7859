"""Makes a failure name the step that it happened in."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager

_MOVED = (errno.ELOOP, errno.ENOENT, errno.ENOTDIR, errno.EISDIR)


class StepFailed(Exception):
    def __init__(self, message: str, *, changed: bool = False) -> None:
        super().__init__(message)
        self.reply = {"error": message, "changed": changed}


@contextmanager
def step(name: str, *, on_host: bool = False) -> Iterator[None]:
    """`on_host` is for files that others can move once they are planned for."""
    try:
        yield
    except OSError as error:
        moved = on_host and error.errno in _MOVED
        cause = "it was moved or replaced while the sandbox was being made"
        raise StepFailed(
            f"cannot {name}: {cause if moved else error.strerror}", changed=moved
        ) from None
