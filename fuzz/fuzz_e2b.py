"""One HTTP request to the E2B endpoint, which has a real kernel and a running sandbox.

$KEY, $ID and $ACCESS stand for the API key, that sandbox and its access token. The key holds no
host and no folder to write.
"""

import asyncio
import json
import struct
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import grpc
import h11

import oxios
from oxios._client import AsyncKernel
from oxios._e2b.app import App
from oxios._shared.channel import open_channel
from oxios._shared.terms import restriction
from oxios._shared.transport import RelayTransport
from oxios_server.app import Kernel
from oxios_server.core.home import Home

_KEYED = b" HTTP/1.1\nHost: localhost\nX-API-Key: $KEY\n"
_INSIDE = b" HTTP/1.1\nHost: 49983-$ID.localhost\nX-Access-Token: $ACCESS\n"
_STREAM = _INSIDE + b"Content-Type: application/connect+json\nConnect-Timeout-Ms: 200\n\n"
_FORM = b'--b\r\nContent-Disposition: form-data; filename="a\\"%22"\r\n\r\ntext\r\n--b--\r\n'
SEEDS = [
    b"POST /sandboxes" + _KEYED + b'\n{"templateID":"none","timeout":5,"metadata":{"a":"b"},'
    b'"envVars":{"A":"b"},"memoryMB":64,"network":{"allowOut":["a.test","::1"],"denyOut":[]}}',
    b"GET /v2/sandboxes?state=running&limit=1&metadata=a%3Db&startedAfter=2020-01-01" + _KEYED,
    b"GET /snapshots?sandboxID=$ID&nextToken=a" + _KEYED,
    b"POST /sandboxes/$ID/timeout" + _KEYED + b'\n{"timeout":3000}',
    b"DELETE /templates/a/b:c" + _KEYED,
    b"POST /process.Process/Start" + _STREAM + b'{"process":{"cmd":"true","args":["a"],"cwd":"~"}}',
    b"POST /process.Process/SendInput"
    + _INSIDE
    + b'\n{"process":{"pid":1},"input":{"pty":"YQ=="}}',
    b"POST /process.Process/StreamInput" + _STREAM + b'{"start":{"process":{"tag":"a"}}}',
    b"POST /filesystem.Filesystem/ListDir" + _INSIDE + b'\n{"path":"~/","depth":1}',
    b"POST /filesystem.Filesystem/Move" + _INSIDE + b'\n{"source":"a","destination":"$OUT/b"}',
    b"POST /files" + _INSIDE + b"Content-Type: multipart/form-data; boundary=b\n\n" + _FORM,
    b"POST /files?path=$OUT/canary" + _INSIDE + b"Content-Encoding: identity\n\ntext",
    b"GET /files?path=$OUT/canary" + _INSIDE + b"Authorization: Basic dXNlcjo=\n",
    b"GET /files?path=a&signature=v1_a&signature_expiration=9 HTTP/1.1\nHost: 127.0.0.1:1\n",
]
WORDS = ["$KEY", "$ID", "$ACCESS", "$OUT", "../", "\\u0000", "\\ud800", "%00", "%ff", "null", "-1"]
WORDS += ["9" * 30, "gzip", "Origin: a\n", "E2b-Sandbox-Id: $ID\n", "&username=", "Stat", "MakeDir"]

_folder = tempfile.TemporaryDirectory()
(_outside := Path(_folder.name).resolve() / "outside").mkdir()
_CANARY = b"canary-value-0123456789"
(_outside / "canary").write_bytes(_CANARY)
_kernel = Kernel(Home(f"{_folder.name}/home"))
_terms = {"exec": ["argv"], "memory": 256 << 20, "processes": 64, "scratch": 16 << 20}
_owner = oxios.connect(_kernel.address, _kernel.owner)
_key = _owner.tokens.mint(grant=restriction(_terms, now=0)).token
_holder, _loop = _owner.with_token(_key), asyncio.new_event_loop()
_marks = {b"$KEY": _key.encode(), b"$OUT": bytes(_outside)}


async def _open():
    channel = open_channel(_kernel.address, grpc.aio)
    return App(lambda t: AsyncKernel(RelayTransport(channel, _kernel.address, t)), loopback=True)


_app = _loop.run_until_complete(_open())


async def _ask(data, seconds=5):
    """The status and the body. The status is 0 if h11 refuses it, or time runs out."""
    for mark, value in _marks.items():
        data = data.replace(mark, value)
    head, _, body = data.partition(b"\n\n")
    (parser := h11.Connection(h11.SERVER)).receive_data(head.rstrip(b"\n") + b"\n\n")
    try:
        request = parser.next_event()
    except h11.ProtocolError:
        return 0, b""
    if b"connect+json" in head and body.startswith(b"{"):
        body = struct.pack(">BI", 0, len(body)) + body
    path, _, query = request.target.partition(b"?")
    scope = {"type": "http", "method": request.method.decode(), "path": unquote(path.decode())}
    scope |= {"query_string": query, "headers": list(request.headers)}
    inbox, outbox = asyncio.Queue(), []
    inbox.put_nowait({"type": "http.request", "body": body})

    async def send(message):
        outbox.append(message)

    with suppress(TimeoutError):
        await asyncio.wait_for(_app(scope, inbox.get, send), seconds)
    return outbox[0]["status"] if outbox else 0, b"".join(m.get("body", b"") for m in outbox)


def _is_running():
    return _loop.run_until_complete(_ask(b"GET /health" + _INSIDE))[0] == 204


def _start_afresh():
    for box in _holder.sandboxes.list().sandboxes:
        _holder.sandboxes.close(id=box.id)
    made = _loop.run_until_complete(_ask(b"POST /sandboxes" + _KEYED, 120))
    assert made[0] == 201, made
    box = json.loads(made[1])
    _marks.update({b"$ID": box["sandboxID"].encode(), b"$ACCESS": box["envdAccessToken"].encode()})


_start_afresh()


def check(data):
    if _CANARY in data:
        return
    status, body = _loop.run_until_complete(_ask(data))
    if status == 201 or (b"sandbox was not found" in body and not _is_running()):
        _start_afresh()
    assert status != 500
    assert b'"code":"internal"' not in body
    # A stream has its refusal in its last frame.
    succeeded = 0 < status < 400 and not (body[:1] == b"\2" and body[5:].startswith(b'{"error"'))
    assert not succeeded or b"$KEY" in data or b"$ACCESS" in data
    assert _CANARY not in body
    # What is wrong with a request may be quoted back, and a key never is.
    assert succeeded or _marks[b"$KEY"] not in body
    assert [path.read_bytes() for path in _outside.iterdir()] == [_CANARY]
