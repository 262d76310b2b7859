"""A Wasm worker that was forked ahead of its job serves one guest, as a new one would."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from guests import SLEEP, SPIN, wat
from harness import eventually
from oxios_sandbox import linux, wasm
from oxios_sandbox.artifacts import Cache
from oxios_sandbox.engine import Engine
from oxios_sandbox.process import Outcome
from oxios_sandbox.spec import Command, Limits, Spec, View
from oxios_sandbox.wire import readable

SPEC = Spec(View(), Limits(memory_bytes=128 << 20))
WASI = '(import "wasi_snapshot_preview1"'
# Counts its runs in its memory, and writes the count and 16 random bytes.
COUNT = f"""
{WASI} "random_get" (func $random (param i32 i32) (result i32)))
{WASI} "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
(memory (export "memory") 1)
(data (i32.const 0) "\\20\\00\\00\\00\\11")
(func (export "_start")
  (i32.store8 (i32.const 32) (i32.add (i32.load8_u (i32.const 32)) (i32.const 1)))
  (drop (call $random (i32.const 33) (i32.const 16)))
  (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16))))
"""
EXIT = f'{WASI} "proc_exit" (func (param i32))) (memory (export "memory") 1)'
EXIT += '(func (export "_start") i32.const %d call 0)'


class Bench:
    def __init__(self, engine, folder):
        self.engine, self.folder, self.cache = engine, folder, Cache(folder / "cache")

    def open(self):
        return self.engine.open(SPEC, engine="wasm")

    def preforked(self):
        """An open sandbox that has a worker, and has had no command."""

        def attempt():
            with ExitStack() as held:
                sandbox = held.enter_context(self.open())
                if worker(sandbox).exists():
                    held.pop_all()
                    return sandbox
            return None

        return eventually(attempt)

    def start(self, sandbox, body, **more):
        command = Command(("guest.wasm",), **{"timeout": 60, **more})
        compiler = wasm.Compiler(
            self.cache, Command(command.argv, fuel=command.fuel), self.open, str
        )
        with open(self.folder / wat(self.folder / "guest.wasm", body), "rb") as source:
            artifact = compiler.compiled(source, immutable=False)
        with artifact.file:
            return wasm.spawn(sandbox, command, artifact, 64 << 20, wasm.GuestOptions())


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with closing(Engine()) as engine:
        yield Bench(engine, tmp_path_factory.mktemp("prefork"))


def worker(sandbox):
    return Path(f"{sandbox._init.root}/proc/2")


def output(process):
    return b"".join(data for _, data in process.output())


def test_each_guest_gets_a_new_worker_instance_and_randomness(bench):
    outputs, inits = [], set()
    for _ in range(6):
        with bench.preforked() as sandbox:
            inits.add(sandbox._init)
            pidfd = os.dup(sandbox._init.handles[0])
            outputs.append(output(bench.start(sandbox, COUNT)))
        assert readable(pidfd, 20)
        os.close(pidfd)
    assert {(len(each), each[0]) for each in outputs} == {(17, 1)}
    assert len(set(outputs)) == len(inits) == 6


@pytest.mark.parametrize(
    ("body", "more", "outcome", "code"),
    [
        ('(func (export "_start"))', {}, Outcome.EXITED, 0),
        (EXIT % 1, {}, Outcome.EXITED, 1),
        (EXIT % 125, {}, Outcome.EXITED, 125),
        (EXIT % 7, {"terminal": (24, 80)}, Outcome.EXITED, 7),
        ('(func (export "_start") unreachable)', {}, Outcome.TRAPPED, None),
        ('(func (export "_start") call 0)', {}, Outcome.TRAPPED, None),
        ('(memory 2000) (func (export "_start"))', {}, Outcome.OUT_OF_MEMORY, None),
        ("(func)", {}, Outcome.NOT_STARTED, None),
        (EXIT % 0, {"cwd": "/absent"}, Outcome.NOT_STARTED, 125),
        (SPIN, {"fuel": 10**6}, Outcome.OUT_OF_FUEL, None),
        (SPIN, {"timeout": 0.1}, Outcome.TIMED_OUT, None),
        (SLEEP, {"timeout": 0.1}, Outcome.TIMED_OUT, None),
    ],
    ids=lambda value: "guest" if isinstance(value, str) else None,
)
def test_how_a_guest_ended_is_reported(bench, body, more, outcome, code):
    with bench.preforked() as sandbox:
        ended = bench.start(sandbox, body, **more).wait()
    assert ended.outcome is outcome
    assert ended.exit_code == (outcome.exit_code if code is None else code)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_reaches_the_guest(bench, number):
    with bench.preforked() as sandbox:
        process = bench.start(sandbox, SLEEP)
        process.signal(number)
        ended = process.wait()
    assert (ended.outcome, ended.signal) == (Outcome.SIGNALLED, number)


def test_a_worker_that_died_before_its_job_is_passed_over(bench):
    bench.preforked().close()
    pool = bench.engine._pools["wasm"]
    (stock,) = pool._stocks.values()
    # The pool's thread checks a waiting sandbox too.
    pool._tasks.put((done := threading.Event()).set)
    assert done.wait(60)
    init = stock.inits[0]
    init.await_sealed()
    found = os.open(f"{init.root}/proc/2", os.O_RDONLY)
    linux.pidfd_send_signal(found, signal.SIGKILL)
    os.close(found)
    assert readable(init.handles[0], 20)
    with bench.open() as sandbox:
        assert sandbox._init is not init
        assert bench.start(sandbox, EXIT % 9).wait().exit_code == 9


def test_the_worker_has_no_privileges_and_one_filter_more_than_its_init(bench):
    with bench.preforked() as sandbox:
        init, its = (
            dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
            for folder in (worker(sandbox).with_name("1"), worker(sandbox))
        )
    assert int(its["Seccomp_filters"]) == int(init["Seccomp_filters"]) + 1
    assert (int(its["CapPrm"], 16), int(its["NoNewPrivs"])) == (0, 1)


WAYS_TO_RUN_AGAIN = """
import errno, fcntl, os, signal, sys, threading
import pyseccomp
from oxios_sandbox import linux, seccomp
from oxios_sandbox.inside import privileges
if sys.argv[1:]:
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    privileges.load_filter(bytes.fromhex(seccomp.single_process()))
def attempt(name, action):
    try:
        action()
    except OSError as error:
        if error.errno == errno.EPERM:
            print(name, flush=True)
attempt("fork", lambda: os.wait() if os.fork() else os._exit(0))
attempt("F_SETSIG", lambda: fcntl.fcntl(os.pipe()[0], fcntl.F_SETSIG, signal.SIGCONT))
for name in ("execve", "timer_create", "mq_notify", "io_setup"):
    # With no arguments to speak of, each fails in another way where it is allowed.
    number = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)
    attempt(name, lambda: linux.checked(linux.libc.syscall(number, 0, 0, 0, 0, 0)))
threading.Thread(target=print, args=["thread"]).start()
"""


def test_the_filter_allows_threads_and_nothing_that_outlasts_a_stop():
    def said(*flags):
        argv = [sys.executable, "-c", WAYS_TO_RUN_AGAIN, *flags]
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split()

    refused = ["fork", "F_SETSIG", "execve", "timer_create", "mq_notify", "io_setup"]
    assert (said(), said("filtered")) == (["thread"], [*refused, "thread"])
