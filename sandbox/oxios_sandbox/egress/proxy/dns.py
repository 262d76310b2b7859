"""Answers a guest's DNS queries with stand-in addresses. No query is ever passed on."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import struct
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from oxios_sandbox.egress.addresses import literal, normalize
from oxios_sandbox.egress.rules import MOST_LOOKUPS

_A, _AAAA, _INTERNET = 1, 28, 1
_HEAD = 12
_IS_REPLY, _OPCODE, _WANTS_RECURSION, _HAS_RECURSION = 0x8000, 0x7800, 0x100, 0x80
_NO_SUCH_NAME = 3
# Points at the name in the question.
_THE_SAME_NAME = 0xC000 | _HEAD
_LIFE_SECONDS = 60
# A client asks for both kinds of address, and asks again. That is one look-up, and one refusal.
_SHARED_SECONDS = 1


@dataclass(frozen=True)
class Question:
    # Empty if it is no host's name.
    name: str
    kind: int
    # The packet, up to the question's end.
    asked: bytes


def parse(packet: bytes) -> Question | None:
    """None for anything but a plain query with one question."""
    if len(packet) < _HEAD or packet[4:6] != b"\0\1":
        return None
    if int.from_bytes(packet[2:4]) & (_IS_REPLY | _OPCODE):
        return None
    labels, at = [], _HEAD
    while at < len(packet) and 0 < packet[at] < 64:
        labels.append(packet[at + 1 : (at := at + 1 + packet[at])])
    if len(packet) < at + 5 or packet[at] or int.from_bytes(packet[at + 3 : at + 5]) != _INTERNET:
        return None
    return Question(_name(labels), int.from_bytes(packet[at + 1 : at + 3]), packet[: at + 5])


def _name(labels: list[bytes]) -> str:
    with contextlib.suppress(ValueError):
        name = normalize(b".".join(labels).decode("ascii"))
        if not (literal(name) or any(b"." in label for label in labels)):
            return name
    return ""


def reply(question: Question, address: str | None) -> bytes:
    """None says that there is no such name, and "" that it has no record of that kind."""
    asked, record = question.asked, b""
    if address and question.kind == _A:
        record = struct.pack(">HHHIH", _THE_SAME_NAME, _A, _INTERNET, _LIFE_SECONDS, 4)
        record += socket.inet_aton(address)
    flags = _IS_REPLY | _HAS_RECURSION | int.from_bytes(asked[2:4]) & _WANTS_RECURSION
    flags |= _NO_SUCH_NAME if address is None else 0
    return asked[:2] + struct.pack(">5H", flags, 1, bool(record), 0, 0) + asked[_HEAD:] + record


class Resolver:
    def __init__(self, look_up: Callable[[str], Awaitable[str | None]]) -> None:
        self._look_up = look_up
        self._recent: dict[str, asyncio.Future[str | None]] = {}
        self._turns = asyncio.Semaphore(MOST_LOOKUPS)
        self._waiting = 0
        self._socket: socket.socket | None = None

    def take(self, packet: bytes, sender: tuple[str, int], fd: int) -> None:
        """`fd` is the socket that the packet came in on, which is the same for each."""
        if self._socket:
            socket.close(fd)
        else:
            self._socket = socket.socket(fileno=fd)
        # In a flood some are dropped, as any server would, and the client asks again.
        if not (question := parse(packet)) or self._waiting >= 16 * MOST_LOOKUPS:
            return
        if not question.name or question.kind not in (_A, _AAAA):
            self._send(reply(question, "" if question.name else None), sender)
            return

        def answer(found: asyncio.Future[str | None]) -> None:
            self._waiting -= 1
            if not (found.cancelled() or found.exception()):
                self._send(reply(question, found.result()), sender)

        if question.name not in self._recent:
            self._recent[question.name] = asyncio.create_task(self._find(question.name))
        self._waiting += 1
        self._recent[question.name].add_done_callback(answer)

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    async def _find(self, name: str) -> str | None:
        try:
            async with self._turns:
                return await self._look_up(name)
        finally:
            asyncio.get_running_loop().call_later(_SHARED_SECONDS, self._recent.pop, name)

    def _send(self, packet: bytes, to: tuple[str, int]) -> None:
        with contextlib.suppress(OSError):
            if self._socket:
                self._socket.sendto(packet, socket.MSG_DONTWAIT, to)
