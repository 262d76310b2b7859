import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from oxios_server.core.account import record_body
from oxios_server.core.store import Exhausted, Link, Record, Revoked, chain


def links(*ids, **budget):
    """The budget is the first link's."""
    parents = ("", *ids)
    return [Link(id, parents[at], "{}", {} if at else budget) for at, id in enumerate(ids)]


def bodies(store):
    return [record.body for record in store.records(0, 1000)]


def test_a_revoked_link_is_refused_everywhere_and_leaves_no_trace(stores):
    first, second = stores
    first.admit(links("a", "b", calls=5), "one", counted=True)
    second.revoke("b", "two")
    second.revoke("b", "again")
    with pytest.raises(Revoked):
        first.admit(links("a", "b", "c", calls=5), "refused", counted=True)
    first.admit(links("a", calls=5), "free", counted=False)
    assert bodies(second) == ["one", "two", "again", "free"]
    assert first.revoked_among(["a", "b", "c"]) == {"b"}
    assert (first.lineage("c"), first.lineage("a")[0].spent["calls"]) == ([], 1)


def test_racing_kernels_share_a_budget_and_one_chain(stores):
    def admit(number):
        with suppress(Exhausted):
            stores[number % 2].admit(links("a", f"n{number}", calls=15), "call", counted=True)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(admit, range(40)))
    verdict = chain.verify(stores[0].records(0, 100))
    assert (verdict.problem, verdict.last_sound.sequence) == ("", 15)


def test_a_reservation_takes_what_is_left_and_a_charge_all_or_nothing(store):
    held = links("a", "b", cpu_seconds=1.5, calls=2)
    assert [store.reserve(held, "cpu_seconds", 1) for _ in range(2)] == [1, 0.5]
    with pytest.raises(Exhausted):
        store.reserve(held, "cpu_seconds", 1)
    store.settle(held, "cpu_seconds", -0.25, time.time())
    with pytest.raises(Exhausted):
        store.charge(held, {"calls": 1, "cpu_seconds": 0.5})
    store.charge(held, {"calls": 1, "cpu_seconds": 0.25})
    assert {each.kind: each.left for each in store.budgets(held)} == {"cpu_seconds": 0, "calls": 1}


def test_a_set_budget_keeps_its_spending_and_spares_whom_a_reset_names(store):
    held = links("a")
    assert not store.has_set_budget(held, "calls")
    for setter in ("owner", "parent"):
        store.set_budget(held[0], setter, {"calls": 2}, 0)
    store.charge(held, {"calls": 2})
    store.set_budget(held[0], "owner", {"calls": 3}, 0)
    assert store.has_set_budget(held, "calls")
    assert store.reset_budget("a", ["owner"]) == 1
    assert {each.setter: each.left for each in store.budgets(held)} == {"owner": 1, "parent": 2}


def test_what_was_reserved_before_a_reset_is_not_given_back_after_it(store):
    links = [Link("link", "", "", {})]
    store.set_budget(links[0], "setter", {"model_tokens": 10}, 0)
    early = time.time()
    store.reserve(links, "model_tokens", 8)
    store.reset_budget("link", ())
    late = time.time()
    store.reserve(links, "model_tokens", 9)
    store.settle(links, "model_tokens", -8, early)
    store.settle(links, "model_tokens", -2, late)
    assert [each.spent for each in store.budgets(links)] == [7]


def test_slots_are_counted_across_kernels_and_freed_by_run_or_by_kernel(stores):
    first, second = stores
    held = links("a", concurrent_runs=2)
    first.take_slot(held, "r1", "k1")
    second.take_slot(held, "r2", "k2")
    for free in (lambda: first.free_slot("r1"), lambda: first.free_slots_of("k2")):
        with pytest.raises(Exhausted):
            second.take_slot(held, "refused", "k3")
        free()
        second.take_slot(held, str(time.time()), "k3")
    assert first.slot_holders() == {"k3"}


def test_the_tree_is_read_upwards_and_downwards_in_pages(store):
    for ids in ("abc", "ad", "x"):
        store.remember(links(*ids))
    store.revoke("b", "")
    assert [(k.id, k.revoked) for k in store.lineage("c")] == [("a", 0), ("b", 1), ("c", 0)]
    page = store.subtree("a", 0, 2)
    rest = store.subtree("a", page[-1].position, 9)
    assert [each.id for each in page + rest] == [*"abcd"]
    assert [each.id for each in store.subtree(None, 0, 9)] == [*"abcdx"]
    assert store.lineage("no\0such") == []


def test_a_trimmed_log_still_verifies(store):
    for number in range(3):
        store.append(record_body("call", str(number), ()))
    cut = store.records(1, 1)[0]
    note = record_body("trim", "", (), through=chain.checkpoint_of(cut))
    assert not store.trim(Record(2, "", "0" * 64), note)
    assert store.trim(cut, note)
    verdict = chain.verify(store.records(0, 9), start=store.log_start())
    assert (verdict.problem, verdict.last_sound.sequence, len(bodies(store))) == ("", 4, 2)
