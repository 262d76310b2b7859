"""What a guest sends to the proxy, through a whole session whose two ends are bytes in memory.

The kernel is replaced, so no name is looked up and no socket is connected.
"""

import asyncio
from contextlib import suppress

import h11

from oxios_sandbox.egress.proxy import session as sessions
from oxios_sandbox.egress.proxy.kernel import Upstream
from oxios_sandbox.egress.proxy.session import Session, Shared
from oxios_sandbox.egress.proxy.streams import Stream, pieces, relay
from oxios_sandbox.egress.rules import Caps, Carried, Check, Failure, Permit, Secret
from oxios_sandbox.egress.vault import Vault, placeholders_for

VALUE = "canary-value-0123456789"
_carried = Carried("KEY", VALUE, withheld=False, in_clear=True)
_placeholders = placeholders_for([Secret("KEY", VALUE, max)], b"key")
_vault = Vault([("KEY", VALUE)], _placeholders)
_loop = asyncio.new_event_loop()
# It needs real sockets, and parses nothing.
sessions.pass_through = lambda guest, server: relay(guest, server, pieces(server))

SEEDS = [
    b"GET http://plain.test/a?b HTTP/1.1\r\nHost: x\r\nConnection: te, a\r\nA: $KEY\r\n\r\n",
    b"POST http://secret.test:80 HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer $KEY\r\n"
    b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nT: v\r\n\r\n",
    b"CONNECT secret.test:80 HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n"
    b"GET / HTTP/1.1\r\nHost: secret.test\r\nUpgrade: websocket\r\nA: $KEY\r\n\r\n",
    b"GET http://ruled.test/%61/@b%2fc;d?e HTTP/1.1\r\nHost: x\r\n\r\n",
    b"CONNECT plain.test:1 HTTP/1.0\r\n\r\nbytes",
    b"GET http://[2001:db8::1]:8/ HTTP/1.1\r\nHost: x\r\n\r\n",
]
WORDS = ["\r\n", "$KEY", "plain.test", "secret.test", "https://", "HEAD", "@", "%", "0x7f.1", "::"]
WORDS += ["Content-Length: ", "Expect: 100-continue\r\n", "Connection: ", "Upgrade: ", "Host: "]
WORDS += ["ruled.test", "/..", "%2e", "%25", "_method="]


class Memory(Stream):
    def __init__(self, data):
        self.data, self.written = data, b""

    async def _receive(self):
        await asyncio.sleep(0)
        piece, self.data = self.data[:61], self.data[61:]
        return piece

    async def write(self, data):
        self.written += data

    async def finish(self):
        pass

    def is_quiet(self):
        return True

    def close(self, *, reset=False):
        pass


class Server(Memory):
    """Lets the guest speak first, and then sends its value back."""

    async def _receive(self):
        for _ in range(8):
            await asyncio.sleep(0)
        return await super()._receive()


class MemoryKernel:
    def __init__(self):
        self.dialled = []

    async def refuse(self, host, port, reason):
        return Failure(403, reason)

    async def refuse_request(self, upstream, refused):
        return Failure(403, refused.why)

    async def misplaced(self, upstream, name, part):
        pass

    async def connect(self, host, port):
        if host not in ("plain.test", "secret.test", "ruled.test"):
            raise Failure(403, "not granted")
        body = VALUE.encode() if host == "secret.test" else b"plain"
        server = Server(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        self.dialled.append((host, server))
        checks = (Check(host, [Permit(["GET"], "/a")]),) if host == "ruled.test" else ()
        return Upstream(host, port, server, (_carried,) if host == "secret.test" else (), checks)


def _no_tls(host):
    raise ConnectionError("TLS is OpenSSL's to parse")


def check(data):
    if VALUE.encode() in data:
        return
    guest = Memory(data.replace(b"$KEY", _placeholders["KEY"].encode()))
    kernel = MemoryKernel()
    session = Session(Shared(kernel, _vault, Caps(), b"", _no_tls), guest)
    # What the proxy's server expects a session to end with.
    with suppress(OSError, Failure, h11.ProtocolError):
        _loop.run_until_complete(session.run(None))
    assert VALUE.encode() not in guest.written
    for host, server in kernel.dialled:
        assert host == "secret.test" or VALUE.encode() not in server.written
        if host == "ruled.test":
            for head in server.written.split(b"\r\n\r\n")[:-1]:
                assert head.startswith((b"GET /a ", b"GET /a/", b"GET /a?"))
