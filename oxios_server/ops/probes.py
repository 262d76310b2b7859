"""Plain HTTP for /metrics, /healthz and /readyz. It takes no token, and changes nothing."""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from oxios._shared.shared_socket import SharedSocket
from oxios.errors import InvalidRequest

_CONNECTIONS = 32
_TEXT = "text/plain; charset=utf-8"


class Probes:
    def __init__(self, address: str, registry: CollectorRegistry, ready: Callable[[], bool]):
        self._registry, self._ready = registry, ready
        host, _, port = address.rpartition(":")
        try:
            listener = socket.create_server(
                (host.strip("[]"), int(port)),
                family=socket.AF_INET6 if ":" in host else socket.AF_INET,
                dualstack_ipv6=host == "[::]",
            )
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else error
            raise InvalidRequest(f"metrics.listen: cannot listen on {address}: {cause}") from None
        self.address = f"{host}:{listener.getsockname()[1]}"
        self._listener = SharedSocket(listener)
        self._lock = threading.Lock()
        # Oldest first.
        self._open: dict[socket.socket, None] = {}
        threading.Thread(target=self._accept, name="oxios-probes", daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown()
        self._listener.close()

    def answer(self, path: str, accept: str) -> tuple[int, str, bytes]:
        if path == "/metrics":
            encode, kind = choose_encoder(accept)
            return 200, kind, encode(self._registry)
        if path == "/healthz" or (path == "/readyz" and self._ready()):
            return 200, _TEXT, b"ok\n"
        if path == "/readyz":
            return 503, _TEXT, b"not ready\n"
        return 404, _TEXT, b"there are /metrics, /healthz and /readyz\n"

    def _accept(self) -> None:
        while not self._listener.closed:
            try:
                with self._listener.used() as listener:
                    connection, _ = listener.accept()
                self._admit(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()
            except (OSError, RuntimeError):
                threading.Event().wait(0.05)

    def _admit(self, connection: socket.socket) -> None:
        """The oldest makes room, so that idle connections cannot make a probe fail."""
        with self._lock:
            self._open[connection] = None
            if len(self._open) > _CONNECTIONS:
                del self._open[oldest := next(iter(self._open))]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)

    def _serve(self, connection: socket.socket) -> None:
        try:
            with suppress(OSError):
                _Handler(connection, ("", 0), self)  # type: ignore[arg-type]
        finally:
            with self._lock:
                self._open.pop(connection, None)
                connection.close()


class _Handler(BaseHTTPRequestHandler):
    server: Any
    timeout = 10

    def do_GET(self) -> None:
        path, accept = self.path.partition("?")[0], self.headers.get("Accept", "")
        status, kind, body = self.server.answer(path, accept)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def version_string(self) -> str:
        return "oxios"

    def log_message(self, format: str, *args: Any) -> None:
        """A stranger's text stays out of the log."""
