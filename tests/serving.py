"""A server in a sandbox, and what each way to it must carry."""

import errno
import hashlib
import json
import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from websockets.sync.client import connect

from harness import OXIOS, PYTHON, eventually

SERVER = (Path(__file__).parent / "guests/server.py").read_text()


def server_argv(host="127.0.0.1", port=3000):
    return [PYTHON, "-I", "-S", "-c", SERVER, host, str(port)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def serve(handle, host="127.0.0.1", port=3000, **request):
    """Returns the process's id once it listens."""
    id = handle.processes.start(argv=server_argv(host, port), **request).id
    first = handle.processes.read(id=id, wait_seconds=60)
    assert first.stdout.startswith(b"listening"), first
    return id


def ask(port, path, host="127.0.0.1"):
    client = socket.create_connection((host, port), 30)
    client.sendall(f"GET {path} HTTP/1.1\r\nHost: guest\r\n\r\n".encode())
    return client


def rest(client):
    with client, client.makefile("rb") as stream:
        return stream.read()


def answers(port, host="127.0.0.1"):
    try:
        return json.loads(rest(ask(port, "/", host)).partition(b"\r\n\r\n")[2])["path"] == "/"
    except (ConnectionResetError, BrokenPipeError):
        return False


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != errno.ECONNREFUSED


def hold(port):
    client = ask(port, "/hold")
    assert client.recv(100).endswith(b"held")
    return client


def assert_reset(client):
    with pytest.raises(ConnectionResetError):
        rest(client)


def assert_carries_everything(port, heard):
    """`heard` gives the server's output so far."""
    with connect("ws://guest/ws", sock=socket.create_connection(("127.0.0.1", port))) as socket_:
        socket_.send("ping")
        assert socket_.recv(30) == "ping"

    client, data = ask(port, "/digest"), os.urandom(3 << 20)
    client.sendall(data)
    client.shutdown(socket.SHUT_WR)
    assert rest(client).decode() == hashlib.sha256(data).hexdigest()

    with ask(port, "/speak-first") as client:
        assert (client.recv(10), client.recv(10)) == (b"over", b"")
        client.sendall(b"and out")
    eventually(lambda: b"heard and out" in heard())


@contextmanager
def running(*words, cwd=None, **env):
    """The `oxios` command, in the background."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "cwd": cwd}
    env = {**os.environ, **{name: str(value) for name, value in env.items()}}
    with subprocess.Popen([*OXIOS, *words], env=env, **options) as process:
        try:
            yield process
        finally:
            process.kill()
