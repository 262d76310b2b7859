"""In this process, against the shared kernel: a new interpreter for each command is slow."""

import json

import pytest

from oxios.agent import inline_model, scripted
from oxios_server.cli import main


@pytest.fixture
def run(server, monkeypatch, capsys):
    monkeypatch.setenv("OXIOS_HOME", str(server.home))

    def command(*words, token=None, code=0):
        with monkeypatch.context() as patch:
            if token:
                patch.setenv("OXIOS_TOKEN", token.reveal())
            exit_code = main(words)
        out, err = capsys.readouterr()
        assert exit_code == code, err
        return out + err

    return command


def test_an_operator_manages_spaces_and_memories_with_no_token(run, boss, team):
    for name in (team, f"{team}/a"):
        run("space", "create", name)
    id = run("memory", "write", "red \x1b[31m", "--space", f"{team}/a", "--tag", "x").strip()
    assert run("space", "merge", f"{team}/a", team) == "moved 1\n"
    assert run("memory", "search", "red", token=boss.token) == f"{id}  fact  red \\x1b[31m\n"
    assert json.loads(run("memory", "list", "--space", team, "--json"))[0]["tags"] == ["x"]
    assert "archived" in run("space", "list", token=boss.token)
    run("space", "restore", f"{team}/a")
    assert "archived" not in run("space", "list", token=boss.token)
    assert "--space" in run("memory", "list", "--space", "default", token=boss.token, code=125)
    run("memory", "forget", id)
    assert "no memory" in run("memory", "read", id, code=125)


def test_an_operator_puts_a_budget_on_any_token(run, boss):
    child = boss.token.narrow()
    shown = run("budget", "set", child.reveal(), "--max-calls", "5", "--window", "1h")
    assert "0 of 5 every 3600s  set by owner" in shown
    assert "1 of 5" in run("budget", "check", token=child)
    assert "0 of 5" in run("budget", "reset", child.id)
    assert run("budget", "set", child.id) == "no budget\n"
    assert "free of" in run("resource")


def test_the_agent_command_uses_the_named_or_active_persona(run, server, mint, team):
    handle, seen, script = mint("operator", models="inline/bot"), [], scripted("Hi.", "Hi.")
    run("persona", "create", team, "--prompt", "Doubt.", "--role", "readonly")
    run("persona", "create", "own", "--prompt", "Trust.", token=handle.token)
    run("persona", "use", "own", token=handle.token)
    assert "own*" in run("persona", "list", token=handle.token)
    with inline_model(handle, "inline/bot", lambda asked: seen.append(str(asked)) or script(asked)):
        for flags in (("--persona", team, "--policy", "worker"), ()):
            done = server.cli("agent", "g", "--model", "inline/bot", *flags, token=handle.token)
            assert done.returncode == 0, done.stderr
    run("persona", "delete", team)
    assert "Doubt." in seen[0] and 'name: "files_write"' not in seen[0]
    assert "Trust." in seen[1] and 'name: "files_write"' in seen[1]
