"""Changes and failures that leave a waiting sandbox looking as good as new."""

import os
import resource
import subprocess
import tempfile
from contextlib import closing, nullcontext, suppress
from dataclasses import replace

import grpc
import pytest

from harness import Server, eventually
from oxios.v1.exec_pb2 import RunRequest
from oxios_policies.patterns import Pattern
from oxios_sandbox.engine import Engine
from oxios_sandbox.errors import Lost
from oxios_sandbox.spec import Limits, Spec, View
from oxios_sandbox.wire import readable
from stocked import Stocked

PLANT = "mkdir -p .git/hooks; echo x > .git/hooks/pre-commit"


@pytest.fixture
def stocked():
    """Gives a spec a stock of sandboxes."""

    def make(spec):
        (made := Stocked(engine, spec)).waiting()
        return made

    with closing(Engine()) as engine:
        yield make


def view_of(folder, **fields):
    return replace(View(str(folder), (str(folder),), (str(folder),)), **fields)


def test_a_protected_folder_is_made_again_each_time_it_is_removed(stocked, workspace):
    (hooks := workspace / ".git/hooks").mkdir(parents=True)
    pool = stocked(Spec(view_of(workspace, protect=(Pattern(str(hooks), folder=True),))))
    for _ in range(3):
        hooks.rmdir()
        pool.run(PLANT)
        assert os.listdir(hooks) == []
        pool.settle()
    pool.spec = Spec(view_of(workspace))
    pool.run(PLANT)
    assert os.listdir(hooks) == ["pre-commit"]


def test_a_persistent_sandbox_protects_it_again_too(kernel, workspace):
    (workspace / ".git").mkdir()
    id = kernel.sandboxes.create().id
    (workspace / ".git/hooks").rmdir()
    assert b"Read-only" in kernel.exec.run(shell=PLANT, sandbox_id=id).stderr
    assert os.listdir(workspace / ".git/hooks") == []


def put_back(path):
    """The same inode under the same name, and no mount on it."""
    line = f"ln -P {path.name} same; rm {path.name}; mv same {path.name}"
    subprocess.run(["sh", "-ec", line], cwd=path.parent, check=True)


def test_a_pinned_link_that_was_put_back_is_pinned(stocked, workspace):
    (workspace / "real").mkdir()
    (link := workspace / "hooks").symlink_to("real")
    pool = stocked(Spec(view_of(workspace, protect=(Pattern(str(link)),))))
    put_back(link)
    assert pool.run("rm hooks && echo removed")[0] == b""
    pool.spec = Spec(view_of(workspace))
    assert pool.run("rm hooks && echo removed")[0] == b"removed\n"


def test_a_granted_file_that_was_put_back_is_writable(stocked, workspace):
    (file := workspace / "f").touch()
    pool = stocked(Spec(view_of(workspace, write=(str(file),))))
    put_back(file)
    assert pool.run("echo x > f && echo written")[0] == b"written\n"


@pytest.mark.parametrize("free", [1, 2, 3, 4])
def test_a_sandbox_whose_descriptors_did_not_all_arrive_is_not_used(stocked, workspace, free):
    init = stocked(Spec(view_of(workspace))).stock()[-1]
    before, held = resource.getrlimit(resource.RLIMIT_NOFILE), []
    eventually(lambda: readable(init.control.fileno(), 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, before[1]), before[1]))
    try:
        with suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(free):
            os.close(held.pop())
        with nullcontext() if free == 4 else pytest.raises(Lost, match="too many open files"):
            init.await_sealed()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
        for fd in held:
            os.close(fd)


def test_a_guest_has_all_its_memory_whatever_the_last_one_stored(stocked):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as top:
        pool = stocked(Spec(view_of(top), Limits(memory_bytes=512 << 20)))
        for number in range(len(pool.stock())):
            pool.run(f"head -c 18M /dev/zero > kept{number}")
        need = "dd if=/dev/zero of=/dev/null bs=502M count=1 && echo fits"
        assert [pool.run(need)[0] for _ in range(2)] == [b"fits\n"] * 2


def test_a_grant_with_a_very_long_path_is_sealed_ahead_too(stocked):
    pool = stocked(Spec(View(), home_files={("a" * 203 + "/") * 20 + "f": b""}))
    waiting = pool.stock()
    assert pool.run("echo well") == (b"well\n", waiting[0])


def test_a_reply_that_is_never_read_keeps_no_sandbox(home, workspace):
    options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    line = "touch /tmp/held; read go < go; head -c 200000 /dev/zero"
    os.mkfifo(workspace / "go")
    with Server(home) as server, grpc.insecure_channel(server.address, options) as channel:
        handle, fds = server.mint(workspace=workspace), f"/proc/{server.process.pid}/fd"

        def held():
            return any(os.path.exists(f"{fds}/{fd}/oxios/tmp/held") for fd in os.listdir(fds))

        # As a stream, the reply is not read until it is asked for.
        call = channel.unary_stream("/oxios.v1.ExecService/Run")(
            RunRequest(shell=line).SerializeToString(),
            metadata=[("authorization", f"Bearer {handle.token.reveal()}")],
        )
        eventually(held)
        (workspace / "go").write_text("\n")
        eventually(lambda: not held())
        assert call.is_active()
