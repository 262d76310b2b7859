import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import oxios
from harness import Server, Sleeper, eventually
from oxios import Outcome


def refusing(handle):
    try:
        handle.processes.list()
    except oxios.Unavailable:
        return True
    return False


def test_sigterm_lets_calls_finish_takes_no_more_and_leaves_nothing(home, workspace):
    background = Sleeper()
    with Server(home) as server, ThreadPoolExecutor() as pool:
        handle, other = (server.mint(workspace=workspace) for _ in range(2))
        handle.processes.start(argv=background.argv)
        line = "touch begun; until test -e go; do sleep 0.02; done; echo done"
        run = pool.submit(handle.exec.run, shell=line)
        eventually((workspace / "begun").exists)
        server.process.terminate()
        eventually(lambda: refusing(handle))
        assert server.cli("status").returncode == 1
        assert server.owner.tokens.revoke(id=other.token.id).known
        (workspace / "go").touch()
        assert run.result().stdout == b"done\n"
        assert (server.process.wait(60), background.count()) == (0, 0)


def test_a_second_signal_cuts_the_drain_short_and_tells_the_caller(home, workspace):
    sleeper = Sleeper()
    with Server(home) as server, ThreadPoolExecutor() as pool:
        handle = server.mint(workspace=workspace)
        run = pool.submit(handle.exec.run, argv=sleeper.argv)
        eventually(sleeper.count)
        server.process.terminate()
        eventually(lambda: refusing(handle))
        server.process.send_signal(signal.SIGINT)
        assert (run.result().outcome, sleeper.count()) == (Outcome.OUTCOME_CANCELLED, 0)


def attempt(handle, *argv):
    try:
        return handle.exec.run(argv=argv)
    except oxios.Unavailable:
        return None


def test_a_full_disk_refuses_work_clearly_and_recovers(home, workspace):
    home.mkdir()
    small = f'mount -t tmpfs -o size=48m,mode=700 small {home} && exec "$@"'
    wrapper = ["unshare", "-Urm", "sh", "-c", small, "-"]
    with Server(home, address=f"unix:{home.parent}/s", wrapper=wrapper, own_mounts=True) as server:
        handle = server.mint(workspace=workspace)
        with pytest.raises(OSError, match="No space"):
            (server.seen_home / "filler").write_bytes(bytes(48 << 20))
        with pytest.raises(oxios.Unavailable, match="disk is full"):
            handle.exec.run(argv=["touch", "ran"])
        with pytest.raises(oxios.Unavailable, match="disk is full"):
            server.owner.tokens.revoke(id=handle.token.id)
        assert not (workspace / "ran").exists()

        (server.seen_home / "filler").unlink()
        # The last reading of the host's load may still say that the disk is short.
        assert eventually(lambda: attempt(handle, "touch", "ran")).exit_code == 0
        assert server.owner.audit.verify().ok
