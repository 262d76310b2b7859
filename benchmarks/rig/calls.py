"""Jobs that call a kernel through the Python client. Each checks every result."""

import atexit
import itertools
import os
import subprocess
import sys
from pathlib import Path

from rig.client import expect
from rig.kernels import NOTE

_HELLO = r"""(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\10\00\00\00\0d\00\00\00")
  (data (i32.const 16) "hello, world\n")
  (func (export "_start")
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))"""

_BARE_SERVER = """
import os, sys, grpc
from concurrent.futures import ThreadPoolExecutor
def call(program, context):
    failed = program and os.waitpid(os.posix_spawn(program, [program], {}), 0)[1]
    return b"failed" if failed else b""
methods = {"Call": grpc.unary_unary_rpc_method_handler(call)}
server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("Bare", methods)])
server.add_insecure_port(sys.argv[1])
server.start()
print(flush=True)
sys.stdin.read()
server.stop(0)
"""


def connect(kernel):
    import oxios

    handle = oxios.connect(kernel["address"], kernel["token"])
    expect(handle.exec.run(argv=["cat", "note.txt"]).stdout, NOTE.encode())
    expect(handle.exec.run(argv=["cat", ".env", "../outside.txt"]).stdout, b"")
    return handle


def check(result, output=b""):
    found = (result.exit_code, result.stdout, result.stderr, result.message, result.isolation.tier)
    expect(found, (0, output, b"", "", "full"))


def fresh(kernel):
    handle = connect(kernel)
    return lambda: check(handle.exec.run(argv=["/bin/true"]))


def narrowed(kernel):
    handle = connect(kernel)
    return lambda: check(handle.narrow(ttl=60).exec.run(argv=["/bin/true"]))


def with_a_host(kernel):
    """The command connects to nothing."""
    handle = connect({**kernel, "token": kernel["token_with_host"]})
    return lambda: check(handle.exec.run(argv=["/bin/true"]))


def dry_run(kernel):
    handle = connect(kernel)
    return lambda: check(handle.exec.run(argv=["/bin/true"], dry_run=True))


def unforeseen(kernel):
    """Another size of scratch space each time, so that no sandbox can have been made for it."""
    handle, sizes = connect(kernel), itertools.count(1 << 30, 4096)
    return lambda: check(handle.narrow(scratch=next(sizes)).exec.run(argv=["/bin/true"]))


def persistent(kernel):
    handle = connect(kernel)
    box = handle.sandboxes.create(timeout_seconds=3600).id
    atexit.register(handle.sandboxes.close, id=box)
    return lambda: check(handle.exec.run(argv=["/bin/true"], sandbox_id=box))


def wasm(kernel):
    handle, path = connect(kernel), Path(kernel["workspace"], "hello.wasm")
    # In another process, to keep Wasmtime out of this one.
    convert = "import sys, wasmtime; sys.stdout.buffer.write(wasmtime.wat2wasm(sys.argv[1]))"
    path.write_bytes(subprocess.check_output([sys.executable, "-c", convert, _HELLO]))
    return lambda: check(handle.exec.run(argv=[path]), b"hello, world\n")


def python(kernel):
    handle = connect(kernel)

    def action():
        check(handle.programs.run(name="python", arguments={"code": "print(1)"}), b"1\n")

    # The first use builds it.
    action()
    return action


def read(kernel):
    handle = connect(kernel)
    while len(handle.tokens.inspect().links) < 8:
        handle = handle.narrow(read=["."])
    return lambda: expect(handle.files.read(path="note.txt").text, NOTE)


def revoke(kernel):
    handle = connect(kernel)

    def action():
        token = handle.token.narrow(ttl=60)
        expect(handle.tokens.revoke(token=token).id, token.id)

    return action


def tree_page(kernel):
    handle = connect(kernel)
    return lambda: expect(len(handle.tokens.tree(page_size=20).links), 20)


def query_page(kernel):
    """The owner looks for one token's records, which come after all the history."""
    handle = connect(kernel).narrow(label="sought")
    owner = handle.with_token(Path(kernel["home"], "owner.token").read_text())
    for _ in range(20):
        handle.tokens.inspect()

    def action():
        expect(len(owner.security.query(filter={"link": handle.token.id}).records), 20)

    # The history was put in behind the kernel's back, so the first query indexes it.
    action()
    return action


def bare_grpc(path, program=""):
    """A call that does nothing, or that starts a program with no sandbox, check or record."""
    import grpc

    path += str(os.getpid())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([sys.executable, "-c", _BARE_SERVER, f"unix:{path}"], **pipes)
    atexit.register(server.communicate)
    server.stdout.readline()
    channel = grpc.insecure_channel(f"unix:{path}")
    atexit.register(channel.close)
    call = channel.unary_unary("/Bare/Call")
    return lambda: expect(call(program.encode()), b"")
