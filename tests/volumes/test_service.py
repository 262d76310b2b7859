"""Listing and deleting volumes."""

import json
import os

import pytest

import oxios
from harness import Server, Sleeper, cli, eventually, python


def names(handle, **request):
    return [volume.name for volume in handle.volumes.list(**request).volumes]


def test_a_token_lists_and_deletes_only_its_own_volume_and_those_beneath(backend, tenant, top):
    for name in ("acme", "acme/1", "acme-old"):
        tenant(name).files.write(path="file", text="x" * 10_000)
    acme = tenant()
    assert names(acme) == [f"{top}/acme", f"{top}/acme/1"]
    assert [volume.used_bytes for volume in acme.volumes.list().volumes] == [16384] * 2
    first = backend.volumes.list(page_size=2)
    assert names(backend, page_token=first.next_page_token) == [f"{top}/acme/1"]
    for name in (f"{top}/acme-old", top):
        for call in (acme.volumes.delete, acme.volumes.list):
            with pytest.raises(oxios.PermissionDenied):
                call(name=name)
    with pytest.raises(oxios.InvalidRequest):
        acme.volumes.delete(name=f"{top}/acme/../acme-old")
    assert backend.volumes.delete(name=f"{top}/acme").deleted == 1
    assert names(acme) == [f"{top}/acme/1"]
    with pytest.raises(oxios.NotFound):
        backend.volumes.delete(name=f"{top}/acme")
    assert not acme.files.ls().entries
    assert backend.volumes.delete(name=f"{top}/acme", recursive=True).deleted == 2
    assert names(backend) == [f"{top}/acme-old"]


@pytest.mark.parametrize(
    "terms",
    [{"read": ["."]}, {"write": ["a"]}, {"hide": ["*.key"]}, {"protect": ["a/b"]}],
)
def test_a_token_cannot_delete_what_it_may_not_change(tenant, top, terms):
    tenant().files.write(path="a/b/my.key", text="x")
    with pytest.raises(oxios.PermissionDenied) as refused:
        tenant(**terms).volumes.delete(name=f"{top}/acme")
    assert "storage" not in str(refused.value)
    assert tenant().files.read(path="a/b/my.key").text
    assert tenant(hide=["*.pem"]).volumes.delete(name=f"{top}/acme").deleted == 1


def test_deleting_ends_sandboxes_and_removes_any_tree_but_follows_no_link(
    server, backend, tenant, top, tmp_path
):
    (tmp_path / "canary").write_text("alive")
    acme, sleeper = tenant(), Sleeper()
    code = f"""import os
os.symlink('{tmp_path}', 'link'); os.mkdir('closed'); os.mkdir('closed/in'); os.chmod('closed', 0)
for _ in range(1200): os.mkdir('deep'); os.mkdir('side'); os.chdir('deep')"""
    assert python(acme, code).exit_code == 0
    acme.processes.start(argv=sleeper.argv)
    eventually(sleeper.count)
    backend.volumes.delete(name=f"{top}/acme")
    eventually(lambda: not sleeper.count())
    left = os.listdir(server.home / "storage/volumes/v1")
    assert not [name for name in left if name.startswith((".", top))]
    assert (tmp_path / "canary").read_text() == "alive"


def test_a_deletion_that_a_crash_interrupted_shows_nothing_and_is_finished(home):
    trash = home / "storage/volumes/v1/.0123"
    (trash / "folder").mkdir(parents=True)
    home.chmod(0o700)
    with Server(home) as server:
        eventually(lambda: not trash.exists())
        # Another, since the first may be gone before anyone can ask.
        trash.with_name(".4567").mkdir()
        assert names(server.owner) == []


def test_narrowing_makes_only_so_many_volumes(backend, tenant, top):
    team = tenant().narrow(volume=f"{top}/acme/team")
    for number in range(64):
        team.narrow(volume=f"{top}/acme/team/{number}").files.ls()
    with pytest.raises(oxios.DiskFull, match="acme/team has 64 volumes"):
        team.narrow(volume=f"{top}/acme/team/more").files.ls()
    assert not tenant("other").files.ls().entries


def test_a_revoked_token_makes_no_volume(server, backend, tenant):
    acme = tenant()
    backend.tokens.revoke(token=acme.token)
    with pytest.raises(oxios.TokenRevoked):
        acme.files.ls(path="a")
    assert names(backend) == []


def test_the_commands(server, tenant, top):
    tenant().files.write(path="file", text="x")
    assert server.cli("volume", "list", top).stdout.split() == [f"{top}/acme", "8K"]
    assert server.cli("volume", "delete", top).returncode == 125
    assert server.cli("volume", "delete", top, "--recursive").returncode == 0
    assert json.loads(server.cli("volume", "list", top, "--json").stdout) == []


def test_why_and_policy_know_volumes_and_make_no_folder(home, tmp_path):
    def run(*words):
        result = cli(*words, home=home, cwd=tmp_path)
        assert "storage" not in result.stdout + result.stderr
        return result.returncode, result.stdout + result.stderr

    assert run("why", "--volume", "t", "write", "a")[1].startswith("allowed: write /workspace/a")
    assert "hidden by the pattern /workspace/.env" in run("why", "--volume", "t", "read", ".env")[1]
    assert run("why", "--volume", "t", "volume", "t-old")[0] == 1
    for name, volume in (("wide", "t"), ("narrow", "t/a")):
        text = f'version = 1\nextends = "worker"\nvolume = "{volume}"\ndisk = "1M"\n'
        (tmp_path / f"{name}.toml").write_text(text)
    assert "/workspace" in run("policy", "check", "wide.toml")[1]
    assert "/workspace" in run("policy", "check", "worker", "--volume", "t")[1]
    assert run("policy", "diff", "wide.toml", "narrow.toml")[0] == 0
    assert "use the volume t" in run("policy", "diff", "narrow.toml", "wide.toml")[1]
    assert not (home / "storage").exists()
