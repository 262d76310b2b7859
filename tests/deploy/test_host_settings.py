"""What can be checked of the unit, the seccomp profile and doctor's advice without a machine."""

import json
import socket
from pathlib import Path

import pytest

from harness import Server
from oxios_sandbox import seccomp, userns

ROOT = Path(__file__).parents[2]


def test_the_seccomp_profile_allows_the_calls_that_a_sandbox_does_and_no_others():
    profile = json.loads((ROOT / "deploy/seccomp.json").read_text())
    assert profile["defaultAction"] == "SCMP_ACT_ERRNO"
    rules = [rule for rule in profile["syscalls"] if rule["action"] != "SCMP_ACT_ERRNO"]
    allowed = {name for rule in rules for name in rule["names"]}
    assert allowed == {*f"{seccomp._ORDINARY} {seccomp._IPC} {seccomp._SET_UP} openat2".split()}


def test_the_manual_gives_the_flags_that_doctor_does():
    manual = (ROOT / "docs/containers.md").read_text().replace("\\\n", "")
    assert userns.DOCKER_FLAGS in " ".join(manual.split())


def test_systemd_is_told_once_the_kernel_serves(home):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{home}")
        systemd.settimeout(20)
        with Server(home, env={"NOTIFY_SOCKET": f"@{home}"}):
            assert systemd.recv(100) == b"READY=1"


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"proc/sys/kernel/unprivileged_userns_clone": "0"}, "unprivileged_userns_clone=1"),
        ({"proc/sys/user/max_user_namespaces": "0"}, "user.max_user_namespaces is 0"),
        ({"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1"}, "AppArmor profile"),
        ({".dockerenv": "", "proc/self/status": "Seccomp:\t2"}, userns.DOCKER_FLAGS),
        ({"proc/self/status": "Seccomp:\t2"}, "RestrictNamespaces"),
        ({"proc/self/mountinfo": "9 8 0:5 /sys /proc/sys ro - proc proc rw"}, "uncover /proc"),
        ({".dockerenv": ""}, "an outer sandbox"),
    ],
)
def test_only_the_obstacle_that_is_there_is_named(tmp_path, files, named):
    sound = {
        "proc/sys/kernel/unprivileged_userns_clone": "1",
        "proc/sys/user/max_user_namespaces": "15000",
        "proc/self/status": "Seccomp:\t0",
        "proc/self/mountinfo": "7 6 0:4 / /proc/sys/fs/binfmt_misc rw - autofs systemd-1 rw",
    }
    for name, text in {**sound, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    [remedy] = userns.remedies(str(tmp_path))
    assert named in remedy
