import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import oxios
from harness import Server, Sleeper, cli, eventually
from oxios.v1.grant_pb2 import Restriction
from oxios_server.app import Kernel
from oxios_server.core.caller import Authenticator
from oxios_server.core.home import Home
from oxios_server.core.keys import Keys, key_of


def rotate(server, grace):
    reply = server.owner.tokens.rotate(grace_seconds=grace)
    server.owner = server.owner.with_token(reply.token)
    return reply


def test_rotating_ends_old_tokens_and_their_work_on_every_kernel_of_the_home(home, workspace):
    with Server(home) as server, Kernel(Home(str(home))) as other:
        old, sleeper = server.mint(workspace=workspace), Sleeper()
        with oxios.connect(other.address, old.token) as there, ThreadPoolExecutor() as pool:
            old.exec.run(shell="echo > new", stage=True)
            run = pool.submit(there.exec.run, argv=sleeper.argv)
            eventually(sleeper.count)

            # The grace is for the old credential too, but that cannot get under the new key.
            former = server.owner
            rotate(server, 3600)
            late = former.with_token(former.tokens.mint(grant=Restriction(label="late")).token)
            with pytest.raises(oxios.PermissionDenied, match="before the last rotation"):
                former.tokens.rotate(grace_seconds=0)
            assert 0 < there.tokens.inspect().grant.expires_at.seconds - time.time() <= 3600
            assert sleeper.count() == 1 and list((home / "stages").iterdir())

            assert rotate(server, 0).stopped == 2
            assert sleeper.count() == 0
            assert run.result().outcome == oxios.Outcome.OUTCOME_EXPIRED
            for ended in (old, there, there.narrow(), former, late):
                with pytest.raises(oxios.TokenExpired, match="its key was rotated"):
                    ended.tokens.inspect()
            assert not [path for path in (home / "stages").iterdir() if path.is_dir()]

            new = server.mint(workspace=workspace)
            assert there.with_token(new.token).exec.run(argv=["true"]).exit_code == 0

            # Work that is running when a grace runs out stops by itself.
            there.with_token(new.token).processes.start(argv=sleeper.argv)
            eventually(sleeper.count)
            rotate(server, 0.2)
            eventually(lambda: not sleeper.count())
        assert [r["grace_seconds"] for r in server.audit() if r["event"] == "rotate"] == [
            3600,
            0,
            0.2,
        ]
        for bad in ({}, {"grace_seconds": -1}, {"grace_seconds": float("nan")}):
            with pytest.raises(oxios.InvalidRequest, match="needs a grace"):
                server.owner.tokens.rotate(**bad)


def test_a_stored_token_cannot_be_signed_again_once_its_key_has_ended(home):
    keys, elsewhere = Keys(Home(str(home))), Keys(Home(str(home)))
    token = keys.issue(Restriction(label="job")).narrow()
    parts = (token._macaroon.identifier, token._macaroon.caveats)
    authenticator = Authenticator(elsewhere)
    key = keys.rotate(key_of(token), 60)
    assert authenticator.caller(elsewhere.sign(*parts).reveal()).id == token.id

    key = keys.rotate(key, 0)
    keys.rotate(key, 60)
    for attempt in (lambda: elsewhere.sign(*parts), lambda: authenticator.caller(token.reveal())):
        with pytest.raises(oxios.TokenExpired):
            attempt()
    assert key_of(token) not in json.loads((home / "keys.json").read_text())["keys"]


def test_the_owner_gets_in_after_a_crash_between_the_key_and_the_credential(home):
    keys = Keys(Home(str(home)))
    keys.rotate(key_of(keys.owner()), 0)
    restarted = Keys(Home(str(home)))
    assert Authenticator(restarted).caller(restarted.owner().reveal()).grant.owner


def test_the_command_rotates_a_home_of_the_first_format_with_no_kernel_running(home):
    home.mkdir()
    (home / "keys.json").touch(0o600)
    (home / "keys.json").write_text(
        json.dumps({"version": 1, "current": "a", "keys": {"a": "00" * 32}})
    )
    old = Keys(Home(str(home))).owner()
    done = cli("key", "rotate", "--grace", "0", home=home)
    assert "older tokens have ended" in done.stdout and "oxios_cap_" not in done.stdout
    keys = Keys(Home(str(home)))
    keys.verify(oxios.Token((home / "owner.token").read_text()))
    with pytest.raises(oxios.TokenExpired):
        keys.verify(old)
