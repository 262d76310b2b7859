"""Moves a command's embedded kernel into a process of its own, outside the shell's job.

A job can be stopped at any moment. A kernel that stopped with it would watch no limit and hear of
no revocation, while its guests ran on. It also keeps the root key out of a command that parses what
an MCP host or a model says.
"""

from __future__ import annotations

import os
import pickle
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import NoReturn, TypeVar

import oxios
from oxios_sandbox.errors import SandboxError
from oxios_server.cli import sessions

T = TypeVar("T")
Open = Callable[[], AbstractContextManager[T]]


@contextmanager
def session(open_kernel: Open[oxios.Kernel]) -> Iterator[oxios.Kernel]:
    if sessions.has_token():
        with open_kernel() as kernel:
            yield kernel
        return
    with entered(partial(_way_to, open_kernel)) as way, oxios.connect(*way) as kernel:
        yield kernel


@contextmanager
def _way_to(open_kernel: Open[oxios.Kernel]) -> Iterator[tuple[str, str]]:
    with open_kernel() as kernel:
        yield kernel.address, kernel.token.reveal()


@contextmanager
def entered(context: Open[T]) -> Iterator[T]:
    """Has another process stay inside `context`, and gives a copy of its value.

    Forks, to save importing everything twice, so call it before any thread or channel exists.
    """
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        ours.close()
        _serve(context, theirs)
    theirs.close()
    try:
        with ours, ours.makefile("rb") as heard:
            try:
                answer = pickle.load(heard)
            except EOFError:
                raise oxios.Unavailable("the embedded kernel did not start") from None
            if isinstance(answer, Exception):
                raise answer
            yield answer
    finally:
        with suppress(ChildProcessError):
            os.waitpid(child, 0)


def _serve(context: Open[object], parent: socket.socket) -> NoReturn:
    """Serves until the parent closes the socket, or dies."""
    try:
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, 1)
        try:
            with context() as value:
                # Not sooner, since a policy can come from standard input.
                os.dup2(nothing, 0)
                parent.sendall(pickle.dumps(value))
                parent.recv(1)
        except SandboxError as error:
            parent.sendall(pickle.dumps(SandboxError(str(error), error.remedy)))
        except (oxios.OxiosError, OSError) as error:
            parent.sendall(pickle.dumps(error))
    except ConnectionError:
        pass  # The parent has gone.
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)
