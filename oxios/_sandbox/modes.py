"""All that differs between asyncio and blocking code.

On blocking stubs a coroutine never has to wait for an event loop, so `finish` runs it in the
caller's own thread. That is where callbacks run, and where Ctrl-C arrives.
"""

from __future__ import annotations

import threading
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
)
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar, Generic, TypeVar, cast

T = TypeVar("T")
C = TypeVar("C", bound=AbstractAsyncContextManager[Any])


async def settled(value: Awaitable[T] | T) -> T:
    """The answer of a stub or a callback of either kind."""
    return cast(T, await value if isinstance(value, Awaitable) else value)


async def each(items: AsyncIterable[T] | Iterable[T]) -> AsyncIterator[T]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


def finish(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    work.close()
    raise TypeError("a callback or iterator that awaits needs oxios.AsyncSandbox")


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    try:
        while True:
            yield finish(cast(Any, anext(items)))
    except StopAsyncIteration:
        return
    finally:
        if close := getattr(items, "aclose", None):
            finish(close())


class Blocking:
    def requests(self, requests: AsyncIterator[T]) -> Any:
        """As a stub takes them."""
        return iterate(requests)

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """For a function that may block, as on the caller's disk."""
        return function(*arguments)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Runs it beside the caller, and returns a future."""
        future: Future[Any] = Future()

        def run() -> None:
            try:
                future.set_result(finish(work))
            except BaseException as error:
                future.set_exception(error)

        future.set_running_or_notify_cancel()
        try:
            threading.Thread(target=run, name="oxios", daemon=True).start()
        except RuntimeError:
            run()  # Some Pythons start no thread in an atexit handler, where people call close.
        return future

    async def join(self, future: Any) -> Any:
        """Waits for what was spawned. If the caller is interrupted, that goes on."""
        return future.result()


class Asyncio(Blocking):
    # The loop itself keeps only weak references.
    _tasks: ClassVar[set[Any]] = set()

    def __init__(self) -> None:
        import asyncio

        self._asyncio = asyncio

    def requests(self, requests: AsyncIterator[T]) -> Any:
        return requests

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        return await self._asyncio.to_thread(function, *arguments)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> Any:
        self._tasks.add(task := self._asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def join(self, future: Any) -> Any:
        return await self._asyncio.shield(future)


class Opening(Generic[C]):
    """Await it, or use it in `async with`."""

    def __init__(self, work: Coroutine[Any, Any, C]) -> None:
        self._work = work

    def __await__(self) -> Generator[Any, None, C]:
        return self._work.__await__()

    async def __aenter__(self) -> C:
        self._opened = await self._work
        return self._opened

    async def __aexit__(self, *exception: Any) -> None:
        await self._opened.__aexit__(*exception)
