"""A server in a sandbox. Its input and output pass to and from its helper, counted and unread."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from oxios.v1.exec_pb2 import Denial, RunResponse
from oxios_sandbox.process import STDERR, STDOUT, Outcome
from oxios_server.core import log
from oxios_server.runtime.run import Run

# Each line costs the helper a parse. The count starts again at each request, and after this long.
_MAX_LINES, _LINES_SECONDS = 10_000, 10
_TAIL_BYTES = 400
_EXIT_SECONDS = 1
_CHUNK = 1 << 20


class Stdio:
    def __init__(
        self,
        run: Run,
        helper: socket.socket,
        max_bytes: int,
        fail: Callable[[str | Exception], None],
    ) -> None:
        # How the server ended, once it has.
        self.ending = ""
        self._run = run
        self._helper = helper
        self._max_bytes = max_bytes
        self._fail = fail
        self._unfinished_line = 0
        self._errors = b""
        self.expect(1)
        self._pumping = threading.Thread(target=self._pump, name="oxios-mcp-pump", daemon=True)
        self._feeding = threading.Thread(target=self._feed, name="oxios-mcp-feed", daemon=True)
        self._pumping.start()
        self._feeding.start()

    def expect(self, requests: int) -> None:
        """One more of the `requests` under way is about to go out, so the server may say more."""
        self._allowed = self._max_bytes * requests
        self._bytes = {STDOUT: self._unfinished_line, STDERR: 0}
        self._lines, self._since = 0, time.monotonic()

    @property
    def refused(self) -> int:
        return self._run.refused

    def denials(self, since: int) -> list[Denial]:
        return self._run.denials(since)

    def close(self, *, gently: bool) -> None:
        """Returns once the server is gone."""
        self._helper.shutdown(socket.SHUT_RDWR)
        if gently:
            self._run.process.close_stdin()
            self._pumping.join(_EXIT_SECONDS)
        if self._pumping.is_alive():
            self._run.process.kill(Outcome.CANCELLED, "the gateway stopped it")
        self._pumping.join()
        self._feeding.join()

    def _feed(self) -> None:
        try:
            with suppress(ConnectionError):
                while data := self._helper.recv(_CHUNK):
                    self._run.instruct(data, lambda: not self._pumping.is_alive())
        except Exception as error:
            self._fail(error)

    def _pump(self) -> None:
        try:
            with self._run:
                for stream, data in self._run.output():
                    if flood := self._count(stream, data):
                        self._fail(f"was stopped for flooding: it wrote more than {flood}")
                        return
                    if stream == STDOUT:
                        with suppress(ConnectionError):
                            self._helper.sendall(data, socket.MSG_NOSIGNAL)
                self.ending = self._ending(self._run.result())
        except Exception:
            log.failure("an MCP server's output was lost")
            self.ending = "was lost by the kernel"
        # The helper reports the end, after any answer that was the server's last word.
        self._helper.shutdown(socket.SHUT_WR)

    def _count(self, stream: int, data: bytes) -> str:
        """Returns the bound that has been passed, if one has."""
        self._bytes[stream] += len(data)
        if max(self._bytes[stream] - self._allowed, self._unfinished_line - self._max_bytes) > 0:
            return f"{self._max_bytes} bytes for one request"
        if stream == STDERR:
            self._errors = (self._errors + data)[-_TAIL_BYTES:]
            return ""
        if time.monotonic() > self._since + _LINES_SECONDS:
            self._lines, self._since = 0, time.monotonic()
        self._lines += data.count(b"\n")
        if self._lines > _MAX_LINES:
            return f"{_MAX_LINES} lines in {_LINES_SECONDS} s"
        _, ended, rest = data.rpartition(b"\n")
        self._unfinished_line = len(rest) + (0 if ended else self._unfinished_line)
        return ""

    def _ending(self, result: RunResponse) -> str:
        text = f"ended: {result.message}" if result.message else ""
        text = text or f"exited with code {result.exit_code}"
        for denial in (*result.denials, *result.hints)[:2]:
            text += f"; {denial.message}" + (f" ({denial.flag})" if denial.flag else "")
        if errors := " ".join(self._errors.decode(errors="replace").split()):
            text += f"; its last error output: {errors}"
        return text
