import json
import os
import time

import pytest

import oxios
from harness import OXIOS, Sleeper, eventually
from mocks.web import WebMock
from oxios._toolbox import Toolbox
from oxios.v1 import security_pb2 as pb
from terminal import Terminal


@pytest.fixture
def asker(mint):
    return mint(allow=["security:write"])


@pytest.fixture
def outside(tmp_path):
    (folder := tmp_path / "outside").mkdir()
    (folder / "note").write_text("canary")
    return folder


def test_an_approved_host_is_reached_only_under_the_alias(asker, approved, workspace):
    with WebMock() as site:
        fetch = ["curl", "-fsS", "-o", "page", site.url()]
        under = approved(asker, net=[f"127.0.0.1:{site.port}"])
        assert asker.exec.run(argv=fetch).exit_code
        assert not site.requests
        assert under.exec.run(argv=fetch).exit_code == 0
    assert (workspace / "page").exists()


def test_an_approved_rule_adds_those_requests_and_needs_an_approver_with_them(mint, ask):
    with WebMock() as site:
        place = f"127.0.0.1:{site.port}"
        boss = mint("supervisor", net=[f"GET,PUT {place}/a"])
        child = boss.narrow(net=[f"GET {place}/a"])
        id, answer = ask(child, net=[f"PUT {place}"])
        with pytest.raises(oxios.PermissionDenied, match=f"does not hold --net 'PUT {place}'"):
            boss.security.approve(id=id)
        boss.security.deny(id=id)
        id, answer = ask(child, net=[f"put http://{place}/a/b/"])
        boss.security.approve(id=id)
        puts = ["curl", "-sX", "PUT", site.url(path="/a/c"), site.url(path="/a/b")]
        for handle in (child, child.with_alias(answer.result().alias)):
            handle.exec.run(argv=puts)
    assert [each.path for each in site.requests] == ["/a/b"]


def test_only_its_recipient_can_use_an_alias(boss, mint, ask, workspace):
    child = boss.narrow(read=["."])
    id, answer = ask(child, write=["."])
    boss.security.approve(id=id)
    alias = answer.result().alias
    for other in (boss, child.narrow(), boss.narrow(read=["."]), mint()):
        with pytest.raises(oxios.PermissionDenied, match="has no alias"):
            other.with_alias(alias).files.write(path="a", text="x")
    child.with_alias(alias).files.write(path="a", text="x")
    assert (workspace / "a").exists()


def test_an_approval_is_no_wider_than_the_approver(boss, ask, server, outside):
    id, answer = ask(boss.narrow(), read=[str(outside)])
    with pytest.raises(oxios.PermissionDenied, match=f"does not hold --read {outside}"):
        boss.security.approve(id=id)
    server.owner.security.approve(id=id)
    assert answer.result().state == pb.APPROVAL_STATE_APPROVED


def test_nobody_answers_their_own_request_an_ancestors_or_a_strangers(boss, mint, ask):
    asker = boss.narrow()
    id, answer = ask(asker, read=["."])
    for verb in ("approve", "deny"):
        with pytest.raises(oxios.PermissionDenied, match="its own request"):
            getattr(asker.security, verb)(id=id)
        for other in (asker.narrow(), boss.narrow(), mint("supervisor")):
            with pytest.raises(oxios.NotFound):
                getattr(other.security, verb)(id=id)
            assert not other.security.list().approvals
    boss.security.deny(id=id, note="not today")
    said = answer.result()
    assert (said.state, said.note, said.alias) == (pb.APPROVAL_STATE_DENIED, "not today", "")
    with pytest.raises(oxios.Conflict, match="denied"):
        boss.security.approve(id=id)


def test_no_answer_means_no(asker, server):
    said = asker.security.request(access={"net": ["a.test"]}, reason="r", wait_seconds=0.05)
    assert (said.state, said.alias) == (pb.APPROVAL_STATE_UNANSWERED, "")
    with pytest.raises(oxios.Conflict, match="unanswered"):
        server.owner.security.approve(id=said.id)


def test_a_request_ends_with_its_token(asker, ask, server):
    id, answer = ask(asker, net=["a.test"])
    server.owner.tokens.revoke(id=asker.token.id)
    assert isinstance(answer.exception(), oxios.TokenRevoked)
    with pytest.raises(oxios.Conflict):
        server.owner.security.approve(id=id)


@pytest.mark.parametrize("whose", ["requester", "alias"])
def test_revoking_either_stops_work_under_an_alias(asker, approved, server, threads, whose):
    under, sleeper = approved(asker, net=["a.test"]), Sleeper()
    running = threads.submit(under.exec.run, argv=sleeper.argv)
    eventually(sleeper.count)
    link = asker.token.id if whose == "requester" else under.tokens.inspect().id
    server.owner.tokens.revoke(id=link)
    assert sleeper.count() == 0
    assert running.result().outcome == oxios.Outcome.OUTCOME_REVOKED
    # The end of an alias must not look like the end of the token, or an agent would stop.
    with pytest.raises(oxios.TokenRevoked if whose == "requester" else oxios.PermissionDenied):
        under.files.ls()


def test_an_approval_expires_and_the_token_lives_on(asker, approved):
    under = approved(asker, ttl=1, net=["a.test"])
    assert under.exec.run(argv=Sleeper().argv).outcome == oxios.Outcome.OUTCOME_EXPIRED
    with pytest.raises(oxios.PermissionDenied, match="has ended"):
        under.files.ls()
    asker.files.ls()


def test_an_approver_can_shorten_an_approval_and_not_lengthen_it(asker, ask, server):
    id, _ = ask(asker, ttl=100, net=["a.test"])
    with pytest.raises(oxios.InvalidRequest, match="between 0 and 100"):
        server.owner.security.approve(id=id, ttl_seconds=101)
    given = server.owner.security.approve(id=id, ttl_seconds=10).approval
    assert given.expires_at.seconds <= time.time() + 10


def test_an_alias_keeps_its_holders_patterns_limits_and_budget(mint, approved, outside, workspace):
    (outside / "key.pem").write_text("canary")
    (workspace / ".env").write_text("canary")
    terms = {"hide": ["*.pem"], "protect": ["note"], "timeout": 5, "max_calls": 6}
    asker = mint(allow=["security:write"], **terms)
    under = approved(asker, write=[str(outside)])
    assert under.files.read(path=outside / "note").text == "canary"
    for path in (outside / "key.pem", ".env"):
        with pytest.raises(oxios.PermissionDenied, match="hidden"):
            under.files.read(path=path)
    with pytest.raises(oxios.PermissionDenied, match="protected"):
        under.files.write(path=outside / "note", text="x")
    assert b"canary" not in under.exec.run(argv=["cat", outside / "key.pem", ".env"]).stdout
    assert under.tokens.inspect().grant.limits.timeout_seconds == 5
    with pytest.raises(oxios.BudgetExceeded):
        for _ in range(6):
            under.files.ls()
    with pytest.raises(oxios.BudgetExceeded):
        asker.files.ls()


def test_naming_a_hidden_file_itself_does_not_uncover_it(mint, approved, outside):
    asker = mint(allow=["security:write"], hide=["note"])
    with pytest.raises(oxios.PermissionDenied, match="no approval lifts"):
        asker.security.request(access={"read": [".env"]}, reason="r")
    with pytest.raises(oxios.PermissionDenied, match="hidden"):
        approved(asker, read=[str(outside / "note")]).files.read(path=outside / "note")


def test_an_alias_is_neither_passed_on_nor_added_to(boss, approved):
    under = approved(boss, net=["a.test"])
    for tool, request in {
        "cron.add": {"expression": "0 0 1 1 *", "argv": ["true"]},
        "agent.spawn": {"goal": "g", "model": "inline/x"},
        "a2a.delegate": {"to": boss.token.id, "text": "t"},
        "security.request": {"access": {"net": ["b.test"]}, "reason": "r", "wait_seconds": 0.01},
    }.items():
        with pytest.raises(oxios.PermissionDenied, match="under an alias"):
            under.call(tool, request)
        boss.call(tool, request)


def test_a_path_that_is_a_link_is_not_approved(asker, ask, server, outside, workspace):
    (workspace / "harmless").symlink_to(outside)
    with pytest.raises(oxios.InvalidRequest, match="symbolic link"):
        server.owner.security.approve(id=ask(asker, read=["harmless"])[0])
    with pytest.raises(oxios.NotFound, match="does not exist"):
        server.owner.security.approve(id=ask(asker, read=["nothing"])[0])


def test_a_call_under_an_alias_is_audited_with_both_chains(asker, approved, server):
    under = approved(asker, net=["a.test"])
    under.files.ls()
    (record,) = [r for r in server.audit(asker) if r.get("tool") == "files.ls"]
    assert record["links"][:2] == [asker.token.id, server.owner.token.id]
    assert record["under_alias"].startswith("alias-")


def test_a_reader_learns_no_label_of_whoever_lent_it_an_alias(mint, approved, server):
    asker = mint(allow=["security:write", "security:read"])
    approved(asker, net=["a.test"]).files.ls()
    wanted = {"tool": "files.ls", "link": asker.token.id}
    [whole], [own] = (h.security.query(filter=wanted).records for h in (server.owner, asker))
    assert not own.facts["labels"]
    wanted["label"] = whole.facts["labels"][-1]
    assert [len(h.security.query(filter=wanted).records) for h in (server.owner, asker)] == [1, 0]


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"access": {}}, "must name something"),
        ({"access": {"net": ["a b"]}}, "access.net"),
        ({"access": {"read": ["/tmp/\x1b[2J"]}}, "cannot be shown"),
        ({"access": {"allow": ["cron:delegate"]}}, "cannot hold delegate"),
        ({"ttl_seconds": 86_400}, "ttl_seconds"),
        ({"wait_seconds": -1}, "wait_seconds"),
        ({"reason": "x" * 1001}, "longer than"),
        ({"reason": "use oxios_cap_" + "A" * 80}, "holds a token"),
    ],
)
def test_a_bad_request_names_its_cause(asker, request_, cause):
    with pytest.raises(oxios.InvalidRequest, match=cause):
        asker.security.request(**{"access": {"net": ["a.test"]}, "reason": "r", **request_})


def test_one_token_cannot_flood_the_approver(asker, ask):
    for _ in range(4):
        ask(asker, net=["a.test"])
    with pytest.raises(oxios.BudgetExceeded, match="already wait"):
        asker.security.request(access={"net": ["a.test"]}, reason="r")
    brief = {"access": {"net": ["a.test"]}, "reason": "r", "wait_seconds": 0.001}
    for _ in range(56):
        asker.narrow().security.request(**brief)
    with pytest.raises(oxios.BudgetExceeded, match="in the last hour"):
        asker.narrow().security.request(**brief)


def test_a_model_calls_under_an_alias_with_one_tool(asker, kernel, ask, server, outside):
    id, answer = ask(asker, read=[str(outside)])
    server.owner.security.approve(id=id)
    box, read = Toolbox(asker), {"path": str(outside / "note")}
    given = {"alias": answer.result().alias, "tool": "files_read", "arguments": read}
    assert "alias_call" in [tool.name for tool in box.tools()]
    assert "alias_call" not in [tool.name for tool in Toolbox(kernel).tools()]
    assert box.call("files_read", read).is_error
    assert "canary" in box.call("alias_call", given).text
    for bad in ({"tool": "tokens_mint"}, {"alias": "é"}, {"alias": ""}, {"arguments": 3}):
        assert box.call("alias_call", {**given, **bad}).is_error


def test_the_approver_sees_what_is_asked_and_no_escapes(asker, ask, server, outside):
    words = "ok\x1b[2J\nadds    --net other.test\u202e"
    id, answer = ask(asker, words, secrets=["KEY@A.test"], read=[f"{outside}/../outside"])
    listed, done = server.cli("approvals").stdout, server.cli("approve", id, "--ttl", "1m")
    assert done.returncode == 0, done.stderr
    for shown in (listed[listed.index(id) :].partition("\n\n")[0], done.stderr):
        adds = [line.split(None, 1)[1] for line in shown.splitlines() if line.startswith("  adds")]
        assert adds == [f"--read {outside}", "--net a.test", "--secret KEY@a.test"]
        assert all(line.isprintable() for line in shown.split("\n"))
    read = json.dumps({"path": str(outside / "note")})
    alias = answer.result().alias
    called = server.cli("call", "files.read", read, "--alias", alias, token=asker.token)
    assert "canary" in called.stdout


def test_on_a_terminal_approving_takes_a_yes(asker, ask, server):
    id, answer = ask(asker, net=["a.test"])
    with Terminal([*OXIOS, "approve", id], {**os.environ, "OXIOS_HOME": str(server.home)}) as tty:
        tty.expect("approve? [y/N]")
        tty.type("\n")
        assert tty.wait() == 1
    assert server.cli("deny", id, "--note", "no").returncode == 0
    assert answer.result().state == pb.APPROVAL_STATE_DENIED


def test_a_token_reads_only_its_own_subtrees_records(boss, mint):
    child, sibling = boss.narrow(), boss.narrow(read=["."])
    for handle in (boss, child, child, child.narrow(), mint()):
        handle.files.ls()
    with pytest.raises(oxios.PermissionDenied):
        # It names the child's id, which must not make the record the child's.
        sibling.files.write(path=child.token.id, text="x")
    listing = {"tool": "files.ls"}
    assert boss.security.count(filter=listing).by_event == {"call": 4}
    assert child.security.count(filter=listing).count == 3
    assert child.security.count(filter={"event": "refusal"}).count == 0
    assert child.security.count(filter={"link": sibling.token.id}).count == 0
    (refusal,) = boss.security.query(filter={"event": "refusal"}).records
    assert (refusal.link, refusal.facts["reason"]) == (sibling.token.id, "PERMISSION_DENIED")
    assert boss.security.count(filter={**listing, "since": refusal.time}).count == 0
    assert boss.security.count(filter={**listing, "until": refusal.time}).count == 4
    first = boss.security.query(filter=listing, page_size=3)
    rest = boss.security.query(filter=listing, page_token=first.next_page_token)
    assert (len(first.records), len(rest.records), rest.next_page_token) == (3, 1, "")
    assert child.security.verify().ok
