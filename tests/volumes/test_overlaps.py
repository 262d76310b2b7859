"""One call is paused between its check and its act, and another goes by."""

import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import pytest

import oxios
from harness import Server, Sleeper, eventually
from oxios._shared.units import size
from oxios.v1.exec_pb2 import OUTCOME_EXITED, OUTCOME_OUT_OF_DISK
from oxios_sandbox.notifications import IN_MEMORY, file_system

TEXT = "x" * 600_000
WRITE = "head -c 600000 /dev/zero > {}"
# Whether there is room for two of those.
BOTH = pytest.mark.parametrize(("disk", "fits"), [("1M", False), ("2M", True)])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("p")
    command = [sys.executable, "-P", Path(__file__).with_name("paused.py")]
    with Server(folder / "home", command=command, env={"PAUSES": str(folder)}) as server:
        yield server


@pytest.fixture
def paused(server):
    @contextmanager
    def paused(after, call, **request):
        flag = server.home.parent / f"{after}.paused"
        flag.with_suffix("").touch()
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(call, **request)
            try:
                eventually(flag.exists)
                yield future
            finally:
                flag.unlink(missing_ok=True)

    return paused


def had_room(call, **request):
    try:
        call(**request)
    except oxios.DiskFull:
        return False
    return True


def test_a_command_is_stopped_whichever_call_finds_that_it_went_over(tenant):
    acme, sleeper = tenant(disk="1M"), Sleeper()
    box = acme.sandboxes.create().id
    line = f"{WRITE.format('a')}; {sleeper.shell} & until rm go; do sleep 0.02; done 2>/dev/null"
    line += f"; {WRITE.format('b')}; sleep 20"
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(acme.exec.run, shell=line, sandbox_id=box)
        eventually(sleeper.count)
        assert acme.volumes.list().volumes[0].used_bytes >= len(TEXT)
        acme.files.write(path="go", text="")
        eventually(lambda: acme.volumes.list().volumes[0].used_bytes > 1 << 20)
        result = run.result()
    assert result.outcome == OUTCOME_OUT_OF_DISK and result.usage.wall_seconds < 20
    assert acme.exec.run(shell="test -s b && rm a b", sandbox_id=box).exit_code == 0


@BOTH
def test_so_is_one_that_was_about_to_start_as_its_sandbox_was_stopped(tenant, paused, disk, fits):
    acme = tenant(disk=disk)
    box = acme.sandboxes.create().id
    line = "touch c" if fits else "sleep 20"
    with paused("before_command", acme.exec.run, shell=line, sandbox_id=box) as late:
        acme.exec.run(shell=f"{WRITE.format('a')}; {WRITE.format('b')}", sandbox_id=box)
    assert late.result().outcome == (OUTCOME_EXITED if fits else OUTCOME_OUT_OF_DISK)
    assert late.result().usage.wall_seconds < 20


@BOTH
def test_a_command_is_judged_though_more_was_freed_meanwhile(server, top, tmp_path, disk, fits):
    if file_system(str(tmp_path)) in IN_MEMORY:
        pytest.skip("Linux counts no writes to tmpfs")
    (tmp_path / "freed").write_bytes(bytes(20 << 20))
    # Too many entries to be measured after every command.
    limit = (1100 << 12) + size(disk)
    acme = server.mint(volume=top, write=[tmp_path], disk=limit)
    assert acme.exec.run(shell="seq 1100 | xargs touch").exit_code == 0
    line = f"rm {tmp_path}/freed; {WRITE.format('a')}; {WRITE.format('b')}"
    assert acme.exec.run(shell=line).outcome == (OUTCOME_EXITED if fits else OUTCOME_OUT_OF_DISK)


@BOTH
def test_a_write_counts_one_that_came_and_went_since_it_measured(tenant, paused, disk, fits):
    acme = tenant(disk=disk)
    with paused("settle", acme.files.write, path="a", text=TEXT) as first:
        acme.files.write(path="b", text=TEXT)
    assert had_room(first.result) == fits


@BOTH
def test_a_write_counts_a_draft_in_a_sandbox(tenant, paused, disk, fits):
    acme = tenant(disk=disk)
    box = acme.sandboxes.create().id
    with paused("_set_aside", acme.files.write, path="a", text=TEXT, sandbox_id=box) as first:
        assert had_room(acme.files.write, path="b", text=TEXT) == fits
    first.result()


@BOTH
def test_a_write_counts_a_snapshot_that_was_taken_as_it_counted(tenant, paused, disk, fits):
    acme = tenant(disk=disk)
    box = acme.sandboxes.create().id
    acme.exec.run(shell=WRITE.format("/tmp/a"), sandbox_id=box)
    # A new link has no total yet.
    later = tenant(disk=disk, label="later")
    with paused("_snapshots", later.files.write, path="b", text=TEXT) as first:
        acme.sandboxes.snapshot(id=box)
    assert had_room(first.result) == fits


def test_snapshots_on_two_kernels_share_the_room(server, tenant, paused):
    flags = server.home.parent
    with Server(server.home, address=f"unix:{server.home}/two.sock") as two:
        for disk, fits in (("1M", False), ("2M", True)):
            here = tenant(disk.lower(), disk=disk)
            there = two.owner.with_token(here.token)
            own, other = (each.sandboxes.create().id for each in (here, there))
            here.exec.run(shell=WRITE.format("/tmp/a"), sandbox_id=own)
            there.exec.run(shell=WRITE.format("/tmp/a"), sandbox_id=other)
            with paused("keep", here.sandboxes.snapshot, id=own) as first:
                # On to the check that follows the copy.
                (flags / "keep").touch()
                (flags / "keep.paused").unlink()
                eventually((flags / "keep.paused").exists)
                there.sandboxes.snapshot(id=other)
            assert had_room(first.result) == fits


@BOTH
def test_a_write_counts_a_commit_whose_stage_has_gone(tenant, paused, disk, fits):
    acme = tenant(disk=disk)
    stage = acme.exec.run(shell=WRITE.format("a"), stage=True).stage.id
    acme.files.write(path="small", text="")
    acme.volumes.list()
    with paused("forget", acme.stages.commit, id=stage) as first:
        assert had_room(tenant(disk=disk, label="later").files.write, path="b", text=TEXT) == fits
    first.result()


def test_the_copy_for_a_sandboxs_diff_or_commit_is_no_stage_and_takes_no_room(tenant, paused):
    acme = tenant(disk="1M")
    box = acme.sandboxes.create(stage=True).id
    acme.exec.run(shell=WRITE.format("a"), sandbox_id=box)
    with paused("digest", acme.sandboxes.diff, id=box) as diff:
        assert not acme.stages.list().stages
        tenant(disk="1M", label="later").files.write(path="small", text="x")
    with paused("digest", acme.sandboxes.commit, id=box, digest=diff.result().digest) as commit:
        assert not acme.stages.list().stages
    assert commit.result().changes == 1
    assert not had_room(acme.files.write, path="b", text=TEXT)


def test_no_staged_work_starts_while_too_many_stages_wait(tenant):
    acme = tenant()
    first, _ = (acme.exec.run(shell="touch a", stage=True).stage.id for _ in range(2))
    with pytest.raises(oxios.Conflict, match="2 stages are waiting"):
        acme.exec.run(shell="touch a", stage=True)
    with pytest.raises(oxios.Conflict, match="2 stages are waiting"):
        acme.sandboxes.create(stage=True)
    acme.stages.discard(id=first)
    assert acme.sandboxes.create(stage=True).id


def test_a_staged_run_is_told_that_its_volume_has_gone(tenant, top, paused):
    acme = tenant()
    with paused("record", acme.exec.run, shell="touch a", stage=True) as run:
        acme.volumes.delete(name=f"{top}/acme")
    with pytest.raises(oxios.NotFound, match=r"^/workspace does not exist"):
        run.result()
    assert acme.exec.run(shell="touch a", stage=True).stage.id


def test_a_commit_puts_nothing_of_a_deleted_volume_in_its_successor(tenant, top, paused):
    acme = tenant()
    acme.files.write(path="secret", text="the last tenant's")
    stage = acme.exec.run(shell="rm secret; touch other", stage=True).stage.id
    with ThreadPoolExecutor(1) as pool:
        with paused("_take_out", acme.stages.commit, id=stage) as commit:
            deletion = pool.submit(acme.volumes.delete, name=f"{top}/acme")
            # It must wait for the commit, however long it is given.
            wait([deletion], 0.3)
            acme.files.ls()
        assert deletion.result().deleted == 1
    assert not acme.files.ls().entries
    assert commit.result().changes == 2
