import pytest
import wasmtime

import oxios
from harness import Sleeper, eventually
from oxios.v1 import a2a_pb2 as pb
from programs.kit import write_program
from programs.test_host_calls import WRITER


@pytest.fixture
def alice(boss):
    handle = boss.narrow()
    handle.a2a.publish(name="alice", skills=["Review"])
    return handle


@pytest.fixture
def bob(boss):
    handle = boss.narrow(read=["."], hide=["*.key"], allow=["a2a:read", "a2a:write"])
    handle.a2a.publish(name="bob", skills=["docs", "review"])
    return handle


def names(handle, **request):
    return sorted(card.name for card in handle.a2a.query(**request).cards)


def test_siblings_find_each_other_and_another_tree_finds_nobody(alice, bob, mint):
    assert names(bob, skill="review") == ["alice", "bob"]
    assert names(alice, skill="DOCS") == ["bob"]
    stranger = mint("supervisor")
    assert names(stranger) == []
    for to in ("bob", bob.token.id):
        with pytest.raises(oxios.NotFound):
            stranger.a2a.send(to=to, text="hello")
        with pytest.raises(oxios.NotFound):
            stranger.a2a.delegate(to=to, text="hello")
        alice.a2a.send(to=to, text="hello")
    stranger.a2a.publish(name="bob")
    first = alice.a2a.query(page_size=1)
    assert names(alice, page_token=first.next_page_token) == ["alice"]


def test_a_name_has_one_holder_until_it_is_withdrawn_or_its_token_ends(alice, bob, boss):
    with pytest.raises(oxios.Conflict):
        bob.a2a.publish(name="alice")
    assert names(boss) == ["alice", "bob"]
    boss.tokens.revoke(id=alice.token.id)
    bob.a2a.publish(name="alice")
    assert [card.link for card in boss.a2a.query().cards] == [bob.token.id]
    bob.a2a.withdraw()
    assert names(boss) == []


def test_a_message_reaches_one_inbox_once_and_outlives_its_sender(alice, bob, boss):
    for text in ("one", "two"):
        alice.a2a.send(to="bob", text=text)
    for other in (alice, boss, bob.narrow()):
        assert not other.a2a.receive().messages
    assert not alice.a2a.messages().messages
    boss.tokens.revoke(id=alice.token.id)
    got = [(m.text, m.sender, m.sender_name) for m in bob.a2a.receive().messages]
    assert got == [(text, alice.token.id, "alice") for text in ("one", "two")]
    assert not bob.a2a.receive().messages
    assert [m.text for m in boss.a2a.messages().messages] == ["two", "one"]
    with pytest.raises(oxios.NotFound):
        bob.a2a.send(to=alice.token.id, text="too late")


def test_receivers_side_by_side_never_get_the_same_message(alice, bob, threads):
    waiting = [threads.submit(bob.a2a.receive, wait_seconds=60, limit=1) for _ in range(8)]
    sent = {alice.a2a.send(to="bob", text="x").id for _ in waiting}
    assert {each.result().messages[0].id for each in waiting} == sent


def test_a_message_cannot_carry_a_token(alice, bob):
    with pytest.raises(oxios.InvalidRequest, match="holds a token"):
        alice.a2a.send(to="bob", text=f"here: {alice.token.reveal()}")
    with pytest.raises(oxios.InvalidRequest, match="larger than"):
        alice.a2a.send(to="bob", text="x" * 40_000)


def test_an_inbox_is_bounded_and_loses_nothing(alice, bob):
    for number in range(100):
        alice.a2a.send(to="bob", text=str(number))
    with pytest.raises(oxios.BudgetExceeded, match="inbox is full"):
        alice.narrow().a2a.send(to="bob", text="more")
    assert [int(m.text) for m in bob.a2a.receive(limit=100).messages] == list(range(100))
    alice.a2a.send(to="bob", text="more")


def test_tasks_come_most_urgent_first_and_their_results_go_back(alice, bob, boss, threads):
    alice.a2a.delegate(to="bob", text="low", priority=-1)
    alice.a2a.delegate(to="bob", text="usual")
    waiting = threads.submit(alice.a2a.delegate, to="bob", text="high", priority=9, wait_seconds=60)
    eventually(lambda: len(bob.a2a.tasks().tasks) == 3)
    high, usual, low = bob.a2a.receive().tasks
    assert [task.text for task in (high, usual, low)] == ["high", "usual", "low"]
    assert not bob.a2a.receive().tasks
    with pytest.raises(oxios.NotFound):
        boss.narrow().a2a.wait(id=high.id)
    with pytest.raises(oxios.PermissionDenied):
        alice.a2a.complete(id=high.id, result="forged")
    with pytest.raises(oxios.PermissionDenied):
        bob.a2a.cancel(id=high.id)
    bob.a2a.complete(id=high.id, result="42")
    assert (waiting.result().task.state, waiting.result().task.result) == (pb.TASK_STATE_DONE, "42")
    assert bob.a2a.complete(id=usual.id, failed=True).state == pb.TASK_STATE_FAILED
    with pytest.raises(oxios.Conflict, match="done"):
        bob.a2a.complete(id=high.id, result="again")


def test_a_task_lends_exactly_what_it_names(alice, bob, workspace):
    (workspace / "out").mkdir()
    (workspace / "out/a.key").write_text("canary")
    with pytest.raises(oxios.PermissionDenied, match="does not hold --net"):
        alice.a2a.delegate(to="bob", text="t", access={"net": ["a.test"]})
    assert not alice.a2a.delegate(to="bob", text="t").task.alias
    task = alice.a2a.delegate(to="bob", text="t", access={"write": ["out"]}).task
    under = bob.with_alias(task.alias)
    under.files.write(path="out/a", text="x")
    for refused in (
        lambda: bob.files.write(path="out/a", text="x"),
        lambda: under.files.write(path="b", text="x"),
        lambda: under.exec.run(argv=["true"]),
        lambda: under.files.read(path="out/a.key"),
        lambda: alice.with_alias(task.alias).files.ls(path="out"),
    ):
        with pytest.raises(oxios.PermissionDenied):
            refused()


def test_lent_calls_cost_both_sides_and_reach_nothing_of_the_lenders(boss, bob):
    lender = boss.narrow(max_calls=50)
    mine = lender.processes.start(argv=Sleeper().argv).id
    access = {"read": ["."], "exec": ["argv"]}
    under = bob.with_alias(lender.a2a.delegate(to="bob", text="t", access=access).task.alias)
    assert [process.id for process in lender.processes.list().processes] == [mine]
    before = lender.tokens.inspect().links[-1].spent.calls
    assert not under.processes.list().processes
    assert lender.tokens.inspect().links[-1].spent.calls == before + 1


@pytest.mark.parametrize("end", ["complete", "cancel", "revoke"])
def test_lent_access_ends_with_its_task(alice, bob, boss, threads, end):
    task = alice.a2a.delegate(to="bob", text="t", access={"read": ["."], "exec": ["argv"]}).task
    under, sleeper = bob.with_alias(task.alias), Sleeper()
    threads.submit(under.exec.run, argv=sleeper.argv)
    eventually(sleeper.count)
    action, state = {
        "complete": (lambda: bob.a2a.complete(id=task.id), pb.TASK_STATE_DONE),
        "cancel": (lambda: alice.a2a.cancel(id=task.id), pb.TASK_STATE_CANCELLED),
        "revoke": (lambda: boss.tokens.revoke(id=alice.token.id), pb.TASK_STATE_VOID),
    }[end]
    action()
    assert sleeper.count() == 0
    with pytest.raises(oxios.PermissionDenied, match="has ended"):
        under.files.ls()
    assert bob.a2a.wait(id=task.id).task.state == state


def test_a_wasm_guests_own_calls_stay_under_the_alias(boss, bob, server, workspace):
    body = '[tools.go]\nwasm = "x.wasm"\n[requires_tools]\nnames = ["files.write"]\n'
    body += '[capabilities]\nwrite = ["."]'
    code = bytes(wasmtime.wat2wasm(WRITER))
    folder = write_program(workspace / "source", body, name="lent", files={"x.wasm": code})
    boss.program.install(source={"location": str(folder)})
    try:
        access = {"write": ["."], "programs": ["lent"], "exec": ["wasm"]}
        task = boss.a2a.delegate(to="bob", text="t", access=access).task
        assert bob.with_alias(task.alias).programs.run(name="lent").exit_code == 0
    finally:
        boss.program.remove(name="lent")
    (write,) = [r for r in server.audit(bob) if r.get("tool") == "files.write"]
    assert (write["links"][-2], write["under_alias"]) == (task.alias_link, task.alias)


def test_what_was_started_under_an_alias_takes_instructions_only_under_it(boss, bob):
    access = {"read": ["."], "exec": ["argv"]}
    lent = bob.with_alias(boss.a2a.delegate(to="bob", text="t", access=access).task.alias)
    box, process = lent.sandboxes.create().id, lent.processes.start(argv=["cat"]).id
    for attempt in (
        lambda handle: handle.exec.run(argv=["true"], sandbox_id=box),
        lambda handle: handle.processes.write(id=process, stdin=b"x"),
    ):
        with pytest.raises(oxios.PermissionDenied, match="only under the alias"):
            attempt(bob)
        attempt(lent)


def test_lending_a_right_does_not_lend_every_space(mint):
    lender = mint("operator", spaces=["a", "b"])
    lender.narrow(spaces=["a"]).a2a.publish(name="helper")
    with pytest.raises(oxios.InvalidRequest, match="spaces"):
        lender.a2a.delegate(to="helper", text="t", access={"allow": ["memory:read"]})
    access = {"allow": ["memory:read"], "spaces": ["a"]}
    assert lender.a2a.delegate(to="helper", text="t", access=access).task.alias


def test_a_task_that_runs_out_of_time_is_void(alice, bob):
    task = alice.a2a.delegate(to="bob", text="t", ttl_seconds=0.05, wait_seconds=60).task
    assert task.state == pb.TASK_STATE_VOID
    assert not bob.a2a.receive().tasks
