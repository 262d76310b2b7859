"""One call of a helper. It may be in a stranger's hands, so all that it sends is mere input."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from oxios import errors
from oxios._shared.shared_socket import SharedSocket
from oxios_sandbox import wire
from oxios_sandbox.helper import HelperSpec
from oxios_sandbox.wire import Message
from oxios_server.core.text import clipped
from oxios_server.core.work import Work

_MAX_WORDS = 4000
# What a helper may say went wrong. None of these ends a client's use of its token.
_ERRORS: dict[str, type[errors.OxiosError]] = {
    **{kind.__name__: kind for kind in (errors.InvalidRequest, errors.NotFound, errors.Conflict)},
    **{kind.__name__: kind for kind in (errors.Unavailable, errors.DeadlineExceeded)},
    **{kind.__name__: kind for kind in (errors.ContextFull, errors.DiskFull, errors.OxiosError)},
    **{kind.__name__: kind for kind in (errors.ProviderDenied, errors.QuotaExhausted)},
    "PermissionDenied": errors.PermissionDenied,
    "BadInput": errors.InvalidRequest,
    "Missing": errors.NotFound,
    "NoSpace": errors.DiskFull,
}


class HelperFailed(errors.Unavailable):
    """It died, or broke the protocol."""


class Channel:
    """One call. Iterating gives what the function sends, and `result` what it returns."""

    def __init__(self, spec: HelperSpec, end: socket.socket, work: Work) -> None:
        self._name = spec.name
        self._limit = spec.message_bytes
        self._socket = SharedSocket(end)
        self._work = work
        self._sending = threading.Lock()
        self._last: Message | None = None
        self._interrupted = False
        # Whether the helper hung up with no last word, as it does when it dies.
        self.lost = False

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        """It may hold bytes. If the helper has gone, the next `receive` says so."""
        with self._sending, suppress(OSError), self._socket.used() as end:
            wire.send_request(end, message, fds)

    def receive(self) -> Message | None:
        """None once the function has ended. Raises what it raised, or why the work was stopped."""
        if self._last is None:
            message, how = None, "has ended"
            try:
                with self._socket.used() as end:
                    message = wire.receive_untrusted(end, self._limit)
            except ValueError as error:
                how = f"broke the protocol: {error}"
            except OSError:
                self.lost = not self._interrupted
            self._work.check()
            if not isinstance(message, dict):
                raise HelperFailed(f"the helper for {self._name} {how}", retry_after=1)
            if isinstance(sent := message.get("sent"), dict):
                return sent
            self._last = message
        if "returned" not in self._last:
            raise self._raised(self._last.get("raised"))
        return None

    def __iter__(self) -> Iterator[Message]:
        return iter(self.receive, None)

    def result(self) -> Any:
        for _ in self:
            pass
        return self._last and self._last["returned"]

    def interrupt(self, *_: object) -> None:
        """From any thread. Ends a `receive` or a `send`, and tells the function to stop."""
        self._interrupted = True
        self._socket.shutdown()

    def close(self) -> None:
        self._socket.close()

    @contextmanager
    def deadline(self, seconds: float) -> Iterator[None]:
        """Ends the call, and raises DeadlineExceeded, if the block takes longer."""
        end = time.monotonic() + seconds
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self.interrupt)
        timer.daemon = True
        timer.start()
        try:
            yield
        except HelperFailed:
            if time.monotonic() < end:
                raise
            late = f"the helper for {self._name} took more than {seconds:g} s"
            raise errors.DeadlineExceeded(late) from None
        finally:
            timer.cancel()

    def _raised(self, facts: Any) -> errors.OxiosError:
        facts = facts if isinstance(facts, dict) else {}
        kind, message, remedy = (
            clipped(facts.get(key), _MAX_WORDS) for key in ("kind", "message", "remedy")
        )
        if kind not in _ERRORS or not message:
            return HelperFailed(f"the helper for {self._name} failed: {kind[:80]}")
        wait = facts.get("retry_after")
        wait = wait if isinstance(wait, (int, float)) and 0 < wait < 1e6 else 0
        return _ERRORS[kind](message, remedy=remedy, retry_after=wait)
