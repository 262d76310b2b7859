"""`oxios run` in a script: its input, output and signals are the command's own."""

import os
import shlex
import signal
import socket
import subprocess
import sys

import pytest

import oxios
from harness import OXIOS, PYTHON
from oxios.v1.exec_pb2 import RunRequest, ShellJob, StreamRequest

RUN = f"{shlex.join(OXIOS)} run --"


@pytest.fixture
def env(server, kernel):
    return {**os.environ, "OXIOS_ADDRESS": server.address, "OXIOS_TOKEN": kernel.token.reveal()}


@pytest.fixture
def bash(env, workspace):
    def run(line, **options):
        options = {"stdin": subprocess.DEVNULL, "timeout": 120, "env": env, **options}
        argv = ["bash", "-c", line]
        return subprocess.check_output(argv, cwd=workspace, text=True, **options)

    return run


@pytest.mark.parametrize("form", ["{} <lines", "cat lines | {}"], ids=["file", "pipe"])
def test_input_that_the_command_does_not_read_is_left(bash, workspace, form):
    (workspace / "lines").write_text("a\nb\nc\nd\n" + "rest\n" * 50_000)
    steps = f"{{ read x; {RUN} true; {RUN} sh -c 'read y; echo $y'; read x; echo $x; wc -l; }}"
    assert bash(form.format(steps)).split() == ["b", "c", "50001"]


def test_so_is_that_of_a_socket_with_an_embedded_kernel(bash, home):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"a\nb\n")
        ours.shutdown(socket.SHUT_WR)
        env = {**os.environ, "OXIOS_HOME": str(home)}
        assert bash(f"{RUN} sh -c 'read y; echo =$y'; cat", stdin=theirs, env=env) == "=a\nb\n"


@pytest.mark.parametrize("form", ["{} <data", "cat data | {}"], ids=["file", "pipe"])
def test_a_long_input_arrives_whole(bash, workspace, form):
    (workspace / "data").write_bytes(os.urandom(9_000_001))
    bash(form.format(f"{RUN} cat") + " | cmp - data")


def test_no_input_is_not_an_empty_pipe(bash):
    kind = f"{RUN} stat -L -c %F /dev/stdin"
    assert bash(f"{kind}; {kind} <&-; : | {kind}").split("\n")[:3] == [
        *["character special file"] * 2,
        "fifo",
    ]


def test_joined_streams_keep_their_order_and_still_give_hints(bash):
    line = "for n in $(seq 200); do echo o$n; echo e$n >&2; done; touch /usr/made"
    shown = bash(f"{RUN} sh -c '{line}' 2>&1; true").splitlines()
    assert shown[:400] == [f"{stream}{n}" for n in range(1, 201) for stream in "oe"]
    assert "--write /usr" in shown[-1]


def test_a_broken_pipe_is_the_commands_to_deal_with(bash):
    assert bash(f"{RUN} yes | head -1; echo ${{PIPESTATUS[0]}}").split() == ["y", "141"]
    line = 'trap "" PIPE; while echo y; do :; done 2>/dev/null; echo after >&2; exit 3'
    ran = bash(f"{{ {RUN} sh -c '{line}' | head -1 >/dev/null; echo ${{PIPESTATUS[0]}}; }} 2>&1")
    assert ran.split() == ["after", "3"]


def test_every_signal_reaches_the_command_past_input_that_it_does_not_read(env):
    names = "HUP INT QUIT USR1 USR2 ALRM WINCH URG ABRT RTMIN INT INT"
    numbers = [getattr(signal, f"SIG{name}") for name in names.split()]
    code = f"""if True:
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted := {list(map(int, numbers))})
        print(0, flush=True)
        while True: print(int(signal.sigwait(wanted)), flush=True)"""
    argv = ["env", "--default-signal", *OXIOS, "run", PYTHON, "-c", code]
    with (
        open("/dev/zero") as flood,
        subprocess.Popen(
            argv, env=env, stdin=flood, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as ran,
    ):
        try:
            assert ran.stdout.readline() == b"0\n"
            for number in numbers:
                ran.send_signal(number)
                assert int(ran.stdout.readline()) == number
        finally:
            ran.terminate()
        assert ran.wait(60) == 128 + signal.SIGTERM


@pytest.mark.parametrize("name", ["INT", "SEGV", "KILL"])
def test_on_a_terminal_it_dies_of_the_commands_signal_and_leaves_no_core(env, workspace, name):
    line = f"ulimit -c $(ulimit -Hc); exec {RUN} sh -c 'kill -{name} $$'"
    master, slave = os.openpty()
    with open(master), open(slave) as terminal:
        ran = subprocess.Popen(["bash", "-c", line], env=env, cwd=workspace, stdin=terminal)
        status = os.waitpid(ran.pid, 0)[1]
        ran.wait()
    assert (os.WTERMSIG(status), os.WCOREDUMP(status)) == (getattr(signal, f"SIG{name}"), False)


def test_a_command_that_stops_itself_does_not_stop_a_script(bash):
    line = f"{shlex.join(OXIOS)} run --timeout 0.3 -- sh -c 'kill -STOP $$' 2>/dev/null; echo $?"
    assert bash(line) == "124\n"


def test_one_token_finds_one_program_by_the_command_and_by_the_rpc(bash, env, kernel, workspace):
    (workspace / "bin").mkdir()
    for name in ("ls", "only-here"):
        (workspace / "bin" / name).write_text("#!/bin/sh\necho mine\n")
        (workspace / "bin" / name).chmod(0o755)
    env["PATH"] = f"{workspace}/bin:{os.path.dirname(sys.executable)}:{env['PATH']}"
    asked = "command -v ls python3; echo $PATH"
    assert (
        bash(f"{RUN} sh -c '{asked}'") == kernel.exec.run(argv=["sh", "-c", asked]).stdout.decode()
    )
    assert bash(f"{RUN} only-here") == "mine\n"


@pytest.mark.parametrize(
    "job",
    [
        {"stdout": "TARGET_NULL"},
        {"stdin": 99},
        {"stdin": "TARGET_TERMINAL"},
        {"stdout": "TARGET_TERMINAL", "stderr": "TARGET_STDOUT", "terminal": {}},
        {"terminal": {}, "terminal_modes": b"short"},
    ],
)
def test_a_job_that_makes_no_sense_is_refused(kernel, job):
    def run(job):
        first = StreamRequest(start=RunRequest(argv=["true"]), job=ShellJob(**job))
        return list(kernel.exec.stream([first]))[-1].result

    assert run({"terminal": {}}).outcome == oxios.Outcome.OUTCOME_EXITED
    with pytest.raises(oxios.InvalidRequest):
        run(job)
