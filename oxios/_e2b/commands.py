"""Commands and terminals, as the kernel's background processes."""

from __future__ import annotations

import base64
import re
import signal
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from pydantic import Base64Bytes, Field

from oxios._e2b import connect, guest, lifecycle, limits
from oxios._e2b.failures import Failure
from oxios._e2b.http import Body, Json
from oxios._e2b.sessions import Actor
from oxios.errors import NotFound
from oxios.v1 import exec_pb2 as pb

# The first line of each command's output. A terminal adds the carriage return.
_PID = re.compile(rb"([0-9]{1,9})(\r?)\n")
_PID_BYTES = 11
_THE_END = 1 << 62
_PING: Json = {"event": {"keepalive": {}}}
_BY_ITSELF = (pb.OUTCOME_EXITED, pb.OUTCOME_SIGNALLED, pb.OUTCOME_NOT_STARTED)


class _Config(Body):
    cmd: str = ""
    args: list[str] = Field(default_factory=list)
    envs: dict[str, str] = Field(default_factory=dict)
    cwd: str | None = None


class _Size(Body):
    rows: int = Field(default=0, ge=0, lt=1 << 16)
    cols: int = Field(default=0, ge=0, lt=1 << 16)


class _Pty(Body):
    size: _Size = _Size()

    def terminal(self) -> pb.Terminal:
        return pb.Terminal(rows=self.size.rows, columns=self.size.cols)


class _Start(Body):
    process: _Config
    pty: _Pty | None = None
    tag: str | None = Field(None, max_length=256)
    stdin: bool = True


class _Selector(Body):
    pid: int | None = None
    tag: str | None = None


class _Selected(Body):
    process: _Selector


class _Update(_Selected):
    pty: _Pty | None = None


class _Signal(_Selected):
    signal: Literal["SIGNAL_SIGKILL", "SIGNAL_SIGTERM", 9, 15]


class _Input(Body):
    stdin: Base64Bytes = b""
    pty: Base64Bytes = b""


class _Data(Body):
    input: _Input = _Input()


class _SentInput(_Selected, _Data):
    pass


class _InputEvent(Body):
    start: _Selected | None = None
    data: _Data | None = None
    keepalive: Body | None = None


@dataclass(frozen=True)
class Command:
    # The kernel's.
    id: str
    pid: int
    terminal: bool
    config: _Config
    tag: str | None = None


def _event(**event: Json) -> Json:
    return {"event": event}


async def start(actor: Actor, asked: _Start, seconds: float) -> AsyncGenerator[Json]:
    config, processes = asked.process, actor.kernel.processes
    if len(actor.session.commands) >= 2 * limits.REQUESTS_PER_TREE:
        await _running(actor)
    started = await processes.start(
        argv=guest.wrapped([config.cmd, *config.args], stdin=asked.stdin or bool(asked.pty)),
        cwd=actor.path(config.cwd or ""),
        env=actor.env | config.envs,
        timeout_seconds=min(seconds, lifecycle.time_limit(actor.kernel)),
        terminal=asked.pty.terminal() if asked.pty else None,
        sandbox_id=actor.box,
        user=actor.user,
        paced=True,
    )
    # A shell may first complain of something, such as its locale.
    early, command = b"", None
    async with processes.attach(id=started.id) as pages:
        async for page in pages:
            out, err = page.stdout, early + page.stderr
            if not command and (said := _PID.match(out)):
                command = Command(started.id, int(said[1]), bool(asked.pty), config, asked.tag)
                actor.session.commands[command.pid] = command
                yield _event(start={"pid": command.pid})
                out = out[said.end() :]
            elif not command:
                early = (err + out)[-4096:]
                if page.HasField("result"):
                    await actor.session.check_running()
                    raise _not_started(page.result, early.decode(errors="replace"))
                continue
            early = b""
            for event in _output(command, out, err, page.lost_bytes):
                yield event
            if page.HasField("result"):
                yield await _end(actor, command, page.result)


def _not_started(result: pb.RunResponse, said: str) -> Failure:
    if result.outcome == pb.OUTCOME_TIMED_OUT:
        return connect.timed_out()
    if "there is no user" in said:
        return Failure(401, f"invalid username: {said.strip()}")
    return Failure(400, f"cannot start the command: {result.message or said.strip()}")


async def attach(actor: Actor, asked: _Selected, seconds: float) -> AsyncGenerator[Json]:
    """As with E2B, only what it writes from now on."""
    command, offset = await _live(actor, asked.process)
    yield _event(start={"pid": command.pid})
    async with actor.kernel.processes.attach(id=command.id, offset=offset) as pages:
        async for page in pages:
            for event in _output(command, page.stdout, page.stderr, page.lost_bytes):
                yield event
            if page.HasField("result"):
                yield await _end(actor, command, page.result)


def _output(command: Command, out: bytes, err: bytes, lost: int) -> list[Json]:
    if lost:
        raise Failure(422, f"{lost} bytes of the command's output were not read in time")
    streams = (("pty" if command.terminal else "stdout", out), ("stderr", err))
    return [_event(data={name: base64.b64encode(data).decode()}) for name, data in streams if data]


async def _end(actor: Actor, command: Command, result: pb.RunResponse) -> Json:
    actor.session.commands.pop(command.pid, None)
    if result.outcome not in (*_BY_ITSELF, pb.OUTCOME_OUT_OF_MEMORY, pb.OUTCOME_OUT_OF_CPU):
        await actor.session.check_running()
    if result.outcome == pb.OUTCOME_TIMED_OUT:
        raise connect.timed_out()
    code, status = result.exit_code, result.message or f"exit status {result.exit_code}"
    if result.signal:
        code, status = -1, f"signal: {(signal.strsignal(result.signal) or 'unknown').lower()}"
    end = {"exitCode": code, "exited": result.outcome == pb.OUTCOME_EXITED, "status": status}
    refusals = (denial.message for denial in result.denials)
    return _event(end=end | ({"error": "; ".join([status, *refusals])} if code else {}))


async def _running(actor: Actor) -> list[Command]:
    """Also takes up those that started before the endpoint did."""
    commands, processes = actor.session.commands, actor.kernel.processes
    known = {command.id: command for command in commands.values()}
    for info in (await processes.list()).processes:
        argv = guest.unwrapped(list(info.argv))
        if not (info.running and info.sandbox_id == actor.box and argv):
            continue
        if info.id in known:
            del known[info.id]
            continue
        with suppress(NotFound):
            page = await processes.read(id=info.id, max_bytes=_PID_BYTES)
            if not page.lost_bytes and (said := _PID.match(page.stdout)):
                config = _Config(cmd=argv[0], args=list(argv[1:]))
                commands.setdefault(
                    int(said[1]), Command(info.id, int(said[1]), bool(said[2]), config)
                )
    for ended in known.values():
        commands.pop(ended.pid, None)
    return list(commands.values())


async def _live(actor: Actor, wanted: _Selector) -> tuple[Command, int]:
    """With how much it has written."""
    if not (command := actor.session.commands.get(wanted.pid or 0)):
        fitting = (
            each
            for each in await _running(actor)
            if each.pid == wanted.pid or (wanted.tag and each.tag == wanted.tag)
        )
        command = next(fitting, None)
    if command:
        with suppress(NotFound):
            page = await actor.kernel.processes.read(id=command.id, offset=_THE_END)
            if not page.HasField("result"):
                return command, page.next_offset
    await actor.session.check_running()
    raise Failure(404, f"process {wanted.tag or wanted.pid} not found")


async def list_(actor: Actor, asked: Body) -> Json:
    await actor.session.check_running()
    return {
        "processes": [
            {"pid": each.pid, "config": each.config.model_dump(exclude_none=True)}
            | ({"tag": each.tag} if each.tag else {})
            for each in await _running(actor)
        ]
    }


async def update(actor: Actor, asked: _Update) -> Json:
    command, _ = await _live(actor, asked.process)
    if asked.pty:
        await actor.kernel.processes.resize(id=command.id, terminal=asked.pty.terminal())
    return {}


async def send_signal(actor: Actor, asked: _Signal) -> Json:
    command, _ = await _live(actor, asked.process)
    kills = asked.signal in ("SIGNAL_SIGKILL", 9)
    await actor.kernel.processes.signal(id=command.id, signal=9 if kills else 15)
    if kills:
        # So that the next listing is without it.
        await actor.kernel.processes.wait(id=command.id, timeout_seconds=2)
    return {}


async def _write(actor: Actor, command: Command, given: _Input) -> None:
    if given.stdin if command.terminal else given.pty:
        raise Failure(
            400, f"process {command.pid} has {'a' if command.terminal else 'no'} terminal"
        )
    data = given.stdin + given.pty
    await actor.kernel.processes.write(id=command.id, stdin=data, deadline=limits.STALL_SECONDS)


async def send_input(actor: Actor, asked: _SentInput) -> Json:
    await _write(actor, (await _live(actor, asked.process))[0], asked.input)
    return {}


async def stream_input(actor: Actor, events: AsyncIterator[_InputEvent]) -> None:
    command = None
    async for event in events:
        if event.start:
            command, _ = await _live(actor, event.start.process)
        elif not command:
            raise Failure(400, "a stream of input must first name its process")
        elif event.data:
            await _write(actor, command, event.data.input)


async def close_stdin(actor: Actor, asked: _Selected) -> Json:
    command, _ = await _live(actor, asked.process)
    if command.terminal:
        raise Failure(400, "a terminal's input cannot be closed; send it Ctrl-D")
    await actor.kernel.processes.write(id=command.id, close=True)
    return {}


ROUTES = {
    "POST /process.Process/Start": connect.server_stream(_Start, start, _PING),
    "POST /process.Process/Connect": connect.server_stream(_Selected, attach, _PING),
    "POST /process.Process/List": connect.unary(Body, list_),
    "POST /process.Process/Update": connect.unary(_Update, update),
    "POST /process.Process/SendSignal": connect.unary(_Signal, send_signal),
    "POST /process.Process/SendInput": connect.unary(_SentInput, send_input),
    "POST /process.Process/StreamInput": connect.client_stream(_InputEvent, stream_input),
    "POST /process.Process/CloseStdin": connect.unary(_Selected, close_stdin),
}
