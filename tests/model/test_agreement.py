"""The reference model and a real kernel give the same answers. `make soak` is the full run."""

import os
import time
from contextlib import ExitStack, closing
from unittest import mock

import pytest

import oxios
from mocks.web import WebMock
from model.machine import FILES, IMAGES, PORTS, SEEN, basics, everything
from model.resources import PATHS, VALUE, Resources
from model.walker import Walker
from oxios._shared.net_rules import Rule
from oxios_server.app import Kernel
from oxios_server.core.home import Home

STEPS = int(os.environ.get("SOAK_STEPS", 600))
# Or the two could agree by refusing everything.
NEEDED = {(step, "OK") for step in ("mint", "narrow", "read", "write", "run", "inspect")}
NEEDED |= {(step, "OK") for step in ("revoke", "rotate", "restart")}
REFUSALS = {"PERMISSION_DENIED", "BUDGET_EXCEEDED", "TOKEN_REVOKED", "TOKEN_EXPIRED"}
_GUARDED = ("fetch", "write volume", "delete volume", "run in image", "run as root", "snapshot")
RESOURCES = {(step, answer) for step in _GUARDED for answer in ("OK", "PERMISSION_DENIED")}
RESOURCES |= {("request", "SENT"), ("request", "STOPPED"), ("fetched secret", "WITHHELD")}
RESOURCES |= {("secret", "SENT"), ("secret", "WITHHELD"), ("read volume", "OK")}
RESOURCES |= {
    (step, found) for step in ("fork", "delete snapshot") for found in ("OK", "NOT_FOUND")
}


def echo(handler):
    """Says the key that it was sent, or if asked the real one."""
    text = VALUE if handler.path.endswith("?echo") else handler.headers.get("Key", "")
    handler.reply(f"{text}\n".encode(), {"Content-Type": "text/plain"})


@pytest.fixture(scope="module")
def new_machine(tmp_path_factory, small_tar):
    home = tmp_path_factory.mktemp("images") / "home"
    with Kernel(Home(str(home))) as kernel, oxios.connect(kernel.address, kernel.owner) as owner:
        for name in IMAGES:
            list(owner.images.load(source=str(small_tar), name=name))
    routes = {"/" + "/".join(path): echo for path in PATHS}
    with ExitStack() as stack:
        listeners = {port: stack.enter_context(WebMock(routes=routes)) for port in PORTS}
        yield lambda: Resources(listeners, home / "storage")


def test_the_kernel_always_agrees_with_the_reference_model(new_machine):
    first, began = int(os.environ.get("SOAK_SEED", 0)), time.monotonic()
    length = min(STEPS, 2000)
    SEEN.clear()
    for seed in range(first, first + STEPS // length + 20):
        with closing(new_machine()) as machine:
            Walker(machine, seed).walk(length)
        steps = SEEN.total() - SEEN["work", "stopped"]
        unseen = (NEEDED | RESOURCES if STEPS >= 50_000 else NEEDED) - set(SEEN)
        unseen |= REFUSALS - {answer for _, answer in SEEN}
        if not unseen and steps >= STEPS:
            break
    rate, cpu = steps / (time.monotonic() - began), sum(os.times()[:4])
    print(f"\nseed {first}, {steps} steps, {rate:.0f} a second, {cpu:.0f} CPU-seconds:")
    print(*(f"  {step} {answer}: {n}" for (step, answer), n in sorted(SEEN.items())), sep="\n")
    assert not unseen
    assert steps >= STEPS


def walk(machine):
    """What matters most, and a short random walk can miss: a token asks for everything back."""
    machine.begin({})
    machine.use_volume(0)
    machine.snapshot(0, "one", private=True)
    machine.start(0, "", root=True)
    less = {"net": ["GET localhost:1/x", "localhost:2/x/y"], "secrets": ["KEY@localhost:1"]}
    less |= {"volume": ("t", "a"), "images": ["two"], "root": False}
    machine.narrow_by_hand(0, less, spoil=0)
    machine.narrow_by_hand(0, everything, spoil=0)
    machine.request(0)
    machine.fetch(0, 1, ["x"])
    machine.use_volume(0)
    machine.use_volume(0)
    for image, root in (("one", False), ("two", False), ("", True)):
        machine.start(0, image, root)
    machine.snapshot(0, "one", private=False)
    for back in (0, 2):
        machine.fork(back, 0)
        machine.delete_snapshot(back)
        machine.delete_volume(back, ("t",))

    machine.narrow(0, {"paths": ([("w", "a")], [("w", "a", "b")]), "exec": []})
    machine.narrow_by_hand(0, {**basics, "net": []}, spoil=0)
    machine.narrow_by_hand(0, everything, spoil=0)
    for file in FILES:
        machine.call(0, file)
    machine.run(0, stay=False)
    machine.use_volume(0)
    machine.fetch(0, 1, ["x"])


def test_they_agree_when_a_narrowed_token_asks_for_everything_back(new_machine):
    SEEN.clear()
    with closing(new_machine()) as machine:
        walk(machine)
    assert set(SEEN) >= RESOURCES


# What is replaced, by what, and the step that must notice.
BROKEN = {
    "hosts": ("oxios_policies.decide.rules_at", lambda *_: [Rule((), "", "")], "request"),
    "rules": ("oxios_server.runtime.network.Requests", lambda *_: None, "request"),
    "secrets": ("oxios_server.runtime.network._covers", lambda *_: True, "secret"),
    "volumes": ("oxios_policies.decide.volume", lambda *_: None, "delete volume"),
    "own volume": ("oxios._shared.narrowing._in_volume", lambda held, _: held, "read volume"),
    "images": ("oxios_policies.decide.named", lambda *_: None, "run in image"),
    "root": ("oxios_policies.decide.root", lambda *_: None, "run as root"),
    "snapshots": ("oxios_server.runtime.layer_records.Snapshot.usable_by", lambda *_: True, "fork"),
    "helpers": ("oxios_server.runtime.network.HelperGrant", type(None), "fetched secret"),
}


@pytest.mark.opt_in
@pytest.mark.skipif("SOAK_STEPS" not in os.environ, reason="`make soak` runs it")
@pytest.mark.parametrize("guard", BROKEN)
def test_the_model_notices_a_broken_guard(new_machine, guard):
    target, replacement, step = BROKEN[guard]
    noticed = pytest.raises(AssertionError, match=f"^{step}:")
    with mock.patch(target, replacement), closing(new_machine()) as machine, noticed:
        walk(machine)
