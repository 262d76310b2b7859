"""Who may be reached, and that what is reached works."""

import contextlib
import hashlib
import json
import random
import re
import socket
import threading
from pathlib import Path

import pytest

from egress.rig import fetch, grant, read_all, read_until, rules, secret
from harness import eventually
from oxios_sandbox.egress import Caps, Event
from oxios_sandbox.egress.dialer import reset_on_close
from oxios_sandbox.egress.handover import Handover
from oxios_sandbox.egress.reports import Reports
from oxios_sandbox.wire import readable

with_and_without_secrets = pytest.mark.parametrize(
    "secrets", [[], [secret("api.test"), secret("localhost")]], ids=["plain", "secret"]
)


def greet_then_count(sock):
    sock.sendall(b"hello\n")
    sock.sendall(b"%d" % len(read_all(sock)))


def echo(sock):
    while data := sock.recv(1 << 16):
        sock.sendall(data)


@pytest.mark.parametrize("tls", [False, True])
def test_an_ungranted_host_gets_nothing_and_the_refusal_names_the_flag(start, web, ca, tls):
    mock = web(ca if tls else None)
    rig = start(*grant(mock), ca=ca)
    where = f"other.test:{mock.port}"
    reply = rig.ask(
        f"CONNECT {where} HTTP/1.0\r\n\r\n" if tls else f"GET http://{where} HTTP/1.0\r\n\r\n"
    )
    assert reply.startswith("HTTP/1.1 403") and f"--net {where}" in reply
    assert (mock.connections, rig.lookups) == (0, [])
    assert [(r.host, r.port, r.flag) for r in rig.egress.refusals] == [
        ("other.test", mock.port, f"--net {where}")
    ]
    assert rig.curl("-f", mock.url("api.test")).returncode == 0
    assert rig.events[0].kind == "refuse"
    assert rig.events[-1] == Event("connect", "api.test", mock.port, ("127.0.0.1",))


def test_a_name_that_resolves_to_a_private_address_needs_that_address_granted(start, web):
    mock = web()
    response, body = fetch(start("*").http(), mock.url("api.test"))
    assert response.status == 403 and f"--net 127.0.0.1:{mock.port}" in body.decode()
    for spelling in "0x7f.1", "2130706433", "localhost.", "[::ffff:127.0.0.1]":
        assert fetch(start("*").http(), mock.url(spelling))[0].status == 403
    assert mock.connections == 0
    for named in "127.0.0.1", "localhost":
        assert fetch(start("*", named).http(), mock.url("api.test"))[0].status == 200


def test_a_name_is_resolved_once_and_only_its_allowed_addresses_are_tried(start, web, stack):
    mock, lookups = web(), []
    closed = stack.enter_context(socket.socket())
    closed.bind(("127.0.0.3", mock.port))
    ungranted = stack.enter_context(socket.create_server(("127.0.0.2", mock.port)))
    ungranted.setblocking(False)
    answer = ["127.0.0.2", "127.0.0.3", "127.0.0.1"]
    rig = start(*grant(mock), "127.0.0.3", resolve=lambda *name: lookups.append(name) or answer)
    assert fetch(rig.http(), mock.url("api.test"))[0].status == 200
    assert len(lookups) == 1 and rig.events[0].addresses == ("127.0.0.3", "127.0.0.1")
    with pytest.raises(BlockingIOError):
        ungranted.accept()


def test_a_host_that_cannot_be_resolved_is_a_502_and_no_refusal(start):
    rig = start("api.test", resolve=lambda *_: [])
    response, body = fetch(rig.http(), "http://api.test/")
    assert (response.status, body) == (502, b"oxios: cannot resolve api.test\n")
    assert rig.egress.refusals == []


def test_each_request_on_a_kept_connection_is_decided_by_its_url(start, web):
    first, second, ungranted = web(), web(), web()
    client = start(*grant(first), *grant(second)).http()
    misleading = {"Host": f"other.test:{ungranted.port}", "Proxy-Authorization": "x"}
    for mock in first, first, second:
        seen = json.loads(fetch(client, mock.url("api.test", "/a?b"), misleading)[1])
        assert seen["path"] == "/a?b" and seen["headers"]["Host"] == f"api.test:{mock.port}"
        assert "Proxy-Authorization" not in seen["headers"]
    granted_host = {"Host": f"api.test:{second.port}"}
    assert fetch(client, ungranted.url("api.test"), granted_host)[0].status == 403
    assert [mock.connections for mock in (first, second, ungranted)] == [1, 1, 0]


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("GET http://api.test:{port}/ HTTP/1.0", 200),
        ("GET http://API.Test.:{port}/ HTTP/1.0", 200),
        ("GET http://api.test@other.test:{port}/ HTTP/1.0", 400),
        ("GET ftp://api.test:{port}/ HTTP/1.0", 400),
        ("GET / HTTP/1.0", 400),
        ("CONNECT api.test HTTP/1.0", 400),
        ("nonsense", 400),
        ("GET http://api.test:{port}/ HTTP/1.0\r\nX: " + "x" * 2000, 431),
    ],
)
def test_a_bad_request_is_answered_and_goes_nowhere(start, web, line, status):
    mock = web()
    rig = start(*grant(mock), caps=Caps(header_bytes=1000))
    assert rig.ask(line.format(port=mock.port) + "\r\n\r\n").startswith(f"HTTP/1.1 {status}")
    assert mock.connections == (status == 200)


def test_a_request_with_two_lengths_is_passed_on_with_one(start, web):
    mock = web()
    head = "Host: x\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n"
    body = "2\r\nhi\r\n0\r\n\r\n"
    reply = start(*grant(mock)).ask(f"POST {mock.url()} HTTP/1.1\r\n{head}\r\n{body}")
    assert '"body": "hi"' in reply and "Content-Length" not in mock.requests[0].headers


def test_a_server_that_closes_between_requests_is_dialled_again(start, web):
    mock = web(routes={"/": lambda handler: handler.reply(b"ok", {"Connection": "close"})})
    client = start(*grant(mock)).http()
    assert [fetch(client, mock.url())[1] for _ in range(2)] == [b"ok", b"ok"]


@with_and_without_secrets
@pytest.mark.parametrize("via", ["127.0.0.1", "localhost", "api.test", "CONNECT"])
def test_a_server_may_speak_first_and_a_client_may_half_close(start, tcp, via, secrets):
    mock = tcp(greet_then_count)
    rig = start(*grant(mock, "localhost" if via == "localhost" else "api.test"), secrets=secrets)
    if via == "CONNECT":
        sock = rig.connect()
        sock.sendall(b"CONNECT api.test:%d HTTP/1.1\r\nHost: x\r\n\r\n" % mock.port)
        read_until(sock, b"\r\n\r\n")
    else:
        sock = rig.connect((dict(rig.egress.hosts).get(via, "127.0.0.1"), mock.port))
    assert read_until(sock, b"\n") == b"hello\n"
    sock.sendall(bytes(300_000))
    sock.shutdown(socket.SHUT_WR)
    assert read_all(sock) == b"300000"


@with_and_without_secrets
def test_a_client_may_speak_first_in_its_own_protocol(start, tcp, secrets):
    mock = tcp(echo)
    sock = start(*grant(mock), secrets=secrets).connect(("127.0.0.1", mock.port))
    sock.sendall(b"GET key\r\n")
    assert read_until(sock, b"\n") == b"GET key\r\n"


def test_a_tunnel_keeps_early_bytes_and_holds_back_a_writer_until_its_reader_reads(start, tcp):
    mock, piece = tcp(echo), random.Random(0).randbytes(1 << 20)
    sock = start(*grant(mock)).connect()
    sock.sendall(b"CONNECT api.test:%d HTTP/1.1\r\nHost: x\r\n\r\nearly" % mock.port)
    assert read_until(sock, b"early").endswith(b"\r\n\r\nearly")
    sent = bytearray()
    sock.settimeout(0.2)
    with pytest.raises(TimeoutError):
        while len(sent) < 256 << 20:
            sent += piece[: sock.send(piece)]
    sock.settimeout(10)
    sock.shutdown(socket.SHUT_WR)
    assert hashlib.sha256(read_all(sock)).digest() == hashlib.sha256(sent).digest()


@pytest.mark.parametrize("reset", [False, True])
def test_a_tunnel_that_the_server_cuts_does_not_look_complete(start, stack, reset):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.settimeout(10)
    address = listener.getsockname()
    sock = start(f"127.0.0.1:{address[1]}").connect(address)
    with listener.accept()[0] as server:
        server.sendall(b"part")
        read_until(sock, b"part")
        reset_on_close(server, reset)
    with pytest.raises(ConnectionResetError) if reset else contextlib.nullcontext():
        assert read_all(sock) == b""


def test_each_connection_is_recorded_and_waits_for_no_look_up_and_no_thread_stays(start, tcp):
    before, asked, released = set(threading.enumerate()), threading.Event(), threading.Event()
    mock = tcp(greet_then_count)
    rig = start(*grant(mock), resolve=lambda *_: asked.set() or (released.wait(30) and []))
    for count in range(1, 7):
        if count == 4:
            rig.connect(rig.egress.listeners[1])
            assert asked.wait(10)
        assert read_until(rig.connect(("127.0.0.1", mock.port)), b"\n") == b"hello\n"
        assert [event.kind for event in rig.events] == ["connect"] * count
    dialling = [each for each in set(threading.enumerate()) - before if each.name == "oxios-dial"]
    rig.egress.close()
    released.set()
    assert dialling and eventually(lambda: not any(each.is_alive() for each in dialling))


def test_a_named_hosts_own_address_passes_the_same_decision(start, tcp):
    mock = tcp(greet_then_count)
    rig = start(f"api.test:{mock.port}")
    with pytest.raises(ConnectionResetError):
        rig.connect(rig.egress.listeners[1]).recv(1)
    assert mock.connections == 0 and "not a public address" in rig.egress.refusals[0].reason


@with_and_without_secrets
def test_expect_100_continue_reaches_the_server(start, web, secrets):
    mock = web()
    sock = start(*grant(mock), secrets=secrets).connect()
    head = "Host: x\r\nExpect: 100-continue\r\nContent-Length: 2\r\nConnection: close\r\n"
    sock.sendall(f"PUT {mock.url('api.test')} HTTP/1.1\r\n{head}\r\n".encode())
    assert read_until(sock, b"\r\n\r\n").startswith(b"HTTP/1.1 100")
    sock.sendall(b"hi")
    assert b'"body": "hi"' in read_all(sock)


def test_an_answer_that_comes_before_the_body_is_delivered(start, web):
    mock = web(routes={"/": lambda h: h.reply(b"no", {"Connection": "close"}, 413)})
    sock = start(*grant(mock)).connect()
    sock.sendall(f"PUT {mock.url()} HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\nab".encode())
    assert read_all(sock).startswith(b"HTTP/1.1 413")


def test_an_upgraded_connection_carries_bytes_both_ways(start, web):
    def upgrade(handler):
        handler.head({"Upgrade": handler.headers["Upgrade"], "Connection": "Upgrade"}, 101)
        echo(handler.connection)

    mock = web(routes={"/": upgrade})
    sock = start(*grant(mock)).connect()
    head = "Host: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    sock.sendall(f"GET {mock.url()} HTTP/1.1\r\n{head}\r\nearly".encode())
    assert b"Upgrade: websocket" in read_until(sock, b"\r\n\r\n")
    assert read_until(sock, b"early") == b"early"


def peak_bytes(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


@with_and_without_secrets
def test_large_bodies_stream_without_being_kept(start, web, ca, helper, secrets):
    piece, count = bytes(range(256)) * 256, 256

    def swap(handler):
        received = sum(map(len, handler.body()))
        handler.stream((piece for _ in range(count)), {"Received": received})

    mock = web(ca if secrets else None, {"/big": swap})
    rig = start(*grant(mock), secrets=secrets, ca=ca)
    client = rig.https(mock) if secrets else rig.http()
    digest = hashlib.sha256()
    assert fetch(client, mock.url("api.test"))[0].status == 200
    # This makes the peak start again from what is in use.
    Path(f"/proc/{helper.pid}/clear_refs").write_text("5")
    before = peak_bytes(helper.pid)
    client.request("POST", mock.url("api.test", "/big"), (piece for _ in range(count)))
    response = client.getresponse()
    while data := response.read(1 << 16):
        digest.update(data)
    peak = peak_bytes(helper.pid) - before
    assert int(response.headers["Received"]) == len(piece) * count > 4 * peak
    assert digest.digest() == hashlib.sha256(piece * count).digest()


def test_a_connection_that_cannot_be_recorded_is_refused(start, web):
    def broken(_event):
        raise OSError("disk full")

    mock = web()
    response, body = fetch(start(*grant(mock), record=broken).http(), mock.url())
    assert response.status == 403 and b"could not be audited" in body and mock.connections == 0
    assert fetch(start(*grant(mock)).http(), mock.url())[0].status == 200


def test_refusals_beyond_the_cap_are_only_counted(start):
    rig = start("api.test", caps=Caps(refusals=3))
    for n in range(8):
        assert "403" in rig.ask(f"CONNECT h{n}.test:443 HTTP/1.0\r\n\r\n")
    rig.egress.close()
    assert [(e.kind, e.count) for e in rig.events] == [("refuse", 1)] * 3 + [("overflow", 5)]
    assert [refusal.host for refusal in rig.egress.refusals] == ["h5.test", "h6.test", "h7.test"]


def test_retries_crowd_out_no_other_refusal_and_each_period_has_new_room():
    events, now = [], [0]
    reports = Reports(rules(), events.append, Caps(refusals=3, repeats=2), lambda: now[0])
    for host in "aaaaabc":
        reports.refuse(host, 443, "no")
    now[0] += Caps.refusal_seconds
    reports.refuse("d", 443, "no")
    assert [event.host or event.count for event in events] == ["a", "a", "b", 4, "d"]


def test_connections_are_capped_and_a_silent_one_loses_its_place(start, web):
    mock = web()
    rig = start(*grant(mock), caps=Caps(connections=2, header_seconds=0.5))
    silent = [rig.connect(), rig.connect()]
    assert read_until(rig.connect(), b"\r\n").startswith(b"HTTP/1.1 503")
    for sock in silent:
        assert read_all(sock) == b""
        sock.close()
    statuses = (fetch(rig.http(), mock.url())[0].status for _ in range(100))
    assert 200 in statuses


def test_close_cuts_every_connection_even_during_a_look_up(start, tcp, stack):
    asked, released, ended = threading.Event(), threading.Event(), threading.Event()
    stack.callback(released.set)

    def flood(sock):
        try:
            while True:
                sock.sendall(bytes(1 << 16))
        finally:
            ended.set()

    def stuck(*_):
        asked.set()
        released.wait()
        return ["127.0.0.1"]

    mock = tcp(flood)
    rig = start(*grant(mock), resolve=stuck)
    flooded, waiting = rig.connect(("127.0.0.1", mock.port)), rig.connect(rig.egress.listeners[1])
    assert flooded.recv(1) and asked.wait(10)
    rig.egress.close()
    for sock in flooded, waiting:
        with pytest.raises(ConnectionResetError):
            read_all(sock)
    assert ended.wait(10) and mock.connections == 1


@pytest.mark.parametrize("late", [False, True], ids=["serving", "not yet serving"])
def test_closing_with_grace_delivers_a_guests_last_words(start, tcp, monkeypatch, late):
    if late:
        # As on a busy machine, the kernel's thread gets no turn until it has been told to stop.
        run = Handover._run

        def run_late(handover):
            assert readable(handover._woken.fileno(), 10)
            run(handover)

        monkeypatch.setattr(Handover, "_run", run_late)
    heard = []
    mock = tcp(lambda sock: heard.append(read_all(sock)))
    rig = start(*grant(mock))
    with rig.connect(("127.0.0.1", mock.port)) as sock:
        sock.sendall(b"bye")
    rig.egress.close(grace=10)
    assert eventually(lambda: heard) == [b"bye"]
