"""`oxios ps` on one home."""

import json

import pytest

import oxios
from harness import Server, Sleeper, eventually


def listed(handle):
    groups = handle.work.list().tokens
    return {group.token_id: [(item.tool, item.id) for item in group.work] for group in groups}


def test_a_token_sees_the_work_of_its_subtree_and_no_other(server, mint, threads):
    parent, stranger, sleeper = mint(), mint(), Sleeper()
    child, sibling = parent.narrow(label="child"), parent.narrow()
    process = child.processes.start(argv=sleeper.argv).id
    box = parent.sandboxes.create().id
    stage = parent.exec.run(shell="echo >f", stage=True).stage.id
    threads.submit(parent.exec.run, shell=sleeper.shell)
    eventually(lambda: sleeper.count() == 2)

    childs = {child.token.id: [("processes.start", process)]}
    parents = [("sandboxes.create", box), ("exec.run", stage), ("exec.run", "")]
    assert listed(child) == childs
    assert listed(parent) == {**childs, parent.token.id: parents}
    assert listed(parent).items() <= listed(server.owner).items()
    assert listed(sibling) == listed(stranger) == {}
    first = parent.work.list().tokens[0]
    assert (first.label, first.work[0].detail) == ("child", sleeper.shell)
    parent.tokens.revoke(id=child.token.id)
    assert list(listed(parent)) == [parent.token.id]


def test_the_command_shows_other_kernels_work_and_no_escapes_or_tokens(server, workspace):
    with oxios.local(home=server.home, workspace=workspace) as embedded:
        noisy = "\x1b[2J\x9b31m\r\u202e"
        child = embedded.narrow(label="\u202egnp")
        argv = ["sh", "-c", "sleep 300", noisy, embedded.token.reveal()]
        id = child.processes.start(argv=argv).id
        table, as_json = (server.cli("ps", *flags, token=child.token) for flags in ((), ["--json"]))
    head, row = table.stdout.splitlines()
    assert head.split()[0] == "TOKEN"
    assert all(part in row for part in (child.token.id, id, r"\x1b[2J"))
    assert json.loads(as_json.stdout)["tokens"][0]["work"][0]["id"] == id
    for result in (table, as_json):
        assert result.returncode == 0
        assert result.stdout.replace("\n", "").isprintable()
        assert embedded.token.reveal()[:60] not in result.stdout


def test_idle_receivers_and_followers_do_not_hold_up_a_stopping_kernel(home, workspace, threads):
    with Server(home, flags=["--drain", "600"]) as own:
        handle = own.mint("operator", workspace=workspace)
        waiting = threads.submit(handle.a2a.receive, wait_seconds=600)
        eventually(lambda: listed(handle))
        following = own.owner.audit.export(last=1, follow=True, deadline=60)
        assert next(following).records
        own.process.terminate()
        with pytest.raises(oxios.Unavailable, match="stopping"):
            list(following)
        assert not waiting.result(60).messages
        assert own.process.wait(60) == 0
