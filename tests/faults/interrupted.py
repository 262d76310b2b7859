"""Work that takes many steps on disk, for test_crashes.py to kill a kernel in the middle of.

Each kind has `repeat`, which does it once more, and `settle`, which gets the next kernel. That
checks that all is there whole or not at all, and that nothing acknowledged is lost. It then deletes
what it made, so that whatever remains on disk was left behind.
"""

import contextlib
import os
import threading
import time
import uuid

from roots import entry, tar_of

NAMES = [str(number) for number in range(60)]


def filling(folder, mark):
    return f"for name in {' '.join(NAMES)}; do echo {mark} >{folder}/$name; done"


def mark_in(folder):
    """What all of its files hold."""
    assert sorted(os.listdir(folder)) == sorted(NAMES)
    (mark,) = {(folder / name).read_text().strip() for name in NAMES}
    return mark


def run(handle, line, **options):
    result = handle.exec.run(shell=line, **options)
    assert result.exit_code == 0, result
    return result


class Work:
    def __init__(self, server, handle, workspace):
        self.owner, self.handle, self.workspace = server.owner, handle, workspace
        self.storage = server.home / "storage"
        self.acknowledged = []
        # Stays set if the kernel dies in the step. `seconds` is how long the last one took.
        self.in_step, self.seconds = threading.Event(), 0

    @contextlib.contextmanager
    def step(self):
        began = time.monotonic()
        self.in_step.set()
        yield
        self.in_step.clear()
        self.seconds = time.monotonic() - began


class Import(Work):
    def repeat(self):
        mark, source = uuid.uuid4().hex, self.workspace.parent / "root.tar"
        source.write_bytes(tar_of(*(entry(name, mark.encode()) for name in NAMES)))
        with self.step():
            list(self.owner.images.load(source=str(source), name=mark))
        return mark

    def settle(self, owner):
        names = {image.name for image in owner.images.list().images}
        assert names >= set(self.acknowledged)
        on_disk = set()
        # A layer that no image names may be going.
        for root in self.storage.glob("layers/v1/layers/*/root"):
            with contextlib.suppress(FileNotFoundError):
                if (root / "0").read_text() in names:
                    on_disk.add(mark_in(root))
        assert on_disk == names
        for name in names:
            owner.images.remove(name=name)


class Snapshot(Work):
    box = ""

    def repeat(self):
        mark = uuid.uuid4().hex
        self.box = self.box or self.handle.sandboxes.create().id
        run(self.handle, f"mkdir -p /tmp/own; {filling('/tmp/own', mark)}", sandbox_id=self.box)
        with self.step():
            return self.handle.sandboxes.snapshot(id=self.box, label=mark).id

    def settle(self, owner):
        handle = owner.with_token(self.handle.token)
        found = handle.snapshots.list().snapshots
        assert {each.id for each in found} >= set(self.acknowledged)
        for each in found:
            box = handle.sandboxes.create(snapshot=each.id).id
            kept = run(handle, "cat /tmp/own/*", sandbox_id=box).stdout.decode()
            assert kept.split() == [each.label] * len(NAMES)
            handle.sandboxes.close(id=box)
            handle.snapshots.delete(id=each.id)


class Commit(Work):
    waiting = None

    def repeat(self):
        mark = uuid.uuid4().hex
        line = f"mkdir -p out; {filling('out', mark)}"
        self.waiting = run(self.handle, line, stage=True).stage.id, mark
        with self.step():
            self.handle.stages.commit(id=self.waiting[0])
        self.waiting = None
        return mark

    def settle(self, owner):
        handle, folder = owner.with_token(self.handle.token), self.workspace / "out"
        stages, last = {each.id for each in handle.stages.list().stages}, self.acknowledged[-1]
        if self.waiting:
            id, mark = self.waiting
            if id in stages:
                assert mark_in(folder) == last
                handle.stages.commit(id=id)
                stages.remove(id)
            last = mark
        assert (mark_in(folder), os.listdir(self.workspace)) == (last, ["out"])
        for id in stages:
            handle.stages.discard(id=id)


class Deletion(Work):
    filled = ""

    def __init__(self, server, *rest):
        super().__init__(server, *rest)
        self.backend = server.mint(volume="tenants")

    def repeat(self):
        name = f"tenants/{uuid.uuid4().hex}"
        run(self.backend.narrow(volume=name), filling("/workspace", name))
        self.filled = name
        with self.step():
            self.owner.volumes.delete(name=name)
        return name

    def settle(self, owner):
        names = {volume.name for volume in owner.volumes.list().volumes}
        assert names.isdisjoint(self.acknowledged)
        for folder in self.storage.glob(f"volumes/*/{self.filled.replace('/', '+')}"):
            assert mark_in(folder) == self.filled
        for name in names:
            owner.volumes.delete(name=name)


KINDS = [Import, Snapshot, Commit, Deletion]


def left_behind(home):
    places = ["storage/volumes/v1"]
    places += [f"storage/layers/v1/{each}" for each in ("layers", "images", "snapshots", "work")]
    found = [f"{place}/{name}" for place in places for name in os.listdir(home / place)]
    # An empty stage may be another kernel's, so it stays for a minute.
    with contextlib.suppress(FileNotFoundError):
        found += [path.name for path in (home / "stages").iterdir() if os.listdir(path)]
    # The running kernel has a folder and its lock.
    own = os.listdir(home / "layers") if (home / "layers").exists() else []
    return found + own[2:]
