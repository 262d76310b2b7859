"""SIGTERM, to a kernel that is joining and to commands that have joined."""

import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager

from harness import OXIOS, Sleeper, eventually
from nodes.rig import configure


@contextmanager
def started(home, *words, cwd=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = {**os.environ, "OXIOS_HOME": str(home)}
    with subprocess.Popen([*OXIOS, *words], env=env, cwd=cwd, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_kernel_stops_while_its_database_does_not_answer(home):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        mute.settimeout(60)
        port = mute.getsockname()[1]
        configure(home, f"postgresql://oxios@127.0.0.1:{port}/x?connect_timeout=600")
        with started(home, "serve") as kernel, mute.accept()[0]:
            kernel.terminate()
            assert kernel.wait(30) == 0
            assert "SIGTERM" in kernel.stderr.read()


def test_the_bridge_gives_up_its_lease_once_its_work_has_ended(postgres, home, workspace):
    url, sleeper = postgres.database(), Sleeper()
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    call = {"name": "exec_run", "arguments": {"argv": sleeper.argv}}
    with started(configure(home, url), "mcp", cwd=workspace) as bridge:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=bridge.stdin, flush=True)

        send(id=1, method="initialize", params=hello)
        assert "result" in json.loads(bridge.stdout.readline())
        send(method="notifications/initialized")
        send(id=2, method="tools/call", params=call)
        eventually(sleeper.count, 60)
        assert postgres.sql("SELECT id FROM nodes", url=url)
        bridge.terminate()
        assert bridge.wait(30) == -signal.SIGTERM
    assert not postgres.sql("SELECT id FROM nodes", url=url) and not sleeper.count()


def test_a_run_gives_up_its_lease(postgres, home, workspace):
    url, line = postgres.database(), "echo ready; exec sleep 300"
    with started(configure(home, url), "run", "--shell", line, cwd=workspace) as run:
        assert run.stdout.readline() == "ready\n"
        assert postgres.sql("SELECT id FROM nodes", url=url)
        run.terminate()
        assert run.wait(30) == 128 + signal.SIGTERM
    assert not postgres.sql("SELECT id FROM nodes", url=url)
