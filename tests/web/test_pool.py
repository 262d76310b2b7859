"""Who waits for whom while a browser starts."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from harness import eventually
from oxios.errors import Cancelled, Unavailable
from oxios_server.domains.sessions import SessionPool

MAX_PER_TREE = 8
WORK = SimpleNamespace(check=lambda: None)


def token(*ids):
    return SimpleNamespace(ids=ids)


def session():
    return SimpleNamespace(ending="", used_at=0, retire=lambda why: False)


def cancelled():
    raise Cancelled("the caller left")


def test_a_slow_start_holds_up_only_its_own_token_and_counts_towards_the_limit():
    pool, go, begun = SessionPool("browsers", MAX_PER_TREE), threading.Event(), []

    def slow():
        begun.append(1)
        assert go.wait(60)
        return session()

    with ThreadPoolExecutor(MAX_PER_TREE + 2) as threads:
        kin = [token("a", str(n)) for n in (*range(MAX_PER_TREE), 0)]
        calls = [threads.submit(pool.live, each, slow, WORK) for each in kin]
        try:
            eventually(lambda: len(begun) == MAX_PER_TREE)
            assert threads.submit(pool.live, token("b"), session, WORK).result(20)
            with pytest.raises(Unavailable, match="busy"):
                pool.live(token("a", "more"), session, WORK)
            with pytest.raises(Cancelled):
                pool.live(kin[0], session, SimpleNamespace(check=cancelled))
        finally:
            go.set()
    assert calls[0].result() is calls[-1].result() and len(begun) == MAX_PER_TREE


def test_a_failed_start_leaves_the_way_open():
    pool = SessionPool("browsers", MAX_PER_TREE)
    with pytest.raises(Cancelled):
        pool.live(token("a"), cancelled, WORK)
    assert pool.live(token("a"), session, WORK) is pool.last(token("a"))
