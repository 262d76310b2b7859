"""Where something cannot be enforced, oxios names what to change, and that change works."""

import json
import subprocess

import pytest

from hosts.places import container, documented_container, login, service, sh
from oxios_sandbox.userns import DOCKER_FLAGS


def remedies(place):
    report = json.loads(subprocess.check_output([*place, "oxios", "doctor", "--json"]))
    assert report["tier"] == "landlock"
    return report["remedies"]


@pytest.mark.parametrize("name", ["kernel.unprivileged_userns_clone", "user.max_net_namespaces"])
def test_doctor_names_the_setting_that_is_wrong_and_no_other(name):
    before = sh(f"sysctl -n {name}").strip()
    sh(f"sysctl {name}=0")
    try:
        [remedy] = remedies(login())
    finally:
        sh(f"sysctl {name}={before}")
    assert remedy.startswith(f"{name} is 0")


def test_doctor_names_a_units_hardening():
    [remedy] = remedies(service("hardened", "RestrictNamespaces=yes"))
    assert "RestrictNamespaces" in remedy


def test_doctor_gives_a_default_container_the_documented_flags():
    [remedy] = remedies(container())
    assert DOCKER_FLAGS in remedy


def test_staging_in_a_container_asks_for_a_volume_and_works_on_one():
    def dry_run(*flags):
        command = [*documented_container(*flags), "oxios", "run", "--dry-run", "touch", "new"]
        return subprocess.run(command, capture_output=True, text=True)

    refused = dry_run()
    assert (refused.returncode, "-v oxios:/var/lib/oxios" in refused.stderr) == (125, True), refused
    staged = dry_run("--volume=oxios:/var/lib/oxios")
    assert (staged.returncode, "new" in staged.stdout + staged.stderr) == (0, True), staged


def test_the_seccomp_profile_refuses_what_oxios_does_not_need():
    # keyctl, io_uring_setup and bpf, with arguments that Linux itself would call invalid.
    code = """
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
for number in (250, 425, 321):
    libc.syscall(number, -1, 0, 0, 0, 0)
    print(ctypes.get_errno() in (1, 38))
"""

    def refused(place):
        return subprocess.check_output([*place, "python", "-ISc", code], text=True).split()

    assert refused(documented_container()) == ["True"] * 3
    assert refused(container("--security-opt=seccomp=unconfined")) == ["False"] * 3
