"""The sandbox's resolver, and a host on which connections cannot be caught."""

import socket
import struct
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from egress.rig import rules
from egress.test_every_client import HEAR, flags
from exec.test_network import RESOLVING
from harness import PYTHON, Server, cli
from oxios_sandbox.egress import Caps, Egress
from oxios_sandbox.egress.proxy import dns

A, TXT, AAAA = 1, 16, 28
# As on a Linux that was built without nftables.
WITHOUT_NFTABLES = """
import errno, os, sys, pyseccomp as s
rules = s.SyscallFilter(s.ALLOW)
rules.add_rule(s.ERRNO(errno.EPROTONOSUPPORT), "socket", s.Arg(0, s.EQ, 16), s.Arg(2, s.EQ, 12))
rules.load()
os.execv(sys.argv[1], sys.argv[1:])
"""


def query(name, kind=A):
    labels = name if isinstance(name, list) else name.encode().split(b".")
    spelled = b"".join(bytes([len(label)]) + label for label in labels)
    return struct.pack(">6H", 7, 0x100, 1, 0, 0, 0) + spelled + struct.pack(">BHH", 0, kind, 1)


@pytest.fixture
def resolver(stack, helper):
    """`ask` gives a reply's code and address. Nothing here could resolve a real name."""
    events, looked_up = [], []
    granted = rules("*.mock.test:22")
    egress = Egress(granted, events.append, helper.open, looked_up.append, caps=Caps(names=2))
    server, client = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
    server.bind(("127.0.0.1", 0))
    stack.enter_context(client).connect(server.getsockname())
    client.settimeout(30)
    proxy, catcher = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
    egress.serve([proxy, server, catcher])
    stack.callback(egress.close)

    def ask(packet, after=()):
        for each in (*after, packet):
            client.send(each)
        reply = client.recv(512)
        assert reply[:2] == packet[:2] and reply[12 : len(packet)] == packet[12:]
        return reply[3] & 15, socket.inet_ntoa(reply[-4:]) if reply[7] else None

    yield ask, events
    assert looked_up == []


def test_only_granted_names_resolve_and_only_so_many(resolver):
    ask, events = resolver
    assert ask(query("a.mock.test")) == ask(query("A.Mock.TEST")) == (0, "127.77.0.1")
    assert ask(query("a.mock.test", AAAA)) == ask(query("a.mock.test", TXT)) == (0, None)
    assert ask(query("other.test")) == (3, None)
    assert events[0].rule == "other.test"
    assert ask(query("b.mock.test")) == (0, "127.77.0.2")
    assert ask(query("c.mock.test")) == (3, None)
    assert "already looked up 2 names" in events[1].reason


def test_what_is_no_name_or_no_query_gets_no_address(resolver):
    ask, events = resolver
    for labels in ([b"a.mock", b"test"], [b"\x1b[2J", b"test"], [b"\xff"], [b"127", b"1"], []):
        assert ask(query(labels)) == (3, None)
    good = query("a.mock.test")
    broken = [b"", good[:-1], good[:12] + b"\xc0\x0c\0\1\0\1", b"\xff" * 4000]
    assert (ask(good, after=broken), events) == ((0, "127.77.0.1"), [])


@given(st.binary(max_size=8), st.integers(0, 30))
def test_any_packet_is_dropped_or_answered(noise, at):
    good = query("a.mock.test")
    packet = good[:at] + noise + good[at + len(noise) :]
    question = dns.parse(packet)
    assert question is None or dns.reply(question, None)[12:] == packet[12 : len(question.asked)]


def test_without_nftables_named_ports_and_the_proxy_work_and_the_rest_is_said(
    home, workspace, tcp, web
):
    mock, site = tcp(lambda sock: sock.sendall(b"hello")), web()
    wrapper = [sys.executable, "-c", WITHOUT_NFTABLES]
    with Server(home, wrapper=wrapper, command=[sys.executable, "-c", RESOLVING]) as host:
        net = [f"db.test:{mock.port}", "*.mock.test", "127.0.0.1"]
        run = host.mint(workspace=workspace, net=net).exec.run
        assert run(argv=[PYTHON, "-c", HEAR, "db.test", str(mock.port)]).stdout == b"hello\n"
        assert flags(run(argv=["curl", "-f", site.url("a.mock.test"), site.url()])) == []
        assert len(site.requests) == 2
        refused = run(argv=[PYTHON, "-c", HEAR, "a.mock.test", str(mock.port)])
        assert "no nftables" in refused.denials[0].message
    assert "no nftables" in cli("doctor", home=home, wrapper=wrapper).stdout
    assert "any TCP client" in cli("doctor", home=home).stdout
