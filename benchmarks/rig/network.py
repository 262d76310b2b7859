"""What the proxy costs: curl asks a loopback server, from a sandbox and from none."""

import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rig import calls, sampling
from rig.client import expect
from rig.report import Table

_MEBIBYTE = bytes(1 << 20)
_REQUESTS, _SMALL = 200, b"A small reply.\n"


class _Mebibytes(BaseHTTPRequestHandler):
    def do_GET(self):
        count = int(self.path[1:])
        self.send_response(200)
        self.send_header("Content-Length", count << 20)
        self.end_headers()
        for _ in range(count):
            self.wfile.write(_MEBIBYTE)

    def log_message(self, *_):
        pass


class _Small(_Mebibytes):
    protocol_version = "HTTP/1.1"
    # The head and the body go in one write.
    wbufsize = -1

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", len(_SMALL))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(_SMALL)


@contextmanager
def _serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def _curl(port, mebibytes, *more):
    """The command, and what it must print."""
    url = f"http://127.0.0.1:{port}/{mebibytes}"
    argv = ["curl", "-qsS", "-o", "/dev/null", "-w", "%{size_download}", *more, url]
    return argv, str(mebibytes << 20).encode()


def direct(port, mebibytes):
    argv, size = _curl(port, mebibytes, "--noproxy", "*")
    return lambda: expect(subprocess.check_output(argv), size)


def _minter(kernel, port):
    owner = calls.connect(kernel).with_token(Path(kernel["home"], "owner.token").read_text())
    from oxios_server.cli.grants import first_link

    link = first_link("worker", {"workspace": kernel["workspace"], "net": [f"127.0.0.1:{port}"]})
    return owner, lambda: owner.with_token(owner.tokens.mint(grant=link).token)


def proxied(kernel, port, mebibytes):
    handle, (argv, size) = _minter(kernel, port)[1](), _curl(port, mebibytes, "--noproxy", "")
    return lambda: calls.check(handle.exec.run(argv=argv), size)


def first(kernel, port):
    (owner, mint), (argv, size) = _minter(kernel, port), _curl(port, 0, "--noproxy", "")

    def action():
        handle, start = mint(), time.perf_counter()
        calls.check(handle.exec.run(argv=argv), size)
        took = time.perf_counter() - start
        owner.tokens.revoke(id=handle.token.id)
        return took * 1000

    return action


def _many(port, kept):
    """The command, and what it must print: each reply, and whether it took a new connection."""
    url = f"http://127.0.0.1:{port}/[1-{_REQUESTS}]"
    closing = [] if kept else ["-H", "Connection: close"]
    argv = ["curl", "-qsS", "--noproxy", "127.0.0.1", "-w", "%{num_connects}", *closing, url]
    return argv, _SMALL + b"1" + (_SMALL + (b"0" if kept else b"1")) * (_REQUESTS - 1)


def many_direct(port, kept):
    argv, output = _many(port, kept)
    return lambda: expect(subprocess.check_output(argv), output)


def many_proxied(kernel, port, kept):
    handle, (argv, output) = _minter(kernel, port)[1](), _many(port, kept)
    return lambda: calls.check(handle.exec.run(argv=argv), output)


def small_requests(kernel, rounds):
    with _serving(_Small) as port:
        for kept, how in ((True, "on one connection"), (False, "a connection for each")):
            subjects = {
                "no sandbox": (many_direct, port, kept),
                "oxios, through the proxy": (many_proxied, kernel, port, kept),
            }
            samples = sampling.latencies(subjects, rounds)
            title = f"curl, {_REQUESTS} small requests, {how}"
            yield Table.against(title, "ms", samples, "no sandbox", subjects)


def measure(kernel, mebibytes, rounds):
    with _serving(_Mebibytes) as port:
        for title, size in (("curl, an empty reply", 0), (f"curl, {mebibytes} MiB", mebibytes)):
            subjects = {
                "no sandbox": (direct, port, size),
                "oxios, through the proxy": (proxied, kernel, port, size),
            }
            if not size:
                subjects["oxios, a first connection"] = (first, kernel, port)
            samples = sampling.latencies(subjects, rounds)
            yield Table.against(title, "ms", samples, "no sandbox", subjects)
