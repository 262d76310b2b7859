"""The Landlock tier, on a real host with user namespaces switched off."""

import errno
import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import oxios
from guests import third_party
from harness import PYTHON, Server, Sleeper, cli, eventually, python
from mocks.web import WebMock
from no_namespaces import NO_USERNS, failure, serving, with_abi
from oxios import Outcome
from serving import free_port


@pytest.fixture(scope="module", params=[99, 4, 1], ids=["this ABI", "ABI 4", "ABI 1"])
def host(request):
    with serving(request.param) as server:
        yield server


@pytest.fixture
def grant(host, workspace):
    return lambda policy="worker", **terms: host.mint(policy, workspace=workspace, **terms)


def test_ordinary_work_runs_and_the_result_names_the_tier(grant):
    line = "echo 'int main(){}' > m.c; cc m.c; ./a.out; cp -p m.c ~/n"
    line += "; echo true > s; chmod +x s; ./s; mktemp"
    result = grant().exec.run(shell=f"set -e; {line}")
    assert (result.exit_code, result.isolation.tier) == (0, "landlock"), result.stderr
    assert python(grant(), "import asyncio; asyncio.run(asyncio.to_thread(int))").exit_code == 0
    assert grant().exec.run(argv=["tty"], terminal={}).stdout.startswith(b"/dev/pts/")
    assert grant().exec.run(argv=["no-such-program"]).exit_code == 127
    eventually(lambda: not os.path.exists(result.stdout.strip()))


def test_wasm_runs(grant, workspace):
    shutil.copy(third_party("icepll"), workspace)
    assert grant().exec.run(argv=["icepll.wasm", "-f", "pll.v"]).exit_code == 0
    assert (workspace / "pll.v").exists()


@pytest.mark.parametrize(
    "statement",
    [
        "open(P, 'a')",
        "os.truncate(P, 0)",
        "os.open(P, os.O_RDONLY | os.O_TRUNC)",
        "os.chmod(P, 0o600)",
        "os.fchmod(os.open(P, os.O_RDONLY), 0o600)",
        "os.symlink(P, 'link'); os.chmod('link', 0o600)",
        "os.utime(P, (1, 1))",
        "os.chown(P, -1, os.getgid())",
        "os.unlink(P)",
    ],
)
def test_a_file_that_is_only_readable_keeps_its_content_and_metadata(
    grant, tmp_path, workspace, statement
):
    (canary := tmp_path / "outside/canary").parent.mkdir()
    canary.write_text("canary")
    before, statement = canary.stat(), f"P = '{canary}'; {statement}"
    assert failure(grant(read=[canary.parent]), statement) in (errno.EACCES, errno.EPERM)
    assert (canary.stat().st_ctime_ns, canary.read_text()) == (before.st_ctime_ns, "canary")
    (workspace / "link").unlink(missing_ok=True)
    writer = grant(write=[canary.parent])
    # Before ABI 3, Landlock cannot tell where a truncation lands, so this form never works.
    if "O_TRUNC" not in statement or writer.exec.run(argv=["true"]).isolation.landlock_abi >= 3:
        assert failure(writer, statement) == 0


@pytest.mark.parametrize(
    "statement", ["os.open('f', os.O_CREAT, M)", "os.mknod('f', M)", "os.chmod('note', M)"]
)
def test_no_file_becomes_set_user_id(grant, workspace, statement):
    for name in ("note", ".env"):
        (workspace / name).touch()
    assert failure(grant(), f"M = 0o4755; {statement}") == errno.EPERM
    assert failure(grant(), f"M = 0o755; {statement}") == 0


def test_ungranted_files_and_the_home_cannot_be_read(host, grant, tmp_path):
    (canary := tmp_path / "canary").write_text("canary")
    paths = [canary, host.home / "keys.json", "/etc/shadow", f"/proc/{os.getpid()}/environ"]
    assert grant().exec.run(argv=["cat", *paths]).stdout == b""
    assert grant(read=[canary]).exec.run(argv=["cat", *paths]).stdout == b"canary"


def test_the_hosts_sockets_are_out_of_reach(grant, home):
    home.mkdir()
    with (
        WebMock() as mock,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as named,
        socket.socket(socket.AF_UNIX) as nameless,
    ):
        named.bind(f"{home}/s")
        nameless.bind(abstract := f"\0oxios-test-{os.getpid()}")
        nameless.listen()
        for statement in (
            f"socket.create_connection(('127.0.0.1', {mock.port}))",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {mock.port}))",
            f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', '{home}/s')",
            f"socket.socket(socket.AF_UNIX).connect({abstract!r})",
        ):
            assert failure(grant(), statement) in (errno.EACCES, errno.EPERM), statement
            subprocess.run([PYTHON, "-c", f"import socket; {statement}"], check=True)


def test_the_hosts_processes_are_out_of_reach(grant):
    with subprocess.Popen(Sleeper().argv) as victim:
        try:
            for statement in (
                f"os.kill({victim.pid}, 18)",
                f"resource.prlimit({victim.pid}, resource.RLIMIT_NOFILE, (50, 50))",
                f"os.setpriority(os.PRIO_PROCESS, {victim.pid}, 19)",
                f"open('/proc/{victim.pid}/cmdline')",
            ):
                assert failure(grant(), statement) in (errno.EACCES, errno.EPERM), statement
                subprocess.run([PYTHON, "-c", f"import os, resource; {statement}"], check=True)
        finally:
            victim.kill()


def test_the_whole_tree_is_killed(host, grant):
    sleeper, handle = Sleeper(), grant()
    escape = f"(setsid sh -c 'setsid {sleeper.shell} &' &); sleep 0.2"
    assert handle.exec.run(shell=escape).exit_code == 0
    assert sleeper.count() == 0
    handle.processes.start(shell=f"{escape}; sleep 100")
    eventually(sleeper.count)
    host.owner.tokens.revoke(id=handle.token.id)
    assert sleeper.count() == 0


def test_memory_and_scratch_are_limited(grant):
    hog = python(grant(memory="64M"), "import time; block = b'x' * (200 << 20); time.sleep(5)")
    assert hog.outcome == Outcome.OUTCOME_OUT_OF_MEMORY
    filler = grant(scratch="1M").exec.run(shell="head -c 4M /dev/zero > ~/f; sleep 5")
    assert filler.outcome == Outcome.OUTCOME_OVER_LIMIT


def test_a_hidden_file_in_a_read_only_folder_stays_hidden(grant, workspace):
    (workspace / ".env").write_text("canary")
    (workspace / "note").write_text("fine")
    assert grant("readonly").exec.run(argv=["cat", ".env", "note"]).stdout == b"fine"


def test_what_cannot_be_enforced_is_refused_with_the_remedy(host, grant, workspace):
    with pytest.raises(oxios.Unenforceable, match=r"user namespaces.*network.*get the full tier: "):
        grant(net=["a.test"]).exec.run(argv=["touch", "ran"])
    with pytest.raises(oxios.Unenforceable, match=r"get the full tier: .*Or else .*TMPDIR"):
        grant(read=[host.home.parent]).exec.run(argv=["touch", "ran"])
    kernel = grant(publish=(publish := [str(free_port())]))
    with pytest.raises(oxios.Unenforceable, match="cannot give a sandbox ports"):
        kernel.exec.run(argv=["touch", "ran"], publish=publish)
    with pytest.raises(oxios.Unenforceable, match="cannot give a sandbox ports"):
        kernel.forward(kernel.sandboxes.create().id, 3000)
    assert not (workspace / "ran").exists()
    assert grant().exec.run(argv=["touch", "ran"]).exit_code == 0


def test_no_guest_or_scratch_folder_survives_a_killed_kernel(home, workspace):
    sleeper = Sleeper()
    with Server(home, wrapper=NO_USERNS) as server:
        handle = server.mint(workspace=workspace)
        id = handle.processes.start(
            shell=f"mkdir -m 0 ~/d; echo ~; setsid {sleeper.shell} & wait"
        ).id
        scratch = Path(handle.processes.read(id=id, wait_seconds=20).stdout.decode().strip())
        eventually(sleeper.count)
        server.stop(signal.SIGKILL)
    eventually(lambda: sleeper.count() == 0 and not scratch.parent.exists())


def test_doctor_names_the_tier_and_nothing_runs_without_landlock(home, workspace):
    report = json.loads(cli("doctor", "--json", home=home, wrapper=NO_USERNS).stdout)
    assert (report["tier"], "namespaces" in report["shortfall"]) == ("landlock", True)
    env = {**os.environ, "OXIOS_HOME": str(home)}
    ran = subprocess.run(
        [*with_abi(0), "run", "touch", "ran"], cwd=workspace, env=env, capture_output=True
    )
    assert (ran.returncode, b"no Landlock" in ran.stderr, os.listdir(workspace)) == (125, True, [])
