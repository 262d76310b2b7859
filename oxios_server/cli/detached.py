"""Moves a command's embedded kernel into a process of its own, outside the shell's job.

A job can be stopped at any moment. A kernel that stopped with it would watch no limit and hear of
no revocation, while its guests ran on. It also keeps the root key out of a command that parses what
an MCP host or a model says.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TypeVar

import oxios
from oxios_server.cli import forking, sessions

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
    with forking.forked(partial(_serve, context)) as value:
        yield value()


def _serve(context: Open[object], parent: socket.socket) -> None:
    """Serves until the parent closes the socket, or dies."""
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 1)
    with context() as value:
        # Not sooner, since a policy can come from standard input.
        os.dup2(nothing, 0)
        forking.answer(parent, value)
        parent.recv(1)
