"""Work in a forked copy of this process, which need not import everything again."""

from __future__ import annotations

import gc
import os
import pickle
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, NoReturn, TypeVar

import oxios
from oxios_sandbox.errors import SandboxError

T = TypeVar("T")


@contextmanager
def forked(child: Callable[[socket.socket], object]) -> Iterator[Callable[[], Any]]:
    """Gives a function that waits for what `child` passes to `answer`, or raises its error.

    Call it before any thread or channel exists. Leaving closes the socket, and waits for the child.
    """
    ours, theirs = socket.socketpair()
    # A collection would touch, and so copy, every page that the two share.
    gc.freeze()
    if not (pid := os.fork()):
        ours.close()
        _run(child, theirs)
    theirs.close()
    try:
        with ours, ours.makefile("rb") as heard:
            yield partial(_hear, heard)
    finally:
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)


def answer(parent: socket.socket, value: object) -> None:
    parent.sendall(pickle.dumps(value))


@contextmanager
def meanwhile(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Starts `work` on another core, and gives a function that waits for its result."""
    if threading.active_count() > 1:
        # A copy could inherit a lock that another thread holds.
        yield work
        return
    with forked(lambda parent: answer(parent, work())) as result:
        yield result


def _hear(heard: BinaryIO) -> Any:
    try:
        value = pickle.load(heard)
    except EOFError:
        raise oxios.Unavailable("the embedded kernel did not start") from None
    if isinstance(value, Exception):
        raise value
    return value


def _run(child: Callable[[socket.socket], object], parent: socket.socket) -> NoReturn:
    try:
        try:
            child(parent)
        except SandboxError as error:
            answer(parent, SandboxError(str(error), error.remedy))
        except (oxios.OxiosError, OSError) as error:
            answer(parent, error)
    except ConnectionError:
        pass  # The parent has gone.
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)
