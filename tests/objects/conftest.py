import asyncio
import inspect
from collections.abc import AsyncIterator

import pytest

import oxios


class Driven:
    """An asyncio object as a blocking one, so that one test serves for both."""

    def __init__(self, inner, runner):
        self._inner, self._runner = inner, runner

    def _result(self, value):
        if isinstance(value, oxios.AsyncFiles | oxios.AsyncProcess | oxios.AsyncWatch):
            return Driven(value, self._runner)
        if isinstance(value, AsyncIterator):
            return iter(Driven(value, self._runner))
        return [*map(self._result, value)] if isinstance(value, list) else value

    def _wait(self, work):
        async def wait():
            return await work

        value = self._runner.run(wait())
        sandbox = isinstance(value, oxios.AsyncSandbox)
        return Driven(value, self._runner) if sandbox else self._result(value)

    def __getattr__(self, name):
        if not callable(member := getattr(self._inner, name)):
            return self._result(member)

        def call(*arguments, **keywords):
            value = member(*arguments, **keywords)
            return self._wait(value) if inspect.isawaitable(value) else self._result(value)

        return call

    def __iter__(self):
        items = aiter(self._inner)
        while (item := self._wait(anext(items, None))) is not None:
            yield item

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._wait(self._inner.__aexit__(*exception))


@pytest.fixture(params=["blocking", "asyncio"])
def make(request):
    """`make(kernel, **options)` gives a sandbox of either kind, with the blocking interface."""
    if request.param == "blocking":
        yield oxios.Sandbox
        return
    handles = []

    async def create(kernel, options):
        if kernel:
            handles.append(kernel := oxios.connect_async(kernel.address, kernel.token))
        return await oxios.AsyncSandbox(kernel, **options)

    with asyncio.Runner() as runner:
        yield lambda kernel=None, **options: Driven(runner.run(create(kernel, options)), runner)
        for handle in handles:
            runner.run(handle.close())


@pytest.fixture
def box(make, kernel):
    with make(kernel) as made:
        yield made
