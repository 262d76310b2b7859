"""cgroup v2, under systemd and Docker."""

import json
import subprocess
import time
from pathlib import Path

import pytest

from harness import eventually
from hosts.places import SOURCE, container, documented_container, login, service, sh

OVERSTEP = ["python", str(SOURCE / "tests/hosts/overstep.py")]
ENFORCED = {
    "by": ["cgroup", "cgroup"],
    "memory": ["EXITED", "OUT_OF_MEMORY", "it went over its 64 MiB of memory"],
    "swap": "0",
    "forks": [True, False],
    "cpu": "OUT_OF_CPU",
}
SCOPE = ["systemd-run", "--user", "--scope", "--quiet"]
FILL = "import time; held = [b'x' * (1 << 20) for _ in range(700)]; time.sleep(2)"


def printed(*command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def fill(place, memory):
    run = ["oxios", "run", "--json", "--workspace", "/srv", "--memory", memory]
    result = printed(*place, *run, "--", "/usr/bin/python3", "-ISc", FILL)
    return result["outcome"], result["isolation"]["memory"], result["message"]


@pytest.fixture(scope="module")
def swap():
    sh("fallocate -l 1G /swap && chmod 600 /swap && mkswap -q /swap && swapon /swap")
    yield
    sh("swapoff /swap && rm /swap")


PLACES = {
    "a login shell": (login, False),
    "root's login shell": (lambda: login("root"), False),
    "a delegated scope": (lambda: [*login(), *SCOPE, "-pDelegate=yes", "-pMemoryMax=2G"], True),
    "a terminal's scope": (lambda: [*login(), *SCOPE], False),
    "a container with a writable cgroup": (lambda: container("--privileged"), True),
}


@pytest.mark.parametrize("place", PLACES)
def test_each_limit_is_enforced_by_a_cgroup(place, swap):
    words, moved = PLACES[place]
    assert printed(*words(), *OVERSTEP) == {**ENFORCED, "moved": moved}
    eventually(lambda: not list(Path("/sys/fs/cgroup").glob("**/oxios-[0-9]*")))


def test_the_unit_serves_once_started_and_enforces_also_after_a_crash(swap):
    sh(f"cp {SOURCE}/deploy/oxios.service /etc/systemd/system && systemctl start oxios")
    owner = "runuser -u oxios -- env OXIOS_HOME=/var/lib/oxios"
    try:
        # First, since `oxios status` takes about as long to start as the kernel does.
        assert Path("/var/lib/oxios/kernel.sock").is_socket()
        token = sh(f"{owner} oxios token mint --workspace /srv").strip()
        sh("systemctl kill --kill-whom=main --signal=KILL oxios")
        eventually(lambda: sh("systemctl show --value -p NRestarts oxios") == "1\n")
        sh("systemctl start oxios")
        report = printed(*owner.split(), f"OXIOS_TOKEN={token}", *OVERSTEP)
        assert report == {**ENFORCED, "moved": False}
    finally:
        sh("systemctl stop oxios")
    assert sh("systemctl show --value -p Result oxios") == "success\n"


def test_a_kernel_started_from_a_login_shell_outlives_it():
    line = "setsid oxios serve 2> ~/log > /dev/null & until grep -q serving ~/log; do sleep 1; done"
    subprocess.run([*login(), "sh", "-c", line], stdin=subprocess.DEVNULL, check=True)
    pid = int(sh("pgrep -u alice -f 'bin/oxios serve$'"))
    try:
        # The user's systemd would be stopped 10 s after the last session had emptied.
        time.sleep(12)
        token = sh("runuser -u alice -- oxios token mint --workspace /srv").strip()
        report = printed("runuser", "-u", "alice", "--", "env", f"OXIOS_TOKEN={token}", *OVERSTEP)
        assert report == {**ENFORCED, "moved": False}
    finally:
        sh(f"kill {pid}")


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        (lambda: service("plain", user="root"), "plain.service is not delegated"),
        (
            lambda: [
                *service("shared", "Delegate=yes"),
                "sh",
                "-c",
                'sleep 60 >&- 2>&- & "$@"',
                "-",
            ],
            "shares shared.service with process",
        ),
        (lambda: [*login(), *SCOPE, "--property=MemoryMax=1G"], "a new scope would escape"),
    ],
    ids=["not delegated", "shared", "limited"],
)
def test_a_cgroup_that_is_not_the_kernels_own_is_left_alone(place, cause):
    line = "oxios doctor --json"
    line += "; ! grep -q oxios-kernel /proc/self/cgroup"
    report = json.loads(subprocess.check_output([*place(), "sh", "-c", line]))
    assert cause in report["cgroup_shortfall"]
    assert "watched" in report["guards"]["memory"]


def test_the_watch_counts_swap(swap):
    outcome = fill(service("small", "MemoryMax=300M"), "350M")
    assert outcome == ("OUTCOME_OUT_OF_MEMORY", "watch", "it went over its 350 MiB of memory")
    assert fill(service("small", "MemoryMax=300M"), "1G")[0] == "OUTCOME_EXITED"


@pytest.mark.parametrize(
    ("place", "means", "whose"),
    [
        (lambda: service("small", "MemoryMax=300M", "Delegate=yes"), "cgroup", "small.service"),
        (lambda: service("small", "MemoryMax=300M", "MemorySwapMax=0"), "watch", "small.service"),
        (
            lambda: documented_container("--memory=300m", "--memory-swap=300m"),
            *("watch", "the kernel's container"),
        ),
    ],
    ids=["delegated", "watched", "in a container"],
)
def test_a_kill_by_an_outer_limit_says_whose_it_was(swap, place, means, whose):
    outcome, by, message = fill(place(), "350M")
    assert (outcome, by) == ("OUTCOME_OUT_OF_MEMORY", means)
    assert f"{whose} ran out of its 300 MiB" in message


@pytest.mark.parametrize("place", [login, documented_container, container])
def test_the_jvm_and_node_size_their_heaps_by_the_limit(place):
    java = "java -XX:+PrintFlagsFinal -version | awk '$2 == \"MaxHeapSize\" {print $4}'"
    line = f"{java}; node -p 'v8.getHeapStatistics().heap_size_limit'"
    run = ["oxios", "run", "--workspace", "/srv", "--memory", "400M", "--shell", line]
    done = subprocess.run([*place(), *run], capture_output=True, text=True)
    sizes = [int(size) >> 20 for size in done.stdout.split()]
    assert [90 < size < 400 for size in sizes] == [True, True], done
    assert ("Picked up" in done.stderr) == (place is not login)
