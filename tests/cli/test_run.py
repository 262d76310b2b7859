"""`oxios run`, as a user types it."""

import json
import os
import signal
import subprocess
import sys

import pytest

from guests import third_party
from harness import OXIOS, Sleeper, cli, eventually
from terminal import Terminal


@pytest.fixture
def run(server, kernel, workspace):
    """With a token and a running kernel."""
    return lambda *words, **more: server.cli(
        "run", *words, token=kernel.token, cwd=workspace, **more
    )


@pytest.fixture
def environment(server, kernel):
    return {**os.environ, "OXIOS_ADDRESS": server.address, "OXIOS_TOKEN": kernel.token.reveal()}


def test_with_no_set_up_it_passes_the_streams_and_the_exit_code(home, workspace):
    line = "cat; printf err >&2; touch made; exit 42"
    ran = cli("run", "--", "sh", "-c", line, home=home, cwd=workspace, input=b"\0\xff", text=False)
    assert (ran.returncode, ran.stdout, ran.stderr) == (42, b"\0\xff", b"err")
    assert os.listdir(workspace) == ["made"]
    records = [json.loads(line) for line in cli("audit", "export", home=home).stdout.splitlines()]
    assert [r["exit_code"] for r in records if r["event"] == "exit"] == [42]


def test_a_third_party_wasi_program_runs_from_wherever_it_is(home, workspace):
    ran = cli("run", "--", third_party("icepll"), "-f", "pll.v", home=home, cwd=workspace)
    assert (ran.returncode, "F_PLLOUT" in ran.stdout, os.listdir(workspace)) == (0, True, ["pll.v"])


def test_embedded_kernels_can_start_on_one_new_home_at_once(home, workspace):
    env = {**os.environ, "OXIOS_HOME": str(home)}
    runs = [subprocess.Popen([*OXIOS, "run", "true"], cwd=workspace, env=env) for _ in range(4)]
    assert [each.wait() for each in runs] == [0] * 4
    assert cli("audit", "verify", home=home).returncode == 0


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["--timeout", "0.2", "--", "sleep", "30"], 124, "timed out"),
        (["--exec", "shell", "--", "true"], 125, "mint a token with --exec argv"),
        (["--write", "/", "--", "true"], 125, "does not hold --write /"),
        (["--", "/etc/hosts"], 126, "not an executable"),
        (["--", "no-such-program"], 127, "not found"),
        (["--read", ".", "--", "touch", "f"], 1, "add --write"),
    ],
)
def test_exit_codes_tell_the_cases_apart(run, words, code, said):
    ran = run(*words)
    assert (ran.returncode, said in ran.stderr) == (code, True), ran.stderr


def test_json_carries_the_whole_result(run):
    ran = run("--json", "--shell", "--env", "A=b", "--", "printf $A")
    result = json.loads(ran.stdout)
    assert (result["exitCode"], result["stdout"], result["isolation"]["tier"]) == (
        0,
        "Yg==",
        "full",
    )


@pytest.mark.parametrize(
    ("words", "env", "said"),
    [
        (["true"], {"OXIOS_TOKEN": "oxios_cap_!!"}, "the token is malformed"),
        (["true"], {"OXIOS_HOME": "/tmp/" + "long" * 30}, "is too long"),
        (["true"], {"OXIOS_HOME": "/dev/null/home"}, "as the home"),
        (["--read", "missing", "true"], {}, "missing: it does not exist"),
        (["--workspace", "text.wasm", "true"], {}, "not a folder"),
        (["--policy", "wroker", "true"], {}, "did you mean 'worker'"),
        (["--memory", "much", "true"], {}, "not a size"),
        (["--no-such-flag", "true"], {}, "--no-such-flag"),
        (["echo", "\udcff"], {}, "UTF-8"),
        (["text.wasm"], {}, "not a WebAssembly file"),
        ([], {}, "no command"),
    ],
)
def test_bad_input_gets_one_clear_line(home, workspace, words, env, said):
    (workspace / "text.wasm").write_text("text")
    ran = cli("run", *words, home=home, cwd=workspace, env=env)
    assert (ran.returncode in (125, 126), ran.stdout, len(ran.stderr.splitlines())) == (True, "", 1)
    assert said in ran.stderr


def test_a_token_that_is_set_never_falls_back_to_the_owner(home, kernel, workspace):
    for token, said in (("", "no token"), (kernel.token, "no kernel answers")):
        ran = cli("run", "touch", "ran", home=home, cwd=workspace, token=token)
        assert (ran.returncode, said in ran.stderr, os.listdir(workspace)) == (125, True, [])


def test_it_returns_though_its_input_is_still_open(environment):
    with subprocess.Popen([*OXIOS, "run", "true"], env=environment, stdin=subprocess.PIPE) as ran:
        assert ran.wait(60) == 0


def test_a_closed_pipe_ends_it_quietly(environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with subprocess.Popen([*OXIOS, "run", "yes"], env=environment, **pipes) as ran:
        assert ran.stdout.readline() == b"y\n"
        ran.stdout.close()
        assert (ran.wait(60), ran.stderr.read()) == (141, b"")


@pytest.mark.parametrize(("trap", "code"), [("'exit 9'", 9), ("''", 143)])
def test_a_signal_reaches_the_command_and_ignoring_it_does_not_help(environment, trap, code):
    sleeper = Sleeper()
    words = ["run", "--shell", f"trap {trap} TERM; {sleeper.shell} & wait"]
    short = "from oxios_server.cli.terminal import attach; attach.GRACE_SECONDS = 2"
    short += "; import oxios_server.__main__"
    argv = [sys.executable, "-c", short, *words]
    with subprocess.Popen(argv, env=environment, stdin=subprocess.DEVNULL) as ran:
        eventually(sleeper.count)
        ran.send_signal(signal.SIGTERM)
        assert ran.wait(60) == code
    eventually(lambda: sleeper.count() == 0)


def test_bash_is_a_usable_shell(environment):
    sleeper = Sleeper()
    with Terminal([*OXIOS, "run", "--env", "PS1=ready>", "bash", "--norc"], environment) as screen:
        screen.expect("ready>")
        screen.resize(31, 97)
        screen.type("until test $(tput cols) = 97; do sleep 0.05; done; stty size\r")
        screen.expect("31 97")
        screen.type(f"{sleeper.shell}\r")
        eventually(sleeper.count)
        screen.type("\x03")
        eventually(lambda: sleeper.count() == 0)
        screen.type("exit 5\r")
        assert screen.wait() == 5
        assert screen.echoes()
