# ruff: noqa: F811
import io
import json
import os
import shutil
import sqlite3
import tarfile
import threading
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

import oxios
from harness import Server, cli
from homes import Opened, command, mint, use  # noqa: F401
from oxios_server.cli.grants import first_link
from oxios_server.cluster import marker
from oxios_server.core.home import Home
from oxios_server.domains.cron import cron
from oxios_server.ops.backup import archive

TODOS = Path(__file__).parents[2] / "examples/programs/todos"
MEMORY = ["memory:read", "memory:write"]
WARNING = "oxios key rotate --grace 0"


def files_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def saved(home, tmp_path, command):
    """A backup, and three tokens that worked when it was made. Since then, they have not."""
    with Opened(home) as owner:
        tokens = [mint(owner), mint(owner, max_calls=1), mint(owner)]
    assert command("backup", tmp_path / "saved")[0] == 0
    with Opened(home) as owner:
        owner.tokens.revoke(token=tokens[0])
        limit = {"token_id": oxios.Token(tokens[2]).id, "budget": {"calls": 1}}
        owner.budget.administer(set=limit)
        assert [use(owner, token) for token in tokens[1:]] == ["OK", "OK"]
    return tmp_path / "saved", tokens


def test_a_busy_home_comes_back_whole(home, workspace, tmp_path):
    source, file, moved = workspace / "todos", tmp_path / "saved", home.with_name("moved")
    shutil.copytree(TODOS, source)
    (source / "link").symlink_to("todos.sh")
    (source / "todos.sh").chmod(0o755)
    with Server(home) as server:
        held = server.mint(workspace=workspace, programs=["todos"], allow=MEMORY)
        held.memory.write(text="releases need a signed tag")
        assert server.cli("program", "install", source).returncode == 0
        assert server.cli("secret", "set", "KEY", input="value").returncode == 0
        (home / "cache").mkdir(exist_ok=True)
        (home / "cache/large").touch()
        (tmp_path / "models.toml").write_text("version = 1\n")
        (home / "models.toml").symlink_to(tmp_path / "models.toml")
        done = threading.Event()

        def keep_calling():
            while not done.wait(0.001):
                held.files.ls()

        (caller := threading.Thread(target=keep_calling)).start()
        saving = server.cli("backup", file)
        done.set()
        caller.join()
        assert (saving.returncode, saving.stderr) == (0, "")
        refused = server.cli("restore", "--replace", file)
        assert (refused.returncode, "a kernel is using" in refused.stderr) == (125, True)
    assert file.stat().st_mode & 0o777 == 0o600
    assert cli("restore", file, home=moved).returncode == 0
    assert set(os.listdir(moved)) - {"run"} == {
        *("keys.json", "owner.token", "state.db", "knowledge.db"),
        *("programs", "secrets", "models.toml", "writable"),
    }
    assert (moved / "secrets/v1/KEY").read_text() == "value"
    assert (moved / "models.toml").read_text() == "version = 1\n"
    (workspace / "a.py").write_text("# TODO: this\n")
    with Opened(moved) as owner:
        assert owner.audit.verify().ok
        held = owner.with_token(held.token)
        assert "signed tag" in held.memory.search(query="tag").memories[0].text
        found = held.programs.run(name="todos", args=["a.py"])
        assert found.stdout == b"a.py:1:# TODO: this\n"


def test_replacing_a_home_revives_and_refunds_nothing(home, saved, command):
    file, tokens = saved
    with Opened(home) as owner:
        fresh, checkpoint = mint(owner), owner.audit.verify().checkpoint
    before = files_of(home)
    code, said = command("restore", file)
    assert (code, "--replace" in said, files_of(home)) == (125, True, before)
    code, said = command("restore", "--replace", file)
    assert (code, WARNING in said) == (0, False)
    (aside,) = home.glob("replaced-*")
    assert (aside / "state.db").read_bytes() == before[home / "state.db"]
    with Opened(home) as owner:
        outcomes = [use(owner, token) for token in (*tokens, fresh)]
        assert outcomes == ["TOKEN_REVOKED", "BUDGET_EXCEEDED", "BUDGET_EXCEEDED", "OK"]
        assert owner.audit.verify(checkpoint=checkpoint).ok
        assert any('"event":"restore"' in r.body for p in owner.audit.export() for r in p.records)


def test_what_was_done_since_the_backup_is_not_done_again(home, workspace, tmp_path, command):
    def due(owner):
        return owner.cron.list().jobs[0].next_at.seconds

    with Opened(home) as owner:
        link = first_link("supervisor", {"workspace": str(workspace)})
        boss = owner.with_token(owner.tokens.mint(grant=link).token)
        boss.cron.add(expression="0 0 1 1 *", argv=["true"], catch_up=True)
        for priority, text in enumerate(("waiting", "taken")):
            boss.a2a.delegate(to=boss.token.id, text=text, priority=priority)
        first = due(owner)
    assert command("backup", tmp_path / "saved")[0] == 0
    with (opened := Opened(home)) as owner:
        assert owner.with_token(boss.token).a2a.receive(limit=1).tasks[0].text == "taken"
        second = cron.tick(opened.kernel._core, first)
    assert WARNING not in command("restore", "--replace", tmp_path / "saved")[1]
    with Opened(home) as owner:
        assert first < second == due(owner)
        tasks = owner.with_token(boss.token).a2a.receive().tasks
        assert [task.text for task in tasks] == ["waiting"]


def test_a_rotation_since_the_backup_holds(home, saved, command):
    file, tokens = saved
    assert command("key", "rotate", "--grace", "0")[0] == 0
    assert WARNING not in command("restore", "--replace", file)[1]
    with Opened(home) as owner:
        assert [use(owner, tokens[1]), use(owner, mint(owner))] == ["TOKEN_EXPIRED", "OK"]


@pytest.mark.parametrize("loss", ["all", "store", "older store", "keys", "damage"])
def test_what_cannot_be_carried_over_is_said_with_a_remedy(home, saved, command, loss):
    file, tokens = saved
    if loss == "all":
        shutil.rmtree(home)
    elif loss == "damage":
        (home / "state.db").write_bytes(os.urandom(8192))
    elif loss == "older store":
        with tarfile.open(file) as tar:
            (home / "state.db").write_bytes(tar.extractfile("home/state.db").read())
    else:
        (home / ("keys.json" if loss == "keys" else "state.db")).unlink()
    code, said = command("restore", "--replace", file)
    assert (code, WARNING in said) == (0, True)
    with Opened(home) as owner:
        assert use(owner, tokens[0]) == ("TOKEN_REVOKED" if loss == "keys" else "OK")
    assert command(*WARNING.split()[1:])[0] == 0
    with Opened(home) as owner:
        assert use(owner, tokens[0]) == "TOKEN_EXPIRED"


def member(name, kind=tarfile.REGTYPE, link="", data=b""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.size = kind, link, len(data)
    return info, data


def repacked(file, change):
    with tarfile.open(file) as tar:
        members = [(m, tar.extractfile(m).read() if m.isreg() else b"") for m in tar]
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for info, data in change(members):
            tar.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def test_a_damaged_or_hostile_archive_changes_nothing(home, saved, command, tmp_path):
    file, _ = saved
    good, outside = file.read_bytes(), tmp_path / "outside"
    outside.mkdir()

    def plus(*more):
        return repacked(file, lambda members: [*members, *more])

    def manifest(**fields):
        def change(members):
            text = json.dumps(json.loads(members[0][1]) | fields).encode()
            return [member(members[0][0].name, data=text), *members[1:]]

        return repacked(file, change)

    def resealed(change):
        """With a right digest, so that only a look at the files can refuse it."""
        shutil.rmtree(scratch := tmp_path / "scratch", ignore_errors=True)
        scratch.mkdir()
        archive.unpack(file, scratch)
        change(scratch / "home")
        archive.write(scratch / "home", scratch / "file", datetime.now(UTC))
        return (scratch / "file").read_bytes()

    def newer_store(copy):
        with closing(sqlite3.connect(copy / "state.db")) as db:
            db.execute("PRAGMA user_version = 999")

    def leaving_link(copy):
        (copy / "programs/p").mkdir(parents=True)
        (copy / "programs/p/link").symlink_to("../../keys.json")

    folders = [member(name, tarfile.DIRTYPE) for name in ("home/programs", "home/programs/p")]
    link = member("home/programs/p/link", tarfile.SYMTYPE, str(outside))
    cases = [
        (b"", "is not a backup"),
        (b"plain text", "is not a backup"),
        (good[: len(good) // 2], "is damaged"),
        (good[:-1], "is damaged"),
        (good[:-6] + bytes([good[-6] ^ 1]) + good[-5:], "CRC"),
        (repacked(file, lambda members: members[:-1]), "digest"),
        (repacked(file, lambda members: members[1:]), "does not start with"),
        (manifest(version=2), "upgrade oxios"),
        (manifest(size=10), "larger than it says"),
        (manifest(size=10**20), "no room"),
        (manifest(size=None), "incomplete"),
        (plus(member("home/../../escaped")), "not in the home"),
        (plus(member(f"{outside}/escaped")), "not in the home"),
        (plus(*folders, link, member("home/programs/p/link/escaped")), "not in the home"),
        (plus(member("home/keys.json")), "twice"),
        (plus(member("home/secrets", tarfile.SYMTYPE, str(outside))), "neither"),
        (plus(member("home/hard", tarfile.LNKTYPE, "home/keys.json")), "neither"),
        (plus(member("home/pipe", tarfile.FIFOTYPE)), "neither"),
        (plus(member("home/" + "n" * 100_000)), "too long"),
        (resealed(leaving_link), "leaves the program's folder"),
        (resealed(lambda copy: (copy / "cache").mkdir()), "it holds 'cache'"),
        (resealed(lambda copy: (copy / "state.db").unlink()), "state.db is missing"),
        (resealed(lambda copy: (copy / "state.db").write_text("x" * 999)), "state.db is damaged"),
        (resealed(lambda copy: (copy / "keys.json").write_text("{}")), "keys.json is damaged"),
        (resealed(newer_store), "format 999"),
    ]
    before, tried = files_of(home.parent), tmp_path / "tried"
    for data, cause in cases:
        tried.write_bytes(data)
        code, said = command("restore", "--replace", tried)
        assert code == 125 and cause in said, said
        assert files_of(home.parent) == before and not os.listdir(outside)
    tried.write_bytes(plus())
    assert command("restore", "--replace", tried)[0] == 0


def test_a_failure_while_moving_files_puts_them_back(home, saved, command, monkeypatch):
    before, rename = files_of(home), Path.rename

    def failing(source, target):
        if source.name == "keys.json" and source.parent.name == "home" and source.parent != home:
            raise OSError("the disk failed")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", failing)
    assert command("restore", "--replace", saved[0]) == (125, "oxios: the disk failed\n")
    assert files_of(home) == before


def test_backup_refuses_what_would_lose_or_mislead(home, saved, command, tmp_path):
    file, before = saved[0], saved[0].read_bytes()
    assert "already exists" in command("backup", file)[1] and file.read_bytes() == before
    assert "inside the home" in command("backup", home / "saved")[1]
    assert "not a folder" in command("backup", tmp_path / "absent/saved")[1]
    assert "nothing to back up" in command("backup", tmp_path / "new", home=tmp_path / "empty")[1]
    (home / "state.db").write_text("x" * 999)
    assert command("backup", tmp_path / "new")[0] == 125 and not (tmp_path / "new").exists()


def test_a_home_on_postgres_says_what_is_not_covered(home, saved, command, tmp_path):
    (home / "state.db").unlink()
    (home / "config.toml").write_text('version = 1\n[database]\nurl = "postgresql:///oxios"\n')
    code, said = command("backup", tmp_path / "node")
    assert (code, "pg_dump" in said) == (0, True)
    code, said = command("restore", "--replace", tmp_path / "node")
    assert (code, "pg_dump" in said, WARNING in said) == (0, True, True)


def test_a_backup_from_before_joining_a_database_does_not_leave_it(home, saved, command):
    marker.write(Home(str(home)), "a-deployment")
    code, said = command("restore", "--replace", saved[0])
    assert (code, "pg_dump" in said, "carried over" in said) == (0, True, False)
    assert ("untouched" in said, WARNING in said) == (True, False)
    with pytest.raises(oxios.Unavailable, match="state is in a database"):
        Opened(home)
