"""What the proxy costs: curl asks a loopback server, from a sandbox and from none."""

import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rig import calls, sampling
from rig.client import expect
from rig.report import Table

_MEBIBYTE = bytes(1 << 20)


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


def measure(kernel, mebibytes, rounds):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Mebibytes) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        port = server.server_port
        for title, size in (("curl, an empty reply", 0), (f"curl, {mebibytes} MiB", mebibytes)):
            subjects = {
                "no sandbox": (direct, port, size),
                "oxios, through the proxy": (proxied, kernel, port, size),
            }
            if not size:
                subjects["oxios, a first connection"] = (first, kernel, port)
            samples = sampling.latencies(subjects, rounds)
            yield Table.against(title, "ms", samples, "no sandbox", subjects)
        server.shutdown()
