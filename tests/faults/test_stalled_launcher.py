"""A launcher that is alive and does nothing."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import oxios
from harness import PATIENCE, Server, Sleeper, eventually
from oxios_sandbox import linux
from oxios_sandbox.engine import Engine
from oxios_sandbox.spec import Spec, View

SEIZE, INTERRUPT, DETACH = 0x4206, 0x4207, 17


@contextmanager
def debugged(pid):
    """Stopped in a way that no signal undoes."""
    for request in (SEIZE, INTERRUPT):
        linux.checked(linux.libc.ptrace(request, pid, None, None))
    os.waitpid(pid, 0)
    try:
        yield
    finally:
        linux.libc.ptrace(DETACH, pid, None, None)


def test_a_stopped_launcher_is_resumed_for_a_run_and_for_the_end(home, workspace):
    with Server(home) as server:
        kernel, [launcher] = server.mint(workspace=workspace), server.children()
        for _ in range(6):
            # With the sandboxes that are waiting.
            os.killpg(launcher, signal.SIGSTOP)
            result = kernel.narrow(processes=50 + _).exec.run(argv=["true"], timeout_seconds=20)
            assert result.exit_code == 0, result
        os.kill(launcher, signal.SIGSTOP)
    assert server.process.returncode == 0
    assert not os.path.exists(f"/proc/{launcher}")


def test_a_launcher_that_cannot_be_resumed_is_named_when_the_time_is_up(home, workspace):
    with Server(home) as server:
        kernel, [launcher] = server.mint(workspace=workspace), server.children()
        named = pytest.raises(oxios.OxiosError, match=f"process {launcher}, is held by a debugger")
        with debugged(launcher), named as raised:
            # The first may find a sandbox waiting.
            for count in range(50, 54):
                kernel.narrow(processes=count).exec.run(argv=["true"], timeout_seconds=0.3)
        assert f"kill -KILL {launcher}" in raised.value.remedy
        assert kernel.exec.run(argv=["true"]).exit_code == 0


def test_a_wait_for_the_launcher_ends_with_its_work():
    stopped = []

    def check():
        stopped.append(True)
        if len(stopped) > 1:
            raise InterruptedError

    with closing(Engine(warm=0)) as engine, ThreadPoolExecutor() as threads:
        with debugged(engine._pool(engine.host, "process").launcher._process.pid):
            opening = threads.submit(engine.open, Spec(View()), check=check)
            eventually(opening.done)
        assert isinstance(opening.exception(), InterruptedError)


def test_a_stalled_init_puts_off_no_timeout(kernel):
    """A guest can stall its init, by stopping the child that init is starting."""
    sleeper, box = Sleeper(), kernel.sandboxes.create().id
    timed = {"argv": sleeper.argv, "sandbox_id": box}
    assert kernel.exec.run(timeout_seconds=0.1, **timed).exit_code == 124
    started = kernel.processes.start(timeout_seconds=PATIENCE, **timed).id
    (pid,) = eventually(sleeper.pids)
    init = int(Path(f"/proc/{pid}/stat").read_text().split()[3])
    os.kill(init, signal.SIGSTOP)
    eventually(lambda: not sleeper.count())
    assert kernel.processes.wait(id=started).result.exit_code == 124
    with pytest.raises(oxios.Conflict, match="init did not answer"):
        kernel.exec.run(**timed)
