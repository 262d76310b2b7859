"""The file tools, run inside a sandbox by a fork of its init."""

from __future__ import annotations

from oxios_sandbox.wire import Message


def prepare() -> None:
    """In the launcher. Nothing can be imported after the fork."""


def work(request: Message, fds: list[int]) -> int:
    raise NotImplementedError
