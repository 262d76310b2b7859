import json
import os
import subprocess
from pathlib import Path

import psutil
import pytest

from harness import OXIOS, Sleeper, cli, eventually
from mocks.models import Says
from oxios.agent import Conversations
from terminal import Terminal

# A test run in the background inherits an ignored SIGINT.
AGENT = ["env", "--default-signal=INT", *OXIOS, "agent"]


def told(mock):
    return [message["content"] for message in mock.requests[-1]["messages"]]


@pytest.fixture
def served(server, chatter, configure, home):
    token = chatter.token.reveal()
    return {"OXIOS_HOME": str(home), "OXIOS_ADDRESS": server.address, "OXIOS_TOKEN": token}


@pytest.mark.parametrize("victim", ["agent", pytest.param("kernel", marks=pytest.mark.opt_in)])
def test_a_run_on_its_own_kernel_goes_on_after_a_kill(
    home, workspace, tmp_path, mock, victim, request
):
    if victim == "kernel" and "opt_in" not in request.config.getoption("markexpr"):
        pytest.skip("starts three more kernels; run make test-agent")
    (data := tmp_path / "data").mkdir()
    sleeper = Sleeper()
    env = {"OXIOS_HOME": str(home), "OPENAI_BASE_URL": f"{mock.url}/v1", "OPENAI_API_KEY": "k3y"}
    mock.script = [Says(calls=[("exec_run", {"shell": f"echo a >> {data}/log; {sleeper.shell}"})])]
    flags = ["--model", "openai/m", "--policy", "readonly", "--write", "../data", "--exec", "shell"]
    command = [*AGENT, "g", *flags, "--retries", "0"]
    with subprocess.Popen(command, env={**os.environ, **env}, cwd=workspace) as process:
        try:
            eventually(sleeper.count)
        finally:
            agent = psutil.Process(process.pid)
            (agent if victim == "agent" else agent.children()[0]).kill()
    eventually(lambda: not sleeper.count())
    [file] = (home / "conversations").iterdir()
    line = f"echo b >> {data}/log; touch here; cat {file}"
    mock.script = [Says(calls=[("exec_run", {"shell": line})]), Says("Done.")]
    done = cli("agent", "--resume", file.stem, "--json", home=home, cwd=tmp_path, env=env)
    assert json.loads(done.stdout)["conversationId"] == file.stem, done.stderr
    assert "outcome of this call is unknown" in told(mock)[3] and "may still" not in done.stderr
    assert (data / "log").read_text() == "a\nb\n" and not (workspace / "here").exists()
    assert "No such file" in told(mock)[-1] and "k3y" not in file.read_text()


def test_resuming_ends_what_a_killed_run_left_and_flags_can_ask_for_more(
    served, mock, home, chatter
):
    sleeper, workspace = Sleeper(), Path(chatter.token._workspace)
    mock.script = [Says(calls=[("processes_start", {"argv": sleeper.argv})]), Says(ending="hang")]
    command = [*AGENT, "g", "--model", "chat/m", "--policy", "readonly", "--exec", "argv"]
    with subprocess.Popen(command, env={**os.environ, **served}) as process:
        try:
            eventually(lambda: len(mock.requests) == 2)
            busy = cli("agent", "--resume", home=home, env=served)
        finally:
            process.kill()
    assert busy.returncode == 125 and "in use" in busy.stderr and sleeper.count() == 1
    for flags in ((), ("--write", workspace)):
        mock.script = [Says(calls=[("files_write", {"path": "a", "text": ""})]), Says("Done.")]
        done = cli("agent", "--resume", "write it", *flags, home=home, env=served)
        assert (done.returncode, done.stdout, sleeper.count()) == (0, "Done.\n", 0), done.stderr
        assert told(mock)[-3] == "write it" and (workspace / "a").exists() == bool(flags)


def test_a_user_answers_in_a_terminal_and_comes_back_after_ctrl_c(served, mock, home):
    mock.script = [Says("Which\x1b[2J one?"), Says("Red it is."), Says("Wait", ending="hang")]
    with Terminal([*AGENT, "-i"], {**os.environ, **served}) as terminal:
        terminal.expect("you: ")
        terminal.type("\npaint it\n")
        terminal.expect("1 step, 100 tokens in, 10 out\r\n")
        terminal.type("red,\ncafé\n")
        terminal.expect("Which\\x1b[2J one?")
        terminal.expect("Red it is.")
        terminal.type("and blue\n")
        terminal.expect("Wait")
        terminal.type("\x03")
        terminal.expect("to go on: oxios agent --resume conv-")
        assert terminal.wait() == 130 and terminal.echoes()
    mock.script = [Says("Blue too.")]
    with Terminal([*AGENT, "--resume", "-i"], {**os.environ, **served}) as terminal:
        terminal.expect("you: ")
        terminal.type("\x04")
        assert terminal.wait() == 0
    assert told(mock)[1::2] == ["paint it", "red,\ncafé", "and blue"]
    [listed] = Conversations(home / "conversations").list()
    row = cli("agent", "--list", home=home, env=served).stdout.splitlines()[1].split()
    assert [row[0], *row[3:]] == [listed.id, "3", "answered", "paint", "it"]
    assert cli("agent", "--forget", listed.id, home=home).returncode == 0
    assert not any((home / "conversations").iterdir())


def test_a_script_in_a_terminal_is_not_asked_anything(served, mock, home):
    mock.script = [Says("Which one?")]
    with Terminal([*AGENT, "g", "--no-save"], {**os.environ, **served}) as terminal:
        assert terminal.wait() == 0
    assert not (home / "conversations").exists()
