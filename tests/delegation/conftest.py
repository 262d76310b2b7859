import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import eventually
from oxios.agent import inline_model, scripted


@pytest.fixture
def boss(mint):
    return mint("supervisor", models="inline/*")


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(16)
    yield pool
    pool.shutdown(wait=False)


@pytest.fixture
def ask(server, threads):
    """Starts a request for authority. Gives its id, and the future of its answer."""
    numbers = itertools.count()

    def start(handle, reason=None, *, ttl=None, owner=server.owner, **access):
        reason = reason or f"reason {next(numbers)}"
        answer = threads.submit(
            handle.security.request, access=access, reason=reason, ttl_seconds=ttl
        )

        def waiting():
            assert not answer.done(), answer.result()
            pending = owner.security.list(pending=True, page_size=100).approvals
            return [a.id for a in pending if (a.requester, a.reason) == (handle.token.id, reason)]

        return eventually(waiting)[0], answer

    return start


@pytest.fixture
def approved(server, ask):
    """A handle under an alias that the owner has approved."""

    def make(handle, ttl=None, **access):
        id, answer = ask(handle, ttl=ttl, **access)
        server.owner.security.approve(id=id)
        return handle.with_alias(answer.result().alias)

    return make


@pytest.fixture
def bot():
    """Serves scripted answers, or functions for them, and gives the model's name."""
    numbers = itertools.count()

    def serve(handle, *answers):
        script = scripted(*answers)

        def model(request):
            serve.seen.append(request)
            answer = script(request)
            return answer(request) if callable(answer) else answer

        return stack.enter_context(inline_model(handle, f"inline/bot{next(numbers)}", model))

    serve.seen = []
    with ExitStack() as stack:
        yield serve
