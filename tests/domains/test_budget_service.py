from concurrent.futures import ThreadPoolExecutor

import pytest

import oxios
from harness import Sleeper, admitted, eventually
from oxios import Outcome
from oxios.agent import AgentRuntime, Stop, inline_model, scripted
from oxios_server.core.store import Allowance


def derived(handle, **terms):
    child = handle.narrow(**terms)
    child.tokens.inspect()
    return child


def limit(setter, target, window=0, **budget):
    return setter.budget.set(token_id=target.token.id, budget=budget, window_seconds=window).status


def calls_left(handle):
    """Uses them up."""
    return sum(admitted(handle.narrow()) for _ in range(6))


def test_a_budget_binds_a_link_and_all_beneath_it_until_it_is_raised_reset_or_removed(boss):
    child = derived(boss)
    limit(boss, child, calls=2)
    assert calls_left(child) == 2 and admitted(boss.narrow())
    assert limit(boss, child, calls=3).remaining.calls == 1
    boss.budget.reset(token_id=child.token.id)
    assert calls_left(child) == 3
    assert not limit(boss, child).lines
    assert calls_left(child) == 6


def test_nobody_lifts_their_own_budget_even_through_a_narrowed_copy(boss):
    child = derived(boss)
    copy = derived(child)
    limit(boss, child, model_tokens=10)
    child.budget.reserve(amount={"model_tokens": 10})
    for caller, error in ((child, oxios.PermissionDenied), (copy, oxios.NotFound)):
        with pytest.raises(error):
            limit(caller, child, model_tokens=99)
        with pytest.raises(error):
            caller.budget.reset(token_id=child.token.id)
    limit(child, copy, model_tokens=99)
    child.budget.reset(token_id=copy.token.id)
    with pytest.raises(oxios.BudgetExceeded, match=child.token.id):
        copy.budget.reserve(amount={"model_tokens": 1})
    boss.budget.reset(token_id=child.token.id)
    copy.budget.reserve(amount={"model_tokens": 1})


def test_a_token_in_between_cannot_undo_what_was_set_from_above(server, boss):
    middle = derived(boss)
    leaf = derived(middle)
    server.owner.budget.administer(set={"token_id": leaf.token.id, "budget": {"calls": 3}})
    limit(boss, leaf, calls=1)
    limit(middle, leaf, calls=99)
    assert calls_left(leaf) == 1
    middle.budget.reset(token_id=leaf.token.id)
    assert calls_left(leaf) == 0
    limit(boss, leaf, calls=99)
    boss.budget.reset(token_id=leaf.token.id)
    assert calls_left(leaf) == 2


def test_a_budget_written_in_a_token_is_a_ceiling_even_for_the_owner(server, boss):
    child = derived(boss, max_calls=2)
    assert limit(boss, child, calls=99).remaining.calls == 2
    assert calls_left(child) == 2
    server.owner.budget.administer(reset={"token_id": child.token.id})
    assert calls_left(child) == 0


def test_a_link_outside_the_subtree_looks_like_one_that_does_not_exist(boss, stranger):
    errors = set()
    for id in (derived(boss).token.id, "0" * 32):
        for attempt, fields in (
            (stranger.budget.check, {}),
            (stranger.budget.set, {"budget": {"calls": 0}}),
            (stranger.budget.reset, {}),
            (stranger.budget.reserve, {"amount": {"calls": 1}}),
        ):
            with pytest.raises(oxios.NotFound) as error:
                attempt(token_id=id, **fields)
            errors.add(str(error.value).replace(id, ""))
    assert len(errors) == 1


def test_a_reservation_takes_all_or_nothing_and_cannot_be_negative(boss):
    child = derived(boss, max_cpu=5, max_model_tokens=10)
    with pytest.raises(oxios.BudgetExceeded, match="only 10 left"):
        child.budget.reserve(amount={"cpu_seconds": 1, "model_tokens": 11})
    with pytest.raises(oxios.InvalidRequest):
        child.budget.reserve(amount={"model_tokens": -1})
    left = child.budget.reserve(amount={"cpu_seconds": 1, "model_tokens": 4}).status.remaining
    assert (left.cpu_seconds, left.model_tokens, left.HasField("calls")) == (4, 6, False)


def test_a_spent_window_says_when_it_renews_and_then_does(boss):
    child = derived(boss)
    limit(boss, child, 3600, calls=1)
    assert admitted(child)
    with pytest.raises(oxios.BudgetExceeded, match="every 3600 s") as error:
        child.processes.list()
    assert 3400 < error.value.retry_after <= 3600
    limit(boss, child, 0.1, calls=1)
    eventually(lambda: admitted(child))


def test_windows_keep_their_rhythm_and_unused_ones_do_not_add_up():
    spent = Allowance("link", "setter", "calls", 5, spent=5, window=10, since=100)
    assert [spent.at(now).left for now in (50, 109.9, 110, 1000)] == [0, 0, 5, 5]
    assert spent.at(137).since == 130


def test_racing_callers_share_a_set_budget(boss):
    child = derived(boss)
    limit(boss, child, calls=15)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(admitted, [child.narrow() for _ in range(40)])) == 15


def test_a_cpu_budget_stops_a_command_that_was_already_running(boss):
    child = boss.narrow()
    id = child.processes.start(shell="while :; do :; done", timeout_seconds=60).id
    limit(boss, child, cpu_seconds=0.1)
    assert boss.processes.wait(id=id).result.outcome == Outcome.OUTCOME_OUT_OF_CPU
    with pytest.raises(oxios.BudgetExceeded, match="cpu"):
        child.exec.run(argv=["true"])


def test_a_set_budget_of_model_tokens_stops_an_agent(mint):
    boss = mint("supervisor", models="inline/bot")
    child = derived(boss)
    with inline_model(boss, "inline/bot", scripted("done")) as model:
        limit(boss, child, model_tokens=10)
        assert AgentRuntime(child, model).run("g").stop == Stop.BUDGET
        limit(boss, child, model_tokens=10**6)
        assert AgentRuntime(child, model).run("g").stop == Stop.ANSWERED
    assert 0 < child.budget.check().status.remaining.model_tokens < 10**6


def test_a_set_limit_on_concurrent_runs_holds(boss):
    child = derived(boss)
    limit(boss, child, concurrent_runs=1)
    child.processes.start(argv=Sleeper().argv)
    with pytest.raises(oxios.BudgetExceeded, match="concurrent runs"):
        child.narrow().exec.run(argv=["true"])
    assert limit(boss, child, concurrent_runs=2).remaining.concurrent_runs == 1
    assert child.exec.run(argv=["true"]).exit_code == 0
