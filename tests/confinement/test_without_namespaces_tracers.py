"""A dead process cannot be reaped while its tracer lives. That must not keep the tracer alive."""

import os
import signal
from contextlib import suppress

import pytest

from harness import PYTHON, Sleeper, eventually
from no_namespaces import serving

# Each process is in a session of its own and traces its parent. The first prints their numbers.
CHAIN = """import ctypes, os, sys
libc, (heard, tell) = ctypes.CDLL(None), os.pipe()
if os.fork():
    os.close(tell); print(os.getppid(), open(heard).read(), flush=True); input(); exit()
for depth in range(5):
    os.setsid(); libc.prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
    assert not depth or libc.ptrace(0x4206, os.getppid(), 0, 0) == 0
    os.write(tell, b'%d ' % os.getpid())
    if depth == 4 or os.fork():
        os.execvp(sys.argv[1], sys.argv[1:])"""


@pytest.fixture
def chain(workspace):
    """A token, its command, the number of that command's init, and what the command left."""
    sleeper = Sleeper()
    with serving(99) as server:
        handle = server.mint(workspace=workspace)
        id = handle.processes.start(argv=[PYTHON, "-c", CHAIN, *sleeper.argv]).id
        eventually(lambda: handle.processes.read(id=id).stdout.endswith(b"\n"))
        init, *pids = map(int, handle.processes.read(id=id).stdout.split())
        held = list(map(os.pidfd_open, pids))
        try:
            eventually(lambda: sleeper.count() == 5)
            yield handle, id, init, sleeper
        finally:
            for pidfd in held:
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(pidfd, signal.SIGKILL)
                os.close(pidfd)


def test_tracers_end_with_their_command(chain):
    handle, id, _, sleeper = chain
    handle.processes.write(id=id, stdin=b"\n")
    eventually(lambda: sleeper.count() == 0)


def test_tracers_end_with_their_token(chain):
    handle, _, _, sleeper = chain
    handle.tokens.revoke(token=handle.token)
    assert sleeper.count() == 0


def test_tracers_end_when_their_init_is_killed(chain):
    *_, init, sleeper = chain
    os.kill(init, signal.SIGKILL)
    eventually(lambda: sleeper.count() == 0)
