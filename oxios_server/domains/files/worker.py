"""Runs a file tool in a sandbox: see inside/file_worker.py. What comes back is a guest's word."""

from __future__ import annotations

import json
import marshal
import re
import signal
import socket
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext, suppress
from typing import Any

from oxios import errors
from oxios_sandbox import frames
from oxios_sandbox.errors import PathRefused
from oxios_sandbox.files.guest import outline
from oxios_sandbox.files.tools import Fields
from oxios_sandbox.process import STDERR, Exit, Outcome, Process
from oxios_sandbox.spec import Command
from oxios_sandbox.wire import readable
from oxios_server.core.call import Call
from oxios_server.domains.exec.sandboxes import Sandboxes
from oxios_server.runtime.metered import Extras, MeteredSandbox
from oxios_server.runtime.runner import Runner

# It gives a sign of life twice a second, unless it is stopped or waits for a disk.
SILENT_SECONDS = 30.0
# To take away a draft, once the call is over.
_GRACE_SECONDS = 1.0
# A page of 2 MiB can take six times that as JSON.
_MAX_FRAME_BYTES = 13 << 20
_MAX_TEXT = 4096
_ERRORS = {
    "BadInput": errors.InvalidRequest,
    "Missing": errors.NotFound,
    "Changed": errors.Conflict,
    "NoSpace": errors.DiskFull,
    "Unenforceable": errors.Unenforceable,
}
_MASKS = {"EROFS": "the sandbox has it read-only", "EBUSY": "the sandbox has a mount or mask there"}


def malformed() -> errors.OxiosError:
    return errors.OxiosError("the sandbox's file worker gave a malformed reply")


def run(
    call: Call, user: str, tool: str, fields: Fields, *, writes: bool
) -> Generator[Fields, None, None]:
    """The fields of each reply. Whoever uses them checks their types."""
    box, extras = call.get(Sandboxes).place(call.sandbox_id, Extras(file_tools=True))
    if fresh := box is None:
        box = call.get(Runner).open(extras, persistent=True)
        call.on_end.callback(box.close)
    assert box
    chunks = fields.pop("chunks", iter(()))
    request = marshal.dumps((tool, _outline(box, writes, fresh), fields))
    channel, theirs = socket.socketpair()
    recorded = box.recorded(call.account) if writes else nullcontext()
    with channel, recorded, box.disk.drafting() as set_aside:
        with theirs:
            # The default folder may be gone, and the tools must still be able to make it.
            command = Command((f"files.{tool}",), cwd="/", user=user)
            process = box.sandbox.spawn(command, {"file_tool": True}, [theirs.fileno()])
        channel.settimeout(SILENT_SECONDS)
        lost = False
        try:
            frames.send(channel, b"", request)
            yield from _replies(call, channel, chunks, set_aside)
        except ConnectionError:
            lost = True
        except TimeoutError:
            raise errors.Unavailable(
                f"the sandbox's file worker did nothing for {SILENT_SECONDS:g} s, and was ended",
                remedy="a process there may have stopped it; check what was done, and try again",
            ) from None
        finally:
            exit, said = _end(process, channel)
            if exit.undone or exit.warnings:
                call.account.record("guard", undone=exit.undone, warnings=exit.warnings)
    if writes and exit.outcome is Outcome.OUT_OF_DISK:
        raise errors.DiskFull(exit.message)
    if lost:
        raise _death(box, exit, said)
    if writes and exit.undone:
        raise errors.PermissionDenied("; ".join(exit.undone)[:_MAX_TEXT])


def _outline(box: MeteredSandbox, writes: bool, fresh: bool) -> Fields:
    sandbox = box.sandbox
    # Or a token that may run only some programs could replace one, or the settings that it reads.
    free = box.grant.commands is None
    own = [sandbox.plan.tmp, *[sandbox.plan.home] * free]
    found = outline(sandbox.spec, own, anywhere=free and sandbox.isolation.tier == "full")
    found["cwd"] = sandbox.working_folder(Command(()))
    if fresh:
        # A shared /tmp gives the file tools that folder, and nothing else that a command sees.
        granted = map(sandbox.spec.view.shown, (*sandbox.spec.view.read, *sandbox.spec.view.write))
        found["read"] = [*granted, sandbox.plan.tmp, "/tmp", "/var/tmp"]
    return {**found, "room": box.disk.room()} if writes else {**found, "write": []}


def _replies(
    call: Call, channel: socket.socket, chunks: Iterator[bytes], set_aside: Callable[[int], str]
) -> Iterator[Fields]:
    while True:
        deadline = time.monotonic() + SILENT_SECONDS
        while not readable(channel.fileno(), 0.1):
            call.work.check()
            if time.monotonic() > deadline:
                raise TimeoutError
        call.work.check()
        head, data = frames.receive(channel, _MAX_FRAME_BYTES)
        try:
            message = json.loads(head)
        except (ValueError, RecursionError):
            raise malformed() from None
        match message:
            case {"reply": dict(reply)}:
                yield {**reply, "data": data} if data else reply
            case {"more": True}:
                chunk = next(chunks, None)
                frames.send(channel, b"last" * (chunk is None), chunk or b"")
            case {"room": int(size)} if size > 0:
                frames.send(channel, b"", set_aside(size).encode())
            case {"done": True}:
                return
            case {"error": dict(facts)}:
                raise _error(facts)
            case _ if message != {}:
                raise malformed()


def _error(facts: dict[str, Any]) -> Exception:
    kind, message, remedy, errno, path = (
        str(facts.get(name, ""))[:_MAX_TEXT]
        for name in ("kind", "message", "remedy", "errno", "path")
    )
    if kind == "PathRefused":
        write, masked = bool(facts.get("write")), bool(facts.get("masked"))
        return PathRefused(message, path, write=write, masked=masked)
    if errno in _MASKS:
        return errors.PermissionDenied(f"{message}: {_MASKS[errno]}", errno=errno)
    if kind == "NoSpace":
        remedy += "; /tmp and the home share the sandbox's scratch limit"
    errno = errno if re.fullmatch("E[A-Z0-9]{1,16}", errno) else ""
    return _ERRORS.get(kind, errors.OxiosError)(message, remedy=remedy, errno=errno)


def _end(process: Process, channel: socket.socket) -> tuple[Exit, str]:
    """How it ended, and its last words. The masks and the git guard have been seen to by then."""
    deadline = time.monotonic() + _GRACE_SECONDS
    with suppress(OSError):
        channel.shutdown(socket.SHUT_WR)
        while (left := deadline - time.monotonic()) > 0 and readable(channel.fileno(), left):
            if not channel.recv(1 << 20):
                break
    process.signal(signal.SIGKILL)
    said = b""
    for stream, data in process.output():
        said = (said + data * (stream == STDERR))[-_MAX_TEXT:]
    return process.wait(), said.decode(errors="replace").removeprefix("oxios: ").strip()


def _death(box: MeteredSandbox, exit: Exit, said: str) -> errors.OxiosError:
    if box.sandbox.cause:
        message = f"the sandbox has ended: {box.sandbox.cause[1]}"
        return errors.Conflict(message, remedy="create another")
    # It could not become the user.
    if exit.exit_code == 126:
        return errors.InvalidRequest(said or exit.message)
    return errors.Unavailable(
        f"the sandbox's file worker ended early: {exit.message or said}",
        remedy="check what was done, and try again",
    )
