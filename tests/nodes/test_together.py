"""Two healthy nodes are one kernel to their callers."""

import grpc
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status

import oxios
from harness import Sleeper, cli, eventually
from oxios import Outcome
from oxios._shared.catalog import catalog


def test_a_revocation_returns_once_the_work_on_another_node_has_stopped(pair, both):
    (here, there), (_, other) = both(), both()
    doomed, spared = Sleeper(), Sleeper()
    there.narrow().processes.start(argv=doomed.argv)
    other.processes.start(argv=spared.argv)
    eventually(lambda: doomed.count() and spared.count())
    here.tokens.revoke(id=here.token.id)
    assert (doomed.count(), spared.count()) == (0, 1)
    with pytest.raises(oxios.TokenRevoked):
        there.exec.run(argv=["true"])


def test_a_node_that_was_not_listening_catches_up(postgres, pair, both):
    (here, there), sleeper = both(), Sleeper()
    there.processes.start(argv=sleeper.argv)
    eventually(sleeper.count)
    # As if its revoker had died before it could ask anyone, while every connection broke.
    postgres.hang_up(pair.url, f"INSERT INTO revocations VALUES ('{here.token.id}', 0)")
    eventually(lambda: not sleeper.count())
    assert all(each.exec.run(argv=["true"]).exit_code == 0 for each in both())


def test_budgets_hold_across_nodes_and_their_log_is_one_chain(pair, both, threads):
    def admitted(handle):
        try:
            return bool(handle.files.ls(path="."))
        except oxios.BudgetExceeded:
            return False

    handles = both(max_calls=15)
    assert sum(threads.map(admitted, [handles[n % 2].narrow() for n in range(40)])) == 15
    assert [r["event"] for r in pair.b.audit(handles[0])].count("call") == 15
    assert pair.a.owner.audit.verify().ok

    here, there = both(max_concurrent_runs=1)
    id = here.processes.start(argv=Sleeper().argv).id
    with pytest.raises(oxios.BudgetExceeded, match="concurrent runs"):
        there.exec.run(argv=["true"])
    here.processes.signal(id=id, signal=9)
    here.processes.wait(id=id)
    assert there.exec.run(argv=["true"]).exit_code == 0


def test_a_cpu_budget_stops_work_on_another_node_also_one_set_later(pair, both):
    spin = {"shell": "while :; do :; done", "timeout_seconds": 60}
    here, there = both(max_cpu=0.1)
    assert there.exec.run(**spin).outcome == Outcome.OUTCOME_OUT_OF_CPU
    with pytest.raises(oxios.BudgetExceeded, match="cpu"):
        here.exec.run(argv=["true"])

    here, there = both("supervisor")
    child = there.narrow()
    id = child.processes.start(**spin).id
    here.budget.set(token_id=child.token.id, budget={"cpu_seconds": 0.1})
    assert there.processes.wait(id=id).result.outcome == Outcome.OUTCOME_OUT_OF_CPU


def test_a_job_fires_once(pair, both):
    here, there = both("supervisor")
    job = here.cron.add(expression="* * * * * *", argv=["true"]).job

    def due():
        return [f.due_at.seconds for f in there.cron.history(id=job.id, page_size=100).firings]

    eventually(lambda: len(set(due())) >= 2)
    here.tokens.revoke(id=job.link)
    assert len(times := due()) == len(set(times))


def test_messages_approvals_and_memories_are_shared(pair, both, threads):
    here, there = both("supervisor")
    waiting = threads.submit(there.a2a.receive, wait_seconds=60)
    here.a2a.send(to=here.token.id, text="hello")
    assert waiting.result().messages[0].text == "hello"

    answer = threads.submit(there.security.request, access={"net": ["a.test"]}, reason="why")
    (asked,) = eventually(lambda: pair.a.owner.security.list(pending=True).approvals)
    pair.a.owner.security.approve(id=asked.id)
    assert here.with_alias(answer.result().alias).tokens.inspect().grant.net.names == ["a.test"]

    here.memory.write(text="the heron nests by the weir")
    assert "heron" in there.memory.search(query="herons").memories[0].text


def refusal(server, token, name, **fields):
    """As any gRPC client sees it."""
    rpc = catalog()[name]
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as failed:
        channel.unary_unary(rpc.path)(
            rpc.request(**fields).SerializeToString(),
            metadata=[("authorization", f"Bearer {token.reveal()}")],
        )
    info = error_details_pb2.ErrorInfo()
    assert rpc_status.from_call(failed.value).details[0].Unpack(info)
    return info.reason, info.metadata.get("missing"), failed.value.details()


@pytest.mark.parametrize(
    ("tool", "make"),
    [
        ("processes.read", lambda handle: handle.processes.start(argv=Sleeper().argv).id),
        ("sandboxes.close", lambda handle: handle.sandboxes.create().id),
        ("stages.commit", lambda handle: handle.exec.run(shell="echo >f", stage=True).stage.id),
    ],
)
def test_the_wrong_node_names_the_right_one_to_the_owner_alone(pair, both, tool, make):
    (here, _), (stranger, _) = both(), both()
    id = make(here)
    unused = id[:-8] + "0" * 8
    for token in (stranger.token, here.token.narrow()):
        reason, address, message = refusal(pair.b, token, tool, id=id)
        absent = refusal(pair.b, token, tool, id=unused)
        assert (reason, address, message.replace(id, unused)) == absent
        assert reason == "NOT_FOUND"
    reason, address, _ = refusal(pair.b, here.token, tool, id=id)
    assert (reason, address) == ("WRONG_NODE", pair.a.address)
    service, method = tool.split(".")
    with pytest.raises(oxios.WrongNode) as wrong:
        getattr(getattr(pair.b.owner.with_token(here.token), service), method)(id=id)
    assert isinstance(wrong.value, oxios.NotFound)
    with oxios.connect(wrong.value.missing, here.token) as direct:
        getattr(getattr(direct, service), method)(id=id)


def test_a_token_has_its_chromium_on_one_node(pair, both, workspace):
    here, there = both()
    (page := workspace / "page.html").write_text("<p>hello")
    here.browser.navigate(url=page.as_uri())
    for tool, fields in (("browser.navigate", {"url": page.as_uri()}), ("browser.close", {})):
        assert refusal(pair.b, here.token, tool, **fields)[:2] == ("WRONG_NODE", pair.a.address)
    assert not there.narrow().browser.close().closed
    assert here.browser.close().closed
    assert not there.browser.close().closed


def test_ps_covers_every_node(pair, both):
    handles = both()
    ids = [handle.processes.start(argv=Sleeper().argv).id for handle in handles]
    (group,) = handles[1].work.list().tokens
    assert [(item.id, item.address) for item in group.work] == [
        (ids[0], pair.a.address),
        (ids[1], pair.b.address),
    ]
    assert not both()[1].work.list().tokens


def test_an_embedded_kernel_on_a_nodes_home_is_a_node(postgres, pair, workspace, threads):
    def leases():
        return {id for (id,) in postgres.sql("SELECT id FROM nodes", url=pair.url)}

    sleeper, before = Sleeper(), leases()
    running = threads.submit(cli, "run", "--", *sleeper.argv, home=pair.b.home, cwd=workspace)
    eventually(sleeper.count, 60)
    (own,) = leases() - before
    (group,) = pair.a.owner.work.list().tokens
    pair.a.owner.tokens.revoke(id=group.token_id)
    assert not sleeper.count()
    assert "revoked" in running.result().stderr
    # Or every revocation would wait for its lease to end.
    assert own not in leases()
    assert not (pair.b.home / "state.db").exists()


def test_a_renewal_on_one_node_keeps_the_work_on_another(both):
    (here, there), kept, lost = both(), Sleeper(), Sleeper()
    tenant, other = there.narrow(ttl=3), there.narrow(ttl=3)
    id = tenant.processes.start(argv=kept.argv).id
    other.processes.start(argv=lost.argv)
    new = there.with_token(here.renew(tenant, ttl="10m").token)
    eventually(lambda: kept.count() and lost.count())
    eventually(lambda: not lost.count())
    with pytest.raises(oxios.TokenExpired):
        tenant.processes.list()
    assert kept.count() == 1
    new.processes.signal(id=id, signal=9)
    assert new.processes.wait(id=id).result.outcome != Outcome.OUTCOME_EXPIRED


def test_usage_on_both_nodes_adds_up_on_either(both):
    here, there = both()
    spent = [each.exec.run(argv=["true"]).usage.cpu_seconds for each in (here, there.narrow())]
    total = here.budget.usage().total
    assert total == there.budget.usage().total
    assert (total.calls, total.cpu_seconds) == (2, pytest.approx(sum(spent), abs=0.01))
