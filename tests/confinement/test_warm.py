"""A sandbox made ahead of need is used once, and never shows an older view than a new one."""

import os
import subprocess
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

import oxios
from harness import PYTHON, Sleeper, eventually
from oxios_policies.patterns import Pattern
from oxios_sandbox import pool
from oxios_sandbox.engine import Engine
from oxios_sandbox.process import Outcome
from oxios_sandbox.spec import Command, Limits, Spec, View
from stocked import Stocked

# Prints what it can get at. Moving .git would free the hooks.
PROBE = "cat note .env; test -w .git/hooks && echo hooks; mv .git x && mv x .git && echo moved"


@pytest.fixture
def bench(workspace):
    (workspace / ".git/hooks").mkdir(parents=True)
    (workspace / ".env").write_text("canary")
    (workspace / "note").write_text("old")
    top = str(workspace)
    hide = (Pattern(f"{top}/.env"), Pattern(f"{top}/later"), Pattern(top, ("**", "*.pem")))
    view = View(top, (top,), (top,), hide=hide, protect=(Pattern(f"{top}/.git/hooks"),))
    with closing(Engine()) as engine:
        made = Stocked(engine, Spec(view, Limits(memory_bytes=128 << 20)))
        made.waiting()
        yield made


def test_a_waiting_sandbox_is_used_once_and_sees_new_content(bench, workspace):
    waiting = bench.stock()
    (workspace / "note").write_text("new")
    files = "/tmp/left ~/left /dev/shm/left"
    line = f"{PROBE}; cat {files}; echo x | tee {files} >> ~/.config/git/ignore"
    runs = [bench.run(f"grep x ~/.config/git/ignore; {line}") for _ in range(12)]
    assert [output for output, _ in runs] == [b"new"] * 12
    assert runs[0][1] is waiting[0]
    assert len({init for _, init in runs}) == 12


LEAVE_TRACES = """
import ctypes, os, resource, socket
found = {
    "shm": len(open("/proc/sysvipc/shm").readlines()),
    "sent": open("/proc/net/dev").read().split("lo:")[1].split()[0],
    "pid": os.getpid(),
    "files": resource.getrlimit(resource.RLIMIT_NOFILE),
    "mode": os.stat("/tmp").st_mode,
    "terminal": os.ttyname(os.openpty()[1]),
}
print(found)
assert ctypes.CDLL(None).shmget(7, 4096, 0o3600) >= 0
socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", 9))
resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))
os.chmod("/tmp", 0o500)
"""


def test_a_guest_finds_no_trace_of_the_one_before(bench, workspace):
    (workspace / "traces.py").write_text(LEAVE_TRACES)
    bench.waiting()
    line = f"{PYTHON} traces.py"
    outputs = {bench.run(line)[0] for _ in range(8)}
    assert (len(outputs), bench.exit.exit_code) == (1, 0)
    # In one sandbox, the second does find them.
    first, second = bench.run(f"{line}; {line}")[0].splitlines(keepends=True)
    assert {first} == outputs != {second}


def test_every_namespace_of_a_waiting_sandbox_is_new(bench):
    kinds = ("user", "mnt", "pid", "net", "ipc", "uts")
    seen = []
    # Each is held open, or Linux would give its number to the next.
    with ExitStack() as held:
        for _ in range(6):
            with bench.engine.open(bench.spec) as sandbox:
                process = sandbox.spawn(Command(("sh", "-c", "echo; read line")))
                next(process.output())
                for kind in kinds:
                    fd = os.open(f"{sandbox._init.root}/proc/2/ns/{kind}", os.O_RDONLY)
                    held.callback(os.close, fd)
                    seen.append(os.fstat(fd).st_ino)
                process.close_stdin()
                process.wait()
    assert len(set(seen)) == 6 * len(kinds)


def test_nothing_is_left_running_or_charged_for_the_next_guest(bench):
    sleeper = Sleeper()
    bench.run(f"setsid {sleeper.shell} & sleep 0.05")
    assert sleeper.count() == 0
    # A child dies of it, and its parent ends well.
    hog = f"{PYTHON} -c \"b'x' * (300 << 20)\"; true"
    busy = "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done"
    bench.run(hog)
    bench.run(busy)
    spent = bench.exit.cpu_seconds
    for _ in range(8):
        bench.run("exit 3")
        assert (bench.exit.outcome, bench.exit.exit_code) == (Outcome.EXITED, 3)
        assert bench.exit.cpu_seconds < spent


def test_a_sandbox_that_was_killed_is_not_made_again(bench):
    with bench.engine.open(bench.spec) as sandbox:
        process = sandbox.spawn(Command(("sleep", "60"), timeout=0.05))
        assert process.wait().outcome is Outcome.TIMED_OUT
    assert all(bench.run("echo ok") != (b"ok\n", sandbox._init) for _ in range(6))
    assert bench.exit.exit_code == 0


@pytest.mark.parametrize(
    "change",
    [
        "echo canary > later",
        "mkdir -p deep/er; echo canary > deep/er/key.pem",
        "echo canary > saved; mv saved .env",
        "ln .env same; rm .env; mv same .env",
        "ln .env same; mv .env other; mv same .env; rm other",
        "mv .git/hooks old; mkdir .git/hooks",
        "mv .git/hooks h; rmdir .git; mkdir .git; mv h .git/hooks",
        "mv $PWD $PWD-before; cp -a $PWD-before $PWD; cd $PWD",
    ],
)
def test_a_change_a_moment_ago_is_not_missed(bench, workspace, change):
    waiting = bench.stock()
    subprocess.run(["sh", "-ec", f"{change}; printf new > note"], cwd=workspace, check=True)
    for _ in range(4):
        output, init = bench.run(f"{PROBE}; cat later deep/er/key.pem")
        assert (output, init in waiting) == (b"new", False)


def test_a_granted_folder_that_became_a_link_is_refused(mint, workspace):
    (workspace / "a/b").mkdir(parents=True)
    handle = mint().narrow(read=["a/b"])
    assert [handle.exec.run(argv=["ls", "a/b"]).exit_code for _ in range(6)] == [0] * 6
    (workspace / "a").rename(workspace / "c")
    (workspace / "a").symlink_to("c")
    with pytest.raises(oxios.InvalidRequest, match="symbolic link"):
        handle.exec.run(argv=["ls", "a/b"])


def test_a_token_revoked_a_moment_ago_gets_no_waiting_sandbox(kernel, workspace):
    child = kernel.narrow(ttl=600)
    assert [child.exec.run(argv=["true"]).exit_code for _ in range(6)] == [0] * 6
    kernel.tokens.revoke(token=child.token)
    with pytest.raises(oxios.TokenRevoked):
        child.exec.run(argv=["touch", "made"])
    assert not (workspace / "made").exists()
    assert kernel.exec.run(argv=["touch", "made"]).exit_code == 0


def test_the_stock_grows_with_demand_and_shrinks_after_it(bench):
    with ExitStack() as held:
        boxes = [held.enter_context(bench.engine.open(bench.spec)) for _ in range(8)]
        assert [box.spawn(Command(("true",))).wait().exit_code for box in boxes] == [0] * 8
    eventually(lambda: len(bench.stock()) >= 6)
    eventually(lambda: len(bench.stock()) == 2)


def test_so_does_the_number_of_bare_sandboxes(bench):
    with ExitStack() as held:
        for _ in range(5):
            held.enter_context(bench.engine.open(bench.spec, persistent=True))
        wanted = bench.pool._bare_wanted
    assert wanted > 1
    eventually(lambda: len(bench.pool._bare) == bench.pool._bare_wanted == 1)


def test_only_the_latest_stock_outlasts_disuse(bench, monkeypatch):
    monkeypatch.setattr(pool, "_KEEP_SECONDS", 0.1)
    older = bench.pool._stocks[next(reversed(bench.pool._stocks))]
    bench.spec = replace(bench.spec, limits=Limits(memory_bytes=64 << 20))
    bench.waiting()
    eventually(lambda: not older.inits)
    assert len(bench.stock()) >= 2


def test_other_limits_get_other_sandboxes(bench):
    waiting = bench.stock()
    bench.spec = replace(bench.spec, limits=Limits(memory_bytes=64 << 20))
    assert bench.run("true")[1] not in waiting
