import asyncio
import os
import socket
import subprocess
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import urlsplit

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from harness import OXIOS, PYTHON, Sleeper, eventually
from mocks import mcp_stdio
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets
from oxios_server.domains.mcp.config import Configuration

ABOUT = {"name": "test", "version": "1"}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": ABOUT}


@contextmanager
def bridge(server):
    env = {**os.environ, "OXIOS_HOME": str(server.home)}
    command = [*OXIOS, "mcp", "--http", "0"]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().removeprefix("serving MCP at ").strip()
        finally:
            process.terminate()
        assert "Traceback" not in (log := process.communicate(timeout=30)[1]), log
        assert process.returncode == 0


@pytest.fixture(scope="module")
def url(server):
    with bridge(server) as served:
        yield served


def bearer(handle):
    return {"Authorization": f"Bearer {handle.token.reveal()}"}


def post(url, headers, method="initialize", params=HELLO):
    headers = {"Accept": "application/json, text/event-stream", **headers}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return httpx2.post(url, json=body, headers=headers, trust_env=False, timeout=60)


@asynccontextmanager
async def connected(url, handle, mode):
    async with (
        httpx2.AsyncClient(headers=bearer(handle), trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_each_bearer_has_its_own_tools_and_cancelling_kills(url, kernel, workspace, mode):
    reader, sleeper = kernel.narrow(read=[workspace]), Sleeper()
    write = {"path": "a", "text": "x"}

    async def scene():
        async with connected(url, kernel, mode) as full, connected(url, reader, mode) as less:
            assert "files_write" in [tool.name for tool in (await full.list_tools()).tools]
            assert "files_write" not in [tool.name for tool in (await less.list_tools()).tools]
            assert (await less.call_tool("files_write", write)).is_error
            assert not (await full.call_tool("files_write", write)).is_error
            call = asyncio.create_task(full.call_tool("exec_run", {"argv": sleeper.argv}))
            await asyncio.to_thread(eventually, sleeper.count)
            call.cancel()
            await asyncio.to_thread(eventually, lambda: not sleeper.count())
            assert not (await full.call_tool("files_read", {"path": "a"})).is_error

    asyncio.run(scene())


def test_a_request_needs_a_live_token(url, kernel):
    child = kernel.narrow()
    assert post(url, bearer(child)).status_code == 200
    kernel.tokens.revoke(id=child.token.id)
    for headers in ({}, {"Authorization": "Bearer nonsense"}, bearer(child)):
        refused = post(url, headers)
        assert refused.status_code == 401 and "Bearer" in refused.headers["WWW-Authenticate"]


def test_it_stops_cleanly_with_a_request_open(server, kernel):
    headers = {**bearer(kernel), "Host": "localhost", "Content-Type": "application/json"}
    headers |= {"Content-Length": "9", "Expect": "100-continue"}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.socket() as client, bridge(server) as url:
        client.connect(("127.0.0.1", urlsplit(url).port))
        client.sendall(f"POST /mcp HTTP/1.1\r\n{lines}\r\n".encode())
        assert client.recv(100).startswith(b"HTTP/1.1 100")


def test_a_foreign_origin_or_host_is_refused(url, kernel):
    for headers, status in (
        ({"Origin": "http://localhost:6274"}, 200),
        ({"Origin": "http://localhost.site.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "site.test"}, 421),
    ):
        assert post(url, {**bearer(kernel), **headers}).status_code == status


def test_a_session_belongs_to_the_token_that_opened_it(url, kernel):
    session = {"Mcp-Session-Id": post(url, bearer(kernel)).headers["Mcp-Session-Id"]}
    for handle, status in ((kernel.narrow(), 404), (kernel, 200)):
        assert post(url, {**bearer(handle), **session}, "ping", {}).status_code == status


def test_the_gateway_speaks_to_a_server_made_with_the_sdk(url, server, kernel, mint):
    home, user = Home(str(server.home)), mint(mcp=["inner"])
    Secrets(home).put("INNER_TOKEN", kernel.token.reveal())
    headers = {"Authorization": "Bearer ${INNER_TOKEN}"}
    Configuration(home).add("inner", {"url": url, "headers": headers})
    try:
        reply = user.mcp.call(tool="inner/exec_run", arguments={"argv": ["echo", "hi"]})
        assert reply.content[0].text == "exit code 0\nstdout:\nhi"
    finally:
        Configuration(home).remove("inner")
        Secrets(home).remove("INNER_TOKEN")


def test_grant_flags_are_refused_and_not_ignored(server):
    refused = server.cli("mcp", "--http", "0", "--policy", "readonly")
    assert refused.returncode == 125 and "takes no grant" in refused.stderr


def test_each_session_has_a_tmp_of_its_own_which_ends_with_it(url, server, kernel):
    async def scene():
        async with connected(url, kernel, "legacy") as one, connected(url, kernel, "legacy") as two:
            await one.call_tool("files_write", {"path": "/tmp/a", "text": "canary"})
            for client, found in ((one, True), (two, False)):
                for call in (
                    ("exec_run", {"shell": "cat /tmp/a"}),
                    ("files_read", {"path": "/tmp/a"}),
                ):
                    assert ("canary" in (await client.call_tool(*call)).content[0].text) == found
            assert str(kernel.work.list()).count("exec.share_tmp") == 2

    asyncio.run(scene())
    eventually(lambda: "exec.share_tmp" not in str(kernel.work.list()))


def test_a_host_that_subscribes_hears_of_a_change(url, server, mint):
    configuration, mock = Configuration(Home(str(server.home))), mcp_stdio.__file__
    configuration.add("growing", {"command": PYTHON, "args": [mock], "toolchains": [mock]})
    handle = mint(mcp=["growing"])
    handle.mcp.list()

    async def scene():
        async with (
            connected(url, handle, "auto") as client,
            client.listen(tools_list_changed=True) as changes,
            asyncio.timeout(120),
        ):
            big = {"n": mcp_stdio.BIG}
            assert (await client.call_tool("growing__mirror", big)).structured_content == big
            await client.call_tool("growing__grow")
            await anext(aiter(changes))
            assert "growing__grown" in [tool.name for tool in (await client.list_tools()).tools]

    try:
        asyncio.run(scene())
    finally:
        configuration.remove("growing")
