import hashlib
import json
import sqlite3
import stat
from contextlib import closing

import grpc
import pytest

import oxios
from harness import Server, cli
from oxios._shared.token import PREFIX
from oxios_server.core.gate.rate_limit import BURST
from oxios_server.core.store import migrations
from oxios_server.core.store.sqlite import SqliteStore


def sql(home, script):
    with closing(sqlite3.connect(home / "state.db")) as db:
        db.executescript(script)


def test_calls_results_and_refusals_are_recorded_with_every_link(server, kernel):
    child = kernel.narrow(exec=["argv"])
    child.exec.run(argv=["false"], env={"KEY": "private-value"}, stdin=b"private-input")
    with pytest.raises(oxios.PermissionDenied):
        child.exec.run(shell="true")

    call, exit, refusal = records = server.audit(child)
    assert (call["event"], call["tool"], call["request"]) == (
        "call",
        "exec.run",
        {"argv": ["false"]},
    )
    assert (exit["event"], exit["exit_code"], exit["call"]) == ("exit", 1, call["call"])
    assert (refusal["event"], refusal["reason"]) == ("refusal", "PERMISSION_DENIED")
    assert all(record["links"] == list(child.token.link_ids) for record in records)
    assert "private" not in json.dumps(records)


def test_a_policys_variables_are_not_recorded(server, mint, tmp_path):
    (policy := tmp_path / "p.toml").write_text('extends = "worker"\n[env]\nA = "policy-canary"')
    assert mint(policy).exec.run(shell="echo $A").stdout == b"policy-canary\n"
    assert "policy-canary" not in json.dumps(server.audit())


def test_no_token_reaches_the_audit_log_or_the_operators_log(server, kernel):
    secret = kernel.token.reveal()
    kernel.exec.run(argv=["echo", secret])
    with pytest.raises(oxios.PermissionDenied) as refused:
        kernel.narrow(commands=["ls"]).exec.run(argv=[secret])
    kernel.tokens.revoke(token=kernel.narrow().token)
    written = json.dumps(server.audit(kernel)) + server.log.read_text() + str(refused.value)
    assert kernel.token.id in server.log.read_text()
    assert secret.removeprefix(PREFIX)[:40] not in written


def test_the_chain_can_be_checked_with_nothing_but_sha256(server, kernel):
    previous = "0" * 64
    for record in (record for page in server.owner.audit.export() for record in page.records):
        text = f"{previous}\n{record.sequence}\n{record.body}"
        previous = hashlib.sha256(text.encode()).hexdigest()
        assert previous == record.hash
    assert previous != "0" * 64


def test_work_does_not_start_if_it_cannot_be_audited(home, workspace):
    with Server(home) as server:
        handle = server.mint(workspace=workspace, max_calls=1)
        sql(home, "CREATE TRIGGER t BEFORE INSERT ON audit BEGIN SELECT RAISE(FAIL, 'full'); END")
        with pytest.raises(oxios.Unavailable, match="full"):
            handle.exec.run(argv=["touch", "ran"])
        assert not (workspace / "ran").exists()
        sql(home, "DROP TRIGGER t")
        handle.exec.run(argv=["touch", "ran"])
        assert (workspace / "ran").exists()


def test_verify_finds_each_kind_of_tampering(home, workspace):
    tampering = {
        "UPDATE audit SET body = body || ' ' WHERE sequence = 2": "record 2 was changed",
        "DELETE FROM audit WHERE sequence = 2": "record 2 is missing",
        "UPDATE audit SET sequence = -sequence WHERE sequence IN (2, 3);"
        "UPDATE audit SET sequence = 5 + sequence WHERE sequence < 0": "changed or moved",
        "DELETE FROM audit WHERE sequence > 2": "before the checkpoint",
    }
    with Server(home) as server:
        for _ in range(3):
            server.mint(workspace=workspace)
        sound = server.owner.audit.verify()
        sql(home, "CREATE TABLE copy AS SELECT * FROM audit")
        for script, problem in tampering.items():
            sql(home, "DELETE FROM audit; INSERT INTO audit SELECT * FROM copy")
            assert server.owner.audit.verify(checkpoint=sound.checkpoint).ok
            sql(home, script)
            assert problem in server.owner.audit.verify(checkpoint=sound.checkpoint).problem
        assert server.cli("audit", "verify", "--checkpoint", sound.checkpoint).returncode == 1


def test_old_records_are_archived_without_breaking_the_chain(home, workspace, tmp_path):
    def verify(*words):
        ran = server.cli("audit", "verify", *words)
        return ran.returncode, ran.stderr

    with Server(home) as server:
        server.mint(workspace=workspace)
        early = server.owner.audit.verify().checkpoint
        files = [tmp_path / "one", tmp_path / "two"]
        for file in files:
            server.mint(workspace=workspace)
            assert server.cli("audit", "archive", file).returncode == 0
        assert "File exists" in server.cli("audit", "archive", files[0]).stderr
        assert "mint" not in {record["event"] for record in server.audit()}
        assert server.owner.audit.verify().ok
        assert "archived" in server.owner.audit.verify(checkpoint=early).problem
        both = ["--archive", files[0], "--archive", files[1], "--checkpoint", early]
        assert verify(*both) == (0, "")
        files[1].write_text(files[1].read_text().replace("tokens.mint", "tokens.mend"))
        assert "was changed" in verify(*both)[1]

        # Removing more in the same way, with no record of it.
        newest = "SELECT sequence, hash FROM audit ORDER BY sequence DESC LIMIT 1"
        sql(home, f"DELETE FROM audit_start; INSERT INTO audit_start {newest}")
        server.mint(workspace=workspace)
        sql(home, "DELETE FROM audit WHERE sequence <= (SELECT sequence FROM audit_start)")
        assert "were not archived" in server.owner.audit.verify().problem


def test_callers_with_no_token_cannot_fill_the_disk(home, workspace):
    with Server(home) as server, grpc.insecure_channel(server.address) as channel:
        ended = server.mint(workspace=workspace)
        ended.tokens.revoke(id=ended.token.id)
        for _ in range(BURST * 4):
            with pytest.raises(grpc.RpcError):
                channel.unary_unary("/oxios.v1.ExecService/Run")(b"")
        with pytest.raises(oxios.TokenRevoked):
            ended.exec.run(argv=["true"])
        assert server.audit(ended)[-1]["reason"] == "TOKEN_REVOKED"
    records = [json.loads(line) for line in cli("audit", "export", home=home).stdout.splitlines()]
    strangers = [record for record in records if not record["links"]]
    assert len(strangers) < BURST + 5 > server.log.read_text().count("INVALID_TOKEN")
    assert sum(("tool" in r) + r.get("unrecorded", 0) for r in strangers) == BURST * 4


def test_the_home_is_private(server):
    assert stat.S_IMODE(server.home.stat().st_mode) == 0o700
    for name in ("keys.json", "owner.token", "state.db", "kernel.sock"):
        assert stat.S_IMODE((server.home / name).stat().st_mode) == 0o600


def test_keys_that_others_can_read_are_not_used(home, workspace):
    assert cli("token", "mint", home=home, cwd=workspace).returncode == 0
    (home / "keys.json").chmod(0o644)
    assert "chmod 600" in cli("token", "mint", home=home, cwd=workspace).stderr


def test_an_older_database_is_migrated_whole_or_not_at_all(tmp_path, monkeypatch):
    path, known = tmp_path / "state.db", list(migrations.MIGRATIONS)
    monkeypatch.setattr(migrations, "MIGRATIONS", known[:1])
    with closing(SqliteStore(path)) as store:
        store.revoke("link", "{}")

    monkeypatch.setattr(migrations, "MIGRATIONS", [*known, ("DELETE FROM revocations", "nonsense")])
    with pytest.raises(oxios.Unavailable):
        SqliteStore(path)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*known, ("CREATE TABLE later (x)",)])
    with closing(SqliteStore(path)) as store:
        assert store.revoked_among(["link"]) == {"link"}

    monkeypatch.setattr(migrations, "MIGRATIONS", known)
    with pytest.raises(oxios.Unavailable, match="upgrade oxios"):
        SqliteStore(path)
