import signal

import pytest

import oxios
from harness import PYTHON, Sleeper, eventually
from oxios import Outcome
from oxios_server.domains.exec.processes import KEPT_BYTES

SERVER = [PYTHON, "-m", "http.server", "8123", "--bind", "127.0.0.1"]
FETCH = ["curl", "-sf", "http://localhost:8123/page"]


def read_until(handle, id, text, offset=0):
    seen = b""
    with handle.processes.attach(id=id, offset=offset, deadline=30) as pages:
        for page in pages:
            seen += page.stdout + page.stderr
            if text in seen:
                return page.next_offset
    raise AssertionError(seen)


def test_a_repl_outlives_its_connection_and_answers_the_next(server, kernel):
    with oxios.connect(server.address, kernel.token) as first:
        id = first.processes.start(argv=[PYTHON, "-iq"], terminal={}).id
        offset = read_until(first, id, b">>> ")
    with oxios.connect(server.address, kernel.token) as second:
        second.processes.write(id=id, stdin=b"6*7\n")
        read_until(second, id, b"42", offset)
        second.processes.write(id=id, close=True)
        assert second.processes.wait(id=id).result.outcome == Outcome.OUTCOME_EXITED


def test_only_its_token_and_those_above_it_reach_a_process(kernel, mint):
    owner = kernel.narrow()
    id = owner.processes.start(argv=["cat"], terminal={}).id
    attempts = [
        lambda p: p.read(id=id),
        lambda p: p.write(id=id, stdin=b"x\n"),
        lambda p: next(p.attach(id=id)),
        lambda p: p.resize(id=id, terminal={"rows": 5}),
        lambda p: p.signal(id=id, signal=signal.SIGCONT),
        lambda p: p.wait(id=id, timeout_seconds=0.01),
    ]
    for outsider in (mint(), kernel.narrow(), owner.narrow()):
        assert not outsider.processes.list().processes
        for attempt in attempts:
            with pytest.raises(oxios.NotFound):
                attempt(outsider.processes)
    for insider in (owner, kernel):
        assert [(p.id, p.running) for p in insider.processes.list().processes] == [(id, True)]
        assert all(attempt(insider.processes) is not None for attempt in attempts)


def test_output_is_read_again_from_any_offset(kernel):
    id = kernel.processes.start(shell="printf abc; sleep 0.1; printf def >&2; exit 3").id
    assert kernel.processes.wait(id=id).result.exit_code == 3
    page = kernel.processes.read(id=id, offset=1, max_bytes=3)
    assert (page.stdout, page.stderr, page.next_offset, page.HasField("result")) == (
        b"bc",
        b"d",
        4,
        False,
    )
    page = kernel.processes.read(id=id, offset=4)
    assert (page.stderr, page.result.exit_code) == (b"ef", 3)
    with pytest.raises(oxios.Conflict, match="has ended"):
        kernel.processes.write(id=id, stdin=b"late")


def test_old_output_is_dropped_and_counted(kernel):
    id = kernel.processes.start(shell="head -c 20M /dev/zero").id
    kernel.processes.wait(id=id)
    pages = list(kernel.processes.attach(id=id))
    kept = sum(len(page.stdout) for page in pages)
    assert 0 < kept <= KEPT_BYTES
    assert pages[0].lost_bytes + kept == 20 << 20


def test_waiting_leaves_it_running_and_a_signal_ends_it(kernel):
    id = kernel.processes.start(argv=Sleeper().argv).id
    assert kernel.processes.wait(id=id, timeout_seconds=0.05).running
    kernel.processes.signal(id=id)
    assert kernel.processes.wait(id=id).result.signal == signal.SIGTERM


def test_a_terminal_resizes_and_takes_ctrl_c(kernel):
    sleeper = Sleeper()
    id = kernel.processes.start(argv=["bash", "--norc"], terminal={"rows": 10, "columns": 50}).id
    kernel.processes.resize(id=id, terminal={"rows": 33, "columns": 111})
    kernel.processes.write(id=id, stdin=f"stty size; {sleeper.shell}\n".encode())
    offset = read_until(kernel, id, b"33 111")
    eventually(sleeper.count)
    kernel.processes.write(id=id, stdin=b"\x03")
    eventually(lambda: sleeper.count() == 0)
    kernel.processes.write(id=id, stdin=b"echo status=$?\n")
    read_until(kernel, id, b"status=130", offset)


@pytest.mark.parametrize("left_behind", [False, True])
def test_one_command_starts_a_server_and_the_next_reaches_it(kernel, workspace, left_behind):
    (workspace / "page").write_text("served")
    box = kernel.sandboxes.create().id
    if left_behind:
        kernel.exec.run(shell=" ".join(SERVER) + " &", sandbox_id=box)
    else:
        kernel.processes.start(argv=SERVER, sandbox_id=box)
    eventually(lambda: kernel.exec.run(argv=FETCH, sandbox_id=box).stdout == b"served")
    assert kernel.exec.run(argv=FETCH, sandbox_id=box).stdout == b"served"
    assert kernel.exec.run(argv=FETCH).exit_code == 7


def test_a_timeout_ends_one_command_and_closing_ends_them_all(kernel):
    box, stays, late = kernel.sandboxes.create().id, Sleeper(), Sleeper()
    id = kernel.processes.start(argv=stays.argv, sandbox_id=box).id
    result = kernel.exec.run(shell=f"{late.shell} & wait", timeout_seconds=0.3, sandbox_id=box)
    assert result.outcome == Outcome.OUTCOME_TIMED_OUT
    eventually(lambda: (late.count(), stays.count()) == (0, 1))

    kernel.sandboxes.close(id=box)
    assert stays.count() == 0
    assert kernel.processes.wait(id=id).result.outcome == Outcome.OUTCOME_CANCELLED
    assert not kernel.sandboxes.list().sandboxes
    with pytest.raises(oxios.Conflict, match="has ended"):
        kernel.exec.run(argv=["true"], sandbox_id=box)


def test_a_command_that_asks_init_to_trace_it_does_not_wedge_its_sandbox(kernel):
    box = kernel.sandboxes.create().id
    code = "import ctypes, os; ctypes.CDLL(None).ptrace(0, 0, 0, 0); os.kill(os.getpid(), 10)"
    assert kernel.exec.run(argv=[PYTHON, "-c", code], sandbox_id=box).signal == signal.SIGKILL
    assert kernel.exec.run(argv=["true"], sandbox_id=box).exit_code == 0
    kernel.sandboxes.close(id=box, deadline=30)


def test_a_narrowed_token_cannot_borrow_its_parents_sandbox(kernel):
    box, reader = kernel.sandboxes.create().id, kernel.narrow(read=["."])
    with pytest.raises(oxios.NotFound):
        reader.exec.run(argv=["touch", "new"], sandbox_id=box)
    with pytest.raises(oxios.NotFound):
        reader.sandboxes.close(id=box)
    assert kernel.exec.run(argv=["touch", "new"], sandbox_id=box).exit_code == 0


@pytest.mark.parametrize("ending", ["revoked", "timeout"])
def test_a_sandbox_ends_with_its_token_or_its_tokens_time_limit(kernel, ending):
    child, sleeper = kernel.narrow(timeout=2 if ending == "timeout" else 100), Sleeper()
    child.exec.run(shell=f"setsid {sleeper.shell} &", sandbox_id=child.sandboxes.create().id)
    eventually(sleeper.count)
    if ending == "revoked":
        kernel.tokens.revoke(token=child.token)
        assert sleeper.count() == 0
    eventually(lambda: sleeper.count() == 0 and not kernel.sandboxes.list().sandboxes)


@pytest.mark.parametrize("existed", [True, False])
def test_a_later_command_never_sees_a_hidden_file_that_was_saved_meanwhile(
    mint, workspace, existed
):
    (workspace / "deep").mkdir()
    if existed:
        (workspace / "deep/key").write_text("old")
    handle = mint(hide=["key"])
    box = handle.sandboxes.create().id
    for name in ("key", "note"):
        (workspace / "saved").write_text(f"new {name}")
        (workspace / "saved").rename(workspace / "deep" / name)
    result = handle.exec.run(shell="cat deep/key deep/note; mv deep moved", sandbox_id=box)
    assert (result.stdout, result.exit_code) == (b"new note", 1)


def test_a_running_shell_does_not_see_a_hidden_file_made_before_its_next_line(kernel, workspace):
    id = kernel.processes.start(argv=["sh"]).id
    for file in (".env", "note"):
        (workspace / file).write_text(f"new {file}")
    kernel.processes.write(id=id, stdin=b"cat .env note", close=True)
    kernel.processes.wait(id=id)
    assert kernel.processes.read(id=id).stdout == b"new note"


def test_a_running_command_gets_a_dropped_mask_back(kernel, workspace):
    (workspace / ".git").mkdir()
    (workspace / ".git/config").write_text("old")
    script = "echo ready; until test -e go; do sleep 0.02; done;"
    script += "while test -w .git/config; do sleep 0.02; done; cat .git/config"
    id = kernel.processes.start(shell=script).id
    read_until(kernel, id, b"ready")
    (workspace / "saved").write_text("new")
    (workspace / "saved").rename(workspace / ".git/config")
    (workspace / "go").touch()
    read_until(kernel, id, b"new")
