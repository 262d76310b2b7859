"""Every guest here is bounded, so a limit that fails does no harm."""

import sys
import tempfile
from pathlib import Path

import pytest

from harness import Server, eventually, python
from oxios import Outcome
from oxios_sandbox import cgroup

pytestmark = pytest.mark.usefixtures("either_way")

WITHOUT_CGROUPS = [
    *(sys.executable, "-c"),
    "from oxios_sandbox import placement as p; p.find = p.Placement; import oxios_server.__main__",
]
FORK = """
import os, time
made = 0
try:
    while made < 60:
        if not os.fork():
            time.sleep(5); os._exit(0)
        made += 1
except BlockingIOError:
    pass
time.sleep(0.5); print(made)
"""


@pytest.fixture(scope="module", params=["as the host allows", "without cgroups"])
def host(request, server):
    if request.param == "as the host allows":
        yield server
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(f"{folder}/home", command=WITHOUT_CGROUPS) as bare,
    ):
        yield bare


@pytest.fixture
def limited(host, workspace):
    return lambda **terms: host.mint(workspace=workspace, **terms)


def test_memory_means_use_and_not_address_space(limited):
    reserve = "import mmap; mmap.mmap(-1, 8 << 30, flags=mmap.MAP_PRIVATE | 0x4000)"
    touch = "import time; block = b'x' * (600 << 20); time.sleep(1)"
    assert python(limited(memory="256M"), reserve).exit_code == 0
    result = python(limited(memory="256M"), touch)
    assert (result.outcome, result.exit_code) == (Outcome.OUTCOME_OUT_OF_MEMORY, 137)
    assert python(limited(memory="1G"), touch).usage.peak_memory_bytes > 600 << 20


@pytest.mark.parametrize(
    "code",
    [
        "os.fork(); os.fork(); block = b'x' * (50 << 20)",
        "file = open('/tmp/f', 'wb'); [file.write(bytes(1 << 20)) for _ in range(200)]",
        "fd = os.memfd_create('m'); [os.write(fd, bytes(1 << 20)) for _ in range(200)]",
    ],
    ids=["spread over processes", "in scratch files", "in a memfd"],
)
def test_memory_is_counted_wherever_it_is_held(limited, code):
    result = python(limited(memory="128M"), f"import os, time; {code}; time.sleep(5)")
    assert result.outcome == Outcome.OUTCOME_OUT_OF_MEMORY


def test_pages_that_forks_share_count_once(limited):
    code = "import os, time; block = b'x' * (60 << 20); os.fork(); os.fork(); time.sleep(0.3)"
    assert python(limited(memory="128M"), code).exit_code == 0


def test_processes_are_capped(limited):
    result = python(limited(processes=20), FORK)
    if result.isolation.processes == "watch":
        assert result.outcome == Outcome.OUTCOME_OVER_LIMIT
    else:
        assert result.stdout == b"19\n"
    assert python(limited(processes=100), FORK).stdout == b"60\n"


def test_cpu_time_is_summed_over_the_tree(limited):
    many_short = "for n in $(seq 200); do (for ((i = 0; i < 20000; i++)); do :; done); done"
    assert limited(cpu=0.3).exec.run(shell=many_short).outcome == Outcome.OUTCOME_OUT_OF_CPU
    assert limited(cpu=0.3).exec.run(argv=["sleep", "0.5"]).exit_code == 0


def test_scratch_space_is_one_capped_pool(limited):
    line = "set -e; for file in /tmp/a ~/b /dev/shm/c; do head -c 3M /dev/zero > $file; done"
    assert b"No space left" in limited(scratch="8M").exec.run(shell=line).stderr
    assert limited(scratch="16M").exec.run(shell=line).exit_code == 0


def test_a_kernel_leaves_no_cgroup_behind(home, workspace):
    def groups(pid):
        return [path for parent in parents for path in Path(parent).glob(f"oxios-*-{pid}-*")]

    with Server(home) as server:
        result = server.mint(workspace=workspace).exec.run(argv=["true"])
        [launcher] = server.children()
        parents = cgroup.folders(cgroup.own(launcher))
        if result.isolation.memory == "cgroup":
            eventually(lambda: groups(server.process.pid))
    assert not groups(server.process.pid)


def test_our_own_cgroup_is_found_wherever_its_tree_is_mounted():
    listing = "4:memory:/docker/abc/inner\n2:cpu,cpuacct:/elsewhere\n0::/user.slice\n"
    mounts = (
        "1 0 0:1 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
        "2 0 0:2 /docker/abc /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
        "3 0 0:3 / /sys/fs/cgroup/unified rw shared:4 - cgroup2 cgroup2 rw\n"
    )
    expected = {"memory": "/sys/fs/cgroup/memory/inner", "": "/sys/fs/cgroup/unified/user.slice"}
    assert cgroup.own_folders(listing, mounts) == expected
