"""On a host with a rule, the proxy lets through the requests that the rule names, and no more."""

import asyncio
import contextlib
import shlex

import h11
import pytest

from egress.rig import VALUE, fetch, read_all, read_until, secret
from oxios_sandbox.egress import Caps
from oxios_sandbox.egress.proxy.permits import Refused, admit
from oxios_sandbox.egress.rules import Check, Permit

# The example of RFC 6455.
KEY, PROOF = "dGhlIHNhbXBsZSBub25jZQ==", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
UPGRADE = f"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: {KEY}\r\n"
FORM = "Content-Type: application/x-www-form-urlencoded\r\n"
MULTIPART = "Content-Type: multipart/form-data; boundary=b\r\n"
PART = '--b\r\nContent-Disposition: form-data; name="_method"\r\n\r\nPUT\r\n--b--'


@pytest.fixture
def ruled(start):
    """A rig with these rules, in which H stands for the mock's address."""
    return lambda mock, *rules, **options: start(
        *(rule.replace("@H", f"127.0.0.1:{mock.port}") for rule in rules), **options
    )


def request(line, headers="", body="", host="127.0.0.1"):
    length = f"Content-Length: {len(body)}\r\n" if body else ""
    return f"{line} HTTP/1.1\r\nHost: {host}\r\n{headers}{length}\r\n{body}"


def tunnel(rig, mock):
    sock = rig.connect()
    sock.sendall(request(f"CONNECT 127.0.0.1:{mock.port}").encode())
    assert b" 200 " in read_until(sock, b"\r\n\r\n")
    return sock


def status(rig, mock, text):
    sock = tunnel(rig, mock)
    sock.sendall(text.encode())
    return int(read_until(sock, b"\r\n").split()[1])


def seen(mock):
    return [f"{each.method} {each.path}" for each in mock.requests]


def test_every_request_of_a_connection_is_checked_and_a_refusal_names_its_rule(ruled, web, ca):
    mock = web(ca)
    rig = ruled(mock, "GET,HEAD api.test/repos/acme", "@H", ca=ca)
    client = rig.https(mock)
    assert fetch(client, "/repos/acme?a=../b")[0].status == 200
    assert fetch(client, "/repos/acme/x", method="HEAD")[0].status == 200
    response, body = fetch(client, "/repos/acme/it's$(x)?key=hunter2", method="PUT")
    assert response.status == 403 and mock.connections == 1
    assert seen(mock) == ["GET /repos/acme?a=../b", "HEAD /repos/acme/x"]

    (refusal,), event = rig.egress.refusals, rig.events[-1]
    rule = f"PUT api.test:{mock.port}/repos/acme/it's$(x)"
    assert shlex.split(refusal.flag) == ["--net", rule] and refusal.flag in body.decode()
    assert (event.method, event.path, event.rule) == ("PUT", "/repos/acme/it's$(x)", rule)
    assert "hunter2" not in repr((rig.events, refusal, body))
    granted = ruled(mock, rule, "@H", ca=ca).https(mock)
    assert fetch(granted, event.path, method="PUT")[0].status == 200


@pytest.mark.parametrize(
    "text",
    [
        *(
            request(f"GET {path}")
            for path in (
                *("/", "/ab", "/A", "//a", "/a;x", "/a%2Fb", "/a/../b", "/a/%2e%2E/b", "/a/./b"),
                *("/a/..%2fb", "/a/%252e%252e/b", "/a/..;x/b", "/a/..%5cb", "/a/b\\c", "/a//b"),
                *("/a/%c0%ae%c0%ae/b", "/a/%ef%bc%8e%ef%bc%8e/b", "/a/%u002e", "/a/.%09./b"),
                *("/a/..%20/b", "/a/..%3f", "/a/#", "/a/%2525252541", "/a/%25u002e"),
                *("/a?_method=PUT", "/a?x;%2EMethod=PUT", "/a?$httpMethod=PUT"),
            )
        ),
        request("OPTIONS *"),
        request("PUT /a"),
        request("GET /a", body="PUT /b HTTP/1.1\r\n\r\n"),
        *(
            request("GET /a", f"{name}: /b\r\n")
            for name in (
                *("X-HTTP-Method-Override", "x_http_method", "X-Method.Override", "X-Original-URL"),
                *("X-Rewrite-Url", "Destination"),
            )
        ),
        request("POST /a", FORM, "a=b&%5fmethod=PUT"),
        request("POST /a", MULTIPART, PART),
        request("POST /a", MULTIPART, PART.replace("; ", f'; x="{"y" * 300}"; ')),
        request("POST /a", MULTIPART, PART.replace("; ", ";\r\n ")),
        request("POST /a", MULTIPART, PART.replace('"_', '" \\_')),
        # Rack 2.2 takes each of these for a PUT.
        *(request("POST /a", FORM, f"a=b&{name}=PUT") for name in ("[_method]", "_method%5D")),
        *(request("POST /a", MULTIPART, PART.replace("_m", name)) for name in ("_\\m", "]][_m")),
        request("POST /a", MULTIPART, "--b\r\nContent-ID:\r\n _method\r\n\r\nPUT\r\n--b--"),
        request("POST /a", FORM + "Content-Encoding: gzip\r\n", "unread"),
        request("GET /a", UPGRADE),
    ],
    ids=lambda text: text[:80].replace(" HTTP/1.1\r\nHost: 127.0.0.1", ""),
)
def test_what_a_server_might_read_as_outside_the_rule_is_refused(ruled, tcp, text):
    def talk(sock):
        data = b""
        while piece := sock.recv(1 << 16):
            data += piece
            if data.endswith(text[-4:].encode()):
                whole.append(data)
                sock.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

    mock, whole = tcp(talk), []
    assert status(ruled(mock, "GET,POST @H/a"), mock, text) == 403
    assert not whole
    assert status(ruled(mock, "GET,POST @H/a", "@H"), mock, text) == 204


@pytest.mark.parametrize(
    "text",
    [
        request("GET /a", host="other.test"),
        request("GET http://other.test/a"),
        request("GET /a", "X-Forwarded-Host: other.test\r\n"),
        request("GET /a", "Transfer_Encoding: chunked\r\n"),
        request("WEBSOCKET /a"),
        request("CONNECT 127.0.0.1:1"),
    ],
)
def test_no_rule_allows_another_host_or_a_second_tunnel(ruled, web, text):
    rig = ruled(mock := web(), "@H/a")
    assert status(rig, mock, text) in (400, 403) and not mock.requests
    assert status(rig, mock, request("GET /a")) == 200


@pytest.mark.parametrize(
    ("rule", "path", "arrives"),
    [
        ("/a", "/a/", None),
        ("/a", "/a/group%2Fproject/v1...v2;x=1/%C3%A9%20100%25/.git?q=/../&method=x", None),
        ("/a/group%2fproject", "/a/group%2Fproject/issues", None),
        ("/a", "/%61/%62", "/a/%62"),
        ("/npm", "/npm/@acme%2fui", None),
        ("/@acme", "/@acme%2fui", "/@acme/ui"),
        ("/@acme/ui", "/@acme/ui/-/ui-1.0.0.tgz", None),
        ("", "/web/https://a.test//..", None),
    ],
)
def test_ordinary_paths_arrive(ruled, web, rule, path, arrives):
    rig = ruled(mock := web(), f"GET @H{rule}")
    assert fetch(rig.http(), mock.url(path=path), {"Range": "bytes=5-"})[0].status == 200
    assert seen(mock) == [f"GET {arrives or path}"]
    assert mock.requests[0].headers["Range"] == "bytes=5-"


@pytest.mark.parametrize(("path", "header"), [("/a/../b", ""), ("/a", "X-Original-URL: /b\r\n")])
def test_one_rules_methods_do_not_join_anothers_paths(ruled, web, path, header):
    rig, override = ruled(mock := web(), "GET @H", "@H/a"), "X-HTTP-Method: DELETE\r\n"
    assert status(rig, mock, request(f"GET {path}", header + override)) == 403
    assert not mock.requests
    assert status(rig, mock, request(f"GET {path}", header)) == 200
    assert status(rig, mock, request("GET /a", override)) == 200


@pytest.mark.parametrize("padding", [b"+%20", b"[%5d"])
def test_padding_hides_no_field_in_a_form_that_comes_in_pieces(padding):
    async def passed(*pieces):
        async def body():
            for piece in pieces:
                yield piece

        post = h11.Request(method="POST", target="/", headers=[("Host", "h")])
        checks = [Check("h", [Permit(["POST"])])]
        return [each async for each in admit(post, b"/", body(), checks, websocket=False)[1]]

    start = b"a=b&" + padding * 300
    assert asyncio.run(passed(start, b"c[_method]=d")) == [start, b"c[_method]=d"]
    with pytest.raises(Refused):
        asyncio.run(passed(start, b"_method=PUT"))


def test_a_rule_with_no_methods_lets_a_request_name_another(ruled, web):
    rig = ruled(mock := web(), "@H/a", "POST @H")
    text = request("POST /a?_method=PUT", FORM + "X-HTTP-Method: PUT\r\n", "_method=PUT")
    assert status(rig, mock, text) == 200
    assert status(rig, mock, text.replace("/a", "/b")) == 403


def test_a_body_that_the_server_leaves_unread_is_not_its_next_request(ruled, web):
    mock = web(routes={"/a": lambda handler: handler.reply(b"")})
    smuggling = request("POST /a", body=request("PUT /b"))
    client = ruled(mock, "GET,POST @H/a").http()
    assert (
        fetch(client, mock.url(path="/a"), method="POST", body=request("PUT /b"))[0].status == 200
    )
    assert fetch(client, mock.url(path="/a"))[0].status == 200
    assert seen(mock) == ["POST /a", "GET /a"]
    sock = tunnel(ruled(mock, "@H"), mock)
    sock.sendall(smuggling.encode())
    read_until(sock, b'"body": ""}')
    assert seen(mock)[-1] == "PUT /b"


@pytest.mark.parametrize("first", ["guest", "server"])
def test_there_is_no_raw_tunnel_or_direct_route(ruled, tcp, first):
    def talk(sock):
        sock.sendall(b"hello\n" * (first == "server"))
        heard.append(sock.recv(99))
        sock.sendall(b"bye")

    def say(sock):
        with contextlib.suppress(ConnectionError):
            sock.sendall(b"SSH-2.0\r\n" * (first == "guest" or bool(sock.recv(99))))
            return read_all(sock)

    mock, heard = tcp(talk), []
    rig = ruled(mock, "GET @H")
    assert not say(tunnel(rig, mock)) and not say(rig.connect(("127.0.0.1", mock.port)))
    assert not any(heard)
    assert [each.flag for each in rig.egress.refusals] == [f"--net 127.0.0.1:{mock.port}"]
    assert say(tunnel(ruled(mock, "@H"), mock)) == b"bye"


@pytest.mark.parametrize("real", [True, False])
def test_a_websocket_needs_its_own_method_and_a_server_that_proves_it(ruled, web, real):
    def switch(handler):
        accept = {"Sec-WebSocket-Accept": PROOF} if real else {}
        handler.head({"Connection": "Upgrade", "Upgrade": "websocket", **accept}, 101)

    mock = web(routes={"/live": switch})
    reading = ruled(mock, "GET @H")
    assert status(reading, mock, request("GET /live", UPGRADE)) == 403
    rig = ruled(mock, shlex.split(reading.egress.refusals[0].flag)[1])
    assert status(rig, mock, request("GET /live")) == 403
    sock = tunnel(rig, mock)
    # This server goes on reading HTTP, so whatever passes after the switch is seen.
    sock.sendall(request("GET /live", UPGRADE).encode() + request("PUT /b").encode())
    assert (b" 101 " if real else b" 502 ") in read_until(sock, b"}" if real else b"WebSocket\n")
    assert ("PUT /b" in seen(mock)) == real


def test_another_upgrade_and_trailers_are_left_out(ruled, tcp):
    def talk(sock):
        heard.append(read_until(sock, b"\r\n\r\n") + read_until(sock, b"\r\n\r\n"))
        sock.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

    mock, heard = tcp(talk), []
    head = "Connection: Upgrade\r\nUpgrade: h2c\r\nTransfer-Encoding: chunked\r\n"
    text = request("PUT /a", head) + "0\r\nX-HTTP-Method: DELETE\r\n\r\n"
    for rule in ("PUT @H", "@H"):
        assert status(ruled(mock, rule), mock, text) == 204
    assert [(b"h2c" in each, b"DELETE" in each) for each in heard] == [(False, False), (True, True)]


def test_the_rules_of_an_address_hold_under_every_name_for_it(ruled, web):
    rig = ruled(mock := web(), "api.test", "GET @H/a")
    for name in ("api.test", "localhost", "127.0.0.1", "0x7f.1"):
        assert fetch(rig.http(), mock.url(name, "/a"))[0].status == 200
        assert fetch(rig.http(), mock.url(name, "/b"))[0].status == 403
    assert rig.egress.refusals[0].flag == f"--net 'GET 127.0.0.1:{mock.port}/b'"
    # To offer the whole address would undo the rule.
    rig = ruled(mock, "GET api.test/a")
    assert fetch(rig.http(), mock.url("api.test", "/a"))[0].status == 403
    assert rig.egress.refusals[0].flag == f"--net 'GET 127.0.0.1:{mock.port}/a'"


def test_a_secret_goes_only_where_a_rule_allows(ruled, web, ca):
    mock = web(ca)
    rig = ruled(mock, "GET api.test/a", "GET @H/a", secrets=[secret("api.test")], ca=ca)
    for method, path, code in (("GET", "/b", 403), ("PUT", "/a", 403), ("GET", "/a", 200)):
        assert fetch(rig.https(mock), path, {"X-Key": rig.key}, method)[0].status == code
    assert [each.headers["X-Key"] for each in mock.requests] == [VALUE]


def test_a_refusal_is_bounded_however_long_the_request(ruled, web):
    rig = ruled(mock := web(), "GET @H/a", caps=Caps(refusals=2))
    for line in ("X" * 30000 + " /" + "b/" * 15000, 'PUT /"' + '"' * 30000, "PUT /c"):
        assert rig.ask(request(line.replace(" /", f" {mock.url()}"))).startswith("HTTP/1.1 403")
    assert len(rig.egress.refusals) == 2 and len(repr(rig.events)) < 10000
