"""A socket that one thread may close while others use it."""

from __future__ import annotations

import errno
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class SharedSocket:
    """The last user closes the descriptor.

    Linux gives a closed one's number to the next file that is opened, so a thread that was about
    to use it would read, write or shut down that file.
    """

    def __init__(self, sock: socket.socket) -> None:
        self.closed = False
        self._socket = sock
        self._lock = threading.Lock()
        self._users = 0

    @contextmanager
    def used(self) -> Iterator[socket.socket]:
        """Raises OSError once it has been closed."""
        with self._lock:
            if self.closed:
                raise OSError(errno.EBADF, "the socket is closed")
            self._users += 1
        try:
            yield self._socket
        finally:
            with self._lock:
                self._users -= 1
                self._close_if_unused()

    def shutdown(self, how: int = socket.SHUT_RDWR) -> None:
        """Wakes whoever waits on it. It may have been closed."""
        with suppress(OSError), self.used() as sock:
            sock.shutdown(how)

    def close(self) -> None:
        """Neither waits for its users nor wakes them."""
        with self._lock:
            self.closed = True
            self._close_if_unused()

    def _close_if_unused(self) -> None:
        if self.closed and not self._users:
            self._socket.close()
