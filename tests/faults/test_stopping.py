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


def test_watches_work_while_calls_finish_and_are_not_waited_for(home, workspace):
    with Server(home, flags=["--drain", "600"]) as server, ThreadPoolExecutor() as pool:
        handle = server.mint(workspace=workspace)
        box = handle.sandboxes.create().id
        with handle.files.watch(path=".") as files, handle.ports.watch(id=box) as ports:
            next(files), next(ports)
            line = "touch begun; until test -e go; do sleep 0.02; done"
            run = pool.submit(handle.exec.run, shell=line)
            eventually((workspace / "begun").exists)
            server.process.terminate()
            eventually(lambda: refusing(handle))
            (workspace / "late").touch()
            assert any("late" in str(reply) for reply in files)
            (workspace / "go").touch()
            assert (run.result().exit_code, server.process.wait(60)) == (0, 0)
            with pytest.raises(oxios.Unavailable, match="stopping"):
                list(files)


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
