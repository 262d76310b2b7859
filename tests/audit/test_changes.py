"""With `record_changes`, the audit log says which files were created, changed and deleted."""

import json
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import wasmtime

import oxios
from harness import Inside, Server, Sleeper, cli, eventually, python
from no_namespaces import NO_USERNS
from oxios_server.cli.sessions import embedded
from oxios_server.runtime.changes import recording, records

MAPPED = """
import mmap, os
file = mmap.mmap(os.open("mapped", os.O_RDWR), 0)
file[0] = file[0] + 1
"""
MKDIR = """(module
  (import "wasi_snapshot_preview1" "path_create_directory"
    (func $mkdir (param i32 i32 i32) (result i32)))
  (memory (export "memory") 1) (data (i32.const 0) "made")
  (func (export "_start") (drop (call $mkdir (i32.const 3) (i32.const 0) (i32.const 4)))))"""


def sh(handle, line, **options):
    result = handle.exec.run(shell=line, **options)
    assert result.exit_code == 0, result


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("1")


def test_only_a_token_with_the_term_has_its_changes_recorded(server, kernel, workspace, changes):
    make(workspace, "kept", "edited", "gone")
    sh(kernel, "touch unrecorded")
    kernel.files.write(path="unrecorded", text="2")
    assert changes(kernel) == {}
    child = kernel.narrow(record_changes=True).narrow(record_changes=False)
    sh(child, "cat kept; echo >> edited; rm gone; mkdir new; touch new/file")
    assert changes(child) == {
        "edited": "changed",
        "gone": "deleted",
        "new/": "created",
        "new/file": "created",
    }
    exits = [each for each in server.audit(kernel) if each["event"] == "exit"]
    assert [each.get("changes_recorded") for each in exits] == [None, True]


@pytest.mark.parametrize("others", [0, 600], ids=["listed", "watched"])
def test_a_guest_cannot_hide_a_change(recorded, workspace, changes, others):
    make(workspace, "a/same", "b/linked", "mapped", "x/f", "y/f", "far/away/f")
    make(workspace, *(f"others/{number}" for number in range(others)))
    tricks = {
        "cp -p a/same /tmp; printf 2 1<>a/same; touch -r /tmp/same a/same": {"a/same": "changed"},
        "ln b/linked a/l; printf 2 1<>a/l; rm a/l": {"b/linked": "changed"},
        "mkdir n; ln b/linked n/l; echo >n/l; rm n/l": {"b/linked": "changed", "n/": "created"},
        "ln b/linked a/l; printf 3 1<>a/l": {"b/linked": "changed", "a/l": "created"},
        "printf 4 1<>a/l": {"b/linked": "changed", "a/l": "changed"},
        "mv x z; mv y x; mv z y": {"x/f": "changed", "y/f": "changed"},
        "mv far near; printf 2 1<>near/away/f; mv near far": {"far/away/f": "changed"},
        "chmod +x far/away/f; chmod 700 x": {"far/away/f": "changed", "x/": "changed"},
        "mkdir c; touch c/f; chmod 0 c": {"c/": "created", "c/f": "created"},
        "chmod 700 c; echo > c/f; chmod 0 c": {"c/f": "changed"},
        "rm -r y; ln -s /etc y": {"y/": "deleted", "y/f": "deleted", "y": "created"},
        r"touch $'\xff\n\e[2J'": {"\\xff\n\x1b[2J": "created"},
        "cat a/same; ls far": {},
    }
    for line, expected in tricks.items():
        sh(recorded, line)
        assert changes(recorded) == expected, line
    assert python(recorded, MAPPED).exit_code == 0
    assert changes(recorded) == {"mapped": "changed"}
    (workspace / "c").chmod(0o700)


def test_a_write_through_a_mapping_is_found_where_it_moves_no_time(mint, changes):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        make(Path(folder), "mapped", "other")
        handle = mint(workspace=folder, record_changes=True)
        assert python(handle, MAPPED).exit_code == 0
        assert changes(handle) == {f"{folder}/mapped": "changed"}


def test_what_is_not_named_is_counted_and_placed(mint, changes):
    handle = mint(record_changes=True, hide=["*.key"])
    flood = records.MAX_NAMES + 50
    sh(
        handle,
        f"""mkdir -p a/flood z/deep/er sub/.git/objects/ab z/old.key
        touch z/deep/er/main.py z/new.key z/old.key/name sub/.git/objects/ab/cd
        cd a/flood; seq {flood} | xargs touch""",
    )
    found = changes(handle)
    assert found["z/deep/er/main.py"] == "created"
    assert (found["z/", "hidden"], found["sub/.git/objects/", "git_objects"]) == (3, 2)
    named = [path for path in found if isinstance(path, str) and path[-1].isdigit()]
    assert len(named) + found["a/flood/", "too_many"] == flood > len(named)
    assert ".key" not in str(found)


def test_a_change_too_deep_for_a_path_is_counted(recorded, changes):
    descend = "import os\nfor n in ['n' * 200] * 40: os.makedirs(n, exist_ok=True), os.chdir(n)\n"
    for text in "12":
        changes(recorded)
        assert python(recorded, descend + f"open('f', 'w').write('{text}')").exit_code == 0
    [((_, reason), count)] = changes(recorded).items()
    assert (reason, count) == ("too_deep", 1)
    sh(recorded, "rm -r n*")


def test_a_run_that_is_ended_is_recorded_before_its_end(server, recorded, workspace, changes):
    sleeper = Sleeper()
    timed = recorded.exec.run(shell=f"touch late; {sleeper.shell}", timeout_seconds=1)
    assert (timed.exit_code, changes(recorded)) == (124, {"late": "created"})
    child = recorded.narrow()
    child.processes.start(shell=f"touch revoked; {sleeper.shell}")
    eventually((workspace / "revoked").exists)
    server.owner.tokens.revoke(token=child.token)
    assert changes(child) == {"revoked": "created"}
    assert server.audit(child)[-1]["outcome"] == "revoked"


def test_a_long_run_is_recorded_as_it_goes(home, workspace, monkeypatch):
    monkeypatch.setattr(recording, "LOOK_SECONDS", 0.05)
    terms = {
        "auto_toolchains": False,
        "caches": False,
        "record_changes": True,
        "allow": ["security:read"],
    }
    with embedded("worker", {"workspace": str(workspace), **terms}, home=str(home)) as kernel:
        kernel.processes.start(shell=f"touch early; {Sleeper().shell}")
        [found] = eventually(lambda: kernel.security.query(filter={"path": "early"}).records)
        assert found.facts["by"].startswith("touch early")
        assert not kernel.security.query(filter={"event": "exit"}).records


def test_each_call_in_a_persistent_sandbox_has_its_own_changes(server, recorded, workspace):
    inside = Inside(recorded)
    inside.sh("touch command /tmp/scratch")
    make(workspace, "outsider")
    inside.write(path="tool", text="1")
    recorded.code.run(code="open('cell', 'w')", sandbox_id=inside.id)
    make(workspace, "last")
    recorded.sandboxes.close(id=inside.id)
    assert [
        (each["by"].split()[0], *map(os.path.basename, each["created"]), "between_commands" in each)
        for each in server.audit(recorded)
        if each["event"] == "changes"
    ] == [
        ("touch", "command", False),
        ("sandboxes.create", "outsider", True),
        ("files.write", "tool", False),
        ("code.run", "cell", False),
        ("sandboxes.create", "last", True),
    ]


def test_a_change_is_marked_if_other_work_could_have_made_it(server, mint, recorded, workspace):
    def shared():
        sh(recorded, "echo >> file")
        return server.audit(recorded)[-2].get("shared")

    make(workspace, "before")
    assert shared() is None
    mint(record_changes=True).processes.start(argv=Sleeper().argv)
    assert shared() is True


def test_a_change_is_marked_if_another_kernel_had_the_folder(server, recorded, workspace):
    inside = Inside(recorded)
    other = cli("run", "--record-changes", "--", "touch", "theirs", home=server.home, cwd=workspace)
    assert other.returncode == 0
    inside.sh("touch mine")
    found = [each for each in server.audit() if each.get("workspace") == str(workspace)]
    marks = [(each["by"], "shared" in each) for each in found if each["event"] == "changes"]
    assert marks == [("touch theirs", True), ("sandboxes.create", True), ("touch mine", False)]


def test_a_wasm_guests_changes_are_recorded(recorded, workspace, changes):
    (workspace / "mkdir.wasm").write_bytes(wasmtime.wat2wasm(MKDIR))
    assert recorded.exec.run(argv=["mkdir.wasm"]).exit_code == 0
    assert changes(recorded) == {"made/": "created"}


def test_without_namespaces_no_change_is_hidden_either(home, workspace):
    make(workspace, "linked")
    line = "ln linked $TMPDIR/l; echo >> $TMPDIR/l || echo >> linked; mkdir c; touch c/f; chmod 0 c"
    words = ("run", "--record-changes", "--shell", "--", line)
    cli(*words, home=home, cwd=workspace, wrapper=NO_USERNS)
    (workspace / "c").chmod(0o700)
    report = json.loads(cli("audit", "--json", home=home, cwd=workspace).stdout)
    found = {each["path"] for each in report["files"]}
    found |= {each["folder"] + "f" for each in report["left_out"]}
    assert found == {f"{workspace}/{name}" for name in ("linked", "c/", "c/f")}


def test_a_stage_is_recorded_once_it_is_committed(kernel, workspace, changes):
    make(workspace, "edited", "old/file")
    child, line = kernel.narrow(record_changes=True), "echo >> edited; rm -r old; touch new"
    child.exec.run(shell=line, dry_run=True)
    stage = child.exec.run(shell=line, stage=True).stage
    assert changes(kernel) == {}
    # By a token that lacks the term.
    kernel.stages.commit(id=stage.id)
    assert changes(kernel) == {
        "edited": "changed",
        "new": "created",
        "old/": "deleted",
        "old/file": "deleted",
    }


def test_the_file_tools_record_what_they_changed(recorded, workspace, changes):
    files = recorded.files
    make(workspace, "real")
    (workspace / "link").symlink_to("real")
    files.write(path="a/f", text="1")
    assert changes(recorded) == {"a/": "created", "a/f": "created"}
    files.edit(path="link", edits=[{"old": "1", "new": "2"}], dry_run=True)
    with pytest.raises(oxios.OxiosError):
        files.remove(path="a")
    assert changes(recorded) == {}
    files.edit(path="link", edits=[{"old": "1", "new": "2"}])
    assert changes(recorded) == {"real": "changed"}
    files.move(path="a", to="b")
    assert changes(recorded) == {
        "a/": "deleted",
        "a/f": "deleted",
        "b/": "created",
        "b/f": "created",
    }
    files.remove(path="b", recursive=True)
    assert changes(recorded) == {"b/": "deleted", "b/f": "deleted"}


def test_changes_that_the_log_refused_are_owned_up_to(home, workspace):
    def sql(script):
        with closing(sqlite3.connect(home / "state.db")) as db:
            db.executescript(script)

    with Server(home) as server:
        inside = Inside(server.mint(workspace=workspace, record_changes=True))
        # With no pending log either, there is nowhere to keep the record.
        (home / "pending.log").unlink()
        sql(
            """CREATE TRIGGER t BEFORE INSERT ON audit WHEN NEW.body LIKE '%"created"%'
            BEGIN SELECT RAISE(FAIL, 'full'); END"""
        )
        inside.sh("touch lost")
        assert server.audit()[-2]["changes_recorded"] is False
        sql("DROP TRIGGER t")
        inside.sh("true")
        [found] = [each["left_out"] for each in server.audit() if each["event"] == "changes"]
        assert found == [{"folder": f"{workspace}/", "reason": "not_recorded"}]


def test_a_volumes_records_do_not_say_where_it_is_kept(server, mint, changes):
    handle = mint(volume="recorded", workspace=".", record_changes=True)
    sh(handle, "touch one")
    handle.files.write(path="two", text="")
    assert changes(handle) == {"/workspace/one": "created", "/workspace/two": "created"}
    assert str(server.home) not in json.dumps(server.audit(handle))
