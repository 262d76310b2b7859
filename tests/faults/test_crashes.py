"""kill -9 under load. `make crashes` is the full run."""

import contextlib
import os
import random
import signal
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import oxios
from faults import interrupted
from harness import PATIENCE, Server, Sleeper, eventually
from oxios_sandbox import cgroup

CRASHES = int(os.environ.get("CRASHES", "2"))


class Load:
    """Each method does one thing, and returns what must then outlive the kernel."""

    def __init__(self, handle, sleeper):
        self.handle = handle
        self.sleeper = sleeper

    def revocation(self):
        token = self.handle.narrow().token
        self.handle.tokens.revoke(token=token)
        return token

    def audit(self):
        self.handle.exec.run(argv=["true", mark := uuid.uuid4().hex])
        return mark

    def memory(self):
        return self.handle.memory.write(text=uuid.uuid4().hex).id

    def job(self):
        time.sleep(0.05)
        return self.handle.cron.add(expression="0 0 1 1 *", argv=["true"]).job.id

    def guest(self):
        time.sleep(0.05)
        return self.handle.processes.start(shell=f"setsid {self.sleeper.shell} & wait").id


KINDS = [name for name in vars(Load) if not name.startswith("_")]


def keep_going(action, acknowledged):
    with contextlib.suppress(oxios.Unavailable, oxios.Cancelled):
        # Bounded, to stay within what one token may store.
        for _ in range(40):
            acknowledged.append(action())


def listed(rpc, field):
    page = None
    while page is None or page.next_page_token:
        page = rpc(page_token=page and page.next_page_token)
        yield from getattr(page, field)


def lost(server, handles, acknowledged):
    revoked = {link.id for link in listed(server.owner.tokens.tree, "links") if link.revoked}
    audited = {r.get("request", {}).get("argv", [""])[-1] for r in server.audit()}
    reader = server.owner.with_token(handles[0].token)
    remembered = {each.id for each in listed(reader.memory.list, "memories")}
    holders = (server.owner.with_token(handle.token) for handle in handles)
    scheduled = {job.id for holder in holders for job in listed(holder.cron.list, "jobs")}
    return [
        *(id for id in acknowledged["job"] if id not in scheduled),
        *(id for id in acknowledged["memory"] if id not in remembered),
        *(token for token in acknowledged["revocation"] if token.id not in revoked),
        *(mark for mark in acknowledged["audit"] if mark not in audited),
    ]


def leftovers(pids):
    folders = cgroup.folders(cgroup.own())
    names = [name for folder in folders for name in os.listdir(folder)]
    return [name for name in names if any(f"-{pid}-" in name for pid in pids)]


def settle(server, works):
    for work in works:
        work.settle(server.owner)
    if works:
        with contextlib.suppress(AssertionError):
            eventually(lambda: not interrupted.left_behind(server.home))
        assert interrupted.left_behind(server.home) == []


@pytest.mark.timeout((120 + 30 * CRASHES) * PATIENCE)
def test_a_killed_kernel_loses_nothing_that_it_acknowledged_and_leaves_nothing(home, workspace):
    chance, sleeper, pids, rounds = random.Random(0), Sleeper(), set(), []
    mounts = Path("/proc/self/mountinfo").read_text()
    works, killed_in, began = [], Counter(), time.monotonic()
    for round in range(CRASHES):
        with Server(home) as server, ThreadPoolExecutor(16) as pool:
            settle(server, works)
            handle = server.mint("supervisor", workspace=workspace)
            load, acknowledged = Load(handle, sleeper), {kind: [] for kind in KINDS}
            works = [kind(server, handle, workspace) for kind in interrupted.KINDS]
            rounds.append((handle, acknowledged))
            # Each kind in turn is killed at some point of its step.
            target = works[round // 2 % len(works)]
            loops = [pool.submit(keep_going, work.repeat, work.acknowledged) for work in works]
            try:
                eventually(lambda all_=works: all(work.acknowledged for work in all_), 60)
                loops += [pool.submit(keep_going, getattr(load, k), acknowledged[k]) for k in KINDS]
                eventually(lambda done=acknowledged: all(done.values()), 60)
                time.sleep(chance.random() / 4)
                target.in_step.wait(5)
                time.sleep(chance.random() * target.seconds)
            finally:
                # Every other time the launcher goes too, and cannot clear up.
                for pid in (server.process.pid, *(server.children() if round % 2 else ())):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                [each.result() for each in loops]
            pids.add(server.process.pid)
            killed_in.update(type(work).__name__ for work in works if work.in_step.is_set())
        eventually(lambda: sleeper.count() == 0)

    with Server(home) as server:
        settle(server, works)
        everything = {kind: [x for _, done in rounds for x in done[kind]] for kind in KINDS}
        assert lost(server, [handle for handle, _ in rounds], everything) == []
        assert server.owner.audit.verify().ok
        assert not leftovers(pids)
    assert Path("/proc/self/mountinfo").read_text() == mounts
    assert os.listdir(home / "run") == []
    print(f"\n{CRASHES} kills, {(time.monotonic() - began) / CRASHES:.1f} s each")
    print("killed in:", dict(killed_in))
    print("acknowledged:", {kind: len(items) for kind, items in everything.items()})
