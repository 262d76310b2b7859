"""The kernel's errors and outcomes, in the terms that frameworks expect."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from oxios._sandbox.results import Result
from oxios._sandbox.session import Closed
from oxios.errors import Conflict, InvalidToken, NotFound, OxiosError, PermissionDenied


class Ended(Exception):
    """The sandbox or its token ended while a command ran."""


@contextmanager
def translated(gone: Callable[[str], Exception], path: str | None = None) -> Iterator[None]:
    """Raises `gone` if no later call can work, and OSError for a refusal or a file's failure."""
    try:
        yield
    except (Closed, Ended, InvalidToken) as error:
        raise gone(str(error)) from error
    except OxiosError as error:
        if isinstance(error, PermissionDenied):
            raise OSError(errno.EACCES, str(error), path) from error
        if number := getattr(errno, error.errno, 0):
            raise OSError(number, f"{os.strerror(number)} ({error})", path) from error
        ended = isinstance(error, Conflict) and "sandbox has ended" in error.message
        if ended or isinstance(error, NotFound):
            raise gone(str(error)) from error
        raise


def alive(result: Result) -> Result:
    if result.outcome in ("revoked", "expired", "cancelled", "failed"):
        raise Ended(f"the command was {result}" if result.outcome != "failed" else str(result))
    return result


def notes(result: Result) -> str:
    """For the end of stderr: why the kernel ended a command, and what it refused if it failed."""
    lines = [] if result.outcome in ("exited", "signalled") else [str(result)]
    lines += [] if result.ok else [denial.message for denial in result.details.denials]
    return "".join(f"oxios: {line}\n" for line in lines)
