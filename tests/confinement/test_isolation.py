"""What a guest can reach besides files. Controls run the same probe on the host, or on itself."""

import errno
import os
import subprocess
import tempfile

import pytest

from harness import PYTHON, Server, Sleeper, python
from mocks.web import WebMock
from oxios_sandbox import linux

pytestmark = pytest.mark.usefixtures("either_way")

SYSCALL = """
import ctypes, os, socket, resource
libc = ctypes.CDLL(None, use_errno=True)
def call(number, *arguments):
    if libc.syscall(number, *map(ctypes.c_long, arguments)) < 0:
        raise OSError(ctypes.get_errno(), "")
try:
    {}
    print(0)
except OSError as error:
    print(error.errno)
"""


def outcome(handle, statement):
    return int(python(handle, SYSCALL.format(statement)).stdout)


def on_host(statement):
    return int(subprocess.check_output([PYTHON, "-c", SYSCALL.format(statement)]))


def test_every_namespace_is_its_own(kernel):
    links = [f"/proc/self/ns/{name}" for name in ("user", "mnt", "pid", "net", "ipc", "uts")]
    inside = kernel.exec.run(argv=["readlink", *links]).stdout.decode().split()
    assert len(inside) == 6
    assert not set(inside) & set(map(os.readlink, links))


def test_a_guest_starts_with_no_privilege_three_descriptors_and_default_signals(kernel):
    text = kernel.exec.run(argv=["cat", "/proc/self/status"]).stdout.decode()
    status = dict(line.split(":\t", 1) for line in text.splitlines())
    assert {
        int(status[name], 16) for name in ("CapEff", "CapPrm", "CapAmb", "SigBlk", "SigIgn")
    } == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert kernel.exec.run(shell="ls /proc/$$/fd; true").stdout == b"0\n1\n2\n"


def test_the_kernels_environment_stays_with_the_kernel(home, workspace):
    with Server(home, env={"KERNEL_ONLY": "canary"}) as server:
        handle = server.mint(workspace=workspace)
        result = handle.exec.run(shell="env; cat /proc/*/environ", env={"ASKED": "given"})
    assert b"canary" not in result.stdout
    assert b"ASKED=given" in result.stdout


def test_a_callers_variables_reach_only_the_confined_guest(kernel, workspace, tmp_path):
    source = f'#include <stdio.h>\n__attribute__((constructor)) void f() {{ fopen("{tmp_path}/out", "w"); fopen("in", "w"); }}'  # noqa: E501
    assert (
        kernel.exec.run(shell="cc -shared -fPIC -o p.so -xc -", stdin=source.encode()).exit_code
        == 0
    )
    kernel.exec.run(argv=["true"], env={"LD_PRELOAD": f"{workspace}/p.so"})
    assert ((workspace / "in").exists(), (tmp_path / "out").exists()) == (True, False)


def test_the_hosts_processes_are_out_of_sight_and_reach(kernel):
    with subprocess.Popen(Sleeper().argv) as victim:
        try:
            assert kernel.exec.run(shell="echo /proc/[0-9]*").stdout == b"/proc/1 /proc/2\n"
            assert outcome(kernel, f"os.kill({victim.pid}, 0)") == errno.ESRCH
            assert on_host(f"os.kill({victim.pid}, 0)") == 0
        finally:
            victim.kill()


@pytest.mark.parametrize(
    "statement",
    [
        "resource.prlimit(PID, resource.RLIMIT_NOFILE, (50, 50))",
        "os.setpriority(os.PRIO_PROCESS, PID, 19)",
        "os.sched_setscheduler(PID, os.SCHED_IDLE, os.sched_param(0))",
        "os.sched_setaffinity(PID, os.sched_getaffinity(0))",
        "open(f'/proc/{PID}/mem', 'rb')",
        "os.readlink(f'/proc/{PID}/fd/0')",
    ],
)
def test_a_guest_cannot_meddle_with_its_init(kernel, statement):
    assert outcome(kernel, f"PID = 1; {statement}") in (errno.EPERM, errno.EACCES)
    assert outcome(kernel, f"PID = os.getpid(); {statement}") == 0


def test_the_filter_alone_keeps_a_guest_out_of_its_inits_memory(kernel):
    # With nothing to copy, Linux would say 0 before asking whether the target is dumpable.
    write = f"call({311 if linux.MACHINE == 'x86_64' else 271}, PID, 0, 0, 0, 0, 0)"
    assert outcome(kernel, f"PID = 1; {write}") == errno.EPERM
    assert outcome(kernel, f"PID = os.getpid(); {write}") == 0


def test_init_survives_every_signal(kernel):
    result = kernel.exec.run(shell="for n in $(seq 64); do kill -$n 1; done; sleep 0.1; echo alive")
    assert (result.stdout, result.exit_code) == (b"alive\n", 0)


@pytest.mark.parametrize(
    ("statement", "refusal"),
    [
        ("call(272 if X86 else 97, 0x10000000)", errno.EPERM),
        ("call(250 if X86 else 219, 0, -2, 1)", errno.ENOSYS),
        ("call(435, 0, 0)", errno.ENOSYS),
        ("call(425, 0, 0)", errno.ENOSYS),
        ("socket.socket(socket.AF_PACKET, socket.SOCK_RAW)", errno.EAFNOSUPPORT),
        (
            "import tempfile; os.fchmod((f := tempfile.TemporaryFile()).fileno(), 0o4755)",
            errno.EPERM,
        ),
    ],
    ids=["user namespace", "keyring", "clone3", "io_uring", "packet socket", "setuid file"],
)
def test_dangerous_system_calls_are_filtered(kernel, statement, refusal):
    statement = f"X86 = {linux.MACHINE == 'x86_64'}; {statement}"
    assert outcome(kernel, statement) == refusal
    assert on_host(statement) != refusal


def test_landlock_holds_where_a_read_only_mount_does_not(mint):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.mkfifo(f"{folder}/pipe")
        statement = f"os.open('{folder}/pipe', os.O_RDWR)"
        assert outcome(mint(read=[folder]), statement) == errno.EACCES
        assert outcome(mint(write=[folder]), statement) == 0


def test_the_hosts_settings_and_devices_are_not_writable(kernel):
    probe = "import os; print(*(os.access(p, os.W_OK) for p in {!r}))"
    paths = ["/proc/sys/kernel/core_pattern", "/usr/bin", "/etc", "/", "/dev/null"]
    assert python(kernel, probe.format(paths)).stdout == b"False False False False True\n"
    assert outcome(kernel, "os.chmod('/dev/null', os.stat('/dev/null').st_mode)") == errno.EROFS


def test_there_is_no_network_but_the_sandboxs_own_loopback(kernel, mint):
    assert python(kernel, "import socket; print(socket.if_nameindex()[0][1])").stdout == b"lo\n"
    with WebMock() as mock:
        assert kernel.exec.run(argv=["curl", "-s", mock.url()]).exit_code == 7
        assert mock.connections == 0
        assert (
            mint(net=[f"127.0.0.1:{mock.port}"])
            .exec.run(argv=["curl", "-sf", mock.url()])
            .exit_code
            == 0
        )
