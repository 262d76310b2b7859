"""Deadlines, keepalives and retries, with a real kernel behind a relay that fails."""

import asyncio
import math
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import oxios
from harness import Server, Sleeper, eventually
from oxios._shared import patience
from oxios._shared.catalog import catalog
from oxios.v1.exec_pb2 import StreamRequest
from oxios.v1.options_pb2 import RIGHT_EXECUTE
from remote.kit import Relay

COUNTED = "echo once >> runs; echo canary"


@pytest.fixture(scope="module")
def server():
    home = Path(tempfile.mkdtemp(prefix="oxios-test-")).resolve() / "home"
    home.mkdir()
    (home / "config.toml").write_text('version = 1\nlisten = ["127.0.0.1:0"]')
    with Server(home, address=False) as running:
        yield running
    shutil.rmtree(home.parent, ignore_errors=True)


@pytest.fixture
def relay(server):
    with Relay(server.address) as running:
        yield running


@pytest.fixture(params=["sync", "async"])
def call(request, relay, kernel):
    """Calls a tool through the relay, on a new connection."""

    def directly(tool, **arguments):
        with oxios.connect(relay.address, kernel.token) as remote:
            return remote.call(tool, arguments)

    async def in_a_loop(tool, arguments):
        async with oxios.connect_async(relay.address, kernel.token) as remote:
            return await remote.call(tool, arguments)

    if request.param == "sync":
        return directly
    return lambda tool, **arguments: asyncio.run(in_a_loop(tool, arguments))


def calls(server, handle):
    return [record["tool"] for record in server.audit(handle) if record["event"] == "call"]


def test_a_read_whose_reply_is_lost_is_sent_again(server, kernel, relay, call, workspace):
    (workspace / "a").write_text("canary")
    relay.drop_at = b"canary"
    assert call("files.read", path="a").text == "canary"
    assert calls(server, kernel) == ["files.read"] * 2


def test_a_command_whose_reply_is_lost_is_not(server, kernel, relay, call, workspace):
    relay.drop_at = b"canary"
    with pytest.raises(oxios.Unavailable, match=r"was lost during the call.*may have taken effect"):
        call("exec.run", shell=COUNTED)
    assert (workspace / "runs").read_text() == "once\n"
    assert calls(server, kernel) == ["exec.run"]


def test_a_command_that_never_left_is_sent_when_it_can_be(relay, call, workspace, monkeypatch):
    monkeypatch.setattr(patience, "_PAUSES", (0.05,) * 1000)
    relay.turn_away = 2
    assert call("exec.run", shell=COUNTED).stdout == b"canary\n"
    assert (relay.turn_away, (workspace / "runs").read_text()) == (0, "once\n")


def test_retries_come_to_an_end(relay, call, monkeypatch):
    monkeypatch.setattr(patience, "_PAUSES", (0.01, 0.01))
    relay.turn_away = 10**6
    with pytest.raises(oxios.Unavailable, match="before any call"):
        call("files.ls")


def test_tls_to_a_plain_port_is_explained(server, kernel, authority):
    with (
        oxios.connect(f"tls://{server.address}", kernel.token, ca=authority.file) as remote,
        pytest.raises(oxios.Unavailable, match="does not speak TLS"),
    ):
        remote.tools.list()


def test_a_dropped_stream_kills_its_command_and_is_not_started_again(server, kernel, relay):
    sleeper = Sleeper()
    with oxios.connect(relay.address, kernel.token) as remote:
        replies = remote.exec.stream([StreamRequest(start={"argv": sleeper.argv})])
        eventually(sleeper.count)
        relay.drop()
        with pytest.raises(oxios.Unavailable):
            list(replies)
        eventually(lambda: not sleeper.count())
        remote.files.ls()
    assert calls(server, kernel) == ["exec.stream", "files.ls"]


def test_both_sides_notice_silence_and_a_quiet_command_is_not_silence(home, workspace):
    home.mkdir()
    (home / "config.toml").write_text(
        f'version = 1\nlisten = ["unix:{home}/kernel.sock", "127.0.0.1:0"]\nkeepalive = "3s"'
    )
    with Server(home, address=False) as server, ThreadPoolExecutor() as threads:
        token, address = server.mint(workspace=workspace).token, server.serving["addresses"][1]
        lost, quiet = Sleeper(), Sleeper()
        with (
            Relay(address) as relay,
            oxios.connect(relay.address, token, keepalive=2) as cut_off,
            oxios.connect(address, token, keepalive=2) as connected,
        ):
            unread = connected.exec.stream([StreamRequest(start={"argv": quiet.argv})])
            failing = threads.submit(cut_off.exec.run, argv=lost.argv)
            eventually(lambda: lost.count() and quiet.count())
            relay.silent = True
            assert "was lost" in str(failing.exception(60))
            eventually(lambda: not lost.count(), 60)
            assert quiet.count()
            unread.cancel()


def test_a_kernel_that_never_answers_meets_the_default_deadline(kernel, relay, monkeypatch):
    with oxios.connect(relay.address, kernel.token) as remote:
        remote.files.ls()
        monkeypatch.setattr(patience, "MARGIN_SECONDS", 0.05)
        assert remote.exec.run(argv=["sleep", "0.2"]).exit_code == 0
        assert remote.exec.run(argv=["sleep", "0.2"], timeout_seconds=60).exit_code == 0
        assert remote.files.write(path="a", text="x", deadline=math.inf)
        relay.silent = True
        with pytest.raises(oxios.DeadlineExceeded):
            remote.files.ls()


def test_no_default_deadline_is_shorter_than_what_the_call_asks_for():
    for rpc in catalog().values():
        for name in {"timeout_seconds", "wait_seconds"} & {*rpc.method.input_type.fields_by_name}:
            asked, unasked = (
                patience.default_deadline(rpc.path, rpc.request(**{name: seconds})) or math.inf
                for seconds in (3000, 0)
            )
            assert min(asked, unasked) > 3000, rpc.name
        if RIGHT_EXECUTE in rpc.rights and "argv" in rpc.method.input_type.fields_by_name:
            assert patience.default_deadline(rpc.path, rpc.request()) is None, rpc.name
    for start in patience._UNBOUNDED:
        assert any(rpc.path.startswith(start) for rpc in catalog().values()), start
