"""`oxios audit` and `security.query` find records by what they are about."""

import json
import sqlite3
import time
from contextlib import closing, suppress
from datetime import datetime

import pytest

import oxios
from harness import Server, cli
from oxios_server.cli import times
from oxios_server.cli.commands.audit_activity import Activity
from oxios_server.cli.commands.audit_text import account
from oxios_server.core.account import record_body
from oxios_server.core.store import log_index
from oxios_server.core.store.log_index import BLOCK
from oxios_server.core.store.sqlite import SqliteStore

READER = {"allow": ["security:read"], "record_changes": True}


def events(handle, **wanted):
    found = handle.security.query(filter=wanted, page_size=100).records
    return [each.tool or each.event for each in found if each.tool != "security.query"]


def test_each_filter_finds_its_records_and_no_others(server, mint, workspace):
    top = mint(net=["granted.invalid"], **READER)
    child = top.narrow(label="reviewer").narrow()
    deep = "/".join("d" * 20)
    top.exec.run(shell=f"mkdir -p src {deep}; touch src/a src2 {deep}/one")
    child.files.read(path="src/a")
    child.exec.run(argv=["curl", "-s", "http://api.refused.invalid/"])
    assert events(top, path="src") == events(top, path="src/a") == ["changes", "files.read"]
    assert events(top, path=f"{workspace}/src2") == events(top, path=f"{deep}/one") == ["changes"]
    assert events(top, path="sr") == events(top, path=f"{deep}/two") == []
    assert events(top, label="reviewer") == ["files.read", "exec.run", "net.refuse", "exit"]
    assert events(top, label="reviewer", path="src") == ["files.read"]
    for host in ("API.refused.invalid", "api.refused.invalid:80", "*.invalid"):
        assert events(top, host=host) == ["net.refuse"]
    assert events(top, host="refused.invalid") == events(top, host="*.invalid:443") == []
    assert events(server.owner, workspace=str(workspace.parent)) == events(top)
    assert events(server.owner, workspace=f"{workspace}/src") == []


def test_no_filter_shows_a_reader_another_tokens_records(mint):
    mine, theirs = mint(**READER), mint(label="theirs", **READER)
    theirs.files.write(path="file", text="")
    for wanted in ({"path": "file"}, {"label": "theirs"}, {"workspace": "."}):
        assert events(theirs, **wanted) == ["files.write", "changes"]
        assert events(mine, **wanted) == events(theirs.narrow(), **wanted) == []


def test_a_search_by_path_finds_where_that_path_may_have_been_left_out(mint):
    handle = mint(**READER)
    handle.exec.run(shell="mkdir -p a/.git/objects; touch a/.git/objects/x")
    assert events(handle, path="a/.git/objects/x") == ["changes"]
    assert events(handle, path="a/.git/x") == []


def test_verify_finds_tampering_with_the_index(home, workspace):
    def sql(script):
        with closing(sqlite3.connect(home / "state.db")) as db:
            db.executescript(script)

    with Server(home) as server:
        handle = server.mint(workspace=workspace, **READER)
        for number in range(2 * BLOCK):
            handle.files.write(path=str(number), text="")
        for script in (
            "DELETE FROM audit_terms WHERE term = (SELECT max(term) FROM audit_terms)",
            "DELETE FROM audit_blocks WHERE block = 1",
            "UPDATE audit_blocks SET latest = latest - 9 WHERE block = 0",
            "UPDATE audit_blocks SET latest = 1e12 WHERE block = 0",
            "INSERT INTO audit_blocks SELECT -1, max(earliest) + 1, 0 FROM audit_blocks",
            "INSERT INTO audit_blocks VALUES (999, 1e12, 1e12)",
        ):
            assert server.owner.audit.verify().ok
            assert events(handle, path="40") == ["files.write", "changes"]
            sql(script)
            assert "the index" in server.owner.audit.verify().problem, script
            assert not handle.security.verify().ok
            server.owner.audit.reindex()
        assert server.cli("audit", "archive", home / "old", "--keep", 100).returncode == 0
        assert events(handle, path="40") == [] and events(handle, path="127")
        assert server.owner.audit.verify().ok


def test_the_report_says_what_was_done_in_this_project_today(home, workspace, tmp_path):
    def run(*words, cwd=workspace):
        return cli(*words, home=home, cwd=cwd)

    for folder in (workspace / ".git", workspace / "sub", tmp_path / "other"):
        folder.mkdir()
    line = "touch $'\\e[2J\\nCommands'; curl -s http://refused.invalid; exit 3 # \x1b[2J"
    run("run", "--record-changes", "--net", "granted.invalid", "--shell", "--", line)
    run("run", "--", "echo", "elsewhere", cwd=tmp_path / "other")
    text = run("audit", cwd=workspace / "sub").stdout
    assert "\x1b" not in text and text.splitlines().count("Commands") == 1
    for part in ("exit 3", "created  \\x1b[2J\\nCommands", "refused.invalid:80"):
        assert part in text
    assert "elsewhere" not in text and "not recorded" not in text
    everything = json.loads(run("audit", "--all", "--since", "2h", "--json").stdout)
    assert [each["changes_recorded"] for each in everything["commands"]] == [True, False]
    first = everything["commands"][0]["link"]
    found = run("audit", "search", "--token", first, "--path", ".", "--json").stdout
    assert json.loads(found)["created"] == [f"{workspace}/\x1b[2J\nCommands"]
    assert "--label is empty" in run("audit", "--label", "").stderr


def test_a_report_never_looks_complete_when_it_is_not():
    activity, when = Activity(), "2030-01-01T12:00:00+00:00"
    for call, event, facts in (
        ("a", "call", {"tool": "exec.run", "request": {"argv": ["ended"]}}),
        ("a", "exit", {"outcome": "exited", "exit_code": 0}),
        ("b", "call", {"tool": "exec.run", "request": {"argv": ["cut", "short"]}}),
        ("b", "net.connect", {"host": "example.com", "port": 443, "secrets": ["KEY"]}),
        ("b", "changes", {"created": ["/p/f"], "shared": True}),
        ("b", "changes", {"left_out": [{"folder": "/p/x/", "reason": "unreadable"}]}),
    ):
        activity.add({"time": when, "link": "l", "call": call, "event": event, **facts})
    text = "\n".join(account({"filter": {"until": when}, **activity.summary()}, full=False))
    for part in (
        *("No end is recorded for 1 command", "not recorded for 1 command"),
        *("created*  /p/f", "?  unknown: it could not be read  /p/x/", "with KEY  example.com:443"),
    ):
        assert part in text


def test_a_report_shows_answers_ports_and_devices():
    activity, when = Activity(), "2030-01-01T12:00:00+00:00"
    for event, facts in (
        ("net.answer", {"host": "::1", "port": 80, "allowed": True}),
        ("net.answer", {"host": "example.com", "port": 443, "allowed": False}),
        ("port.publish", {"publish": ["8080:80"]}),
        ("port.connect", {"host_port": 8080, "port": 80}),
        ("port.close", {"publish": ["8080:80"], "connections": 8, "unrecorded": 7}),
        ("port.close", {"publish": ["1:2", "3:4"], "unrecorded": 5}),
        ("port.connect", {"sandbox_id": "s", "port": 3000}),
        ("devices", {"devices": ["/dev/fuse"]}),
    ):
        activity.add({"time": when, "link": "l", "call": "a", "event": event, **facts})
    text = "\n".join(account({"filter": {"until": when}, **activity.summary()}, full=False))
    for part in (
        *("allowed  [::1]:80", "refused  example.com:443", "8x  80, published as localhost:8080"),
        *("0x  4, published", "5x  published ports", "1x  3000, opened", "1x  /dev/fuse"),
    ):
        assert part in text
    assert "Other events" not in text


@pytest.mark.parametrize(("paths", "blocks"), [(1, 3), (20, 1)])
def test_a_guests_paths_do_not_make_one_step_of_indexing_long(tmp_path, paths, blocks):
    with closing(SqliteStore(tmp_path / "state.db")) as store:
        for number in range(3 * BLOCK):
            changed = [f"/{number}-{each}/{'d/' * 9}" for each in range(paths)]
            store.append(record_body("changes", "c", (), labels=[], workspace="", changed=changed))
        store.on_index(lambda db: log_index.extend(db, 3 * BLOCK), write=True)
        assert store.on_index(log_index.end) == blocks


def test_a_bad_filter_is_refused_with_its_cause(server):
    for wanted, cause in (
        ({"host": "https://example.com/"}, "scheme"),
        ({"host": "*"}, "wildcard"),
        ({"path": "relative"}, "no workspace"),
        ({"workspace": "/" * 5000}, "longer than"),
    ):
        with pytest.raises(oxios.InvalidRequest, match=cause):
            server.owner.security.query(filter=wanted)


def test_times_are_read_as_people_type_them(monkeypatch):
    # Clocks go forward on this day.
    now = datetime(2030, 3, 31, 15, 0)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        typed = {
            **dict.fromkeys(("2h", "2 hours ago", "120 min", "1pm", "13:00"), "03-31T13:00+02:00"),
            **dict.fromkeys((" Today", "2030-03-31", "12am", "14h"), "03-31T00:00+01:00"),
            **dict.fromkeys(("yesterday 9:30", "2030-03-30T08:30Z"), "03-30T09:30+01:00"),
            "1 week": "03-24T14:00+01:00",
        }
        read = {text: times.moment(text, now).isoformat(timespec="minutes")[5:] for text in typed}
        start, end = times.day("today", now)
        accepted = []
        for text in ("2030", "25:00", "13pm", "soon", "0001-01-01", "-2h", "9" * 99 + "d"):
            with suppress(ValueError):
                accepted.append(times.moment(text, now))
    time.tzset()
    assert (read, accepted, (end - start).total_seconds()) == (typed, [], 23 * 3600)
