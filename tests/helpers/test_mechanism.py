"""What holds for every helper, whatever its job."""

import os
import signal
import socket
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import pytest

import oxios
from harness import eventually
from helpers import probes
from oxios_sandbox.helper import HelperSpec
from oxios_sandbox.wire import readable
from oxios_server.app import Kernel
from oxios_server.cli.grants import first_link
from oxios_server.core.home import Home
from oxios_server.runtime import helpers
from oxios_server.runtime.helpers import HelperPool, Helpers

PROBE = HelperSpec("probing", "helpers.probes")


class Rig:
    def __init__(self, stack, home, workspace):
        self.stack, self.workspace = stack, workspace
        kernel = stack.enter_context(Kernel(Home(str(home))))
        self.core = kernel._core
        self.owner = stack.enter_context(oxios.connect(kernel.address, kernel.owner))

    def mint(self):
        link = first_link("worker", {"workspace": str(self.workspace)})
        return oxios.Token(self.owner.tokens.mint(grant=link).token)

    def helpers(self, token=None):
        caller = self.core.authenticator.caller((token or self.mint()).reveal())
        work = self.stack.enter_context(self.core.registry.add(caller))
        return Helpers(self.core.part(HelperPool), work)

    def can(self, action, target, spec=PROBE):
        request = {"action": action, "target": target if isinstance(target, int) else str(target)}
        return self.helpers().ask(spec, "attempt", request, seconds=60)


@pytest.fixture
def rig(home, workspace):
    with ExitStack() as stack:
        yield Rig(stack, home, workspace)


def runs(pid):
    return Path(f"/proc/{pid}").exists()


@pytest.mark.parametrize("network", [False, True])
def test_a_helper_cannot_open_the_home_even_inside_its_installation(
    rig, home, monkeypatch, network
):
    spec = replace(PROBE, network=network)
    (beside := home.parent / "module.py").touch()
    monkeypatch.setattr(sys, "path", [*sys.path, str(home.parent)])
    assert rig.can("read", beside, spec)
    assert not rig.can("list", home, spec)
    for name in ("keys.json", "owner.token", "state.db"):
        assert (home / name).exists() and not rig.can("read", home / name, spec)
    for way in (f"root{home}/keys.json", "environ", "mem"):
        assert not rig.can("read", f"/proc/{os.getpid()}/{way}", spec)


def test_a_helper_reaches_only_the_files_that_its_spec_names(rig, workspace):
    (file := workspace / "note").write_text("kept")
    reading, writing = (replace(PROBE, **{way: (str(workspace),)}) for way in ("read", "write"))
    assert not rig.can("read", file) and rig.can("read", file, reading)
    assert not rig.can("write", file, reading) and rig.can("write", file, writing)
    assert not rig.can("write", probes.__file__, writing)


def test_a_helper_has_the_network_only_if_its_spec_says_so(rig):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert not rig.can("connect", port)
        assert rig.can("connect", port, replace(PROBE, network=True))


def test_a_helper_with_no_network_cannot_aim_a_socket_that_it_is_handed(rig):
    ask = partial(rig.helpers().ask, seconds=60, sharing="tree")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for way, network in product(("connect", "sendto", "sendmsg"), (False, True)):
            request = {"way": way, "port": listener.getsockname()[1]}
            with socket.socket() as handed:
                spec = replace(PROBE, network=network)
                assert ask(spec, "redirect", request, fds=[handed.fileno()]) == network, way


def test_a_helper_cannot_touch_the_rest_of_the_host(rig, home):
    (file := home.parent / "canary").write_text("kept")
    with socket.create_server(path := f"{home.parent}/s", family=socket.AF_UNIX):
        tries = {"chmod": file, "truncate": file, "connect locally": path, "start": "true"}
        for action, target in {**tries, "signal": os.getpid()}.items():
            assert not rig.can(action, target, replace(PROBE, network=True)), action
            probes.ACTIONS[action](target)


def test_a_helper_that_is_root_has_power_only_where_it_may_write(rig, home, workspace):
    for name in ("readable", "writable"):
        (workspace / name).mkdir()
        (workspace / name / "file").touch(0)
    shut, own = workspace / "readable/file", workspace / "writable/file"
    plain = replace(PROBE, read=(str(shut.parent),), write=(str(own.parent),))
    root = replace(plain, as_root=True)
    assert rig.can("read", shut, root) and not rig.can("read", shut, plain)
    assert rig.can("read", shut, replace(root, write=()))
    for action in ("chmod", "chmod when open", "write"):
        assert rig.can(action, own, root) and not rig.can(action, shut, root), action
    assert rig.can("make a whiteout", own.with_name("gone"), root)
    for action, target in (
        ("read", home / "keys.json"),
        ("chmod", home / "keys.json"),
        ("set uid", own),
        ("make a device", own.with_name("null")),
        ("start", "true"),
    ):
        assert not rig.can(action, target, root), action


def test_a_helper_that_is_root_has_no_way_back_to_the_hosts_writable_mounts(rig, workspace):
    for name in ("given", "writable"):
        (workspace / name).mkdir()
        (workspace / name / "file").touch()
    fd = os.open(workspace / "given", os.O_PATH)
    rig.stack.callback(os.close, fd)
    root = replace(PROBE, as_root=True, write=(str(workspace / "writable"),), folders=(fd,))
    assert rig.can("read the folder", fd, root) and not rig.can("chmod in the folder", fd, root)
    assert rig.can("chmod", workspace / "writable/file", root)
    assert rig.can("read", "/proc/self/exe") and not rig.can("read", "/proc/self/exe", root)


def test_a_helper_gets_none_of_the_kernels_variables(rig, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "secret")
    spec = replace(PROBE, env=(("GIVEN", "this"),))
    seen = rig.helpers().ask(spec, "environment", {}, seconds=60)
    assert "SOME_KEY" not in seen and seen["GIVEN"] == "this"


def test_killing_a_helper_fails_only_its_own_calls(rig):
    one, other = rig.helpers(), rig.helpers()
    with (
        one.call(PROBE, "echo", {}, sharing="tree") as doomed,
        other.call(PROBE, "echo", {}, sharing="tree") as spared,
    ):
        pid = doomed.receive()["pid"]
        assert pid != spared.receive()["pid"]
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(oxios.Unavailable, match="the helper for probing has ended"):
            doomed.receive()
        spared.send({"still": "here"})
        assert spared.receive() == {"still": "here"}
    with one.call(PROBE, "echo", {}, sharing="tree") as again:
        assert runs(again.receive()["pid"])


def test_a_tree_shares_its_helper_which_a_revocation_ends_though_it_is_idle(rig):
    token, pids = rig.mint(), set()
    for holder in (token, token.narrow()):
        with (own := rig.helpers(holder)).call(PROBE, "echo", {}, sharing="tree") as channel:
            pids.add(channel.receive()["pid"])
        own.work.finish()
    (pid,) = pids
    assert runs(pid)
    assert rig.owner.tokens.revoke(id=token.id).stopped == 0
    assert not runs(pid)


@pytest.mark.parametrize("sharing", ["call", "tree", "kernel"])
def test_a_helper_that_will_not_stop_is_killed(rig, sharing):
    own = rig.helpers(token := rig.mint().narrow())
    with own.call(PROBE, "ignore_the_stop", {}, sharing=sharing) as channel:
        pid = channel.receive()["pid"]
        rig.core.store.revoke(token.id, "{}")
        rig.core.registry.stop_revoked()
        with pytest.raises(oxios.TokenRevoked):
            channel.receive()
    assert not runs(pid)


@pytest.mark.parametrize("revoked", [1, 2])
def test_a_helper_is_believed_only_for_the_sake_of_a_call_that_goes_on(rig, revoked):
    root = rig.mint()
    tokens = [root.narrow(), root.narrow()]
    first, second = map(rig.helpers, tokens)
    with second.call(PROBE, "echo", {}, sharing="tree") as later:
        with first.call(PROBE, "echo", {}, sharing="tree") as earlier:
            (pid,) = {each.receive()["pid"] for each in (earlier, later)}
            for token in tokens[:revoked]:
                rig.core.store.revoke(token.id, "{}")
            rig.core.registry.stop_revoked()
        # Had the two calls left at once, each would have been spared for the other's sake.
        assert runs(pid) == (revoked == 1)


def test_a_slow_helper_is_left_at_the_deadline(rig):
    with pytest.raises(oxios.DeadlineExceeded):
        rig.helpers().ask(PROBE, "ignore_the_stop", {}, seconds=0.5)


def test_an_idle_helper_ends(rig, monkeypatch):
    monkeypatch.setattr(helpers, "IDLE_SECONDS", 0.2)
    with rig.helpers().call(PROBE, "echo", {}, sharing="tree") as channel:
        pid = channel.receive()["pid"]
    eventually(lambda: not runs(pid))


def pid_of(own, name="probing"):
    """Leaves that helper idle."""
    with own.call(replace(PROBE, name=name), "echo", {}, sharing="tree") as channel:
        return channel.receive()["pid"]


def test_a_full_kernel_ends_the_helper_that_has_been_idle_longest(rig, monkeypatch):
    monkeypatch.setattr(helpers, "MAX_IN_ALL", 2)
    one, other = rig.helpers(), rig.helpers()
    first, second = pid_of(one), pid_of(other)
    assert pid_of(one) == first
    third = pid_of(rig.helpers())
    eventually(lambda: not runs(second))
    assert runs(first) and runs(third)


def test_a_full_tree_ends_an_idle_helper_of_its_own(rig, monkeypatch):
    monkeypatch.setattr(helpers, "MAX_PER_TREE", 1)
    older, first = pid_of(rig.helpers()), pid_of(own := rig.helpers())
    second = pid_of(own, "another job")
    eventually(lambda: not runs(first))
    assert runs(older) and runs(second)


@pytest.mark.parametrize(("limit", "whose"), [("MAX_PER_TREE", "tree"), ("MAX_IN_ALL", "kernel")])
def test_a_helper_at_work_keeps_its_room(rig, monkeypatch, limit, whose):
    monkeypatch.setattr(helpers, limit, 1)
    with (own := rig.helpers()).call(PROBE, "echo", {}, sharing="tree") as busy:
        with pytest.raises(oxios.Unavailable, match=f"{whose} already has 1 helpers at work"):
            pid_of(own, "another job")
        assert busy.receive()["pid"] == pid_of(own)
    assert runs(pid_of(own, "another job"))


@pytest.mark.parametrize(
    ("kind", "error", "words"),
    [
        ("own", oxios.NotFound, "its words"),
        ("final", oxios.Unavailable, "the helper for probing failed: TokenRevoked"),
        ("other", oxios.Unavailable, "the helper for probing failed: ValueError"),
    ],
)
def test_only_harmless_errors_keep_their_kind_and_words(rig, kind, error, words):
    with pytest.raises(error) as raised:
        rig.helpers().ask(PROBE, "fail", {"kind": kind}, seconds=60)
    assert raised.value.message == words


@pytest.mark.parametrize("body", [b"{", b"\xff", b"[" * 9999, b"[]"], ids=lambda body: body[:2])
def test_a_helper_cannot_leave_descriptors_in_the_kernel(rig, body):
    ours, theirs = socket.socketpair()
    with ours:
        with theirs, pytest.raises(oxios.Unavailable, match="the helper for probing"):
            rig.helpers().ask(PROBE, "garble", {"body": body}, seconds=60, fds=[theirs.fileno()])
        assert readable(ours.fileno(), 5), "the other end is still open"


def test_a_message_over_its_helpers_limit_is_refused(rig):
    ask = partial(rig.helpers().ask, PROBE, "repeat", seconds=60, sharing="tree")
    assert len(ask({"times": 4_000_000})) == 4_000_000
    with pytest.raises(oxios.Unavailable, match="broke the protocol: a message is over 4194304"):
        ask({"times": 4 << 20})
