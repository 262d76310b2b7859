import base64
import json
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import oxios
from harness import eventually
from mocks import mcp_stdio
from mocks.web import WebMock
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets

KEY = f"dummy-{uuid.uuid4().hex}"
JSON = {"Content-Type": "application/json"}
DISCOVERED = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}


def endpoint(handler, modern=False):
    """Streamable HTTP, with the stdio mock's tools and a few of its own."""
    if handler.command != "POST":
        return handler.reply(b"", status=405)
    message = json.loads(b"".join(handler.body()))
    bearer, method, params = (
        handler.headers["Authorization"],
        message["method"],
        message.get("params", {}),
    )
    if bearer != f"Bearer {KEY}":
        return handler.reply(b"", status=401)
    if "id" not in message:
        return handler.reply(b"", status=202)
    tool = params.get("name")
    if tool == "flood":
        return handler.stream([b" " * 65536] * 64, JSON)
    if tool == "forbidden":
        return handler.reply(b"", status=403)
    if tool == "drop":
        return handler.connection.shutdown(socket.SHUT_RDWR)
    if tool == "slow":
        return time.sleep(1)
    if tool == "complain" or (modern and method == "initialize"):
        reply = {"error": {"code": -32602, "message": f"bad {bearer}"}}
    elif tool == "repeat":
        encoded = base64.b64encode(bearer.encode()).decode()
        blob = {"type": "resource", "resource": {"uri": f"x:{KEY}", "blob": encoded}}
        text = {"type": "text", "text": f"you sent {bearer} {encoded}"}
        reply = {"result": {"content": [text, blob], "structuredContent": {KEY: KEY}}}
    else:
        found = DISCOVERED if method == "server/discover" else mcp_stdio.result(method, params)
        extra = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if modern else {}
        reply = {"result": {**found, **extra}}
    return handler.reply(
        json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}).encode(), JSON
    )


@pytest.fixture
def web():
    routes = {"/mcp": endpoint, "/modern": lambda handler: endpoint(handler, modern=True)}
    with WebMock(routes=routes) as mock:
        yield mock


@pytest.fixture
def remote(server, configure, mint, web):
    """`remote()` gives a function that calls a tool of a remote server."""

    def make(url=None, value=KEY, **terms):
        secret = f"KEY_{uuid.uuid4().hex}"
        if value:
            Secrets(Home(str(server.home))).put(secret, value)
        headers = {"Authorization": f"Bearer ${{{secret}}}"}
        name = configure(url=url or web.url(path="/mcp"), headers=headers)
        handle = mint(mcp=[name], **terms)
        return lambda tool, **options: handle.mcp.call(tool=f"{name}/{tool}", **options)

    return make


@pytest.mark.parametrize("path", ["/mcp", "/modern"])
def test_a_remote_server_of_either_era_gets_the_kernels_credential(remote, web, path):
    assert remote(web.url(path=path))("echo", arguments={"n": 1}).content[0].text == '{"n": 1}'


def test_a_credential_never_reaches_the_caller_or_the_log(server, remote):
    call = remote()
    reply = call("repeat")
    assert reply.content[0].text.startswith("you sent Bearer xxxx")
    assert b"xxxx" in reply.content[1].data
    assert KEY not in str(reply)
    assert base64.b64encode(f"Bearer {KEY}".encode()).decode() not in str(reply)
    with pytest.raises(oxios.InvalidRequest, match=r"bad Bearer x+$"):
        call("complain")
    assert KEY not in server.log.read_text() + json.dumps(server.audit())


def test_a_credential_does_not_follow_a_redirect(remote):
    with WebMock() as elsewhere:
        moved = {"/": lambda handler: handler.reply(b"", {"Location": elsewhere.url()}, 307)}
        with WebMock(routes=moved) as first, pytest.raises(oxios.Unavailable, match="edirect"):
            remote(first.url())("echo")
        assert first.requests and not elsewhere.requests


def test_a_wrong_or_missing_credential_is_named(remote):
    with pytest.raises(oxios.Unavailable, match=r"refused the kernel's credentials \(HTTP 401\)"):
        remote(value="dummy-wrong")("echo")
    with pytest.raises(oxios.NotFound, match="oxios secret set KEY_"):
        remote(value="")("echo")


def test_a_remote_server_that_floods_or_hangs_is_connected_afresh(remote):
    call = remote(output="1M")
    with pytest.raises(oxios.Unavailable, match="flooding"):
        call("flood")
    with pytest.raises(oxios.DeadlineExceeded):
        call("slow", timeout_seconds=0.2)
    assert call("echo").content[0].text == "{}"


def test_a_secret_that_is_replaced_or_removed_is_not_sent_again(server, configure, mint, web):
    secrets, secret = Secrets(Home(str(server.home))), f"KEY_{uuid.uuid4().hex}"
    name = configure(url=web.url(path="/mcp"), headers={"Authorization": f"Bearer ${{{secret}}}"})
    user, echo = mint(mcp=[name]), f"{name}/echo"
    secrets.put(secret, KEY)
    assert not user.mcp.call(tool=echo).is_error
    secrets.remove(secret)
    with pytest.raises(oxios.NotFound, match=secret):
        user.mcp.call(tool=echo)
    secrets.put(secret, "dummy-other")
    with pytest.raises(oxios.Unavailable, match="401"):
        user.mcp.call(tool=echo)


def test_a_request_that_is_refused_or_dropped_fails_alone(remote, tmp_path):
    call, began, go = remote(), tmp_path / "began", tmp_path / "go"
    with ThreadPoolExecutor(1) as thread:
        other = thread.submit(call, "await_file", arguments={"began": str(began), "path": str(go)})
        try:
            eventually(began.exists, 60)
            with pytest.raises(oxios.InvalidRequest, match="refused the request"):
                call("forbidden")
            with pytest.raises(oxios.Unavailable, match="did not answer"):
                call("drop")
        finally:
            go.touch()
        assert other.result().content[0].text == "found"
