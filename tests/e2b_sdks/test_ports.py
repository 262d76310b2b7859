"""The addresses that `get_host` gives."""

import json
import socket
import ssl
from urllib.request import Request, urlopen

import pytest
from e2b import Sandbox
from websockets.sync.client import connect

from e2b_sdks.kit import Endpoint
from harness import PYTHON
from remote.kit import Authority
from serving import SERVER, assert_reset, rest


def serving(box, host="127.0.0.1", port=3000):
    box.files.write("server.py", SERVER)
    command = box.commands.run(f"{PYTHON} -IS server.py {host} {port}", background=True, timeout=0)
    assert next(iter(command))[0].startswith("listening")
    return box


def sent(endpoint, host, path, more=""):
    client = socket.create_connection(("127.0.0.1", endpoint.port), 30)
    client.sendall(f"GET {path} HTTP/1.1\r\nHost: {host}\r\n{more}\r\n".encode())
    return client


def test_a_port_is_reached_by_its_host_name_or_by_headers(server, key, box, endpoint):
    host = serving(box).get_host(3000)
    assert host == f"3000-{box.sandbox_id}.localhost:{endpoint.port}"
    status, body = endpoint.ask("POST", "/a%2Fb?c=d", b"x" * 300_000, Host=host, Origin="null")
    seen = json.loads(body)
    assert (status, seen["path"], seen["headers"]["host"]) == (200, "/a%2Fb?c=d", host)
    assert seen["body"] == "x" * 300_000

    named = {"E2b_Sandbox_Id": box.sandbox_id, "E2b_Sandbox_Port": "3000", "X_Own": "kept"}
    named |= {"X_Access_Token": box._envd_access_token, "X_API_Key": key.token.reveal()}
    seen = json.loads(endpoint.ask("GET", "/files", **named)[1])
    assert {*seen["headers"]} == {"host", "accept-encoding", "connection", "x-own"}

    status, body = endpoint.ask("GET", "/", Host=box.get_host(3001))
    assert status == 502 and b"port is not open" in body
    assert endpoint.ask("GET", "/", **{**named, "E2b_Sandbox_Port": "x"})[0] == 400
    assert endpoint.ask("GET", "/", Host=f"3000-{'0' * 32}.localhost")[0] == 502
    assert sum(each.get("tool") == "ports.connect" for each in server.audit(key)) >= 3


def test_websockets_and_half_closed_streams_pass(box, endpoint):
    host, upgrade = serving(box).get_host(3000), "Connection: Upgrade\r\nUpgrade: raw\r\n"
    sock = socket.create_connection(("127.0.0.1", endpoint.port))
    with connect(f"ws://{host}/ws", sock=sock, origin=f"http://{host}") as socket_:
        socket_.send("ping")
        assert socket_.recv(30) == "ping"

    client = sent(endpoint, host, "/digest", upgrade)
    client.sendall(b"abc")
    client.shutdown(socket.SHUT_WR)
    assert b"\r\n\r\nba7816bf8f01cfea" in rest(client)

    client = sent(endpoint, host, "/")
    client.shutdown(socket.SHUT_WR)
    assert b'"path": "/"' in rest(client)


def test_websockets_pass_over_tls(server, key, box, tmp_path):
    files = Authority(tmp_path).issue("endpoint")
    flags = ("--tls-cert", files["cert"], "--tls-key", files["key"])
    host, trust = serving(box).get_host(3000), ssl.create_default_context(cafile=files["ca"])
    with Endpoint(server.home, server.address, *flags) as secure:
        # This makes the sandbox known to that endpoint.
        described = Request(f"{secure.url}/sandboxes/{box.sandbox_id}")
        described.add_header("X-API-Key", key.token.reveal())
        urlopen(described, context=trust).close()
        page = urlopen(Request(secure.url, headers={"Host": host}), context=trust)
        assert json.load(page)["path"] == "/"
        sock = socket.create_connection(("127.0.0.1", secure.port))
        with connect(f"wss://{host}/ws", sock=sock, ssl=trust, server_hostname="127.0.0.1") as ws:
            ws.send("ping")
            assert ws.recv(30) == "ping"


def test_a_traffic_token_guards_ports_if_asked(key, box, endpoint):
    private = serving(Sandbox.create(network={"allow_public_traffic": False}))

    def status(token):
        host = private.get_host(3000)
        return endpoint.ask("GET", "/", Host=host, E2b_Traffic_Access_Token=token)[0]

    assert status("") == status(box.traffic_access_token) == 403
    assert status(private.traffic_access_token) == 200


def test_the_options_for_ports_are_enforced(key, endpoint):
    network = {"expose_localhost_ports": False, "mask_request_host": "localhost:${PORT}"}
    box = serving(serving(Sandbox.create(network=network)), "0.0.0.0", 3001)
    assert endpoint.ask("GET", "/", Host=box.get_host(3000))[0] == 502
    seen = json.loads(endpoint.ask("GET", "/", Host=box.get_host(3001))[1])
    assert seen["headers"]["host"] == "localhost:3001"
    asked = {"network": {"maskRequestHost": "a\r\nB: c"}}
    assert endpoint.ask("POST", "/v2/sandboxes", asked, X_API_Key=key.token.reveal())[0] == 400


def test_a_guests_page_reaches_nothing_but_that_guest(key, box, endpoint):
    host, secret = serving(box).get_host(3000), key.token.reveal()
    envd = {"E2b_Sandbox_Port": "49983", "X_Access_Token": box._envd_access_token}
    for path, headers in (("/v2/sandboxes", {"X_API_Key": secret}), ("/health", envd)):
        headers["E2b_Sandbox_Id"] = box.sandbox_id
        assert json.loads(endpoint.ask("GET", path, Host=host, **headers)[1])["path"] == path
        assert endpoint.ask("GET", path, Origin=f"http://{host}", **headers)[0] == 403
        assert endpoint.ask("GET", path, **headers)[0] in (200, 204)
    by_headers = {"E2b_Sandbox_Id": box.sandbox_id, "E2b_Sandbox_Port": "3000"}
    assert endpoint.ask("GET", "/", Sec_Fetch_Site="same-origin", **by_headers)[0] == 403
    assert endpoint.ask("GET", "/", Host=host.replace("localhost", "page.invalid"))[0] == 403

    seen = endpoint.ask("GET", "/", Connection="Upgrade", Upgrade="h2c", **by_headers)[1]
    assert "upgrade" not in json.loads(seen)["headers"]

    # The guest answers with the number of bytes that follow the first request.
    following = f"\r\nGET /v2/sandboxes HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {secret}\r\n"
    client = sent(endpoint, host, "/count", following)
    client.shutdown(socket.SHUT_WR)
    assert rest(client).endswith(b"close\r\n\r\n0")


@pytest.mark.parametrize("end", ["kill", "revoke"])
def test_its_end_resets_open_requests(key, box, endpoint, end):
    host = serving(box).get_host(3000)
    held, heard = sent(endpoint, host, "/hold"), b""
    while b"held" not in heard:
        heard += held.recv(1000)
    box.kill() if end == "kill" else key.tokens.revoke(id=key.token.id)
    assert_reset(held)
    status, body = endpoint.ask("GET", "/", Host=host)
    assert status == 502 and b"was not found" in body
