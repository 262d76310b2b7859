import asyncio
import os
import signal
import time

import pytest

import oxios
from harness import eventually
from oxios._ports import MOST_OPENING
from oxios.v1.exec_pb2 import RunRequest, StreamRequest
from oxios.v1.ports_pb2 import ConnectPortRequest, GuestPort
from oxios.v1.stubs import AsyncPortsStub, PortsStub
from serving import (
    answers,
    ask,
    assert_carries_everything,
    assert_reset,
    free_port,
    hold,
    listens,
    rest,
    running,
    serve,
    server_argv,
)


def connect(handle, id, port=3000, *more):
    """The server's whole answer to one request."""
    first = ConnectPortRequest(open=GuestPort(id=id, port=port))
    requests = [first, *more, ConnectPortRequest(data=b"GET / HTTP/1.1\r\n\r\n")]
    return b"".join(reply.data for reply in handle.ports.connect(iter(requests)))


def test_a_forwarded_port_carries_websockets_and_half_closed_streams(server, kernel):
    id = serve(kernel, "::1")
    with kernel.forward(id, 3000) as forward:
        assert_carries_everything(forward.port, lambda: kernel.processes.read(id=id).stdout)
        assert rest(ask(forward.port, "/last")).endswith(b"\r\n\r\n" + b"x" * 1_000_000)
        forward.wait()
        assert not listens(forward.port)
    calls = [each for each in server.audit(kernel) if each.get("tool") == "ports.connect"]
    assert [each["request"] for each in calls] == [{"id": id, "port": 3000}] * 4


def test_so_does_one_that_asyncio_forwards(server, kernel):
    async def main():
        handle = oxios.connect_async(server.address, kernel.token)
        async with handle, oxios.AsyncSandbox(handle) as box:
            id = serve(kernel, sandbox_id=box.id)
            async with box.forward(3000) as forward:
                heard = lambda: kernel.processes.read(id=id).stdout  # noqa: E731
                await asyncio.to_thread(assert_carries_everything, forward.port, heard)
                held = await asyncio.to_thread(hold, forward.port)
            await asyncio.to_thread(assert_reset, held)
            assert not listens(forward.port)

            forward = await box.forward(3000)
            held = await asyncio.to_thread(hold, forward.port)
            await handle.tokens.revoke(id=kernel.token.id)
            with pytest.raises(oxios.TokenRevoked):
                await forward.wait()
            await asyncio.to_thread(assert_reset, held)
            assert not listens(forward.port)

    asyncio.run(main())


def test_only_a_token_that_could_run_a_client_there_connects(mint, kernel):
    child = kernel.narrow()
    box = child.sandboxes.create().id
    process = serve(child, sandbox_id=box)
    for id in (box, process):
        for stranger in (mint(), kernel.narrow(), child.narrow()):
            with pytest.raises(oxios.NotFound):
                connect(stranger, id)
            with pytest.raises(oxios.NotFound):
                stranger.forward(id, 3000)
        assert b"200 OK" in connect(child, id)
        assert b"200 OK" in connect(kernel, id)
    for limited in (kernel.narrow(commands=["true"]), kernel.narrow(exec=["wasm"])):
        with pytest.raises(oxios.PermissionDenied):
            connect(limited, limited.sandboxes.create().id)


def test_each_failure_names_its_cause(kernel):
    box = kernel.sandboxes.create().id
    with pytest.raises(oxios.Unavailable, match="port 3000: nothing listens there"):
        connect(kernel, box)
    with pytest.raises(oxios.InvalidRequest, match="70000 is not a port"):
        connect(kernel, box, 70000)
    with pytest.raises(oxios.InvalidRequest, match="'3000' is not a port"):
        kernel.forward(box, "3000")
    serve(kernel, sandbox_id=box)
    with pytest.raises(oxios.InvalidRequest, match="only the first"):
        connect(kernel, box, 3000, ConnectPortRequest(open=GuestPort(id=box, port=1)))
    with kernel.forward(box, 3001, on_error=(errors := []).append) as forward:
        assert not answers(forward.port)
        assert eventually(lambda: errors)[0].errno == "ECONNREFUSED"
        with pytest.raises(oxios.Conflict, match="already in use"):
            kernel.forward(box, 3000, local_port=forward.port)
    kernel.sandboxes.close(id=box)
    with pytest.raises(oxios.Conflict, match="has ended"):
        kernel.forward(box, 3000)


@pytest.mark.parametrize("end", ["revoke", "close the sandbox", "close the forward"])
def test_its_end_closes_the_listener_and_resets_its_connections(kernel, end):
    child = kernel.narrow()
    box = child.sandboxes.create().id
    serve(child, sandbox_id=box)
    forward = child.forward(box, 3000)
    held = hold(forward.port)
    if end == "revoke":
        kernel.tokens.revoke(id=child.token.id)
        with pytest.raises(oxios.TokenRevoked):
            forward.wait()
    else:
        forward.close() if "forward" in end else child.sandboxes.close(id=box)
        forward.wait()
    assert_reset(held)
    assert not listens(forward.port)


def test_connections_leave_a_token_room_for_its_other_calls(kernel):
    with kernel.forward(serve(kernel), 3000) as forward:
        held = [hold(forward.port) for _ in range(128)]
        assert not answers(forward.port)
        assert kernel.exec.run(argv=["true"]).exit_code == 0
        for client in held:
            client.close()
        eventually(lambda: answers(forward.port))


@pytest.mark.parametrize("stub", [PortsStub, AsyncPortsStub])
def test_a_crowd_waits_its_turn_outside_a_kernel_that_is_slow(server, kernel, monkeypatch, stub):
    id, calls, connect = serve(kernel), [], stub.connect
    monkeypatch.setattr(stub, "connect", lambda *given: calls.append(1) or connect(*given))

    def crowd(port):
        os.kill(server.process.pid, signal.SIGSTOP)
        try:
            clients = [ask(port, "/") for _ in range(MOST_OPENING + 8)]
            eventually(lambda: len(calls) >= MOST_OPENING)
            time.sleep(0.1)
            assert len(calls) == MOST_OPENING
        finally:
            os.kill(server.process.pid, signal.SIGCONT)
        assert all(b"200 OK" in rest(client) for client in clients)

    async def main():
        handle = oxios.connect_async(server.address, kernel.token)
        async with handle, handle.forward(id, 3000) as forward:
            await asyncio.to_thread(crowd, forward.port)

    if stub is PortsStub:
        with kernel.forward(id, 3000) as forward:
            crowd(forward.port)
    else:
        asyncio.run(main())


def test_a_commands_name_is_its_own_tokens(kernel):
    start = StreamRequest(start=RunRequest(argv=server_argv()), name="run-mine")
    with kernel.exec.stream(iter([start])) as replies:
        assert next(replies).stdout.startswith(b"listening")
        assert b"200 OK" in connect(kernel, "run-mine")
        with pytest.raises(oxios.NotFound):
            connect(kernel.narrow(), "run-mine")
        with pytest.raises(oxios.Conflict):
            next(kernel.exec.stream(iter([start])))


def test_oxios_forward_lasts_as_long_as_the_sandbox(server, kernel):
    id, port = serve(kernel), free_port()
    env = {"OXIOS_ADDRESS": server.address, "OXIOS_TOKEN": kernel.token.reveal()}
    with running("forward", id, f"{port}:3000", OXIOS_HOME=server.home, **env) as forward:
        assert forward.stdout.readline().startswith(b"localhost:%d " % port)
        assert len(rest(ask(port, "/last"))) > 1_000_000
        assert forward.wait(30) == 0
