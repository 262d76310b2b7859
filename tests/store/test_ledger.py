import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from oxios_server.core.store.ledger import Bounds, Full, Row, Where
from oxios_server.core.store.sql_ledger import SqlLedger

ROOMY = Bounds(live=100, kept=100)


@pytest.fixture
def ledger(store):
    return SqlLedger(store)


def put(ledger, id, links=("a",), bounds=ROOMY, **more):
    ledger.put(Row("k", id, links, b"\0\xff", **more), bounds)


def ids(ledger, limit=-1, **tests):
    return "".join(row.id for row in ledger.find("k", Where(**tests), limit))


def test_a_row_comes_back_as_it_was_put(ledger):
    row = Row("k", "1", ("a", "b"), b"\0\xff", "k\0y", True, math.inf, 4e9 + 1e-6, "kernel", "{}")
    ledger.put(row, ROOMY)
    assert replace(ledger.get("k", "1"), position=0) == row
    assert ledger.get("other", "1") is ledger.get("k", "\0") is None
    ledger.delete("k", "1")
    assert ledger.get("k", "1") is None


def test_rows_are_found_by_each_test(store, ledger):
    put(ledger, "1", ("a", "bb"), key="x", rank=2)
    put(ledger, "2", ("a", "b"), rank=1, open=False)
    put(ledger, "3", ("c",), rank=1, expires=time.time() - 1)
    assert (ids(ledger), ids(ledger, 1), ids(ledger, ranked=True)) == ("321", "3", "231")
    assert (ids(ledger, under="b"), ids(ledger, tree="a"), ids(ledger, key="x")) == ("2", "21", "1")
    assert (ids(ledger, open=True), ids(ledger, lapsed=False)) == ("31", "21")
    assert ids(ledger, before=ledger.get("k", "2").position) == "1"
    store.revoke("bb", "")
    assert ids(ledger, lapsed=True) == "31"


def test_live_rows_are_bounded_and_the_oldest_dead_are_forgotten(ledger):
    bounds = Bounds(live=2, kept=1, live_per_key=1)
    put(ledger, "1", bounds=bounds, key="x")
    put(ledger, "2", bounds=bounds, key="y")
    for key, per_key in (("x", True), ("z", False)):
        with pytest.raises(Full) as full:
            put(ledger, "3", bounds=bounds, key=key)
        assert full.value.per_key is per_key
    for id in "456":
        put(ledger, id, bounds=bounds, open=False)
    put(ledger, "7", ("other",), bounds)
    assert ids(ledger) == "76521"


def test_of_racing_kernels_one_swaps_a_row_and_is_recorded(stores):
    ledgers = [SqlLedger(store) for store in stores]
    put(ledgers[0], "1")
    row = ledgers[0].get("k", "1")
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: ledgers[n % 2].swap(replace(row, rank=n), str(n)), range(8)))
    assert won.count(True) == 1
    assert ledgers[1].get("k", "1").rank == won.index(True)
    assert [record.body for record in stores[1].records(0, 9)] == [str(won.index(True))]
