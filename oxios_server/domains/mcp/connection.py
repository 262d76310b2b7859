"""One token's session with one server, held by a helper. All that the helper says is untrusted.

What goes wrong with one call fails that call. What goes wrong with the server ends the connection,
and the next call makes a new one. No call is sent twice, since it may have had its effect.
helper/client.py describes the messages.
"""

from __future__ import annotations

import base64
import itertools
import math
import queue
import socket
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Proto

from oxios.errors import DeadlineExceeded, InvalidRequest, OxiosError, Unavailable
from oxios.v1.exec_pb2 import Denial
from oxios.v1.mcp_pb2 import ListMcpToolsResponse, McpProgress
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.helper import HelperSpec
from oxios_sandbox.wire import MAX_BYTES, Message
from oxios_server.core.text import clipped
from oxios_server.core.work import Work
from oxios_server.domains.mcp.listing import Listing
from oxios_server.domains.mcp.servers import Definition, Distant
from oxios_server.domains.mcp.stdio import Stdio
from oxios_server.runtime.helper_channel import Channel
from oxios_server.runtime.helpers import HelperPool, Helpers
from oxios_server.runtime.runner import Runner

P = TypeVar("P", bound=Proto)
_AGAIN = "the next call starts it afresh"
# For the helper to load the SDK, which is not part of a server's time to start.
_LOAD_SECONDS = 60
_MAX_WORDS = 4000
# Reports of progress that wait for a slow reader. Later ones are dropped.
_MAX_REPORTS = 1000


class Connection:
    """It starts out held. Finishes the runner's work once the server is gone."""

    _channel: Channel

    def __init__(
        self,
        name: str,
        server: Definition,
        runner: Runner,
        helpers: HelperPool,
        max_bytes: int,
        idle: float,
        changed: Callable[[], None],
    ) -> None:
        self.name, self.server = name, server
        self.used_at = time.monotonic()
        self._work = runner.work
        self._lock = threading.Lock()
        self._users = 1
        self._gently = False
        self._guest: Stdio | None = None
        self._ids = itertools.count()
        self._replies: dict[int, queue.SimpleQueue[Message]] = {}
        # When a call failed in a way that may last, unless the server has answered since.
        self._doubted_at = 0.0
        self.listing = Listing(self._list, changed)
        # A helper that does not read must not hold up a caller past its deadline.
        self._sender = ThreadPoolExecutor(1, "oxios-mcp-send")
        self._loaded: Future[None] = Future()
        self._ready: Future[None] = Future()
        # Holds what the calls under way are told.
        self._ended: Future[Exception] = Future()
        self._ended.add_done_callback(self._wake_all)
        self._work.on_stop(lambda why: self.end(why.error))
        threading.Thread(target=self._run, args=(runner, helpers, max_bytes), daemon=True).start()
        threading.Thread(target=self._watch_idling, args=(idle,), daemon=True).start()

    @property
    def ending(self) -> bool:
        return self._ended.done()

    def hold(self) -> bool:
        """Keeps it from idling until `release`. False if it has ended."""
        with self._lock:
            self._users += 1
            return not self.ending

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            self.used_at = time.monotonic()
            if self._doubted_at and not self._users:
                self.end(Unavailable(f"the MCP server {self.name} did not answer", remedy=_AGAIN))

    def retire(self, why: str, unused_for: float = 0) -> bool:
        """Ends it, unless it is in use."""
        with self._lock:
            if self._users or time.monotonic() < self.used_at + unused_for:
                return False
            self._gently = not self.ending
            self.end(Unavailable(why))
            return True

    def end(self, why: Exception) -> None:
        """Does not wait. The first cause is the one reported."""
        with suppress(InvalidStateError):
            self._ended.set_result(why)

    def wait(self) -> None:
        self._work.finished.wait()

    @property
    def refused(self) -> int:
        return self._guest.refused if self._guest else 0

    def denials(self, since: int) -> list[Denial]:
        """What the kernel has refused the server since `refused` had that value."""
        return self._guest.denials(since) if self._guest else []

    def wait_ready(self, caller: Work) -> None:
        self._wait(self._loaded, caller, _LOAD_SECONDS, "get its helper")
        self._wait(self._ready, caller, self.server.settings.start_seconds, "start")

    def ask(
        self, request: Message, kind: type[P], caller: Work, seconds: float
    ) -> Generator[P | McpProgress, None, None]:
        """Any progress, then the answer. Raises OxiosError. To stop it cancels the request."""
        self.wait_ready(caller)
        id, began = next(self._ids), time.monotonic()
        replies = self._replies[id] = queue.SimpleQueue[Message]()
        caller.on_stop(lambda why: replies.put({}))
        if self._guest:
            self._guest.expect(len(self._replies))
        self._send({"id": id, **request})
        try:
            while True:
                if self.ending and replies.empty():
                    raise self._ended.result()
                if (left := began + seconds - time.monotonic()) <= 0 and replies.empty():
                    raise self._late(began, seconds)
                with suppress(queue.Empty):
                    reply = replies.get(timeout=min(max(left, 0), threading.TIMEOUT_MAX))
                    caller.check()
                    if "progress" in reply:
                        yield reply["progress"]
                    elif reply:
                        break
        finally:
            if id in self._replies:
                self._send({"id": id, "cancel": True})
        yield self._decoded(reply, kind)

    def _list(self) -> ListMcpToolsResponse:
        self.hold()
        try:
            with self._work.detach() as work:
                work.counted = False
                (found,) = self.ask(
                    {}, ListMcpToolsResponse, work, self.server.settings.start_seconds
                )
        finally:
            self.release()
        assert isinstance(found, ListMcpToolsResponse)
        return found

    def _late(self, began: float, seconds: float) -> DeadlineExceeded:
        """Other calls may finish first, unless this one was already sent to a server in doubt."""
        late = f"the MCP server {self.name} did not answer within {seconds:g} s"
        if 0 < self._doubted_at < began:
            self.end(DeadlineExceeded(f"{late}, and was stopped", remedy=_AGAIN))
        self._doubted_at = self._doubted_at or time.monotonic()
        return DeadlineExceeded(late, remedy="unless it answers other calls, it is started afresh")

    def _wake_all(self, _: object) -> None:
        for replies in list(self._replies.values()):
            replies.put({})

    def _send(self, message: Message) -> None:
        with suppress(RuntimeError):  # The connection has ended.
            self._sender.submit(self._channel.send, message)

    def _wait(self, future: Future[Any], caller: Work, seconds: float, verb: str) -> None:
        stopped: Future[Any] = Future()
        caller.on_stop(stopped.set_result)
        wait([future, self._ended, stopped], min(seconds, threading.TIMEOUT_MAX), FIRST_COMPLETED)
        caller.check()
        if not future.done():
            late = f"the MCP server {self.name} did not {verb} within {seconds:g} s"
            self.end(DeadlineExceeded(f"{late}, and was stopped", remedy=_AGAIN))
            raise self._ended.result()

    def _decoded(self, reply: Message, kind: type[P]) -> P:
        for key, error in (("refused", InvalidRequest), ("unavailable", Unavailable)):
            if key in reply:
                raise error(_words(reply[key]))
        try:
            answer = kind.FromString(base64.b64decode(reply["answer"]))
        except (KeyError, TypeError, ValueError, DecodeError):
            self._fail("has a helper that broke the protocol")
            raise self._ended.result() from None
        answer.DiscardUnknownFields()
        return answer

    def _fail(self, how: str | Exception) -> None:
        """Words are a clause that follows the server's name, such as "exited with code 1"."""
        if not isinstance(how, OxiosError | SandboxError):
            clause = how if isinstance(how, str) else f"failed: {str(how) or type(how).__name__}"
            how = Unavailable(f"the MCP server {self.name} {_words(clause)}", remedy=_AGAIN)
        self.end(how)

    def _watch_idling(self, idle: float) -> None:
        while not self._work.finished.wait(min(idle, 1)):
            self.retire("it was idle", idle)

    def _run(self, runner: Runner, helpers: HelperPool, max_bytes: int) -> None:
        with self._work, ExitStack() as stack:
            stack.callback(self._sender.shutdown, wait=False, cancel_futures=True)
            try:
                self._open(stack, runner, Helpers(helpers, self._work), max_bytes)
                self._listen()
            except Exception as error:
                self._fail(error)

    def _open(self, stack: ExitStack, runner: Runner, helpers: Helpers, max_bytes: int) -> None:
        """A tree shares one helper for each server, and for each address that it has had."""
        server = self.server
        remote = server.orders if isinstance(server, Distant) else None
        spec = HelperSpec(
            f"the MCP server {self.name}",
            f"{__package__}.helper.client",
            network=remote is not None,
            service=(remote["url"],) if remote else (),
            message_bytes=MAX_BYTES,
        )
        request = {"name": self.name, "max_bytes": max_bytes, "remote": remote}
        ours, theirs = map(stack.enter_context, socket.socketpair())
        with theirs:
            self._channel = stack.enter_context(
                helpers.call(spec, "serve", request, fds=[theirs.fileno()], sharing="tree")
            )
        self._ended.add_done_callback(self._channel.interrupt)
        self._channel.receive()
        self._loaded.set_result(None)
        if not isinstance(server, Distant):
            guest = self._guest = Stdio(server.start(runner), ours, max_bytes, self._fail)
            stack.callback(lambda: guest.close(gently=self._gently))

    def _listen(self) -> None:
        for message in self._channel:
            if "failed" in message:
                # The kernel knows better how its own guest ended.
                self._fail((self._guest and self._guest.ending) or _words(message["failed"]))
                return
            if "ready" in message and not self._ready.done():
                self._ready.set_result(None)
            elif "changed" in message:
                self.listing.outdate()
            elif isinstance(id := message.get("id"), int) and (replies := self._replies.get(id)):
                if "progress" not in message:
                    if message.get("doubtful") or "unavailable" not in message:
                        self._doubted_at = time.monotonic() if message.get("doubtful") else 0
                    self._replies.pop(id).put(message)
                elif replies.qsize() < _MAX_REPORTS and (report := _progress(message["progress"])):
                    replies.put({"progress": report})
            else:
                break
        self._fail("has a helper that broke the protocol")


def _progress(facts: Any) -> McpProgress | None:
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        words = clipped(facts["message"], _MAX_WORDS)
        report = McpProgress(progress=facts["progress"], total=facts["total"], message=words)
        if math.isfinite(report.progress) and math.isfinite(report.total):
            return report
    return None


def _words(value: object) -> str:
    return " ".join(clipped(value, _MAX_WORDS).split())
