"""The home and the workspace share one small file system, which a guest keeps full."""

import json
import os
import signal
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest

import oxios
from harness import OXIOS, Server, Sleeper, cli, eventually
from oxios._shared.catalog import catalog
from oxios_server.core.gate.table import URGENT

# Each takes back at once whatever is freed. The file system's size bounds them.
FILLERS = {
    "blocks": "while :; do cat /dev/zero >> filler; done 2>/dev/null",
    "inodes": "n=0; while :; do true > filler$n && n=$((n + 1)); done 2>/dev/null",
}


class Disk:
    """A tmpfs in a mount namespace of its own. `seen` is a path on it as the tests reach it."""

    def __init__(self, top, kind):
        self.kind, self.home, self.workspace = kind, top / "home", top / "project"
        # Outside the namespace too, where the tests name them.
        self.workspace.mkdir(parents=True)
        script = f"mount -t tmpfs -o size=12m,nr_inodes=300 small {top} && echo && exec cat"
        self.keeper = subprocess.Popen(
            ["unshare", "-Urm", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self.keeper.stdout.readline()
        self.enter = ["nsenter", f"-t{self.keeper.pid}", "-U", "-m", "--preserve-credentials"]
        for folder in (self.home, self.workspace):
            self.seen(folder).mkdir(0o700)
        self.seen(self.home / "resources.toml").write_text("min_disk = 0\n")

    def seen(self, path):
        return Path(f"/proc/{self.keeper.pid}/root{path}")

    def full(self):
        disk = os.statvfs(self.seen(self.home))
        return not (disk.f_bavail if self.kind == "blocks" else disk.f_favail)

    def fill(self):
        """Takes what is free, once."""
        with pytest.raises(OSError, match="No space"):
            for _ in range(300):
                name = f"filler-{os.urandom(4).hex()}"
                self.seen(self.workspace / name).write_bytes(bytes((self.kind == "blocks") << 24))

    def clear(self):
        for path in self.seen(self.workspace).glob("filler*"):
            path.unlink()

    def serve(self):
        # The socket is on the full disk too, under a name that works from outside.
        address = f"unix:{self.seen(self.home)}/kernel.sock"
        return Server(self.home, address=address, wrapper=self.enter, own_mounts=True)

    def cli(self, *words, **options):
        env = {"TMPDIR": str(self.workspace)}
        return cli(*words, home=self.home, wrapper=self.enter, env=env, **options)


@pytest.fixture
def disk(home, request):
    made = Disk(home, getattr(request, "param", "blocks"))
    yield made
    made.keeper.communicate()


either = pytest.mark.parametrize("disk", FILLERS, indirect=True)


def use_up(handle):
    """SQLite goes on for a while in the space that its files have."""
    with pytest.raises(oxios.Unavailable, match="disk is full"):
        for _ in range(5000):
            handle.files.ls(path="empty")


@either
def test_the_owner_stops_things_while_a_guest_keeps_the_disk_full(disk):
    sleeper, terms = Sleeper(), {"workspace": disk.workspace}
    disk.seen(disk.workspace / "empty").mkdir()
    with disk.serve() as server:
        hog, other, last = (server.mint("supervisor", **terms) for _ in range(3))
        stage = other.exec.run(shell="mkdir -p a/b/c; echo 1 > a/b/c/new", stage=True).stage
        box = other.sandboxes.create().id
        job = other.cron.add(expression="0 0 1 1 *", argv=["true"]).job
        child = other.narrow(max_concurrent_runs=1, max_cpu=60)
        child.processes.start(argv=sleeper.argv)
        hog.processes.start(shell=FILLERS[disk.kind])
        eventually(disk.full)
        if disk.kind == "blocks":
            use_up(other)

        assert [each.id for each in other.stages.list().stages] == [stage.id]
        other.stages.discard(id=stage.id)
        other.sandboxes.close(id=box)
        other.cron.remove(id=job.id)
        assert (other.stages.list().stages, other.sandboxes.list().sandboxes) == ([], [])
        assert other.tokens.revoke(token=child.token).stopped == 1
        assert sleeper.count() == 0
        assert server.owner.tokens.revoke(id=other.token.id).known
        for ended in (child, other):
            with pytest.raises(oxios.TokenRevoked):
                ended.files.ls()
        owner = server.owner.with_token(server.owner.tokens.rotate(grace_seconds=3600).token)
        assert hog.token.id in [each.token_id for each in owner.work.list().tokens]
        assert owner.tokens.revoke(id=hog.token.id).stopped == 1
        server.stop(signal.SIGKILL)

    disk.fill()
    with disk.serve() as server:
        assert server.owner.token.id == owner.token.id
        for ended in (hog, child, other):
            with pytest.raises(oxios.TokenRevoked):
                server.owner.with_token(ended.token).files.ls()
        disk.clear()
        assert server.owner.with_token(last.token).exec.run(argv=["true"]).exit_code == 0
        revoked = [r["revoked"] for r in server.audit() if r["event"] == "revoke"]
        assert revoked == [job.link, child.token.id, other.token.id, hog.token.id]
        assert server.owner.audit.verify().ok
        disk.fill()
        server.owner.tokens.rotate(grace_seconds=0)
        with pytest.raises(oxios.TokenExpired):
            server.owner.with_token(last.token).files.ls()


@either
def test_a_command_that_fills_the_disk_is_revoked_from_another_terminal(disk):
    words = ["run", "--workspace", disk.workspace, "--", "sh", "-c", FILLERS[disk.kind]]
    with subprocess.Popen(
        [*disk.enter, *OXIOS, *words],
        env={"OXIOS_HOME": disk.home, "PATH": "/usr/bin:/bin"},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as run:
        try:
            eventually(lambda: disk.full() or run.poll() is not None, 60)
            [id] = [
                each["tokenId"] for each in json.loads(disk.cli("ps", "--json").stdout)["tokens"]
            ]
            assert disk.cli("key", "rotate").returncode == 0
            assert "stopped 1 running" in disk.cli("token", "revoke", id).stdout
            assert b"revoked" in run.communicate(timeout=60)[1]
        finally:
            run.kill()
    disk.fill()
    assert f"{id}  REVOKED" in disk.cli("token", "tree").stdout
    disk.fill()
    assert "older tokens have ended" in disk.cli("key", "rotate", "--grace", "0").stdout
    disk.seen(disk.home / "state.db").unlink()
    disk.fill()
    assert "older tokens have ended" in disk.cli("key", "rotate", "--grace", "0").stdout


@pytest.mark.parametrize("disk", ["inodes"], indirect=True)
def test_a_kernel_without_namespaces_restarts_with_its_scratch_space_full_too(disk):
    top = disk.home.parent
    # Nothing else is writable, so there is no other place for scratch space.
    wrapper = [*disk.enter, "bwrap", "--unshare-user", "--disable-userns", "--ro-bind", "/", "/"]
    wrapper += ["--dev", "/dev", "--bind", "/proc", "/proc", "--bind", top, top, "--"]
    options = {"env": {"TMPDIR": str(disk.workspace)}, "wrapper": wrapper, "own_mounts": True}
    assert disk.cli("token", "tree").returncode == 0
    disk.fill()
    with Server(disk.home, address="127.0.0.1:0", **options) as server:
        assert server.serving["tier"] == "landlock"
        assert server.owner.tokens.rotate(grace_seconds=0).key


def test_no_token_can_use_up_the_room_that_is_kept_for_the_others(disk):
    disk.seen(disk.workspace / "empty").mkdir()
    with disk.serve() as server:
        loud, quiet = (server.mint(workspace=disk.workspace) for _ in range(2))
        deep = loud
        # Its records are long, so few calls use up its share.
        for _ in range(60):
            deep = deep.narrow()
        disk.fill()
        use_up(quiet)
        with pytest.raises(oxios.Unavailable, match="disk is full"):
            quiet.exec.run(argv=["true"])
        with pytest.raises(oxios.Unavailable, match="disk is full"):
            for _ in range(5000):
                deep.tokens.revoke(token=deep.narrow().token)
        quiet.tokens.revoke(id=quiet.token.id)
        server.owner.tokens.revoke(id=loud.token.id)

        # A backup, and a restore over the home, take in what was still waiting for room.
        server.stop(signal.SIGKILL)
    disk.clear()
    backup = disk.home.parent.with_name("backup")
    for words in (["backup", backup], ["restore", "--replace", backup]):
        assert (done := disk.cli(*words)).returncode == 0, done.stderr
    assert "were carried over" in done.stdout
    for ended in (loud, quiet):
        assert "was revoked" in disk.cli("token", "inspect", token=ended.token).stderr


def test_floods_leave_room_for_other_trees_and_for_their_parents_to_revoke(disk):
    disk.seen(disk.workspace / "empty").mkdir()
    with disk.serve() as server:
        quiet, *parents = (server.mint(workspace=disk.workspace) for _ in range(5))
        disk.fill()
        use_up(quiet)
        children = [parent.narrow() for parent in parents]
        for child in children:
            # Its records are long, so few calls use up its share. The child then fills the gaps.
            deep = reduce(lambda handle, _: handle.narrow(), range(60), child)
            for loud in (deep, child):
                with pytest.raises(oxios.Unavailable, match="disk is full"):
                    for _ in range(5000):
                        loud.tokens.revoke(token=loud.narrow().token)
        for parent, child in (*zip(parents, children, strict=True), (quiet, quiet.narrow())):
            parent.tokens.revoke(token=child.token)
            with pytest.raises(oxios.TokenRevoked):
                child.files.ls()


def test_a_log_that_cannot_be_written_fails_no_call():
    code = "from oxios_server.core import log; log.configure('info', as_json=True)"
    code += "; log.info('call')"
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [sys.executable, "-c", f"{code}; print('on')"], stdout=subprocess.PIPE, stderr=full
        )
    assert done.stdout == b"on\n"


def test_each_urgent_call_exists():
    assert set(URGENT) <= set(catalog())


@pytest.mark.parametrize("lose", [os.unlink, lambda path: os.truncate(path, 0)], ids=["rm", "cut"])
def test_making_room_by_removing_the_pending_log_undoes_no_revocation(disk, lose):
    disk.seen(disk.workspace / "empty").mkdir()
    with disk.serve() as server:
        ended = server.mint(workspace=disk.workspace)
        disk.fill()
        use_up(ended)
        server.owner.tokens.revoke(id=ended.token.id)
        lose(disk.seen(disk.home / "pending.log"))
        with pytest.raises((oxios.TokenRevoked, oxios.Unavailable), match=r"revoked|emptied"):
            ended.tokens.inspect()
        server.stop(signal.SIGKILL)
    disk.clear()
    assert "pending.log was deleted or emptied" in disk.cli("audit", "verify").stderr
    assert disk.cli("key", "rotate", "--grace", "0").returncode == 0
    with disk.serve() as server, pytest.raises(oxios.TokenExpired):
        server.owner.with_token(ended.token).files.ls()
