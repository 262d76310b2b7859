"""A renewed token is the same link with another expiry."""

import math
import queue
import time
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
import oxios
import strategies
from harness import Server, Sleeper, admitted, eventually
from oxios import Outcome, Token
from oxios._shared.macaroon import Macaroon
from oxios._shared.token import expiry_of, link_id, read_caveat, renewed, write_caveat
from oxios.v1.exec_pb2 import RunRequest, StreamRequest
from oxios.v1.tokens_pb2 import LINK_STATE_EXPIRED, LINK_STATE_LIVE, AttendRequest
from oxios_policies.grant import effective, ending_at
from oxios_server.core.caller import Caller

FAR = 4_102_444_800_000
moments = st.integers(1, 10**14 - 1)
starts = st.lists(st.sampled_from([b"until ", b"0", b"7", b"-", b" ", b"\n", b"{}"]), max_size=7)


def expired(handle):
    try:
        handle.tokens.inspect()
    except oxios.TokenExpired:
        return True
    return False


def lapsed(parent, **terms):
    child = parent.narrow(ttl="1ms", **terms)
    eventually(lambda: expired(child))
    return child


def with_caveats(token, *caveats):
    macaroon = token._macaroon
    for caveat in caveats:
        macaroon = macaroon.add(caveat)
    return Token._wrap(macaroon)


def token_of(caveats):
    return with_caveats(Token._wrap(Macaroon.issue(b"key", b"1:k:n").add(caveats[0])), *caveats[1:])


@given(
    strategies.chains, strategies.links, st.lists(strategies.links, max_size=2), moments, moments
)
def test_a_renewal_keeps_every_id_and_changes_only_the_expiry(above, link, below, first, second):
    upper, own, lower = [*map(write_caveat, above)], write_caveat(link), [*map(write_caveat, below)]
    again = renewed(renewed(own, first), second)
    old, new = token_of([*upper, own, *lower]), token_of([*upper, again, *lower])
    assert again == renewed(own, second)
    assert new.link_ids == old.link_ids
    before, after = effective(old._links), effective(new._links)
    assert ending_at(after, None) == ending_at(before, None)
    assert after.expires_at == pytest.approx(min([second / 1e3, *map(expiry_of, above + below)]))


@given(strategies.links, starts, st.sampled_from([b"", b" ", b"{}"]))
def test_caveats_with_one_id_differ_only_in_their_expiry(link, start, end):
    own = write_caveat(link)
    other = b"".join(start) + own + end
    if link_id("ab", other) == link_id("ab", own):
        read = [read_caveat(own), read_caveat(other)]
        for each in read:
            each.ClearField("expires_at")
        assert read[0] == read[1]
    else:
        assert other != renewed(own, 7)


@given(st.lists(st.tuples(st.none() | moments, st.none() | moments), min_size=1, max_size=4))
def test_work_ends_with_the_first_link_that_was_not_renewed_further(links):
    ids = [str(n) for n in range(len(links))]
    caller = Caller.stand_in(ids, ends=[own for own, _ in links])
    renewals = {id: later for id, (_, later) in zip(ids, links, strict=True) if later}
    assert caller.end({}) <= caller.end(renewals)
    assert caller.end(renewals) == min(max(own or math.inf, later or 0) for own, later in links)
    assert replace(caller, deadline=0.5).end(renewals) == 0.5


def test_renewed_work_goes_on_and_the_rest_stops_with_its_text(mint):
    backend, ends = mint(), {"ttl": 4}
    tenant, other = backend.narrow(**ends), backend.narrow(**ends)
    middle = backend.narrow(**ends)
    kept, beneath, lost, orphan = (Sleeper() for _ in range(4))
    new = backend.renew(tenant, ttl="10m")
    box = tenant.sandboxes.create().id
    tenant.exec.run(shell="echo kept >/tmp/note", sandbox_id=box)
    stage = tenant.exec.run(shell="echo >a", stage=True).stage.id
    process = tenant.processes.start(argv=kept.argv).id
    tenant.narrow().processes.start(argv=beneath.argv)
    other.processes.start(argv=lost.argv)
    # Renewed offline for longer than its parent has, which the kernel would refuse to do.
    far = renewed(middle.token.narrow(ttl=1)._macaroon.caveats[-1], FAR)
    middle.with_token(with_caveats(middle.token, far)).processes.start(argv=orphan.argv)
    watching, typed = tenant.processes.attach(id=process), queue.SimpleQueue()
    typed.put(StreamRequest(start=RunRequest(shell="echo up; cat")))
    shell = tenant.exec.stream(iter(typed.get, None))
    assert next(shell).stdout == b"up\n"
    # A call that is opened in time, and whose request is held back.
    withheld, talking = queue.SimpleQueue(), Sleeper()
    late = tenant.exec.stream(iter(withheld.get, None))
    streamed = tenant.exec.stream([StreamRequest(start=RunRequest(argv=talking.argv))])
    eventually(lambda: all(each.count() for each in (kept, beneath, lost, orphan, talking)))

    eventually(lambda: expired(tenant) and not lost.count() and not orphan.count())
    with pytest.raises(oxios.TokenExpired):
        list(watching)
    typed.put(StreamRequest(stdin=b"too late\n"))
    assert [reply.result.outcome for reply in shell] == [Outcome.OUTCOME_EXPIRED]
    typed.put(None)
    withheld.put(StreamRequest(start=RunRequest(shell="echo ran >/tmp/note", sandbox_id=box)))
    with pytest.raises((oxios.TokenExpired, oxios.Cancelled)):
        list(late)
    withheld.put(None)
    assert (kept.count(), beneath.count(), talking.count()) == (1, 1, 1)
    assert new.exec.run(argv=["cat", "/tmp/note"], sandbox_id=box).stdout == b"kept\n"
    assert [each.id for each in new.stages.list().stages] == [stage]

    backend.tokens.revoke(token=tenant.token)
    assert (kept.count(), beneath.count(), talking.count()) == (0, 0, 0)
    assert list(streamed)[-1].result.outcome == Outcome.OUTCOME_REVOKED


def test_an_expired_text_hears_nothing_more_through_a_call_that_waits(mint):
    backend, answers = mint("supervisor"), queue.SimpleQueue()
    new = backend.renew(old := backend.narrow(ttl=1), ttl="10m")
    cat = new.processes.start(argv=["cat"]).id
    answers.put(AttendRequest(id=new.narrow().token.id))
    waits = (
        lambda text: text.processes.read(id=cat, wait_seconds=10).stdout,
        lambda text: text.a2a.receive(wait_seconds=10).messages[0].text.encode(),
        lambda text: list(text.tokens.attend(iter(answers.get, None))),
    )
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(wait, old) for wait in waits]
        ended = futures.wait(waiting, 10 * harness.PATIENCE).done
        answers.put(None)
    assert [type(each.exception()) for each in ended] == [oxios.TokenExpired] * len(waits)
    new.processes.write(id=cat, stdin=b"later")
    new.a2a.send(to=new.token.id, text="later")
    assert [wait(new) for wait in waits[:2]] == [b"later"] * 2


def test_only_the_token_that_it_was_narrowed_from_renews_it(server, mint):
    root = mint()
    backend = root.narrow(ttl="1h")
    tenant = backend.narrow(ttl="10m")
    tenant.tokens.inspect()
    for asker in (tenant, tenant.narrow(), backend.narrow(), root, mint(), server.owner):
        for target in (tenant, tenant.token.id):
            with pytest.raises(oxios.PermissionDenied, match="narrowed directly"):
                asker.renew(target, ttl="1m")
    with pytest.raises(oxios.PermissionDenied, match="narrowed directly"):
        server.owner.renew(root, ttl="1m")
    with pytest.raises(oxios.PermissionDenied, match="s left"):
        backend.renew(tenant, ttl="2h")
    assert not tenant.tokens.inspect().links[-1].HasField("renewed_until")
    for target in (tenant, tenant.token, tenant.token.reveal(), tenant.token.id):
        assert backend.renew(target, ttl="30m").token.id == tenant.token.id
    records = [each for each in server.audit(backend) if each["event"] == "renew"]
    assert [each["renewed"] for each in records] == [tenant.token.id] * 4


def test_a_tenant_cannot_write_its_own_renewal(kernel):
    tenant = lapsed(kernel, exec=[])
    macaroon = tenant.token._macaroon
    *above, own = macaroon.caveats
    rewritten = Token._wrap(replace(macaroon, caveats=(*above, renewed(own, FAR))))
    with pytest.raises(oxios.InvalidToken, match="signature"):
        kernel.with_token(rewritten).tokens.inspect()
    assert expired(kernel.with_token(with_caveats(tenant.token, renewed(own, FAR))))
    for caveat in (b"until 1 " + renewed(own, FAR), b"until 0 " + own, b"until 9 "):
        with pytest.raises(oxios.InvalidToken, match="not understood"):
            kernel.with_token(with_caveats(kernel.token, caveat)).tokens.inspect()
    by_its_parent = kernel.with_token(with_caveats(kernel.token, renewed(own, FAR)))
    assert by_its_parent.tokens.inspect().id == tenant.token.id
    with pytest.raises(oxios.PermissionDenied):
        by_its_parent.exec.run(argv=["true"])


def test_renewing_resets_no_budget_and_undoes_no_revocation(kernel):
    old = lapsed(kernel, max_calls=2)
    texts = [kernel.renew(old, ttl="10m") for _ in range(3)]
    assert [admitted(each) for each in texts] == [True, True, False]
    assert expired(old)
    kernel.tokens.revoke(token=texts[1].token)
    with pytest.raises(oxios.Conflict, match="revoked"):
        kernel.renew(old, ttl="10m")
    offline = with_caveats(kernel.token, renewed(old.token._macaroon.caveats[-1], FAR))
    for each in (*texts, kernel.with_token(offline)):
        with pytest.raises(oxios.TokenRevoked):
            each.tokens.inspect()


def test_the_tree_shows_a_renewal_and_a_tenant_renews_its_own_in_turn(server, kernel):
    tenant = lapsed(kernel)
    inner = tenant.narrow(read=["."])
    printed = server.cli(
        "token", "renew", "-", "--ttl", "1h", token=kernel.token, input=tenant.token.reveal()
    )
    new = kernel.with_token(printed.stdout)
    assert expired(inner)
    assert new.renew(inner, ttl="1m").tokens.inspect().id == inner.token.id
    short = kernel.renew(lapsed(kernel), ttl="1ms")
    eventually(lambda: expired(short))
    states = {link.id: link.state for link in kernel.tokens.tree().links}
    assert (states[new.token.id], states[short.token.id]) == (LINK_STATE_LIVE, LINK_STATE_EXPIRED)
    assert kernel.tokens.inspect(id=new.token.id).grant.expires_at.seconds > time.time() + 1800


@pytest.mark.parametrize("seconds", [0, -1, 4e7, math.nan, math.inf])
def test_a_ttl_is_at_most_a_year(kernel, seconds):
    with pytest.raises(oxios.InvalidRequest, match="ttl"):
        kernel.tokens.renew(token=kernel.narrow().token, ttl_seconds=seconds)


def test_a_renewed_stage_outlives_a_restart(home, workspace):
    with Server(home) as server:
        backend = server.mint(workspace=workspace)
        tenant, other = backend.narrow(ttl=3), backend.narrow(ttl=3)
        stage, _ = (each.exec.run(shell="echo >a", stage=True).stage.id for each in (tenant, other))
        new = backend.renew(tenant, ttl="10m").token
    eventually(lambda: time.time() > other.token._held.expires_at)
    with Server(home) as server:
        listed = server.owner.with_token(backend.token).stages.list().stages
        assert [each.id for each in listed] == [stage]
        server.owner.with_token(new).stages.commit(id=stage)
    assert (workspace / "a").exists()
