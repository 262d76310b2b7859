"""A secret reaches its host and nothing else, least of all the guest."""

import base64
import gzip
import http.client
import json
import ssl
import threading
import zlib
from urllib.parse import quote

import pytest

from egress.rig import VALUE, fetch, grant, read_all, read_until, secret
from mocks.web import MockCA
from oxios_sandbox.egress import vault

AWKWARD = 'dummy/p@ss+w"rd=&9 x'
RAW = VALUE.encode()


@pytest.fixture
def api(start, web, ca):
    """A TLS mock at api.test, and a rig whose KEY is for that host."""

    def make(route=None, value=VALUE):
        mock = web(ca, {"/": route} if route else None)
        hosts = *grant(mock), "other.test"
        return mock, start(*hosts, secrets=[secret("api.test", value)], ca=ca)

    return make


def basic(text):
    return "Basic " + base64.b64encode(text.encode()).decode()


def forms(key):
    return {
        "Authorization": f"Bearer {key}",
        "X-Token": f"token {key}",
        "x-api-key": key,
        "X-User": basic(f"{key}:"),
        "X-Password": basic(f"me:{key}"),
        "X-OAuth": basic(f"id:{quote(key, safe='')}"),
        "Cookie": f"a=b; session={key}; encoded={quote(key, safe='')}",
    }


@pytest.mark.parametrize("value", [VALUE, AWKWARD])
def test_every_header_form_goes_out_real_and_comes_back_as_it_was_sent(api, value):
    mock, rig = api(value=value)
    client = rig.https(mock)
    for _ in range(2):
        echoed = json.loads(fetch(client, "/", forms(rig.key))[1])["headers"]
        assert forms(value).items() <= dict(mock.requests[-1].headers).items()
        assert forms(rig.key).items() <= echoed.items()
    assert mock.connections == 1 and rig.events[0].secrets == ("KEY",)
    assert value not in repr((rig.env, rig.events, rig.egress.home_files))


def test_only_headers_are_filled_in(api):
    mock, rig = api(lambda handler: handler.reply(b"".join(handler.body()).hex().encode()))
    body = fetch(rig.https(mock), f"/?{rig.key}", method="POST", body=rig.key)[1]
    assert bytes.fromhex(body.decode()).decode() == rig.key == mock.requests[0].path[2:]


def test_another_host_gets_the_placeholder_and_is_not_intercepted(api):
    mock, rig = api()
    issuers = set()
    for host, expected in ("other.test", rig.key), ("api.test", VALUE):
        client = rig.https(mock, host)
        fetch(client, "/", {"X-Key": rig.key})
        assert mock.requests[-1].headers["X-Key"] == expected
        issuers.add(client.sock.getpeercert()["issuer"])
    assert len(issuers) == 2


def test_one_name_serves_several_hosts_and_each_secret_keeps_to_its_own(start, web):
    mock = web()
    secrets = [secret("a.test"), secret("b.test"), secret("b.test", "dummy-second", "OTHER")]
    rig = start("*.test", "localhost", secrets=secrets)
    client = rig.http()
    for host in "a.test", "b.test", "c.test":
        fetch(client, mock.url(host), {"X": f"{rig.key} {rig.env['OTHER']}"})
    assert [seen.headers["X"].split() for seen in mock.requests] == [
        [VALUE, rig.env["OTHER"]],
        [VALUE, "dummy-second"],
        [rig.key, rig.env["OTHER"]],
    ]


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "api.test"])
def test_a_forwarded_port_fills_in_secrets_too(start, web, ca, host, tls):
    mock = web(ca if tls else None)
    rig = start(*grant(mock, host), secrets=[secret(f"{host}:{mock.port}")], ca=ca)
    route = "::{}:{}".format(*rig.inside[rig.egress.listeners[1]])
    direct = "--noproxy", "*", "--connect-to", route
    result = rig.curl(*direct, "-H", f"X-Key: {rig.key}", mock.url(host))
    assert json.loads(result.stdout)["headers"]["X-Key"] == rig.key
    assert mock.requests[0].headers["X-Key"] == VALUE


def test_a_whole_https_url_sent_to_the_proxy_goes_on_over_tls(api):
    mock, rig = api()
    assert fetch(rig.http(), mock.url("api.test"), {"X-Key": rig.key})[0].status == 200
    assert mock.requests[0].headers["X-Key"] == VALUE


def test_a_tunnel_refuses_requests_for_another_host(api):
    mock, rig = api()
    own = {"Host": "api.test"}
    for url, host in ("/", {"Host": "other.test"}), ("https://other.test/", own):
        client = rig.https(mock)
        assert fetch(client, "/", own)[0].status == 200
        assert fetch(client, url, {**host, "X-Key": rig.key})[0].status == 403
    assert [seen.headers["X-Key"] for seen in mock.requests] == [None, None]


@pytest.mark.parametrize("fault", ["issuer", "name"])
def test_an_upstream_that_fails_verification_is_sent_nothing(start, web, ca, fault):
    mock = web(MockCA()) if fault == "issuer" else web(ca, only="other.test")
    rig = start(*grant(mock), secrets=[secret("api.test")], ca=ca)
    response, body = fetch(rig.https(mock), "/", {"X-Key": rig.key})
    assert response.status == 502 and b"not trusted" in body and mock.requests == []


def test_upstream_is_verified_with_the_kernels_ssl_cert_file(start, web, ca, tmp_path, monkeypatch):
    (tmp_path / "roots").write_bytes(ca.pem)
    mock = web(ca)
    for status in 502, 200:
        rig = start(*grant(mock), secrets=[secret("api.test")])
        assert fetch(rig.https(mock))[0].status == status
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots"))


def test_one_sandbox_does_not_trust_anothers_authority(api):
    (mock, rig), (_, other) = api(), api()
    rig.trust = other.trust
    with pytest.raises(ssl.SSLCertVerificationError):
        fetch(rig.https(mock))


def test_a_secret_is_not_sent_off_this_machine_in_clear_text(start, web, monkeypatch):
    mock = web()
    rig = start(*grant(mock), secrets=[secret("api.test")])
    url, headers = mock.url("api.test"), {"Authorization": basic(f"me:{rig.key}")}
    with monkeypatch.context() as patch:
        patch.setattr(vault, "is_loopback", lambda _: False)
        response, body = fetch(rig.http(), url, headers)
        assert response.status == 403 and b"clear text" in body and mock.requests == []
        assert fetch(rig.http(), url)[0].status == 200
    assert fetch(rig.http(), url, headers)[0].status == 200


def packed(coding, data):
    return lambda handler: handler.reply(data, {"Content-Encoding": coding})


TEXT = b"a" * 200_000 + RAW + b"z"


@pytest.mark.parametrize(
    "route",
    [
        lambda handler: handler.reply(TEXT),
        lambda handler: handler.stream([TEXT[:-30], *(bytes([b]) for b in TEXT[-30:])]),
        lambda handler: (handler.head({"Connection": "close"}), handler.wfile.write(TEXT)),
        packed("gzip", gzip.compress(TEXT[:-9]) + gzip.compress(TEXT[-9:])),
        packed("deflate", zlib.compress(TEXT)),
        packed("deflate", zlib.compress(TEXT, wbits=-15)),
        packed("deflate, gzip", gzip.compress(zlib.compress(TEXT))),
    ],
    ids=["length", "chunks", "until-close", "gzip", "zlib", "deflate", "twice"],
)
def test_an_echo_in_a_body_becomes_the_placeholder(api, route):
    mock, rig = api(route)
    client = rig.https(mock)
    for _ in range(2):
        response, body = fetch(client, "/", {"Accept-Encoding": "br", "Range": "bytes=0-3"})
        assert body == TEXT.replace(RAW, rig.key.encode())
        assert "Content-Encoding" not in response.headers
    asked = mock.requests[0].headers
    assert asked["Accept-Encoding"] == "identity" and "Range" not in asked


def test_an_echo_in_the_status_line_headers_or_trailers_is_replaced(api):
    def route(handler):
        handler.head({"Link": VALUE}, 103, VALUE)
        handler.stream([b"x"], {VALUE: "1", "Location": f"/?{VALUE}"}, b"T: %b\r\n" % RAW)

    mock, rig = api(route)
    reply = rig.ask(f"GET {mock.url('api.test')} HTTP/1.1\r\nHost: x\r\n\r\n")
    assert VALUE not in reply and reply.count(rig.key) == 5


@pytest.mark.parametrize(
    "route", [packed("br", RAW), lambda handler: handler.wfile.write(RAW + b"\r\n\r\n")]
)
def test_a_reply_that_cannot_be_checked_is_withheld(api, route, caplog):
    mock, rig = api(route)
    response, body = fetch(rig.https(mock))
    assert response.status == 502
    assert VALUE not in repr((body, rig.events, rig.egress.refusals, caplog.text))


@pytest.mark.parametrize(
    "route",
    [
        packed("gzip", gzip.compress(TEXT)[:-20]),
        lambda handler: handler.head({"Content-Length": 9, "Connection": "close"}),
    ],
)
def test_a_reply_that_was_cut_short_does_not_look_complete(api, route):
    mock, rig = api(route)
    with pytest.raises((OSError, http.client.IncompleteRead)):
        fetch(rig.https(mock))


def test_head_keeps_its_length(api):
    mock, rig = api(lambda handler: handler.reply(b"12345"))
    client = rig.https(mock)
    assert fetch(client, method="HEAD")[0].headers["Content-Length"] == "5"
    assert fetch(client)[1] == b"12345"


def test_each_server_sent_event_arrives_before_the_next_is_written(api):
    got = threading.Semaphore(0)

    def events():
        for text in VALUE[:5], VALUE:
            yield f"data: {text}\n\n".encode()
            got.acquire(timeout=30)

    mock, rig = api(lambda handler: handler.stream(events()))
    client = rig.https(mock)
    client.request("GET", "/")
    response = client.getresponse()
    for text in VALUE[:5], rig.key:
        expected = f"data: {text}\n\n".encode()
        assert response.read(len(expected)) == expected
        got.release()


def test_websocket_messages_are_scrubbed_and_framed_again(api):
    def route(handler):
        handler.head({"Upgrade": "websocket", "Connection": "Upgrade"}, 101)
        assert handler.rfile.read(2) == b"go"
        for first, data in (0x01, b"a " + RAW[:9]), (0x89, RAW), (0x80, RAW[9:]):
            handler.wfile.write(bytes([first, len(data)]) + data)
        handler.wfile.write(b"\x82\x7f" + len(TEXT).to_bytes(8) + TEXT)
        handler.close_connection = True

    mock, rig = api(route)
    client = rig.https(mock)
    client.connect()
    head = (
        "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Extensions: permessage-deflate"
    )
    client.sock.sendall(f"GET / HTTP/1.1\r\nHost: api.test\r\n{head}\r\n\r\n".encode())
    assert read_until(client.sock, b"\r\n\r\n").startswith(b"HTTP/1.1 101")
    client.sock.sendall(b"go")
    frames = []
    with client.sock.makefile("rb") as wire:
        while start := wire.read(2):
            size = start[1] if start[1] < 126 else int.from_bytes(wire.read(start[1] * 6 - 754))
            frames.append((start[0], wire.read(size)))
    key = rig.key.encode()
    assert frames[:3] == [(0x01, b"a "), (0x89, key), (0x80, key)]
    assert [first for first, _ in frames[3:]] == [0x02, 0, 0, 0x80]
    assert b"".join(data for _, data in frames[3:]) == TEXT.replace(RAW, key)
    assert "Sec-WebSocket-Extensions" not in mock.requests[0].headers


@pytest.mark.parametrize("reply", [b"key " + RAW, b"HTTP/1.1 200 OK\r\n\r\n"])
def test_what_cannot_be_rewritten_is_cut_off(start, tcp, reply):
    mock = tcp(lambda sock: sock.recv(9) and sock.sendall(reply))
    guarded, control = (
        start(*grant(mock), secrets=secrets).connect(("127.0.0.1", mock.port))
        for secrets in ([secret("127.0.0.1")], [])
    )
    for sock in guarded, control:
        sock.sendall(b"\r\n")
    assert read_all(control) == reply
    with pytest.raises(ConnectionResetError):
        guarded.recv(1)
