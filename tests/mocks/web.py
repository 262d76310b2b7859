"""Loopback servers that stand in for the internet: HTTP, HTTPS with its own CA, and raw TCP."""

import contextlib
import json
import socket
import socketserver
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import SimpleHTTPRequestHandler

from oxios_sandbox.egress.authority import Authority


class MockCA:
    """Vouches for whichever name a client asks for. Trust it through `pem`."""

    def __init__(self):
        self._authority = Authority()
        self.pem = self._authority.certificate

    def context(self, only=None):
        """A server's context. With `only`, it presents that name's certificate to everyone."""

        def choose(connection, name, _context):
            connection.context = self._authority.server_context(only or name or "localhost")

        context = Authority().server_context("localhost")
        context.sni_callback = choose
        return context


class TcpMock(socketserver.ThreadingTCPServer):
    """Calls `talk(socket)` for each connection. Serves inside a `with` block."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, talk, address="127.0.0.1"):
        super().__init__((address, 0), None)
        self.talk = talk
        self.port = self.server_address[1]
        self.connections = 0

    def process_request(self, request, client_address):
        self.connections += 1
        super().process_request(request, client_address)

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            self.talk(request)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@dataclass
class Seen:
    method: str
    path: str
    headers: Message


class WebMock(TcpMock):
    """An HTTP/1.1 server, over TLS if given a `MockCA`. `requests` holds what it was sent.

    A path in `routes` goes to that function, which gets the `Handler`. Other paths are files in
    `folder`, or without one are answered with the request's path, headers and body as JSON.
    """

    def __init__(self, ca=None, routes=None, folder=None, only=None, address="127.0.0.1"):
        super().__init__(self._talk, address)
        self._context = ca.context(only) if ca else None
        self.routes = dict(routes or {})
        self.folder = folder
        self.requests = []

    def url(self, host="127.0.0.1", path="/"):
        return f"{'https' if self._context else 'http'}://{host}:{self.port}{path}"

    def _talk(self, sock):
        with self._context.wrap_socket(sock, server_side=True) if self._context else sock as peer:
            Handler(peer, ("", 0), self, directory=self.folder)


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append(Seen(self.command, self.path, self.headers))
        if route := self.server.routes.get(self.path.partition("?")[0]):
            route(self)
        elif self.server.folder:
            super().do_HEAD() if self.command == "HEAD" else super().do_GET()
        else:
            body = b"".join(self.body()).decode("latin-1")
            echo = {"path": self.path, "headers": dict(self.headers), "body": body}
            self.reply(json.dumps(echo).encode(), {"Content-Type": "application/json"})

    do_HEAD = do_POST = do_PUT = do_GET

    def body(self):
        """The request's body, in pieces."""
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline() or b"0", 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        left = int(self.headers["Content-Length"] or 0)
        while left and (piece := self.rfile.read(min(left, 1 << 16))):
            left -= len(piece)
            yield piece

    def head(self, headers, status=200, reason=None):
        self.send_response(status, reason)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body, headers=None, status=200, reason=None):
        self.head({"Content-Length": len(body), **(headers or {})}, status, reason)
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, chunks, headers=None, trailer=b""):
        self.head({"Transfer-Encoding": "chunked", **(headers or {})})
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n%b\r\n" % trailer)

    def log_message(self, *_):
        pass


def page(body, kind="text/html; charset=utf-8", status=200, **headers):
    """A route that always gives this answer. In a header's name, _ stands for -."""
    data = body.encode() if isinstance(body, str) else body
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda handler: handler.reply(data, {"Content-Type": kind, **named}, status)


def redirect(to):
    return page("", status=302, Location=to)


def silence(handler):
    """A route that says nothing until the client hangs up."""
    handler.rfile.read(1)
    handler.close_connection = True
