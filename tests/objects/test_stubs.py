"""The caller's own mistakes, on the stubs that the objects are built on."""

import asyncio
import gc
import subprocess
import sys
import time

import pytest

import oxios
from harness import Sleeper, eventually
from oxios.v1.exec_pb2 import RunRequest, StreamRequest
from oxios.v1.files_pb2 import UploadRequest, UploadStart

UPLOAD = UploadRequest(start=UploadStart(path="file"))


def then(first, error, once=lambda: True):
    yield first
    eventually(once)
    raise error


@pytest.mark.parametrize("error", [KeyError("mine"), SystemExit("mine")])
def test_an_error_in_the_requests_surfaces_as_itself(kernel, workspace, error):
    sleeper = Sleeper()
    start = StreamRequest(start=RunRequest(argv=sleeper.argv))
    with pytest.raises(type(error), match="mine"):
        [*kernel.exec.stream(then(start, error, sleeper.count))]
    eventually(lambda: not sleeper.count())
    with pytest.raises(type(error), match="mine"):
        kernel.files.upload(then(UPLOAD, error))
    with pytest.raises(oxios.InvalidRequest, match="request messages, not bytes"):
        kernel.files.upload([UPLOAD, b"data"])
    assert not (workspace / "file").exists()


def test_with_asyncio_too_and_it_is_no_cancellation(kernel):
    sleeper = Sleeper()
    start = StreamRequest(start=RunRequest(shell=f"{sleeper.shell} & echo; wait"))

    async def until(count):
        await asyncio.to_thread(eventually, lambda: sleeper.count() == count)

    async def requests():
        yield start
        await until(1)
        raise KeyError("mine")

    async def read(replies):
        return [reply async for reply in replies]

    async def main():
        async with oxios.connect_async(kernel.address, kernel.token) as handle:
            with pytest.raises(KeyError, match="mine"):
                await read(handle.exec.stream(requests()))
            await until(0)
            with pytest.raises(KeyError, match="mine"):
                await handle.files.upload(then(UPLOAD, KeyError("mine")))
            async for _ in handle.exec.stream([start]):
                await until(1)
                break
            await until(0)
            calls = [read(handle.exec.stream([start])), handle.exec.run(argv=sleeper.argv)]
            running = asyncio.gather(*calls, return_exceptions=True)
            await until(2)
        assert [type(error) for error in await running] == [oxios.Cancelled] * 2
        with pytest.raises(ValueError, match="has been closed"):
            await handle.processes.list()

    asyncio.run(main())
    eventually(lambda: not sleeper.count())


def test_a_call_after_close_says_so(kernel):
    with oxios.connect(kernel.address, kernel.token) as handle:
        handle.processes.list()
        narrowed = handle.narrow(net=[])
    # One that has been made before, and those that have not.
    for call in (handle.processes.list, narrowed.sandboxes.list, lambda: handle.exec.stream([])):
        with pytest.raises(ValueError, match="has been closed"):
            call()


def test_a_refusal_is_not_lost_behind_the_requests_still_being_sent(kernel):
    def requests():
        yield UploadRequest(start={"path": ".env"})
        while True:
            yield UploadRequest(data=bytes(9999))

    async def attempts():
        async with oxios.connect_async(kernel.address, kernel.token) as handle:
            # About one in eight met the race.
            for _ in range(80):
                with pytest.raises(oxios.PermissionDenied):
                    await handle.files.upload(requests())

    asyncio.run(attempts())


def test_a_call_that_the_kernel_ends_stops_waiting_for_requests(kernel):
    async def main():
        let_go = asyncio.Event()

        async def requests(idle):
            try:
                yield StreamRequest(start=RunRequest(argv=["true"]))
                await idle
            finally:
                let_go.set()

        async with oxios.connect_async(kernel.address, kernel.token) as handle:
            replies = handle.exec.stream(requests(idle := asyncio.Future()))
            assert [reply async for reply in replies][-1].HasField("result")
            await asyncio.wait_for(let_go.wait(), 20)
            assert idle.cancelled()

    asyncio.run(main())


def test_a_refusal_that_crosses_a_cancellation_is_not_logged(kernel, caplog):
    async def main():
        async with oxios.connect_async(kernel.address, kernel.token) as handle:
            for turns in range(24):
                call = handle.processes.read(id="process-0")
                task = asyncio.ensure_future(call)
                for turn in range(turns):
                    # The refusal arrives meanwhile, and takes a few more turns to reach the task.
                    time.sleep(0.03 * (turn == 4))
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)

    # What earlier tests have dropped may log as it is collected.
    gc.collect()
    caplog.clear()
    asyncio.run(main())
    gc.collect()
    assert not caplog.text


def test_a_refusal_that_crosses_a_cancellation_keeps_its_words(kernel):
    with pytest.raises(oxios.NotFound) as first, kernel.processes.attach(id="process-0") as replies:
        next(replies)
    # As gRPC leaves a call that is cancelled just before its status arrives.
    replies._call.details = lambda: "Locally cancelled by application!"
    with pytest.raises(oxios.NotFound) as second:
        next(replies)
    assert second.value.message == first.value.message


LATE_AGENT = """
import sys
from oxios_server.app import Kernel
from oxios_server.core.home import Home
from oxios_server.domains.agents.background import client

with Kernel(Home(sys.argv[1])) as kernel:
    handle = client(kernel._core, kernel.owner)
    handle.tokens.inspect()
handle.tools.list()
"""


def test_an_agents_call_after_its_kernel_has_closed_does_not_crash_the_process(home):
    ran = subprocess.run([sys.executable, "-c", LATE_AGENT, home], capture_output=True, timeout=120)
    assert (ran.returncode, b"has been closed" in ran.stderr) == (1, True), ran.stderr
