"""What has ended shows as ended, and a retired credential has no hold on its successor."""

import json
import sqlite3
from contextlib import closing

import pytest

import oxios
from harness import Server, cli, eventually
from oxios.v1.grant_pb2 import Restriction
from oxios.v1.tokens_pb2 import LinkState


def rotate(server, grace):
    former = server.owner
    server.owner = former.with_token(former.tokens.rotate(grace_seconds=grace).token)
    return former


def states(viewer, *handles, **paging):
    page, found = None, {}
    while page is None or page.next_page_token:
        page = viewer.tokens.tree(page_token=page and page.next_page_token, **paging)
        found |= {k.id: LinkState.Name(k.state).removeprefix("LINK_STATE_") for k in page.links}
    return [found[handle.token.id] for handle in handles]


def used(handle):
    handle.tokens.inspect()
    return handle


def test_a_credential_in_its_grace_can_end_only_what_is_under_older_keys(home, workspace):
    with Server(home) as server:
        old, older = (server.mint(workspace=workspace) for _ in range(2))
        former = rotate(server, 3600)
        owner = server.owner

        def refused(call, **arguments):
            with pytest.raises(oxios.PermissionDenied, match="before the last rotation"):
                call(**arguments)

        # Before any call has carried it.
        refused(former.tokens.revoke, id=owner.token.id)
        new = server.mint("supervisor", workspace=workspace)
        for target in (owner, new, used(new.narrow())):
            refused(former.tokens.revoke, id=target.token.id)
            refused(former.tokens.revoke, token=target.token)
            limit = {"token_id": target.token.id, "budget": {"calls": 0}}
            refused(former.budget.administer, set=limit)
        job = new.cron.add(expression="0 0 1 1 *", argv=["true"]).job
        refused(former.cron.remove, id=job.id)
        assert new.files.ls() is not None and owner.tokens.mint(grant=Restriction(label="on")).id

        former.budget.administer(set={"token_id": old.token.id, "budget": {"calls": 0}})
        former.tokens.revoke(id=old.token.id)
        former.tokens.revoke(token=older.token)
        owner.tokens.revoke(id=former.token.id)
        assert states(owner, old, older, former, new) == ["REVOKED"] * 3 + ["LIVE"]


def test_the_tree_says_why_each_token_has_ended(home, workspace):
    with Server(home) as server:
        rotated, unnamed = (server.mint(workspace=workspace) for _ in range(2))
        beneath_rotated = used(rotated.narrow())
        rotate(server, 3600)
        assert states(server.owner, rotated) == ["LIVE"]
        rotate(server, 0)
        live, later_unnamed = (server.mint(workspace=workspace) for _ in range(2))
        with closing(sqlite3.connect(home / "state.db")) as db, db:
            # As the first release stored them.
            ids = (unnamed.token.id, later_unnamed.token.id)
            db.execute("UPDATE links SET key = '' WHERE id IN (?, ?)", ids)
        revoked, brief = live.narrow(), live.narrow(ttl=0.05)
        beneath_revoked = used(revoked.narrow())
        live.tokens.revoke(token=revoked.token)
        # Revoking what is beneath it makes it known, however soon it expires.
        live.tokens.revoke(token=brief.narrow().token)
        expected = {
            **dict.fromkeys((rotated, beneath_rotated, unnamed), "ROTATED"),
            **dict.fromkeys((live, later_unnamed), "LIVE"),
            **dict.fromkeys((revoked, beneath_revoked), "REVOKED"),
        }
        for size in (1, 1000):
            assert states(server.owner, *expected, page_size=size) == [*expected.values()]
        eventually(lambda: states(live, brief) == ["EXPIRED"])

        assert f"{rotated.token.id}  ROTATED" in server.cli("token", "tree").stdout
        shown = json.loads(server.cli("token", "tree", "--live", "--json").stdout)
        assert {link["id"] for link in shown} == {
            each.token.id for each in (server.owner, live, later_unnamed)
        }


def test_an_embedded_kernels_token_is_closed_with_it_unless_it_lives_on(home, workspace):
    with Server(home) as server:
        assert cli("run", "--", "true", home=home, cwd=workspace).returncode == 0
        assert cli("token", "tree", home=home).stdout.count("CLOSED") == 1
        with oxios.local(home=home, workspace=workspace) as plain:
            child = used(plain.narrow())
            assert states(server.owner, plain, child) == ["LIVE", "LIVE"]
        with oxios.local("supervisor", home=home, workspace=workspace) as busy:
            busy.cron.add(expression="0 0 1 1 *", argv=["true"])
        assert states(server.owner, plain, child, busy) == ["CLOSED", "CLOSED", "LIVE"]
        used(server.owner.with_token(child.token))
        assert states(server.owner, plain, child) == ["LIVE", "LIVE"]


def test_a_link_is_inspected_by_its_id_from_above_only(server, kernel, mint):
    child = used(kernel.narrow(read=["."], ttl="1h", max_calls=5))
    own = child.tokens.inspect()
    assert kernel.tokens.inspect(id=child.token.id) == own
    for viewer, id in ((child, kernel.token.id), (mint(), child.token.id), (kernel, "0" * 32)):
        with pytest.raises(oxios.NotFound, match="is known beneath"):
            viewer.tokens.inspect(id=id)
    kernel.tokens.revoke(token=child.token)
    shown = server.cli("token", "inspect", child.token.id.upper()).stdout
    assert ["state", "REVOKED"] in map(str.split, shown.splitlines()) and "calls 0 of 5" in shown
    assert "32 hexadecimal" in server.cli("token", "inspect", child.token.id[:8]).stderr
