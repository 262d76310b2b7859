"""The helper that reads a guest's traffic."""

import json
import os
import signal
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

import oxios
from egress.rig import ProxyHelper
from egress.rig import Rig as EgressRig
from harness import PYTHON, Server, eventually
from helpers.test_mechanism import PROBE, Rig, runs
from helpers.watched import Notes
from mocks.web import TcpMock, WebMock
from oxios_sandbox.helper import HelperSpec
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets
from oxios_server.runtime.network import PROXY

# Each line of its input goes to the port and back, on the one connection until that is cut.
TALKER = """
import socket, sys
link = None
for line in sys.stdin.buffer:
    try:
        link = link or socket.create_connection(("127.0.0.1", int(sys.argv[1])))
        link.sendall(line)
        print(link.recv(99).decode().strip() or "closed", flush=True)
    except OSError as error:
        link = None
        print(type(error).__name__, flush=True)
"""
GET = "import os, sys, urllib.request as r; r.urlopen(r.Request(sys.argv[1], None, os.environ))"


def echo(sock):
    while data := sock.recv(99):
        sock.sendall(data)


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    return Notes(tmp_path_factory.mktemp("notes"))


@pytest.fixture(scope="module")
def server(shared_home, notes):
    with Server(shared_home.parent / "proxied", command=notes.command) as running:
        Secrets(Home(str(running.home))).put("KEY", "dummy-value-5c1f9e7a3b")
        yield running


@pytest.fixture
def mock():
    with TcpMock(echo) as running:
        yield running


def proxies(notes):
    return [each["pid"] for each in notes.helpers(PROXY.module)]


def talker(handle, mock):
    """Gives a function that sends a word through the proxy, and returns what came of it."""
    id = handle.processes.start(argv=[PYTHON, "-c", TALKER, str(mock.port)]).id
    said = []

    def heard():
        return handle.processes.read(id=id).stdout.decode().splitlines()

    def say(word):
        said.append(word)
        handle.processes.write(id=id, stdin=f"{word}\n".encode())
        eventually(lambda: len(heard()) == len(said))
        return heard()[-1]

    return say


def test_the_proxy_starts_at_the_first_connection_and_the_kernel_reads_no_http(server, notes, mint):
    before = len(proxies(notes))
    with WebMock() as web:
        where = f"127.0.0.1:{web.port}"
        handle = mint(net=[where], secrets=[f"KEY@{where}"])
        assert handle.exec.run(argv=["true"]).exit_code == 0 and len(proxies(notes)) == before
        for each in (handle, handle.narrow()):
            assert each.exec.run(argv=[PYTHON, "-c", GET, web.url()]).exit_code == 0
        assert web.requests[0].headers["KEY"] == "dummy-value-5c1f9e7a3b"
    assert len(proxies(notes)) == before + 1
    assert notes.imports(server.process.pid) & {"h11", "grpc"} == {"grpc"}


def test_the_proxy_can_open_neither_the_home_nor_a_connection(server, notes, mint, mock, workspace):
    assert talker(mint(net=[f"127.0.0.1:{mock.port}"]), mock)("hi") == "hi"
    spec = HelperSpec(**notes.helpers(PROXY.module)[-1]["spec"])
    probe = replace(PROBE, read=(*spec.read,), write=(*spec.write,), network=spec.network)
    with ExitStack() as stack:
        rig = Rig(stack, server.home, workspace)
        assert rig.can("read", __file__, probe)
        for path in (server.home / "keys.json", server.home / "secrets/v1/KEY"):
            assert path.exists() and not rig.can("read", path, probe)
        assert not rig.can("connect", mock.port, probe)
        assert rig.can("connect", mock.port, replace(probe, network=True))


def test_killing_a_proxy_cuts_only_its_own_connections_and_another_starts(notes, mint, mock):
    doomed, spared = (talker(mint(net=[f"127.0.0.1:{mock.port}"]), mock) for _ in range(2))
    assert (doomed("one"), spared("two")) == ("one", "two")
    os.kill(pid := proxies(notes)[-2], signal.SIGKILL)
    eventually(lambda: not runs(pid))
    assert doomed("three") == "ConnectionResetError"
    assert (doomed("four"), spared("five"), mock.connections) == ("four", "five", 3)


def test_revoking_a_child_cuts_its_connection_and_revoking_the_root_ends_the_proxy(
    server, notes, mint
):
    ended = []
    with TcpMock(lambda sock: (ended.append(False), echo(sock))) as mock:
        mock.close_request = lambda sock: (sock.close(), ended.append(True))
        parent = mint(net=[f"127.0.0.1:{mock.port}"])
        first, second = talker(parent, mock), talker(child := parent.narrow(), mock)
        assert (first("one"), second("two")) == ("one", "two")
        pid = proxies(notes)[-1]
        server.owner.tokens.revoke(id=child.token.id)
        eventually(lambda: ended.count(True) == 1)
        assert first("three") == "three" and runs(pid)
        server.owner.tokens.revoke(id=parent.token.id)
        assert not runs(pid)
        eventually(lambda: ended.count(True) == 2)
    with pytest.raises(oxios.TokenRevoked):
        first("four")


@pytest.fixture(scope="module")
def liar(tmp_path_factory):
    with ExitStack() as stack:
        helper = ProxyHelper(stack, tmp_path_factory.mktemp("liar"))
        yield SimpleNamespace(
            open=partial(helper.open, replace(PROXY, module="helpers.lying_proxy"))
        )


@pytest.fixture
def lying(liar, mock, tmp_path):
    with ExitStack() as stack:
        rig = EgressRig(stack, tmp_path, liar, (f"127.0.0.1:{mock.port}",))
        lines = stack.enter_context(rig.connect().makefile("rw"))

        def ask(**question):
            print(json.dumps({"id": 1, **question}), file=lines, flush=True)
            return json.loads(lines.readline())

        yield rig, ask


def test_a_proxy_gets_only_the_connections_that_are_granted(lying, mock):
    rig, ask = lying
    with TcpMock(echo) as other:
        answer, sockets = ask(dial=["127.0.0.1", other.port])
        assert (answer["failure"][0], sockets, other.connections) == (403, 0, 0)
    assert ask(dial=["127.0.0.1", mock.port]) == [{"id": 1, "secrets": [], "checks": []}, 1]
    assert [event.kind for event in rig.events] == ["refuse", "connect"]


def test_a_proxys_words_are_cut_short_and_cannot_steer_a_terminal(lying):
    rig, ask = lying
    ask(refuse=["a.test", 1, "\x1b[2J\n\ud800" + "x" * 9999])
    assert rig.events[0].reason == "?[2J??" + "x" * 794


@pytest.mark.parametrize(
    "question",
    [
        {"dial": ["0x7f.1", 1]},
        {"dial": ["A.test", 1]},
        {"dial": ["a.test", True]},
        {"dial": ["a.test", 1 << 16]},
        {"dial": ["", 0]},
        {"dial": ["a.test", 0]},
        {"look up": "a\nb"},
        {"look up": "10.0.0.5"},
        {"refuse": ["a\nb", 1, "why"]},
        {"request": ["a.test", 1, "GET", "/", "why"], "lacks": ["GET", "*", "/"]},
        {"misplaced": ["a.test", 1, "KEY", "anything"]},
        {"other": 1},
    ],
    ids=str,
)
def test_a_proxy_that_breaks_the_protocol_is_hung_up_on(lying, question):
    rig, ask = lying
    assert ask(**question) == [None, 0]
    assert rig.events == rig.lookups == []
