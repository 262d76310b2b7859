"""Drives the reference model and a real kernel, over gRPC, with the same steps.

The kernel is in this process so that its clock can be moved on by hours.
"""

import json
import os
import re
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

import oxios
from harness import Sleeper, eventually
from model.reference import VOLUME, Link, Token, World, has_image, has_root, holds
from oxios.v1.grant_pb2 import Restriction
from oxios_sandbox.staging.disk import remove_tree
from oxios_server.app import Kernel
from oxios_server.core.home import Home

HOUR = 3600
FOLDERS = [("w",), ("w", "a"), ("w", "a", "b"), ("w", "a-old")]
FILES = [(*folder, "f") for folder in FOLDERS]
TOOLS = ["files.read", "files.write", "exec.run", "processes.start", "volumes.delete"]
VOLUMES = [("t",), ("t", "a"), ("t", "a", "b"), ("t-old",)]
IMAGES = ["one", "two"]
# Each stands for a listener's.
PORTS = [1, 2]
HOSTS = [f"localhost:{port}" for port in PORTS]
RULES = [*HOSTS, "GET localhost:1", "GET,POST localhost:1/x", "POST localhost:1/x/y"]
RULES += ["localhost:2/x/y", "GET localhost:2/x"]
SECRETS = [f"KEY@{host}" for host in HOSTS]
SEEN = Counter()


basics = {"paths": ([], [("w",)]), "exec": ["argv"]}
everything = {**basics, "paths": ([], [("w",), VOLUME]), "net": HOSTS, "secrets": SECRETS}
everything |= {"volume": ("t",), "images": ["*"], "root": True, "allow": ["web:read"]}
NONSENSE = [{"sudo": True}, {"origin": {"owner": True}}, {"budget": {"calls": -1}}]


def outcome(call, **arguments):
    try:
        return "OK", call(**arguments)
    except oxios.OxiosError as error:
        return error.reason, error


class Machine:
    def __init__(self, ports):
        self.ports = ports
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
        self.stack = ExitStack()
        kernel = self.stack.enter_context(Kernel(Home(str(self.root / "home"))))
        self.client = self.stack.enter_context(oxios.connect(kernel.address, kernel.owner))

    def close(self):
        self.stack.close()
        self.clock.close()
        remove_tree(str(self.root))

    def path(self, names):
        return str(Path("/" if names[:1] == VOLUME else self.root, *names))

    def port(self, found):
        return str(self.ports[int(found[0])])

    def caveat(self, terms):
        """As another language's client would write it."""
        said = {"nonce": os.urandom(8).hex(), **terms.get("nonsense", {})}
        for kind, value in terms.items():
            if kind == "paths":
                said[kind] = {"read": [*map(self.path, value[0])]}
                said[kind]["write"] = [*map(self.path, value[1])]
            elif kind in ("exec", "tools", "images", "net", "secrets", "allow"):
                said[kind] = {"names": [re.sub(r"(?<=:)\d", self.port, each) for each in value]}
            elif kind in ("root", "volume"):
                said[kind] = value if kind == "root" else "/".join(value)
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
        assert got[0] == expected, f"{step}: {got}, and not {expected}"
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
            eventually(lambda: sum(self.slots_taken()) == slots)
        if not at_once:
            eventually(lambda: self.sleeper.count() == len(live))
        self.world.running = live

    def slots_taken(self):
        tree, page = self.pick(0, self.owners)[1].tokens.tree, None
        while page is None or page.next_page_token:
            page = tree(page_token=page and page.next_page_token)
            yield from (link.spent.concurrent_runs for link in page.links)

    def begin(self, terms):
        self.mint(0, everything | terms)

    def mint(self, by, terms):
        minter, handle = self.pick(by, self.tokens[-1:] + self.owners)
        if not terms.get("volume") and "paths" in terms:
            # It would be a folder of the host's.
            paths = [[path for path in each if path != VOLUME] for each in terms["paths"]]
            terms = {**terms, "paths": paths}
        workspace = self.path(VOLUME if terms.get("volume") else ("w",))
        grant = json_format.ParseDict(self.caveat(terms), Restriction(workspace=workspace))
        got = outcome(handle.tokens.mint, grant=grant)
        if self.agree("mint", self.world.as_owner(minter), got):
            self.tokens.append((Token(minter.key, (Link(terms, self.world.now),)), got[1].token))

    def narrow(self, back, terms):
        token, handle = self.pick(back)
        if token.said("nonsense") or len(token.links) > 30:
            return
        read, write = terms.get("paths", ((), ()))
        wanted = {"read": read, "write": write, "exec": terms.get("exec", ())}
        held = all(holds(token, right, what) for right in wanted for what in wanted[right])
        held &= all(terms.get("calls", 0) <= most for most in token.said("calls"))
        held &= all(has_image(token, name) for name in terms.get("images", ()))
        held &= has_root(token) or not terms.get("root")
        asked = {kind: terms.get(kind) for kind in ("exec", "root", "images")}
        asked["max_calls"] = terms.get("calls")
        if "paths" in terms:
            asked |= {"read": [*map(self.path, read)], "write": [*map(self.path, write)]}
        got = outcome(handle.token.narrow, **asked)
        if self.agree("narrow", "OK" if held else "PERMISSION_DENIED", got):
            self.tokens.append((self.world.narrowed(token, terms), got[1].reveal()))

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

    def call(self, back, file):
        self.write(back, file)
        self.read(back, file)

    def spend(self, back):
        for file in FILES:
            self.read(back, file)
        self.inspect(back)

    def run(self, back, stay):
        token, handle = self.pick(back)
        if stay and len(self.world.running) < 2:
            got = outcome(handle.processes.start, argv=self.sleeper.argv)
            if self.agree("run", self.world.call(token, "processes.start"), got):
                self.work_agrees(at_once=False)
        else:
            got = outcome(handle.exec.run, argv=["true"])
            if self.agree("run", self.world.call(token, "exec.run"), got):
                assert got[1].exit_code == 0

    def inspect(self, back):
        token, handle = self.pick(back)
        got = outcome(handle.tokens.inspect)
        if self.agree("inspect", self.world.state(token), got):
            for link, real in zip(token.links, got[1].links, strict=True):
                assert real.spent.calls == (link.calls if "calls" in link.terms else 0)
                runs = self.world.runs(link) if "runs" in link.terms else 0
                assert real.spent.concurrent_runs == runs

    def revoke(self, by, back):
        token, handle = self.pick(0, self.owners) if by is None else self.pick(by)
        target, real = self.pick(back)
        got = outcome(handle.tokens.revoke, token=real.token)
        self.agree("revoke", self.world.revoke(token, target), got)
        self.work_agrees(at_once=True)
        self.inspect(back)

    def expire(self, back):
        self.world.now += 1
        self.work_agrees(at_once=False)
        self.inspect(back)

    def rotate(self, by, grace):
        token, handle = self.pick(by, self.tokens[-1:] + self.owners)
        got = outcome(handle.tokens.rotate, grace_seconds=grace * HOUR)
        if self.agree("rotate", self.world.rotate(token, grace), got):
            owner = Token(token.key + 1, (Link({}, self.world.now),), owner=True)
            self.owners.append((owner, got[1].token))
            self.work_agrees(at_once=True)
            self.inspect(0)
            self.mint(0, everything)

    def restart(self):
        self.stack.close()
        self.boot()
        self.world.running = []
        same = self.client.token.reveal() == self.owners[-1][1]
        self.agree("restart", "OK", ("OK" if same and not self.sleeper.count() else "", None))
        for back in range(min(len(self.tokens), 4)):
            self.inspect(back)
