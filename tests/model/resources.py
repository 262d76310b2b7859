"""More steps for the state machine: hosts, rules, secrets, volumes, images, root and snapshots.

A real guest carries each out. Requests go to two listeners on loopback, which give the verdict.
"""

import itertools
import os
import shutil

from model import reference
from model.machine import PORTS, VOLUME, Machine, outcome
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets

# Loaded now, so that they get the machine's clock.
from oxios_server.domains.exec import sandboxes_handlers  # noqa: F401
from oxios_server.domains.images import snapshots_handlers, snapshotting  # noqa: F401

VALUE = "canary-value-0123456789"
PATHS = [["x"], ["x", "y"], ["x-old"]]
NOTE = (*VOLUME, "note")


class Resources(Machine):
    def __init__(self, listeners, storage):
        """`storage` has the images already, since importing them takes a second."""
        self.listeners, self.notes, self.snapshots = listeners, {}, []
        super().__init__({port: each.port for port, each in listeners.items()})
        Secrets(Home(str(self.root / "home"))).put("KEY", VALUE)
        own = self.root / "home/storage"
        shutil.copytree(storage, own, symlinks=True, copy_function=_link, dirs_exist_ok=True)

    def note(self, step, expected, got):
        self.agree(step, expected, (got, None))

    def arrived(self):
        """What the listeners have been sent since the last look."""
        found = {}
        for port, listener in self.listeners.items():
            found |= {(port, seen.method, seen.path): seen.headers for seen in listener.requests}
            listener.requests.clear()
        return found

    def pick_free(self, back):
        """For steps of several calls, which a budget or a filter would cut short."""
        bounds = ("calls", "runs", "tools")
        free = [each for each in self.tokens if not any(map(each[0].said, bounds))]
        return self.pick(back, free or self.owners)

    def request(self, back):
        token, handle = self.pick(back)
        asked = list(itertools.product(PORTS, ["GET", "POST"], PATHS))
        line = " --next ".join(
            f'-s -X {method} -H "Key: $KEY" {self.listeners[port].url("localhost")}{"/".join(path)}'
            for port, method, path in asked
        )
        got = outcome(handle.exec.run, argv=["sh", "-c", f'echo "$KEY"; exec curl {line}'])
        if not self.agree("run", self.world.call(token, "exec.run"), got):
            return
        arrived = self.arrived()
        for port, method, path in asked:
            headers = arrived.pop((port, method, "/" + "/".join(path)), None)
            allowed = reference.may_send(token, method, port, path)
            self.note("request", "SENT" if allowed else "STOPPED", "SENT" if headers else "STOPPED")
            if headers:
                expected = "SENT" if reference.has_secret(token, port) else "WITHHELD"
                self.note("secret", expected, "SENT" if headers["Key"] == VALUE else "WITHHELD")
        assert not arrived and VALUE.encode() not in got[1].stdout

    def fetch(self, back, port, path):
        """A helper does it, which has the caller's rules, and sees no secret of the caller's."""
        token, handle = self.pick_free(back)
        url = self.listeners[port].url("localhost", f"/{'/'.join(path)}?echo")
        got = outcome(handle.web.fetch, url=url)
        expected = self.world.call(token, "web.fetch")
        if expected == "OK" and not reference.may_send(token, "GET", port, path):
            expected = "PERMISSION_DENIED"
        assert len(self.arrived()) == (expected == "OK")
        if self.agree("fetch", expected, got):
            held = any(reference.has_secret(token, each) for each in PORTS)
            expected = "WITHHELD" if held else "SHOWN"
            self.note("fetched secret", expected, "SHOWN" if VALUE in got[1].text else "WITHHELD")

    def use_volume(self, back):
        token, handle = self.pick(back)
        if not token.links[0].terms.get("volume"):
            # To this token the path means the host's own.
            return
        name, text = reference.volume_of(token), str(self.steps)
        got, expected = outcome(handle.files.read, path=self.path(NOTE)), "NOT_FOUND"
        if (answer := self.world.call(token, "files.read", NOTE)) != "OK" or name in self.notes:
            expected = answer
        if self.agree("read volume", expected, got):
            assert got[1].text == self.notes[name]
        got = outcome(handle.files.write, path=self.path(NOTE), text=text)
        if self.agree("write volume", self.world.call(token, "files.write", NOTE), got):
            self.notes[name] = text
        found = self.root.glob("home/storage/volumes/v1/*/note")
        assert {
            tuple(path.parent.name.split("+")): path.read_text() for path in found
        } == self.notes

    def delete_volume(self, back, name):
        if name not in self.notes or name in map(reference.volume_of, self.world.running):
            return
        token, handle = self.pick(back)
        got = outcome(handle.volumes.delete, name="/".join(name))
        if self.agree("delete volume", self.world.delete_volume(token, name), got):
            del self.notes[name]

    def start(self, back, image, root):
        token, handle = self.pick(back)
        line = "id -u; . /etc/os-release; echo $ID"
        if shown := token.links[0].terms.get("volume"):
            line += f"; cat {self.path(NOTE)}"
        got = outcome(handle.exec.run, argv=["sh", "-c", line], image=image, root=root)
        step = " ".join(["run", *["in image"] * bool(image), *["as root"] * root])
        if self.agree(step, self.world.call(token, "exec.run", image=image, root=root), got):
            user, system, note = got[1].stdout.decode().split("\n")
            assert (user == "0", system == "small") == (root, bool(image))
            shown = shown and reference.holds(token, "read", NOTE)
            assert note == (self.notes.get(reference.volume_of(token), "") if shown else "")

    def snapshot(self, back, image, private):
        token, handle = self.pick_free(back)
        got = outcome(handle.sandboxes.create, image=image)
        if not self.agree("snapshot", self.world.call(token, "sandboxes.create", image=image), got):
            return
        box, text = got[1].id, str(self.steps)
        handle.exec.run(argv=["sh", "-c", f"echo {text} >/tmp/mark"], sandbox_id=box)
        id = handle.sandboxes.snapshot(id=box, private=private).id
        handle.sandboxes.close(id=box)
        self.snapshots.append((reference.Snapshot(token, image, private), id, text))

    def fork(self, back, which):
        token, handle = self.pick_free(back)
        snapshot, id, text = self.snapshots[-1 - which % len(self.snapshots)]
        got = outcome(handle.sandboxes.create, snapshot=id)
        if self.agree("fork", self.world.fork(token, snapshot), got):
            kept = handle.exec.run(argv=["cat", "/tmp/mark"], sandbox_id=got[1].id).stdout
            handle.sandboxes.close(id=got[1].id)
            assert kept.decode().strip() == text

    def delete_snapshot(self, back):
        (token, handle), (snapshot, id, _) = self.pick(back), self.snapshots[-1]
        got = outcome(handle.snapshots.delete, id=id)
        self.agree("delete snapshot", self.world.delete_snapshot(token, snapshot), got)


def _link(source, target):
    """But a lock is not to be shared with another kernel."""
    (os.link if "/root/" in source.rpartition("/layers/")[2] else shutil.copy)(source, target)
