"""Whatever becomes of a home's files, no ended token works again, and the way out is named."""

# ruff: noqa: F811
import os
import shutil
import signal
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import oxios
from harness import Server, Sleeper, cli, eventually
from homes import Opened, command, mint, use  # noqa: F401
from oxios_server.core.account import record_body
from oxios_server.core.home import Home
from oxios_server.core.store import Claim
from oxios_server.core.store.pending import Pending

ROTATE = ("key", "rotate", "--grace", "0")


@pytest.fixture(scope="module")
def history():
    """A home at three moments, a backup of the last, and a stranger's home."""
    with tempfile.TemporaryDirectory(prefix="oxios-test-") as folder:
        made = SimpleNamespace(
            **{n: Path(folder, n) for n in ("old", "mid", "now", "other", "tar")}
        )
        with Opened(made.now) as owner:
            made.rotated = mint(owner)
        shutil.copytree(made.now, made.old)
        with Opened(made.now) as owner:
            owner = owner.with_token(owner.tokens.rotate(grace_seconds=0).token)
            made.live, made.revoked = mint(owner), mint(owner)
            owner.tokens.revoke(token=made.revoked)
        shutil.copytree(made.now, made.mid)
        with Opened(made.now) as owner:
            assert use(owner, made.live) == "OK"
        assert cli("backup", made.tar, home=made.now).returncode == 0
        with Opened(made.other) as owner:
            made.foreign = mint(owner)
            for _ in range(20):
                owner.tokens.revoke(token=mint(owner))
        yield made


def lose(home, history, loss):
    name, _, how = loss.partition(" ")
    path = home / name
    if name == "all":
        for each in set(home.iterdir()) - {home / "keys.json"}:
            shutil.rmtree(each) if each.is_dir() else each.unlink()
    elif how == "deleted":
        path.unlink()
    elif how in ("old", "mid", "other"):
        shutil.copy(getattr(history, how) / name, path)
    elif how == "moved over":
        os.replace(shutil.copy(history.other / name, home / "copy"), path)
    elif how == "a folder":
        path.unlink()
        path.mkdir()
    elif how == "not ours":
        path.unlink()
        with closing(sqlite3.connect(path)) as db:
            db.execute("CREATE TABLE recipes (name)")
    elif how == "page zeroed":
        with closing(sqlite3.connect(path)) as db:
            [(page,)] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'revocations'")
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), bytes(4096), (page - 1) * 4096)
    elif how == "garbage":
        path.write_bytes(b"\xff garbage\n" * 999)
    else:
        os.truncate(path, {"emptied": 0, "halved": path.stat().st_size // 2}[how])


LOSSES = [
    *(f"state.db {how}" for how in ("deleted", "emptied", "halved", "garbage", "page zeroed")),
    *(f"state.db {how}" for how in ("old", "mid", "other", "not ours", "a folder")),
    *(f"keys.json {how}" for how in ("deleted", "emptied", "garbage", "old", "other")),
    *("watermark.json garbage", "pending.log garbage", "all but the keys"),
]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_kernel_does_not_start_and_both_ways_out_work(home, history, command, loss):
    for way_out in (ROTATE, ("restore", "--replace", history.tar)):
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(history.now, home)
        lose(home, history, loss)
        # Twice, since a refusal must not make a new file that the next start then takes.
        for words in (["audit", "verify"], ["token", "inspect", history.revoked]):
            code, said = command(*words)
            assert code == 125 and loss.replace("all", "state.db").split()[0] in said, said
            assert "oxios restore --replace FILE" in said and " ".join(ROTATE) in said
        assert command("backup", home.with_name("backup"))[0] == 125
        assert command("key", "rotate", "--grace", "1h")[0] == 125

        assert (done := command(*way_out))[0] == 0, done
        with Opened(home) as owner:
            assert use(owner, mint(owner)) == "OK" and owner.audit.verify().ok
            assert (use(owner, history.live) == "OK") == (way_out != ROTATE)
            for ended in (history.revoked, history.rotated, history.foreign):
                assert use(owner, ended) in ("TOKEN_REVOKED", "TOKEN_EXPIRED", "INVALID_TOKEN")


def test_a_copy_of_a_whole_home_opens_and_so_does_one_of_its_two_main_files(home, history):
    shutil.copytree(history.now, home)
    for _ in range(2):
        with Opened(home) as owner:
            assert [use(owner, history.live), use(owner, history.revoked)] == [
                "OK",
                "TOKEN_REVOKED",
            ]
        for name in ("watermark.json", "pending.log", "owner.token"):
            (home / name).unlink()
    lose(home, history, "state.db other")
    with pytest.raises(oxios.Unavailable, match="different homes"), Opened(home):
        pass


def test_recovery_keeps_what_is_damaged_and_finds_what_no_call_reads(home, history, command):
    shutil.copytree(history.now, home)
    with closing(sqlite3.connect(home / "state.db")) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'audit_start'")
    with (home / "state.db").open("r+b") as file:
        os.pwrite(file.fileno(), bytes(4096), (page - 1) * 4096)
    assert "state.db is damaged" in command("audit", "verify")[1]
    code, said = command(*ROTATE)
    assert (code, str(*home.glob("replaced-*-state.db")) in said) == (0, True)
    assert command("audit", "verify")[0] == 0
    assert "state.db is damaged" in command("audit", "export")[1]


def test_a_crash_that_loses_the_write_ahead_log_does_not_undo_a_revocation(home, history):
    shutil.copytree(history.now, home)
    with Server(home) as server:
        server.owner.tokens.revoke(token=history.live)
        server.stop(signal.SIGKILL)
    log = (home / "state.db-wal").rename(home / "aside")
    refused = cli("serve", home=home)
    assert (refused.returncode, "lost its -wal file" in refused.stderr) == (125, True)
    with pytest.raises(oxios.Unavailable, match="oxios key rotate --grace 0"):
        oxios.local(home=home, workspace="/usr")
    log.rename(home / "state.db-wal")
    with Opened(home) as owner:
        assert use(owner, history.live) == "TOKEN_REVOKED"


@pytest.mark.parametrize(
    "loss",
    [
        *(f"state.db {how}" for how in ("deleted", "emptied", "old", "moved over")),
        *(f"keys.json {how}" for how in ("deleted", "other", "old")),
        "state.db-wal deleted",
    ],
)
def test_a_serving_kernel_stops_its_work_and_goes_on_under_a_new_key(home, history, loss):
    shutil.copytree(history.now, home)
    sleeper = Sleeper()
    with Server(home) as server:
        owner = server.owner
        owner.with_token(history.live).processes.start(argv=sleeper.argv)
        eventually(sleeper.count)
        with closing(sqlite3.connect(home / "state.db")) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        lose(home, history, loss)
        for token in (history.live, history.revoked, history.rotated, history.foreign):
            assert use(owner, token) != "OK"
        with pytest.raises(oxios.OxiosError, match=" ".join(ROTATE)):
            owner.with_token(history.live).files.ls()
        eventually(lambda: not sleeper.count())

        assert (done := server.cli(*ROTATE)).returncode == 0, done.stderr
        owner = owner.with_token((home / "owner.token").read_text())
        assert use(owner, mint(owner)) == "OK"
        assert use(owner, history.live) == "TOKEN_EXPIRED"
    with Opened(home) as owner:
        assert owner.audit.verify().ok


def test_keys_that_are_put_back_work_and_no_stage_was_lost(home, workspace):
    with Server(home) as server:
        handle, sleeper = server.mint(workspace=workspace), Sleeper()
        stage = handle.exec.run(shell="echo > new", stage=True).stage
        handle.processes.start(argv=sleeper.argv)
        eventually(sleeper.count)
        (home / "keys.json").rename(home / "aside")
        eventually(lambda: not sleeper.count())
        (home / "aside").rename(home / "keys.json")
        assert handle.stages.commit(id=stage.id).changes == 1


@pytest.mark.parametrize("how", ["emptied", "garbage", "halved", "a folder", "another token"])
def test_a_damaged_credential_is_named_and_a_rotation_is_whole_or_nothing(
    home, history, command, how
):
    shutil.copytree(history.now, home)
    with Opened(home) as owner:
        if how == "another token":
            (home / "owner.token").write_text(history.live)
        else:
            lose(home, history, f"owner.token {how}")
        keys = (home / "keys.json").read_bytes()
        code, said = command("key", "rotate")
        assert (code, f"{home}/owner.token" in said, "delete it" in said) == (125, True, True)
        if how == "a folder":
            with pytest.raises(oxios.Unavailable, match=r"owner\.token cannot be replaced"):
                owner.tokens.rotate(grace_seconds=0)
            assert ((home / "keys.json").read_bytes(), use(owner, history.live)) == (keys, "OK")
            assert command(*ROTATE)[0] == 0
        else:
            new = owner.tokens.rotate(grace_seconds=0).token
            assert (home / "owner.token").read_text().strip() == new
        assert use(owner, history.live) == "TOKEN_EXPIRED"
    assert command("token", "tree")[0] == 0


@pytest.mark.parametrize("act", ["revoke", "limit"])
def test_a_thief_with_the_current_key_cannot_stop_a_rotation(home, history, command, act):
    shutil.copytree(history.now, home)
    stolen = (home / "owner.token").read_text()
    (home / "owner.token").unlink()
    with Opened(home) as owner:
        id, thief = owner.tokens.inspect().id, owner.with_token(stolen)
        if act == "revoke":
            thief.tokens.revoke(id=id)
        else:
            thief.budget.administer(set={"token_id": id, "budget": {"calls": 0}})
        assert command("token", "mint")[0] == 125
        assert command(*ROTATE)[0] == 0
        assert use(owner, stolen) == "TOKEN_EXPIRED"
    assert command("token", "mint", "--workspace", "/usr")[0] == 0
    assert not list(home.glob("replaced-*"))


def test_recovery_is_not_for_whoever_holds_only_a_token(home, history):
    shutil.copytree(history.now, home)
    (home / "state.db").unlink()
    keys = (home / "keys.json").read_bytes()
    assert "unset OXIOS_TOKEN" in cli(*ROTATE, home=home, token=history.live).stderr
    assert (home / "keys.json").read_bytes() == keys


@pytest.mark.parametrize("how", ["emptied", "halved", "garbage"])
def test_damaged_memories_are_named_and_cost_no_token(home, how):
    with Opened(home) as owner:
        token = mint(owner, "operator")
        owner.with_token(token).memory.write(text="kept")
    lose(home, None, f"knowledge.db {how}")
    with Opened(home) as owner:
        handle = owner.with_token(token)
        with pytest.raises(oxios.Unavailable, match=rf"{home}/knowledge\.db is damaged.*delete it"):
            handle.memory.list()
        assert use(owner, token) == "OK"
        (home / "knowledge.db").unlink()
        handle.memory.write(text="anew")
        assert [each.text for each in handle.memory.list().memories] == ["anew"]


def test_a_kernel_reads_the_pending_log_that_another_has_made_anew(home):
    with Opened(home) as owner:
        ended = mint(owner)
        assert use(owner, ended) == "OK"
        (home / "pending.log").unlink()
        with closing(Pending(Home(str(home)))) as theirs:
            theirs.prepare()
            link = oxios.Token(ended).id
            theirs.add(Claim("", stops=True), record_body("revoke", "", ()), link)
        assert use(owner, ended) == "TOKEN_REVOKED"


def test_an_idle_kernel_is_not_ready_while_its_state_is_lost(home, history, command):
    shutil.copytree(history.now, home)
    with Server(home):
        for how in ("deleted", "garbage", "other"):
            assert command("status")[0] == 0
            lose(home, history, f"keys.json {how}")
            code, said = command("status")
            assert (code, "lost its keys" in said) == (1, True)
            assert "keys.json" in command("token", "tree")[1]
            shutil.copy(history.now / "keys.json", home)
        lose(home, history, "state.db deleted")
        assert command("status")[0] == 1
