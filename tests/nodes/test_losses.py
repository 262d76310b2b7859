"""A node's home, or its database, is lost or goes back in time."""

import shutil

import pytest

import oxios
from harness import Server, cli, eventually
from nodes.rig import configure, serving, two_nodes

ROTATE = ("key", "rotate", "--grace", "0")


def refusal(home, token=None):
    done = cli("token", "inspect" if token else "tree", home=home, token=token)
    assert done.returncode == 125, done.stdout
    return done.stderr


def recover(home, token):
    assert (done := cli(*ROTATE, home=home)).returncode == 0, done.stderr
    assert "its key was rotated" in refusal(home, token)


def revoked_token(home):
    token = cli("token", "mint", "--workspace", "/usr", home=home).stdout.strip()
    assert cli("token", "revoke", token, home=home).returncode == 0
    return token


def test_a_database_that_forgets_a_revocation_is_left_until_a_rotation(postgres, home, workspace):
    url = postgres.database()
    with two_nodes(home, home.with_name("other"), url, lease="2s") as (a, b):
        ended = [a.mint(workspace=workspace) for _ in range(2)]
        for node, handle in zip((a, b), ended, strict=True):
            node.owner.tokens.revoke(id=handle.token.id)
        # As restoring an earlier dump leaves it.
        postgres.sql("DELETE FROM revocations", url=url)
        eventually(lambda: not (serving(a) or serving(b)))
        with pytest.raises(oxios.Unavailable):
            ended[0].files.ls()
        a.stop()
        assert " ".join(ROTATE) in refusal(home)
        recover(home, ended[0].token)
        eventually(lambda: serving(b))
        with pytest.raises(oxios.TokenExpired):
            b.owner.with_token(ended[1].token).files.ls()


def test_a_home_that_has_lost_its_store_does_not_start_again_on_a_database(postgres, home):
    token = revoked_token(home)
    (home / "state.db").unlink()
    assert "state.db is missing" in refusal(configure(home, postgres.database()), token)
    recover(home, token)


@pytest.mark.parametrize("then", ["alone", "another database"])
def test_a_home_leaves_its_database_only_under_a_new_key(postgres, home, then):
    revoked_token(home)
    token = revoked_token(configure(home, postgres.database()))
    (home / "database.json").unlink()
    (home / "config.toml").unlink() if then == "alone" else configure(home, postgres.database())
    assert "database.json" in refusal(home, token)
    recover(home, token)


def test_a_node_with_no_keys_takes_a_copy_or_a_new_key(postgres, home):
    with Server(configure(home, postgres.database())) as node:
        token = node.mint(workspace="/usr").token
    copy = shutil.move(home / "keys.json", home.parent)
    assert "keys.json is missing" in refusal(home)
    shutil.copy(copy, home)
    assert cli("token", "inspect", home=home, token=token).returncode == 0
    (home / "keys.json").unlink()
    recover(home, token)
