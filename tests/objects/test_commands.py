import asyncio
import io
import math
import signal
import subprocess
import sys
import threading
import time

import pytest

import oxios
from harness import Sleeper, eventually


class Mine(Exception):
    pass


def fail(*_):
    raise Mine


def failing_once(sleeper, first="x"):
    yield first
    # Off the event loop's thread this could wait. There, the command is simply not waited for.
    if threading.current_thread() is not threading.main_thread():
        eventually(sleeper.count)
    raise Mine


def test_a_line_goes_to_the_shell_and_a_list_does_not(box):
    assert box.run("echo $((6 * 7))").stdout == "42\n"
    assert box.run(["echo", "$((6 * 7))"]).stdout == "$((6 * 7))\n"
    assert box.run("echo $A; pwd", env={"A": "b"}, cwd="/tmp").stdout == "b\n/tmp\n"
    with pytest.raises(TypeError, match="no setting 'timeot'"):
        box.run("true", timeot=1)


def test_input_is_text_bytes_a_file_or_an_iterator(box):
    for stdin in ("é", "é".encode(), io.StringIO("é"), iter([b"\xc3", "", b"\xa9"])):
        assert box.run("cat", stdin=stdin).stdout == "é"
    assert box.run("wc -c", stdin=bytes(5 << 20)).stdout == f"{5 << 20}\n"
    assert box.run("head -c 3", stdin=iter(lambda: "y" * 9999, None)).stdout == "yyy"


def test_callbacks_get_whole_characters_and_exact_bytes(box):
    out, err, raw = [], [], []
    line = r"printf '\303'; sleep .05; printf '\251\377'; printf '\342' >&2"
    result = box.run(line, on_stdout=out.append, on_stderr=err.append, on_output=raw.append)
    assert ("".join(out), "".join(err)) == ("é\ufffd", "\ufffd") == (result.stdout, result.stderr)
    assert b"".join(p.data for p in raw if p.stream == "stdout") == b"\xc3\xa9\xff"


def test_outcomes_print_as_words(box):
    assert str(box.run("exit 124")) == "exited with code 124"
    late = box.run("echo early; sleep 60", timeout=0.2)
    assert (late.outcome, late.stdout, late.ok) == ("timed out", "early\n", False)
    assert str(late).startswith("timed out") and "timed out" in repr(late)
    with pytest.raises(oxios.CommandFailed, match="exited with code 3\nwhy") as failure:
        box.run("echo why >&2; exit 3", check=True)
    assert failure.value.result.exit_code == 3


def test_a_result_keeps_the_end_of_long_output(box):
    result = box.run("printf 0123456789", max_output=4)
    assert (result.stdout, result.lost_bytes) == ("6789", 6)


def test_no_timeout_is_as_long_as_the_token_allows(make, kernel):
    with make(kernel.narrow(timeout=500)) as box:
        assert box.run("true", timeout=math.inf).ok
        with pytest.raises(oxios.PermissionDenied, match="limit is 500"):
            box.run("true", timeout=501)


@pytest.mark.parametrize("where", ["stdin", "on_stdout"])
def test_the_callers_own_error_surfaces_and_kills_the_command(box, where):
    sleeper = Sleeper()
    line = f"{sleeper.shell} & sleep .05; echo started; wait"

    def settings():
        return {where: failing_once(sleeper) if where == "stdin" else fail}

    with pytest.raises(Mine):
        box.run(line, **settings())
    eventually(lambda: not sleeper.count())
    with pytest.raises(Mine):
        box.start(line, **settings()).wait()
    eventually(lambda: not sleeper.count())
    assert box.run("true").ok


def test_a_process_takes_input_and_gives_output_as_it_goes(box):
    with box.start("while read x; do echo got $x; echo . >&2; done; printf end") as process:
        process.write("a\nb\n")
        assert next(process.lines()) == "got a"
        assert process.running()
        with pytest.raises(TimeoutError):
            process.wait(0.05)
        process.close_stdin()
        assert [*process.lines()] == ["got b", "end"]
        assert process.wait(check=True).stdout == "got a\ngot b\nend"
        assert not process.running()


def test_a_process_has_callbacks_signals_and_a_terminal(box):
    seen = []
    assert box.start("cat", stdin=iter("abc"), on_stdout=seen.append).wait().ok
    assert "".join(seen) == "abc"
    assert "".join(map(str, box.start("printf x"))) == "x"
    with box.start("stty size; read; stty size; sleep 60", terminal=(10, 20)) as process:
        lines = process.lines()
        assert next(lines) == "10 20"
        process.resize(30, 40)
        process.write("\n")
        assert next(filter(None, lines)) == "30 40"
        process.signal(signal.SIGTERM)
        assert process.wait().outcome == "signalled"


def test_a_slow_reader_loses_nothing(box):
    sizes = []

    def slowly(piece):
        time.sleep(0.01)
        sizes.append(len(piece.data))

    result = box.start("head -c 10M /dev/zero", on_output=slowly).wait()
    assert (sum(sizes), len(result.stdout_bytes), result.lost_bytes) == (10 << 20, 10 << 20, 0)


def test_killing_waits_for_no_reader(kernel):
    with oxios.Sandbox(kernel) as box:
        # It writes more than the kernel keeps, and less than that and a pipe together.
        process = box.start("head -c 4100K /dev/zero; touch /tmp/full; yes")
        eventually(lambda: box.files.exists("/tmp/full"))
        process.signal(signal.SIGKILL)
        assert not kernel.processes.wait(id=process.id, timeout_seconds=5).running


def test_cells_share_their_variables(box):
    said = []
    first = box.run_code("x = 6 * 7; print('hi')", on_stdout=said.append)
    assert first.ok and first.stdout == "".join(said) == "hi\n"
    cell = box.run_code("x")
    assert (str(cell), cell.displays) == ("42", [{"text/plain": b"42"}])
    assert str(box.run_code("x / 0")) == "ZeroDivisionError: division by zero"
    with pytest.raises(Mine):
        box.run_code("print(flush=True); __import__('time').sleep(300)", on_stdout=fail)
    assert box.run_code("x").value == "42"
    box.set_timeout(0.01)
    eventually(lambda: not box.running())


def test_asking_whether_an_ended_sandbox_runs_is_one_call(server, kernel):
    with oxios.Sandbox(kernel) as box:
        assert box.running()
        kernel.sandboxes.close(id=box.id)
        assert not box.running()
        own = [record for record in server.audit() if kernel.token.id in record["links"]]
    calls = [record["tool"] for record in own if record["event"] == "call"]
    assert calls[calls.index("sandboxes.close") :] == ["sandboxes.close", "sandboxes.list"]


def test_leaving_a_block_ends_the_process_or_the_sandbox(make, kernel):
    sleeper = Sleeper()
    with make(kernel) as box:
        with box.start(sleeper.argv):
            eventually(sleeper.count)
        assert not sleeper.count()
        process = box.start(sleeper.argv)
        eventually(sleeper.count)
    assert not sleeper.count() and not box.running()
    for call in (lambda: box.run("true"), lambda: box.files.read("x"), process.wait):
        with pytest.raises(ValueError, match="has been closed"):
            call()
    box.close()


def test_another_handle_attaches_by_id(make, box, kernel, mint):
    process = box.start("cat")
    again = make(kernel, id=box.id)
    (found,) = again.processes()
    found.write("hi")
    found.close_stdin()
    assert process.wait().stdout == "hi"
    with pytest.raises(oxios.NotFound):
        make(mint(), id=box.id)
    with pytest.raises(oxios.InvalidRequest, match="root is for a new sandbox"):
        make(kernel, id=box.id, root=True)


def test_a_fork_has_a_copy_of_the_files_and_the_options(make, kernel, workspace):
    with make(kernel, env={"A": "b"}, mounts={workspace: "/testbed"}, cwd="/testbed") as box:
        box.files.write("/tmp/state", "1")
        saved = box.snapshot()
        with box.fork() as fork:
            assert fork.run("echo 2 >> /tmp/state; echo $A $PWD").stdout == "b /testbed\n"
            assert (fork.files.read("/tmp/state"), box.files.read("/tmp/state")) == ("12\n", "1")
    assert [each.id for each in kernel.snapshots.list().snapshots] == [saved]
    with make(kernel, snapshot=saved) as later:
        assert later.files.read("/tmp/state") == "1"


def test_staged_changes_are_shown_and_then_reset_or_committed(make, kernel, workspace):
    with make(kernel, stage=True) as box:
        count = 1001 if make is oxios.Sandbox else 1
        box.run(f"seq {count} | xargs touch")
        assert len({change.path for change in box.diff().stage.changes}) == count
        box.reset()
        box.files.write("kept", "yes\n")
        assert "+yes" in (diff := box.diff()).stage.diff and not [*workspace.iterdir()]
        assert box.commit(diff.digest).changes == 1
    assert (workspace / "kept").read_text() == "yes\n"


def test_with_no_kernel_it_uses_the_token_or_embeds_one(make, kernel, workspace, home, monkeypatch):
    (workspace / "mine").touch()
    monkeypatch.chdir(workspace)
    monkeypatch.setenv("OXIOS_HOME", str(home))
    with make() as box:
        assert not box.files.exists(workspace / "mine") and not box.files.list()
        box.files.write("/tmp/state", "1")
        folder, fork = box.files.realpath(), box.fork()
    with fork:
        assert fork.files.read("/tmp/state") == "1"
    assert not (workspace / folder).exists()
    monkeypatch.setenv("OXIOS_ADDRESS", kernel.address)
    monkeypatch.setenv("OXIOS_TOKEN", kernel.token.reveal())
    with make() as box:
        assert box.files.exists("mine")
    assert not kernel.sandboxes.list().sandboxes


def test_ctrl_c_kills_the_command(kernel):
    sleeper = Sleeper()
    code = """
import oxios, sys
box = oxios.Sandbox(oxios.connect(*sys.argv[1:3]))
try:
    box.run(sys.argv[3])
except KeyboardInterrupt:
    print("interrupted", flush=True)
    input()
"""
    argv = [sys.executable, "-c", code, kernel.address, kernel.token.reveal(), sleeper.shell]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        eventually(sleeper.count)
        child.send_signal(signal.SIGINT)
        assert child.stdout.readline() == b"interrupted\n"
        eventually(lambda: not sleeper.count())
        child.communicate(b"\n")


def test_cancellation_leaves_no_command_and_no_sandbox(kernel):
    sleeper, seen = Sleeper(), []

    async def words():
        yield "a"

    async def note(text):
        await asyncio.sleep(0)
        seen.append(text)

    async def cancelled(work, once=lambda: True):
        task = asyncio.ensure_future(work)
        await asyncio.sleep(0)
        await asyncio.to_thread(eventually, once)
        task.cancel()
        (result,) = await asyncio.gather(task, return_exceptions=True)
        # It may have finished first.
        if not isinstance(result, asyncio.CancelledError):
            await result.__aexit__(None, None, None)

    async def main():
        async with oxios.connect_async(kernel.address, kernel.token) as handle:
            async with oxios.AsyncSandbox(handle) as box:
                await box.run("cat", stdin=words(), on_stdout=note)
                await cancelled(box.run(sleeper.argv), sleeper.count)
                await asyncio.to_thread(eventually, lambda: not sleeper.count())
                await cancelled(box.start(sleeper.argv))
                assert not await box.processes()
            await cancelled(oxios.AsyncSandbox(handle))

    asyncio.run(main())
    assert seen == ["a"] and not kernel.sandboxes.list().sandboxes


def test_importing_oxios_loads_none_of_this():
    code = "import oxios, sys; print([m for m in sys.modules if 'oxios._sandbox' in m])"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"[]\n"
