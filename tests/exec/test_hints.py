"""A failed command names the flag that would help, and no flag that would not."""

import os
import uuid

import pytest

from harness import PYTHON, cli
from oxios._shared.terms import restriction
from oxios_policies.grant import first
from oxios_policies.patterns import Pattern
from oxios_server.runtime.hints import Setting, hints

# As these tools print them.
SAID = {
    "WARNING: Retrying (Retry(total=0)) after connection broken by 'NewConnectionError('<x>: Failed"
    " to establish a new connection: [Errno -2] Name or service not known')': /simple/a/": "HOST",
    "npm error network request to https://a.test/b failed, reason: getaddrinfo ENOTFOUND a.test": (
        "a.test"
    ),
    "  [6] Could not resolve hostname (Could not resolve host: a.test)": "a.test",
    'go: Get "https://a.test/b/@v/list": dial tcp: address a.test: no suitable address found': (
        "a.test"
    ),
    "wget: unable to resolve host address ‘a.test’": "a.test",
    "fatal: unable to access 'https://u:p@a.test:8443/x/': Could not resolve host: a.test": (
        "a.test:8443"
    ),
    "ssh: Could not resolve hostname a.test: Name or service not known": "a.test:22",
    "\x1b[1;31mERROR\x1b[m] Unknown host a.test: Name or service not known -> [Help 1]": "a.test",
    "Caused by: java.net.UnknownHostException: a.test": "a.test",
    "  Temporary failure resolving 'a.test'": "a.test",
    "dial tcp 192.0.2.1:5432: connect: network is unreachable": "192.0.2.1:5432",
    "curl: (7) Failed to connect to localhost port 8000 after 0 ms: Couldn't connect to server": (
        "localhost:8000"
    ),
}


def guessed(line, setting=(), **terms):
    grant = first(restriction({"workspace": "/w", "read": ["."], **terms}, now=0))
    return hints(line.encode(), Setting(grant, "/w", **dict(setting)))


def flags(result):
    return [hint.flag for hint in result.hints]


@pytest.mark.parametrize(("line", "host"), SAID.items(), ids=range(len(SAID)))
def test_a_tool_with_no_network_names_the_flag_unless_that_would_not_help(line, host):
    assert [hint.flag for hint in guessed(line)] == [f"--net {host}"]
    assert guessed(line, net=[host.replace("HOST", "a.test")]) == []
    assert [hint.flag for hint in guessed(line, {"offline": "no sockets"})] == [""]


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("cat: /srv/a: No such file or directory", "--read /srv/a"),
        ("touch: cannot touch '/w/a': Read-only file system", "--write /w"),
        ("cat: /w/keys/a: No such file or directory", "--unmask /w/keys"),
        ("mv: cannot move '/w/a': No such file or directory", None),
        ("cat: /w/keys: No such file or directory", None),
        ("touch: cannot touch '/dev/a': Read-only file system", None),
        ("sh: 1: cannot create /proc/sys/a: Read-only file system", None),
        ("touch: cannot touch '/usr/absent/a': No such file or directory", None),
        ("cat: /srv/home/keys.json: No such file or directory", ""),
        ("cat: /oxios/home/.netrc: No such file or directory", ""),
        ("dd: error writing '/w/a': No space left on device", ""),
        ("dd: error writing '/tmp/a': No space left on device", "--scratch 4G"),
    ],
)
def test_a_path_gets_a_flag_only_where_granting_it_could_help(line, flag):
    found = guessed(line, {"hidden": (Pattern("/srv/home"),)}, hide=["./keys"])
    assert [hint.flag for hint in found] == ([] if flag is None else [flag])


def test_tmp_is_said_to_be_private(kernel):
    path = f"/tmp/{uuid.uuid4().hex}"
    assert kernel.exec.run(argv=["touch", path]).exit_code == 0
    (hint,) = kernel.exec.run(argv=["cat", path]).hints
    assert ("/tmp is private" in hint.message, hint.flag) == (True, "")


def test_a_complaint_about_the_network_counts_on_stdout_only_after_a_failure(kernel):
    line = "echo Unknown host a.test; exit "
    assert [flags(kernel.exec.run(shell=line + code)) for code in "01"] == [[], ["--net a.test"]]


@pytest.mark.parametrize(
    ("terms", "line", "flag"),
    [
        ({"timeout": 0.1}, "sleep 30", "--timeout 1"),
        ({"cpu": 0.05}, "while :; do :; done", "--cpu 1"),
        ({"max_cpu": 0.05}, "while :; do :; done", "--max-cpu TIME"),
        (
            {"memory": "32M"},
            f"{PYTHON} -c 'a = b\"a\" * 2**27; input()' </dev/zero",
            "--memory 64M",
        ),
        ({"scratch": "1M"}, "dd if=/dev/zero of=/tmp/a bs=1M count=2", "--scratch 2M"),
        ({"processes": 2}, "exec sh -c 'sleep 5 & sleep 5 & sleep 5 & wait'", "--processes 4"),
    ],
)
def test_each_limit_names_its_flag(mint, terms, line, flag):
    assert flags(mint(**terms).exec.run(shell=line)) == [flag]


def test_a_forbidden_system_call_is_explained_under_a_shell_too(kernel):
    for line in ("kill -SYS $$", "sh -c 'kill -SYS $$'; exit"):
        result = kernel.exec.run(shell=line)
        assert (result.exit_code, "32-bit" in result.hints[-1].message) == (159, True)


def test_the_command_drops_what_would_fail_outside_too_and_finds_what_would_not(
    home, workspace, tmp_path
):
    (tmp_path / "there").touch()
    line = f"cat {tmp_path}/there {tmp_path}/absent; no-such-program"
    said = cli("run", "--shell", line, home=home, cwd=workspace).stderr
    assert (said.count("hint:"), said.endswith(f"add --read {tmp_path}/there\n")) == (1, True)


def test_a_program_that_the_users_shell_finds_names_what_to_grant(
    server, mint, workspace, tmp_path
):
    for folder in (tmp_path / "tools", workspace / "bin"):
        folder.mkdir()
        (folder / f"in-{folder.name}").write_text("#!/bin/sh\necho ran\n")
        (folder / f"in-{folder.name}").chmod(0o755)
    env = {"PATH": f"{tmp_path}/tools:{workspace}/bin:{os.environ['PATH']}"}

    def run(*words, **terms):
        ran = server.cli("run", *words, token=mint(**terms).token, cwd=workspace, env=env)
        return ran.stdout + ran.stderr

    for words in (["in-tools"], ["bash", "-c", "in-tools"], ["env", "in-tools"]):
        assert f"add --toolchain {tmp_path}/tools to a new token" in run(*words)
    assert run("sh", "-c", "in-tools", toolchains=[tmp_path / "tools"]) == "ran\n"
    assert run("sh", "-c", "in-bin").endswith("add --env PATH\n")
    assert run("--env", "PATH", "sh", "-c", "in-bin") == "ran\n"


@pytest.mark.parametrize(
    "line",
    ["cat <(echo a)", "grep -sq a <(echo a)", "sh -c 'echo a >&3' 3>file", "tee /dev/fd/3 3>file"],
)
def test_a_descriptor_from_outside_is_explained_and_works_inside(server, kernel, workspace, line):
    outer = ["bash", "-c", f'"$@" {line}', "-"]
    ran = server.cli("run", "--", token=kernel.token, cwd=workspace, wrapper=outer)
    assert (bool(ran.returncode), ran.stderr.count("only stdin, stdout and stderr")) == (True, 1)
    assert kernel.exec.run(argv=["bash", "-c", line]).exit_code == 0
