"""The caller's own mistakes, on the stubs that the objects are built on."""

import asyncio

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
