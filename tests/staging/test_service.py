"""Staged runs through a real kernel."""

import os
import signal

import pytest
import wasmtime

import oxios
from harness import Server, Sleeper, eventually
from oxios.v1.exec_pb2 import RunRequest, StreamRequest
from staging.staged import sh, snapshot

SCRIPT = "echo new >added; echo 2 >changed; rm deleted"
# Makes the file `made` beneath the folder on descriptor 3.
MAKER = """(module
  (import "wasi_snapshot_preview1" "path_open"
    (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 8) "made")
  (func (export "_start")
    (drop (call $open (i32.const 3) (i32.const 0) (i32.const 8) (i32.const 4)
      (i32.const 1) (i64.const 64) (i64.const 0) (i32.const 0) (i32.const 0)))))"""


@pytest.fixture
def before(workspace):
    sh(workspace, "echo 1 >changed; echo 1 >deleted")
    return snapshot(workspace)


def listed(stage):
    return [f"{change.action} {change.path}" for change in stage.changes]


def stored(server, stage):
    return (server.home / "stages" / stage.id).exists()


def test_a_stage_lists_its_changes_and_discarding_leaves_the_originals(kernel, workspace, before):
    stage = kernel.exec.run(shell=SCRIPT, stage=True).stage
    assert listed(stage) == ["added added", "modified changed", "deleted deleted"]
    assert "-1\n+2\n" in stage.diff
    assert kernel.stages.get(id=stage.id).stage == stage
    assert [(s.id, s.argv) for s in kernel.stages.list().stages] == [(stage.id, [SCRIPT])]
    kernel.stages.discard(id=stage.id)
    assert (snapshot(workspace), kernel.stages.list().stages) == (before, [])


def test_a_commit_makes_the_changes_once_and_is_audited(server, kernel, workspace, before):
    stage = kernel.exec.run(shell=SCRIPT + "; exit 3", stage=True).stage
    assert kernel.stages.commit(id=stage.id).changes == 3
    assert {p.name: p.read_text() for p in workspace.iterdir()} == {
        "added": "new\n",
        "changed": "2\n",
    }
    (record,) = (record for record in server.audit(kernel) if record["event"] == "commit")
    assert f"{workspace}/deleted" in record["paths"]
    with pytest.raises(oxios.NotFound):
        kernel.stages.commit(id=stage.id)


def test_a_dry_run_and_a_run_without_changes_leave_no_stage(kernel, workspace, before):
    dry = kernel.exec.run(shell=SCRIPT, dry_run=True).stage
    idle = kernel.exec.run(shell="cat changed", stage=True).stage
    assert (dry.id, dry.total_changes, idle.id, idle.total_changes) == ("", 3, "", 0)
    assert (snapshot(workspace), kernel.stages.list().stages) == (before, [])


def test_a_file_written_while_the_command_runs_stops_the_commit(kernel, workspace, before):
    def requests():
        yield StreamRequest(start=RunRequest(shell=f"{SCRIPT}; echo ready; read _", stage=True))
        eventually(lambda: (workspace / "changed").read_text() == "theirs")

    for reply in kernel.exec.stream(requests()):
        if reply.stdout:
            kernel.files.write(path="changed", text="theirs")
    with pytest.raises(oxios.Conflict, match="changed has changed since the run started"):
        kernel.stages.commit(id=reply.result.stage.id)
    assert sorted(os.listdir(workspace)) == ["changed", "deleted"]


def test_a_stage_belongs_to_its_token_and_that_ones_ancestors(kernel, mint, workspace):
    child = kernel.narrow(label="maker")
    id = child.exec.run(shell="echo >a", stage=True).stage.id
    for other in [mint(), kernel.narrow(label="sibling"), child.narrow(label="grandchild")]:
        assert not other.stages.list().stages
        for call in (other.stages.get, other.stages.commit, other.stages.discard):
            with pytest.raises(oxios.NotFound, match="there is no stage"):
                call(id=id)
    kernel.stages.commit(id=id)
    assert os.listdir(workspace) == ["a"]


def test_revocation_and_expiry_discard_a_stage(server, kernel):
    revoked, kept = kernel.narrow(label="revoked"), kernel.narrow(label="kept")
    stages = [handle.exec.run(shell="echo >a", stage=True).stage for handle in (revoked, kept)]
    stages.append(kernel.narrow(ttl=3).exec.run(shell="echo >a", stage=True).stage)
    assert all(stage.id and stored(server, stage) for stage in stages)
    kernel.tokens.revoke(token=revoked.token)
    assert not stored(server, stages[0])
    eventually(lambda: not stored(server, stages[2]))
    assert [info.id for info in kernel.stages.list().stages] == [stages[1].id]


def test_a_stage_outlives_its_kernel_and_an_unfinished_one_does_not(home, workspace):
    sleeper = Sleeper()
    with Server(home) as first:
        kernel = first.mint(workspace=workspace)
        child = kernel.narrow(label="child")
        kept, doomed = (k.exec.run(shell="echo >a", stage=True).stage for k in (kernel, child))
        start = StreamRequest(start=RunRequest(argv=sleeper.argv, stage=True))
        with kernel.exec.stream([start]):
            eventually(sleeper.count)
            first.stop(signal.SIGKILL)
    with Server(home) as second:
        assert sorted(os.listdir(home / "stages")) == sorted([kept.id, doomed.id])
        second.owner.tokens.revoke(token=child.token)
        second.owner.with_token(kernel.token).stages.commit(id=kept.id)
    assert (os.listdir(workspace), os.listdir(home / "stages")) == (["a"], [])


def test_a_staged_run_never_writes_through(mint, workspace):
    sh(workspace, "mkdir -p .git sub/tools ../other; echo 1 >sub/file; echo canary >.env")
    other = workspace.with_name("other")
    kernel = mint(write=["sub/file", other], toolchains=[workspace / "sub/tools"], hide=["sub/x"])
    before = snapshot(workspace.parent)
    script = "echo 2 >sub/file; : >sub/tools/t; : >.git/index; : >../other/o; cat .env"
    result = kernel.exec.run(shell=script, stage=True)
    assert listed(result.stage) == [
        f"added {other}/o",
        "added .git/index",
        "modified sub/file",
        "added sub/tools/t",
    ]
    assert b"canary" not in result.stdout
    assert snapshot(workspace.parent) == before


def test_a_protected_path_that_the_run_could_make_is_not_committed(kernel, workspace):
    stage = kernel.exec.run(shell="mkdir -p .git/hooks; echo >.git/hooks/x", stage=True).stage
    assert "protected" in stage.changes[-1].problem
    with pytest.raises(oxios.PermissionDenied, match="protected"):
        kernel.stages.commit(id=stage.id)
    assert not os.listdir(workspace)


def test_git_works_in_a_stage(kernel, workspace):
    git = "git -c user.name=t -c user.email=t@example.invalid"
    sh(workspace, "git init -q; echo 1 >a")
    result = kernel.exec.run(shell=f"git add a && {git} commit -qm staged", stage=True)
    assert result.exit_code == 0, result.stderr
    sh(workspace, "! git rev-parse -q --verify HEAD")
    kernel.stages.commit(id=result.stage.id)
    sh(workspace, 'git fsck; test "$(git log --format=%s)$(git status --porcelain)" = staged')


def test_a_wasm_guest_is_staged_too(kernel, workspace):
    (workspace / "make.wasm").write_bytes(wasmtime.wat2wasm(MAKER))
    assert listed(kernel.exec.run(argv=["make.wasm"], dry_run=True).stage) == ["added made"]
    assert os.listdir(workspace) == ["make.wasm"]


def test_what_cannot_be_staged_does_not_run(kernel, workspace, before):
    with pytest.raises(oxios.Unenforceable, match="single file"):
        kernel.narrow(write=["changed"]).exec.run(shell=SCRIPT, stage=True)
    with pytest.raises(oxios.InvalidRequest, match="persistent"):
        kernel.exec.run(shell=SCRIPT, stage=True, sandbox_id=kernel.sandboxes.create().id)
    assert snapshot(workspace) == before


def test_a_long_list_comes_in_pages_and_an_odd_diff_exactly(kernel):
    script = r"mkdir d; cd d; seq 1100 | xargs touch; printf '\351\n' >0"
    stage = kernel.exec.run(shell=script, stage=True).stage
    rest = kernel.stages.get(id=stage.id, offset=len(stage.changes)).stage
    assert (len(stage.changes), len(rest.changes), stage.total_changes) == (1000, 102, 1102)
    assert "+\ufffd\n" in stage.diff and b"+\xe9\n" in stage.diff_bytes
