"""Drives the reference model and a real kernel, over gRPC, with the same random steps.

The kernel is in this process so that its clock can be moved on by hours.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pymacaroons
from google.protobuf import json_format
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import oxios
from harness import Sleeper, eventually
from model.reference import Link, Token, World, holds
from oxios.v1.grant_pb2 import Restriction
from oxios_server.app import Kernel
from oxios_server.core.home import Home

STEPS = int(os.environ.get("SOAK_STEPS", 600))
HOUR = 3600
FOLDERS = [(), ("a",), ("a", "b"), ("a-old",)]
FILES = [(*folder, "f") for folder in FOLDERS]
TOOLS = ["files.read", "files.write", "exec.run", "processes.start"]
SEEN = Counter()


def some(items, most=2):
    return st.lists(st.sampled_from(items), max_size=most, unique=True)


KINDS = {
    "paths": st.tuples(some(FOLDERS), some(FOLDERS)),
    "exec": some(["argv", "shell"]),
    "tools": some(TOOLS).map(lambda left_out: [t for t in TOOLS if t not in left_out]),
    "hide": some(FOLDERS[1:] + FILES, 1),
    "protect": some(FOLDERS[1:] + FILES, 1),
    "calls": st.sampled_from([6, 12, 3, 0]),
    "runs": st.sampled_from([1, 2, 0]),
    # On the half hour, so that the time that steps really take decides nothing.
    "ttl": st.sampled_from([0.5, 1.5, 3.5]),
}


def terms_of(kinds):
    term = st.one_of(st.tuples(st.just(kind), KINDS[kind]) for kind in kinds)
    return st.lists(term, max_size=3).map(dict)


everything = {"paths": ([], [()]), "exec": ["argv"]}
any_terms = terms_of(KINDS)
first_terms = st.builds(dict.__or__, st.sampled_from([everything, everything, {}]), any_terms)
# Counted from the newest token, since most of the old ones have ended.
recent = st.integers(0, 5)
NONSENSE = [{"sudo": True}, {"origin": {"owner": True}}, {"budget": {"calls": -1}}]


def outcome(call, **arguments):
    try:
        return "OK", call(**arguments)
    except oxios.OxiosError as error:
        return error.reason, error


class Agreement(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world, self.steps, self.sleeper = World(), 0, Sleeper()
        self.root = Path(tempfile.mkdtemp(prefix="oxios-test-")).resolve()
        self.texts = {file: "/".join(file) for file in FILES}
        for file, text in self.texts.items():
            Path(self.path(file)).parent.mkdir(parents=True, exist_ok=True)
            Path(self.path(file)).write_text(text)
        self.boot()
        # Only for our own modules: gRPC would wait for the hours to pass.
        self.clock, clock = ExitStack(), SimpleNamespace(**{**vars(time), "time": self.now})
        for name, module in list(sys.modules.items()):
            if name.startswith("oxios") and vars(module).get("time") is time:
                self.clock.enter_context(mock.patch.object(module, "time", clock))
        # Each is the model's token and the real one's text.
        self.owners = [(Token(0, (Link({}, 0),), owner=True), self.client.token.reveal())]
        self.tokens = []

    def now(self):
        return time.time() + self.world.now * HOUR

    def boot(self):
        self.booted = self.steps
        self.stack = ExitStack()
        kernel = self.stack.enter_context(Kernel(Home(str(self.root / "home"))))
        self.client = self.stack.enter_context(oxios.connect(kernel.address, kernel.owner))

    def teardown(self):
        self.stack.close()
        self.clock.close()
        shutil.rmtree(self.root)

    def path(self, names):
        return str(self.root.joinpath("w", *names))

    def caveat(self, terms):
        """As another language's client would write it."""
        said = {"nonce": os.urandom(8).hex(), **terms.get("nonsense", {})}
        for kind, value in terms.items():
            if kind == "paths":
                said[kind] = {"read": [*map(self.path, value[0])]}
                said[kind]["write"] = [*map(self.path, value[1])]
            elif kind in ("exec", "tools"):
                said[kind] = {"names": value}
            elif kind in ("hide", "protect"):
                said[kind] = [*map(self.path, value)]
            elif kind in ("calls", "runs"):
                said.setdefault("budget", {})[kind.replace("runs", "concurrentRuns")] = value
            elif kind == "ttl":
                end = datetime.fromtimestamp(self.now() + value * HOUR, UTC)
                said["expiresAt"] = end.isoformat()
        return said

    def pick(self, back, among=None):
        among = among or self.tokens
        token, text = among[-1 - back % len(among)]
        return token, self.client.with_token(text)

    def agree(self, step, expected, got):
        self.steps += 1
        SEEN[step, expected] += 1
        assert got[0] == expected, got[1]
        return expected == "OK"

    def work_agrees(self, *, at_once):
        """Revocation and rotation return once work has stopped. Expiry takes its own time."""
        if not self.world.running:
            return
        live = [token for token in self.world.running if self.world.state(token) == "OK"]
        if at_once:
            assert self.sleeper.count() == len(live)
        if len(live) < len(self.world.running):
            SEEN["work", "stopped"] += 1
            slots = sum(len(token.said("runs")) for token in live)
            tree = self.pick(0, self.owners)[1].tokens.tree
            eventually(lambda: sum(k.spent.concurrent_runs for k in tree().links) == slots)
        eventually(lambda: self.sleeper.count() == len(live))
        self.world.running = live

    @initialize(terms=any_terms)
    def begin(self, terms):
        self.mint(0, everything | terms)

    @precondition(lambda self: self.steps % 2 == 1)
    @rule(by=st.sampled_from([0, 0, 0, 1, 2]), terms=first_terms)
    def mint(self, by, terms):
        minter, handle = self.pick(by, self.tokens[-1:] + self.owners)
        grant = json_format.ParseDict(self.caveat(terms), Restriction(workspace=self.path(())))
        got = outcome(handle.tokens.mint, grant=grant)
        if self.agree("mint", self.world.as_owner(minter), got):
            self.tokens.append((Token(minter.key, (Link(terms, self.world.now),)), got[1].token))

    @rule(back=recent, terms=terms_of(["paths", "exec", "calls"]))
    def narrow(self, back, terms):
        token, handle = self.pick(back)
        if token.said("nonsense") or len(token.links) > 30:
            return
        read, write = terms.get("paths", ((), ()))
        wanted = {"read": read, "write": write, "exec": terms.get("exec", ())}
        held = all(holds(token, right, what) for right in wanted for what in wanted[right])
        held &= all(terms.get("calls", 0) <= most for most in token.said("calls"))
        asked = {"exec": terms.get("exec"), "max_calls": terms.get("calls")}
        if "paths" in terms:
            asked |= {"read": [*map(self.path, read)], "write": [*map(self.path, write)]}
        got = outcome(handle.token.narrow, **asked)
        if self.agree("narrow", "OK" if held else "PERMISSION_DENIED", got):
            self.tokens.append((self.world.narrowed(token, terms), got[1].reveal()))

    @rule(back=recent, terms=any_terms, spoil=st.integers(0, 24))
    def narrow_by_hand(self, back, terms, spoil):
        """With another library and no check, so the caveat often asks for more than is held."""
        token, handle = self.pick(back, self.owners[-1:] + self.tokens)
        if len(token.links) > 30:
            return
        if spoil > 21:
            terms = {"nonsense": NONSENSE[spoil - 22]}
        macaroon = pymacaroons.Macaroon.deserialize(handle.token.reveal()[len("oxios_cap_") :])
        macaroon.add_first_party_caveat(json.dumps(self.caveat(terms)))
        narrowed = self.world.narrowed(token, terms)
        if spoil == 21:
            # Taking a caveat off again, which would widen the token.
            macaroon.caveats.pop()
            narrowed = Token(token.key, token.links, genuine=False)
        data = macaroon.serialize()
        self.tokens.append((narrowed, f"oxios_cap_{data}"))
        self.inspect(0)

    def read(self, back, file):
        token, handle = self.pick(back)
        got = outcome(handle.files.read, path=self.path(file))
        if self.agree("read", self.world.call(token, "files.read", file), got):
            assert got[1].text == self.texts[file]

    def write(self, back, file):
        (token, handle), text = self.pick(back), str(self.steps)
        got = outcome(handle.files.write, path=self.path(file), text=text)
        if self.agree("write", self.world.call(token, "files.write", file), got):
            self.texts[file] = text
        assert Path(self.path(file)).read_text() == self.texts[file]

    @rule(back=recent, file=st.sampled_from(FILES))
    def call(self, back, file):
        self.write(back, file)
        self.read(back, file)

    @rule(back=recent)
    def spend(self, back):
        for file in FILES:
            self.read(back, file)
        self.inspect(back)

    @rule(back=recent, stay=st.sampled_from([True, False]))
    def run(self, back, stay):
        token, handle = self.pick(back)
        if stay and len(self.world.running) < 2:
            got = outcome(handle.processes.start, argv=self.sleeper.argv)
            self.agree("run", self.world.call(token, "processes.start", ()), got)
            self.work_agrees(at_once=False)
        else:
            got = outcome(handle.exec.run, argv=["true"])
            if self.agree("run", self.world.call(token, "exec.run", ()), got):
                assert got[1].exit_code == 0

    def inspect(self, back):
        token, handle = self.pick(back)
        got = outcome(handle.tokens.inspect)
        if self.agree("inspect", self.world.state(token), got):
            for link, real in zip(token.links, got[1].links, strict=True):
                assert real.spent.calls == (link.calls if "calls" in link.terms else 0)
                runs = self.world.runs(link) if "runs" in link.terms else 0
                assert real.spent.concurrent_runs == runs

    @precondition(lambda self: self.steps % 2 == 0)
    @rule(by=st.none() | recent, back=recent)
    def revoke(self, by, back):
        token, handle = self.pick(0, self.owners) if by is None else self.pick(by)
        target, real = self.pick(back)
        got = outcome(handle.tokens.revoke, token=real.token)
        self.agree("revoke", self.world.revoke(token, target), got)
        self.work_agrees(at_once=True)
        self.inspect(back)

    @precondition(lambda self: self.steps % 3 == 0)
    @rule(back=recent)
    def expire(self, back):
        self.world.now += 1
        self.work_agrees(at_once=False)
        self.inspect(back)

    @precondition(lambda self: self.steps % 3 == 1)
    @rule(by=st.sampled_from([0, 0, 0, 1, 2]), grace=st.sampled_from([2.5, 0.5, 0]))
    def rotate(self, by, grace):
        token, handle = self.pick(by, self.tokens[-1:] + self.owners)
        got = outcome(handle.tokens.rotate, grace_seconds=grace * HOUR)
        if self.agree("rotate", self.world.rotate(token, grace), got):
            owner = Token(token.key + 1, (Link({}, self.world.now),), owner=True)
            self.owners.append((owner, got[1].token))
            self.work_agrees(at_once=True)
            self.inspect(0)
            self.mint(0, everything)

    @precondition(lambda self: self.steps - self.booted >= 60)
    @rule()
    def restart(self):
        self.stack.close()
        self.boot()
        self.world.running = []
        same = self.client.token.reveal() == self.owners[-1][1]
        self.agree("restart", "OK", ("OK" if same and not self.sleeper.count() else "", None))
        for back in range(min(len(self.tokens), 4)):
            self.inspect(back)


def test_the_kernel_always_agrees_with_the_reference_model():
    first = int(os.environ.get("SOAK_SEED", 0))
    limits = settings(max_examples=max(4, min(STEPS // 200, 40)), stateful_step_count=100)
    if not os.environ.get("SOAK_SHRINK"):
        limits = settings(limits, phases=[Phase.generate])
    SEEN.clear()
    # Or the two could agree by refusing everything.
    steps = {"mint", "narrow", "read", "write", "run", "revoke", "rotate", "restart", "inspect"}
    refusals = {"PERMISSION_DENIED", "BUDGET_EXCEEDED", "TOKEN_REVOKED", "TOKEN_EXPIRED"}
    for round in range(first, first + max(STEPS // 100, 50)):
        run_state_machine_as_test(seed(round)(lambda: Agreement()), settings=limits)
        unseen = steps - {step for step, answer in SEEN if answer == "OK"}
        unseen |= refusals - {answer for _, answer in SEEN}
        if not unseen and SEEN.total() - SEEN["work", "stopped"] >= STEPS:
            break
    print(f"\nseed {first}, {SEEN.total() - SEEN['work', 'stopped']} steps:")
    print(*(f"  {step} {answer}: {n}" for (step, answer), n in sorted(SEEN.items())), sep="\n")
    assert not unseen
    assert SEEN.total() >= STEPS


def test_they_agree_when_a_narrowed_token_asks_for_everything_back():
    """A walk that matters most, and that a short random one can miss."""
    machine = Agreement()
    try:
        machine.begin({})
        machine.narrow(0, {"paths": ([("a",)], [("a", "b")]), "exec": []})
        machine.narrow_by_hand(0, everything, spoil=0)
        for file in FILES:
            machine.call(0, file)
        machine.run(0, stay=False)
    finally:
        machine.teardown()
