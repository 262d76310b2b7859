import asyncio
import os
import select
import signal
import subprocess
import sys
import threading

import pytest

import oxios
from guests import wat
from harness import PYTHON, Server, Sleeper, eventually
from oxios import Outcome
from oxios.v1.exec_pb2 import RunRequest, StreamRequest
from oxios_sandbox import linux


def test_a_result_has_the_exact_bytes_the_code_the_usage_and_the_isolation(kernel):
    data = bytes(range(256)) * 1000
    result = kernel.exec.run(shell="cat; printf 'e\\377' >&2; exit 7", stdin=data)
    assert (result.stdout, result.stderr, result.exit_code) == (data, b"e\xff", 7)
    assert result.outcome == Outcome.OUTCOME_EXITED
    assert (
        min(result.usage.wall_seconds, result.usage.cpu_seconds, result.usage.peak_memory_bytes) > 0
    )
    assert (result.isolation.tier, result.isolation.engine) == ("full", "process")
    assert not result.HasField("stdout_cut")


def test_argv_never_passes_through_a_shell(kernel):
    assert kernel.exec.run(argv=["echo", "$HOME; *", ""]).stdout == b"$HOME; * \n"


def test_cwd_and_env_are_applied(kernel, workspace):
    (workspace / "sub").mkdir()
    result = kernel.exec.run(shell="pwd; echo $GREETING", cwd="sub", env={"GREETING": "a=b é"})
    assert result.stdout.decode() == f"{workspace}/sub\na=b é\n"


@pytest.mark.parametrize(
    ("request_", "code", "said"),
    [
        ({"argv": ["no-such-program"]}, 127, "not found"),
        ({"argv": ["./plain"]}, 126, "not an executable"),
        ({"argv": ["./orphan"]}, 127, "interpreter"),
        ({"argv": ["true"], "cwd": "missing"}, 125, "missing"),
    ],
)
def test_a_command_that_cannot_start_says_why(kernel, workspace, request_, code, said):
    (workspace / "plain").write_text("echo")
    (workspace / "orphan").write_text("#!/no/such/shell\n")
    (workspace / "orphan").chmod(0o755)
    result = kernel.exec.run(**request_)
    assert (result.outcome, result.exit_code) == (Outcome.OUTCOME_NOT_STARTED, code)
    assert said in result.message


def test_a_signal_is_reported_as_a_shell_would(kernel):
    result = kernel.exec.run(shell="kill -TERM $$")
    assert (result.outcome, result.signal, result.exit_code) == (Outcome.OUTCOME_SIGNALLED, 15, 143)


@pytest.mark.parametrize(
    ("request_", "said"),
    [
        ({"argv": ["echo", "a\0b"]}, "argv cannot contain NUL"),
        ({"argv": ["true"], "env": {"A": "\0"}}, "env cannot contain NUL"),
        ({"argv": ["true"], "env": {"A=B": "c"}}, "not a variable's name"),
        ({"argv": ["true"], "shell": "true"}, "either argv or shell"),
        ({}, "either argv or shell"),
        ({"argv": [""]}, "empty"),
        ({"argv": "true"}, "takes a list"),
        ({"argv": ["echo", "x" * 200_000]}, "too long"),
        ({"argv": ["true"], "timeout_seconds": float("nan")}, "timeout"),
    ],
)
def test_bad_arguments_are_named(kernel, request_, said):
    with pytest.raises(oxios.InvalidRequest, match=said):
        kernel.exec.run(**request_)


def test_argv_and_shell_are_separate_grants(kernel):
    requests = {"argv": {"argv": ["true"]}, "shell": {"shell": "true"}}
    for held, other in (("argv", "shell"), ("shell", "argv")):
        narrowed = kernel.narrow(exec=[held])
        assert narrowed.exec.run(**requests[held]).exit_code == 0
        with pytest.raises(oxios.PermissionDenied) as refused:
            narrowed.exec.run(**requests[other])
        assert refused.value.flag == f"--exec {other}"
        with pytest.raises(oxios.PermissionDenied):
            list(narrowed.exec.stream([StreamRequest(start=RunRequest(**requests[other]))]))


def test_a_command_list_admits_its_names_and_no_lookalike(kernel, workspace):
    (workspace / "echo").write_text("#!/bin/sh\necho impostor\n")
    (workspace / "echo").chmod(0o755)
    listed, request = (
        kernel.narrow(commands=["echo"]),
        {"argv": ["echo", "real"], "env": {"PATH": "."}},
    )
    assert kernel.exec.run(**request).stdout == b"impostor\n"
    assert listed.exec.run(**request).stdout == b"real\n"
    for refused in ({"argv": ["ls"]}, {"argv": ["./echo"]}, {"shell": "echo; ls"}):
        with pytest.raises(oxios.PermissionDenied):
            listed.exec.run(**refused)


def test_much_output_is_whole_or_marked_as_cut(kernel):
    flood = "head -c 10M /dev/zero; head -c 10M /dev/zero >&2; printf end"
    cut = kernel.exec.run(shell=flood)
    assert (len(cut.stdout), len(cut.stderr), cut.exit_code) == (1 << 20, 1 << 20, 0)
    assert (cut.stdout_cut.total_bytes, cut.stderr_cut.total_bytes) == ((10 << 20) + 3, 10 << 20)
    assert cut.stdout_cut.tail.endswith(b"\0end")
    whole = kernel.exec.run(shell=flood, max_output_bytes=16 << 20)
    assert (whole.stdout, whole.HasField("stdout_cut")) == (bytes(10 << 20) + b"end", False)


def test_a_timeout_keeps_the_output_and_kills_a_detached_child(kernel):
    sleeper = Sleeper()
    result = kernel.exec.run(shell=f"echo so far; setsid {sleeper.shell} & wait", timeout_seconds=1)
    assert (result.outcome, result.exit_code, result.stdout) == (
        Outcome.OUTCOME_TIMED_OUT,
        124,
        b"so far\n",
    )
    assert sleeper.count() == 0


def test_a_child_that_holds_the_pipes_ends_with_the_command(kernel):
    sleeper = Sleeper()
    assert (
        kernel.exec.run(shell=f"setsid {sleeper.shell} & sleep 0.1; echo done").stdout == b"done\n"
    )
    assert sleeper.count() == 0


def test_a_timeout_cannot_exceed_the_tokens(kernel):
    brief = kernel.narrow(timeout=0.3)
    assert brief.exec.run(argv=Sleeper().argv).outcome == Outcome.OUTCOME_TIMED_OUT
    with pytest.raises(oxios.PermissionDenied, match="--timeout 5"):
        brief.exec.run(argv=["true"], timeout_seconds=5)


def test_input_that_is_absent_or_unread_holds_nothing_up(kernel):
    assert kernel.exec.run(argv=["cat"]).exit_code == 0
    assert kernel.exec.run(argv=["true"], stdin=bytes(8 << 20)).exit_code == 0


def held_open(start, release):
    yield StreamRequest(start=start)
    release.wait()


def test_a_stream_ends_with_its_command_though_its_input_is_open(kernel):
    release = threading.Event()
    replies = list(kernel.exec.stream(held_open(RunRequest(argv=["echo", "hi"]), release)))
    release.set()
    assert (replies[0].stdout, replies[-1].result.outcome) == (b"hi\n", Outcome.OUTCOME_EXITED)


def test_a_stream_carries_a_conversation_and_a_signal(kernel):
    heard, over = threading.Event(), threading.Event()

    def requests():
        yield StreamRequest(start=RunRequest(argv=["cat"]))
        yield StreamRequest(stdin=b"ping")
        heard.wait()
        yield StreamRequest(signal=signal.SIGINT)
        over.wait()

    replies = kernel.exec.stream(requests())
    assert next(replies).stdout == b"ping"
    heard.set()
    assert next(replies).result.signal == signal.SIGINT
    over.set()


def test_a_character_split_over_writes_arrives_as_its_exact_bytes(kernel):
    code = "import os, time\nfor b in '€'.encode() + b'\\xff': "
    code += "os.write(1, bytes([b])); time.sleep(0.02)"
    replies = kernel.exec.stream([StreamRequest(start=RunRequest(argv=[PYTHON, "-c", code]))])
    data = b"".join(reply.stdout for reply in replies)
    assert (data, data.decode(errors="replace")) == (b"\xe2\x82\xac\xff", "€\ufffd")


def test_a_reader_that_falls_behind_slows_the_command_and_loses_nothing(kernel, workspace):
    start = RunRequest(shell="touch begun; head -c 128M /dev/zero; touch done")
    with kernel.exec.stream([StreamRequest(start=start)]) as replies:
        eventually((workspace / "begun").exists)
        # The same work beside it, twice over, shows that there was time to finish.
        kernel.exec.run(shell="head -c 256M /dev/zero; sleep 0.5")
        assert not (workspace / "done").exists()
        assert sum(len(reply.stdout) for reply in replies) == 128 << 20


def test_a_command_that_does_not_read_slows_the_writer(kernel):
    sent = []

    def requests():
        yield StreamRequest(start=RunRequest(argv=["sleep", "1"]))
        for _ in range(256):
            sent.append(1)
            yield StreamRequest(stdin=bytes(1 << 20))

    assert list(kernel.exec.stream(requests()))[-1].result.exit_code == 0
    assert len(sent) < 64


def test_a_deadline_kills_the_command(kernel):
    sleeper = Sleeper()
    with pytest.raises(oxios.DeadlineExceeded):
        kernel.exec.run(argv=sleeper.argv, deadline=0.5)
    eventually(lambda: sleeper.count() == 0)


def test_a_vanished_client_kills_its_command(server, kernel):
    sleeper = Sleeper()
    client = subprocess.Popen(
        [sys.executable, "-c", f"import oxios; oxios.connect().exec.run(argv={sleeper.argv})"],
        env={**os.environ, "OXIOS_ADDRESS": server.address, "OXIOS_TOKEN": kernel.token.reveal()},
    )
    eventually(sleeper.count)
    client.kill()
    client.wait()
    eventually(lambda: sleeper.count() == 0)


def test_the_asyncio_client_runs_streams_refuses_and_cancels(server, kernel):
    async def scenario():
        async with oxios.connect_async(server.address, kernel.token) as handle:
            results = await asyncio.gather(*(handle.exec.run(shell=f"exit {n}") for n in range(4)))
            assert [result.exit_code for result in results] == [0, 1, 2, 3]
            start = StreamRequest(start=RunRequest(argv=["cat"], stdin=b"x"))
            assert [reply.stdout async for reply in handle.exec.stream([start])] == [b"x", b""]
            with pytest.raises(oxios.PermissionDenied):
                await handle.narrow(exec=[]).exec.run(argv=["true"])
            sleeper = Sleeper()
            task = asyncio.create_task(handle.exec.run(argv=sleeper.argv))
            await asyncio.to_thread(eventually, sleeper.count)
            task.cancel()
            await asyncio.to_thread(eventually, lambda: sleeper.count() == 0)

    asyncio.run(scenario())


def test_an_embedded_kernel_ends_with_its_handle(home, workspace):
    sleeper = Sleeper()
    with oxios.local(home=home, workspace=workspace) as handle:
        handle.processes.start(argv=sleeper.argv)
        eventually(sleeper.count)
    assert sleeper.count() == 0
    with pytest.raises(oxios.NotFound, match="missing"):
        oxios.local(home=home, workspace=workspace, read=["missing"])


def test_importing_the_client_loads_nothing_heavy():
    code = "import oxios, sys; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "grpc" in loaded
    heavy = {"pydantic", "wasmtime", "structlog", "cryptography", "mcp", "openai", "numpy"}
    assert not loaded & {*heavy, "oxios_server", "oxios_sandbox", "oxios_policies"}


def test_dead_launchers_are_replaced_for_both_engines(home, workspace):
    programs = ["true", wat(workspace / "ok.wasm", '(func (export "_start"))')]
    with Server(home, address="127.0.0.1:0") as server:
        handle = server.mint(workspace=workspace)
        assert [handle.exec.run(argv=[name]).exit_code for name in programs] == [0, 0]
        launchers = [linux.pidfd_open(pid) for pid in server.children()]
        assert len(launchers) == 2
        for launcher in launchers:
            linux.pidfd_send_signal(launcher, signal.SIGKILL)
            assert select.select([launcher], [], [], 30)[0]
            os.close(launcher)
        assert [handle.exec.run(argv=[name]).exit_code for name in programs] == [0, 0]
