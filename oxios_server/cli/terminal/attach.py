"""Joins this process's streams, terminal and signals to a command in a sandbox.

To its shell, this process is the command. The main thread takes signals and input, and never waits
on anything else. Another writes the output, which may block for as long as a pager likes.
"""

from __future__ import annotations

import fcntl
import os
import queue
import select
import signal
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from math import inf

import oxios
from oxios._shared.transport import Replies
from oxios.v1 import exec_pb2 as pb
from oxios.v1.exec_pb2 import JobState, RunRequest, RunResponse, StreamRequest, StreamResponse
from oxios_server.cli import sessions
from oxios_server.cli.output import safe
from oxios_server.cli.terminal import console, older, signals, stdin
from oxios_server.cli.terminal.console import Console
from oxios_server.cli.terminal.console import write_all as write_all
from oxios_server.cli.terminal.keyboard import LOOK_SECONDS, Keyboard
from oxios_server.cli.terminal.prompt import Prompt
from oxios_server.cli.terminal.requests import Requests

Write = Callable[[int, bytes], None]
Stream = Callable[[Iterable[StreamRequest]], Replies[StreamResponse]]
# How long a command may ignore a request to terminate.
GRACE_SECONDS = 10.0
# How long a kernel may take to answer a signal, before this process acts without it.
_ANSWER_SECONDS = 1.0
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def open_closed_streams() -> None:
    """Call it first. The next files to be opened would take their numbers."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)


def attached(
    kernel: oxios.Kernel,
    start: RunRequest,
    write: Write = write_all,
    stream: Stream | None = None,
    *,
    apart: bool = False,
    name: str = "",
    prompt: Prompt | None = None,
) -> RunResponse:
    """`stream` is for an rpc other than exec.stream. `apart` keeps stderr out of stdout.
    For `name`, see StreamRequest.

    Only a command of exec.stream whose output is written as it comes gets a terminal.
    """
    if sessions.has_token() and older.lacks_jobs(kernel):
        if name:
            raise oxios.Unenforceable("this kernel cannot forward ports", remedy="upgrade it")
        return older.through_pipes(start, write, stream or kernel.exec.stream)
    with ExitStack() as stack:
        screen = console.find() if write is write_all and stream is None else None
        if screen:
            stack.callback(screen.close)
        job = _described(screen, apart)
        requests = Requests(StreamRequest(start=start, job=job, name=name))
        attachment = _Attachment(requests, job, screen, write)
        if prompt:
            prompt.pause = attachment.paused
            stack.callback(prompt.close)
        stack.enter_context(signals.caught(attachment.waker))
        replies = stack.enter_context((stream or kernel.exec.stream)(requests))
        stack.callback(requests.post, None)
        return attachment.run(replies)


def leave(result: RunResponse, *, as_json: bool) -> int:
    """Ends this process as the command ended, or returns the exit code for that."""
    # To a script, any other signal is the same as its exit code, which programs are promised.
    watched = not as_json and any(map(os.isatty, (0, 1, 2)))
    if result.signal == signal.SIGINT or (result.signal and watched):
        return signals.die(result.signal)
    return result.exit_code


def _described(screen: Console | None, apart: bool) -> pb.ShellJob:
    on_terminal = screen.streams if screen else []
    targets = [pb.TARGET_TERMINAL if fd in on_terminal else pb.TARGET_PIPE for fd in (0, 1, 2)]
    if stdin.is_null():
        targets[0] = pb.TARGET_NULL
    if not apart and 2 not in on_terminal and os.path.samestat(os.fstat(1), os.fstat(2)):
        targets[2] = pb.TARGET_STDOUT
    job = pb.ShellJob(stdin=targets[0], stdout=targets[1], stderr=targets[2])
    if screen:
        job.terminal.CopyFrom(screen.size())
        job.terminal_modes = screen.modes()
    return job


def _tells_when_broken(fd: int) -> bool:
    """On Linux, the writing end of a pipe is readable once it has no reader."""
    writes_only = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
    return sys.platform == "linux" and writes_only and stat.S_ISFIFO(os.fstat(fd).st_mode)


class _Attachment:
    def __init__(self, requests: Requests, job: pb.ShellJob, screen: Console | None, write: Write):
        self._requests, self._write = requests, write
        self._input = stdin.source() if job.stdin == pb.TARGET_PIPE else None
        self._keyboard = screen and Keyboard(screen, requests)
        self._screen = screen
        self._pipes = set(filter(_tells_when_broken, (1, 2))) if write is write_all else set()
        # Carries the number of each signal, and a zero for each of `_chores`.
        self._wake, self.waker = os.pipe()
        os.set_blocking(self.waker, False)
        self._chores: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._outcome: RunResponse | BaseException | None = None
        # None until the command has started.
        self._state: JobState | None = None
        # By signal: the number of the latest request that forwarded it.
        self._forwarded: dict[int, int] = {}
        # By signal: when to act on it here, since the kernel has not answered or the grace is over.
        self._unanswered: dict[int, float] = {}
        self._grace: dict[int, float] = {}
        # False from a stop until SIGCONT. Linux does not stop a job that no shell could continue.
        self._continued = True
        self._resumed_at = -inf
        # The command has stopped, and this process has not.
        self._stopped_alone = False
        # Held while a reply is written out, and while the user is asked something.
        self._writing = threading.Lock()
        self._paused = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For another thread. Meanwhile the command gets no input, and its output waits."""
        with self._writing:
            self._paused = True
            self._wait_for_main_thread()
            try:
                yield
            finally:
                self._paused = False
                self._leave_to_main_thread(self._redraw)

    def _redraw(self) -> None:
        """A full-screen program draws itself again when its size changes."""
        if self._screen and self._screen.passes_keys and (size := self._screen.size()).columns > 1:
            narrower = pb.Terminal(rows=size.rows, columns=size.columns - 1)
            self._requests.post(StreamRequest(resize=narrower))
            threading.Timer(LOOK_SECONDS, os.kill, (os.getpid(), signal.SIGWINCH)).start()

    def run(self, replies: Replies[StreamResponse]) -> RunResponse:
        threading.Thread(target=self._receive, args=(replies,), daemon=True).start()
        while self._outcome is None:
            sources = self._sources()
            pause = self._keyboard.patience() if self._keyboard else LOOK_SECONDS
            for fd in select.select([*sources], [], [], pause)[0]:
                sources[fd]()
            if self._outcome is None:
                self._keep_time()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def _sources(self) -> dict[int, Callable[[], object]]:
        sources: dict[int, Callable[[], object]] = {}
        for fd in self._pipes:
            sources[fd] = partial(self._broken, fd)
        if self._paused:
            return {self._wake: self._woken}
        if self._input and self._input.has_room and not console.in_background(0):
            sources[0] = partial(self._pass_on, self._input)
        if self._keyboard and self._state and self._keyboard.is_listening():
            sources[self._keyboard.fd] = self._keyboard.heard
        # Last, since it can change which of the others should be read.
        sources[self._wake] = self._woken
        return sources

    def _pass_on(self, source: stdin.Input) -> None:
        if (data := source.next()) is not None:
            self._requests.post(
                StreamRequest(stdin=data) if data else StreamRequest(close_stdin=True)
            )

    def _broken(self, fd: int) -> None:
        self._pipes.discard(fd)
        self._requests.post(StreamRequest(close_output=fd))

    def _woken(self) -> None:
        for number in filter(None, os.read(self._wake, 256)):
            self._signalled(number)
        while not self._chores.empty():
            self._chores.get()()

    def _forward(self, number: int) -> None:
        self._forwarded[number] = self._requests.ask(StreamRequest(signal=number))
        if number == signal.SIGCONT:
            self._stopped_alone = False

    def _is_answered(self, number: int) -> bool:
        return (self._state.answered if self._state else 0) >= self._forwarded.get(number, 0)

    def _signalled(self, number: int) -> None:
        screen, now = self._screen, time.monotonic()
        if number == signal.SIGWINCH and screen:
            self._requests.post(StreamRequest(resize=screen.size()))
            return
        if number == signal.SIGTSTP and self._stopped_alone:
            self._suspend(number, stopped=True)
            return
        if number == signal.SIGCONT:
            if screen:
                screen.forget()
            if not self._continued:
                self._continued = True
                return
        elif number == signal.SIGTERM or (number == signal.SIGHUP and screen and screen.is_gone()):
            self._grace.setdefault(number, now + GRACE_SECONDS)
        # An answer can be stuck behind output that nobody reads, or a start that takes long.
        insists = number in _ENDING and not (self._state and self._is_answered(number))
        if insists or number == signal.SIGTSTP:
            self._unanswered.setdefault(number, now + _ANSWER_SECONDS)
        self._forward(number)

    def _keep_time(self) -> None:
        now = time.monotonic()
        for number in [number for number, due in self._unanswered.items() if due <= now]:
            del self._unanswered[number]
            if self._is_answered(number):
                continue
            if number == signal.SIGTSTP:
                self._suspend(number, stopped=False)
            else:
                self._grace[number] = now
        for number in [number for number, due in self._grace.items() if due <= now]:
            self._outcome = RunResponse(outcome=pb.OUTCOME_CANCELLED, exit_code=128 + number)
            if number == signal.SIGINT:
                self._outcome.signal = number
        if self._keyboard and self._state and self._outcome is None and not self._paused:
            self._follow(self._keyboard, self._state)

    def _follow(self, keyboard: Keyboard, state: JobState) -> None:
        """A job in the background that wants its terminal is stopped, as Linux would stop it."""
        keyboard.follow(state)
        if not (state.reading or state.raw_input) or not keyboard.is_out_of_reach():
            return
        # Whoever continued it may have done so to end it.
        if self._grace or time.monotonic() < self._resumed_at + 2 * LOOK_SECONDS:
            return
        if self._continued and keyboard.screen.in_background:
            number = signal.SIGTTOU if state.raw_input else signal.SIGTTIN
            self._suspend(number, stopped=False, whole_job=True)
        elif state.reading:
            self._resumed_at = time.monotonic()
            keyboard.end_of_file()

    def _suspend(self, number: int, *, stopped: bool, whole_job: bool = False) -> None:
        """The kernel is another process, and goes on watching the command's limits."""
        if self._screen:
            self._screen.follow(False, False)
        if not stopped:
            self._forward(signal.SIGSTOP)
            self._requests.flush(_ANSWER_SECONDS)
        if whole_job:
            signals.tell_rest_of_job(number)
        self._continued = False
        signals.stop(number)
        self._resumed_at = time.monotonic()
        self._forwarded.pop(signal.SIGTSTP, None)
        if self._keyboard and self._state:
            # Before a full-screen program draws itself again.
            self._keyboard.follow(self._state)
            self._requests.post(StreamRequest(resize=self._keyboard.screen.size()))
        self._forward(signal.SIGCONT)

    def _note(self, state: JobState) -> None:
        self._state = state
        if self._input:
            self._input.settle(state.stdin_read)
        if self._keyboard:
            self._keyboard.follow(state)
            self._keyboard.answer(state)
        if not (state.stopped_by and self._is_answered(signal.SIGCONT)):
            return
        if signal.SIGTSTP in self._forwarded:
            self._suspend(signal.SIGTSTP, stopped=True)
        # A command that stops itself must not stop a caller that is no part of its job.
        elif (
            (screen := self._screen)
            and screen.is_controlling
            and (screen.has_passed_keys or os.getpgrp() == os.getpid())
        ):
            self._suspend(signal.SIGTSTP, stopped=True, whole_job=True)
        else:
            self._stopped_alone = True

    def _end(self, outcome: RunResponse | Exception) -> None:
        self._outcome = outcome
        if isinstance(outcome, Exception):
            return
        if outcome.signal == signal.SIGINT:
            if self._screen and self._screen.interrupted:
                signals.tell_rest_of_job(signal.SIGINT)
        elif not self._is_answered(signal.SIGINT):
            # It came too late for the command, and must still stop a loop.
            self._outcome = KeyboardInterrupt()

    def _receive(self, replies: Replies[StreamResponse]) -> None:
        """In a thread of its own."""
        outcome: RunResponse | Exception
        try:
            outcome = self._write_out(replies)
        except Exception as error:
            outcome = error
        self._leave_to_main_thread(partial(self._end, outcome))

    def _write_out(self, replies: Replies[StreamResponse]) -> RunResponse:
        modes = (False, False)
        for reply in replies:
            if reply.HasField("result"):
                return reply.result
            with self._writing:
                self._write_one(reply)
                state = reply.state
                if reply.HasField("state") and modes != (
                    modes := (state.raw_input, state.raw_output)
                ):
                    # What comes next may be a prompt for a password.
                    self._wait_for_main_thread()
        raise oxios.Unavailable("the kernel ended the call with no result")

    def _write_one(self, reply: StreamResponse) -> None:
        match reply.WhichOneof("message"):
            case "state":
                self._leave_to_main_thread(partial(self._note, reply.state))
            case "progress":
                write_all(2, f"oxios: {safe(reply.progress)}\n".encode())
            case "terminal" if self._screen:
                self._screen.show(reply.terminal)
            case "stdout" | "stderr":
                fd = 1 if reply.stdout else 2
                try:
                    self._write(fd, reply.stdout or reply.stderr)
                except BrokenPipeError:
                    self._leave_to_main_thread(partial(self._broken, fd))

    def _wait_for_main_thread(self) -> None:
        self._leave_to_main_thread((done := threading.Event()).set)
        done.wait()

    def _leave_to_main_thread(self, chore: Callable[[], object]) -> None:
        self._chores.put(chore)
        with suppress(BlockingIOError):
            os.write(self.waker, b"\0")
