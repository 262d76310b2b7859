import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oxios
from harness import Server, Sleeper, admitted, eventually
from oxios import Outcome
from oxios.v1.grant_pb2 import Budget, Restriction

SPIN = "while :; do :; done"


@settings(max_examples=40)
@given(
    budget=st.integers(0, 8),
    children=st.lists(st.tuples(st.integers(0, 9), st.none() | st.integers(0, 20)), max_size=6),
    callers=st.lists(st.integers(0, 9), max_size=20),
)
def test_delegation_never_multiplies_a_budget(kernel, budget, children, callers):
    tree = [kernel.narrow(max_calls=budget)]
    most = {tree[0].token.id: budget}
    for parent, calls in children:
        # By hand, so that a child can claim more than its parent has.
        token = tree[parent % len(tree)].token.restrict(Restriction(budget=Budget(calls=calls)))
        tree.append(kernel.with_token(token))
        most.update({} if calls is None else {token.id: calls})
    spent = Counter()
    for handle in (tree[n % len(tree)] for n in callers):
        links = handle.token.link_ids
        expected = all(spent[link] < most[link] for link in links if link in most)
        assert admitted(handle) == expected
        spent.update(links if expected else ())
    assert tree[0].tokens.inspect().links[-1].spent.calls == spent[tree[0].token.id] <= budget


def test_racing_callers_on_two_kernels_share_one_budget(server, kernel, workspace):
    parent = kernel.narrow(max_calls=25)
    with oxios.local(home=server.home, workspace=workspace) as other, ThreadPoolExecutor(8) as pool:
        handles = [via.with_token(parent.token.narrow()) for via in (kernel, other) * 40]
        assert sum(pool.map(admitted, handles)) == 25


def test_a_refused_call_costs_nothing(kernel):
    child = kernel.narrow(max_calls=1, exec=["argv"])
    with pytest.raises(oxios.PermissionDenied):
        child.exec.run(shell="true")
    assert [admitted(child), admitted(child)] == [True, False]


def test_runs_side_by_side_share_one_cpu_budget(kernel):
    parent = kernel.narrow(max_cpu=1)

    def spin(_):
        return parent.narrow().exec.run(shell=SPIN, timeout_seconds=60)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(spin, range(2)))
    assert {result.outcome for result in results} == {Outcome.OUTCOME_OUT_OF_CPU}
    used = sum(result.usage.cpu_seconds for result in results)
    assert 1 <= used < 1.9
    assert parent.tokens.inspect().links[-1].spent.cpu_seconds == pytest.approx(used, abs=0.05)
    with pytest.raises(oxios.BudgetExceeded, match="cpu"):
        parent.narrow().exec.run(argv=["true"])


def test_cpu_time_that_was_reserved_and_not_used_is_given_back(kernel):
    child = kernel.narrow(max_cpu=0.5)
    assert [child.exec.run(argv=["true"]).exit_code for _ in range(10)] == [0] * 10


def test_children_share_their_parents_concurrency(kernel):
    parent = kernel.narrow(max_concurrent_runs=1)
    first = parent.narrow().processes.start(argv=Sleeper().argv)
    with pytest.raises(oxios.BudgetExceeded, match="concurrent runs"):
        parent.narrow().exec.run(argv=["true"])
    parent.processes.signal(id=first.id, signal=9)
    parent.processes.wait(id=first.id)
    assert parent.narrow().exec.run(argv=["true"]).exit_code == 0


def test_a_crash_keeps_what_was_spent_and_frees_what_was_running(home, workspace):
    sleeper = Sleeper()
    with Server(home) as first:
        token = first.mint(workspace=workspace, max_calls=2, max_concurrent_runs=1).token
        first.owner.with_token(token).processes.start(argv=sleeper.argv)
        eventually(sleeper.count)
        first.stop(signal.SIGKILL)
    with Server(home) as second:
        handle = second.owner.with_token(token)
        assert handle.exec.run(argv=["true"]).exit_code == 0
        assert not admitted(handle)
