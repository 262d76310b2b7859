"""A home that commit 62d4ef9 made still opens whole. Never regenerate `released_home`.

Its databases are kept as SQL, and its root key is all zeros.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import oxios
from harness import Server, eventually
from oxios.v1.cron_pb2 import FIRING_STATE_SUCCEEDED

RELEASED = Path(__file__).with_name("released_home")


def test_a_released_home_opens_whole(home):
    shutil.copytree(RELEASED / "home", home)
    for dump in RELEASED.glob("*.sql"):
        with closing(sqlite3.connect(home / f"{dump.stem}.db")) as db:
            db.executescript(dump.read_text())
    for path in (home, *home.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    kept = json.loads((RELEASED / "kept.json").read_text())
    with Server(home) as server:
        held = {name: server.owner.with_token(token) for name, token in kept["tokens"].items()}
        live = held["live"]
        assert server.owner.token.reveal() == (RELEASED / "home/owner.token").read_text().strip()
        assert server.owner.audit.verify(checkpoint=kept["checkpoint"]).ok
        minted = server.owner.tokens.inspect(id=live.token.id).links[0].restriction
        wanted = {"label": minted.label, "workspace": minted.workspace, "event": "schedule"}
        assert minted.label and len(server.owner.security.query(filter=wanted).records) == 1
        tree = {link.id for link in server.owner.tokens.tree().links}
        assert {live.token.id, held["revoked"].token.id} <= tree

        assert held["narrowed"].files.ls(path="share").entries
        with pytest.raises(oxios.PermissionDenied):
            held["narrowed"].files.ls(path="bin")
        for name in ("revoked", "beneath_revoked"):
            with pytest.raises(oxios.TokenRevoked):
                held[name].files.ls(path="share")
        # Each has one call left.
        for name in ("three_calls", "two_calls_set"):
            held[name].files.ls()
            with pytest.raises(oxios.BudgetExceeded):
                held[name].files.ls()

        # Its records from before the upgrade do not say what was used.
        usage = held["three_calls"].budget.usage()
        assert (usage.total.calls, usage.HasField("counted_since")) == (1, True)
        with pytest.raises(oxios.NotFound, match="upgraded"):
            held["three_calls"].budget.usage(since={"seconds": 60})

        assert live.memory.search(query="release").memories[0].text == "Releases need a signed tag"
        assert "Look for edge cases." in str(live.persona.get(name="critic"))
        (job,) = live.cron.list().jobs

        def fired():
            # One that fell due meanwhile may be running, and then this one is skipped.
            firing = live.cron.trigger(id=job.id, wait_seconds=60).firing
            return firing.state == FIRING_STATE_SUCCEEDED and firing.output

        assert eventually(fired) == "fired\n"
        assert live.programs.run(name="hello").stdout == b"hello\n"
        assert "DUMMY" in server.cli("secret", "list").stdout
