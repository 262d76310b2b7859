"""Whose a layer's files are on disk: with a range of ids, with none, and with no namespaces."""

import os
import pwd
import shutil
import subprocess

import pytest

import oxios
from harness import Server, eventually
from oxios_sandbox import ids
from roots import entry, tar_of

ROOT = os.geteuid() == 0
NOBODY = pwd.getpwnam("nobody")
MIXED = tar_of(
    entry("theirs/", owner=1000, mode=0o700),
    entry("theirs/file", owner=1000, mode=0o600),
    entry("theirs/link", link="file", owner=1000),
    entry("far", owner=1 << 30),
    entry("fixed/", mode=0o555),
    entry("fixed/shut/", mode=0),
    entry("fixed/shut/file", mode=0),
)


def served(home, first_id):
    """By a user who is not root. Root's tests give it a range, in a mount namespace of its own."""
    if not ROOT:
        return Server(home, env={"HOME": str(home.parent)})
    (ranges := home.with_name("ranges")).write_text(f"nobody:{first_id}:65536\n" * bool(first_id))
    shutil.chown(home.parent, NOBODY.pw_uid)
    script = 'mount --bind "$0" /etc/subuid && mount --bind "$0" /etc/subgid && exec "$@"'
    user = (f"--reuid={NOBODY.pw_uid}", f"--regid={NOBODY.pw_gid}", "--clear-groups")
    wrapper = ["unshare", "-m", "sh", "-c", script, str(ranges), "setpriv", *user]
    return Server(home, wrapper=wrapper, env={"HOME": str(home.parent)})


def owner_of(path):
    return path.lstat().st_uid


@pytest.mark.parametrize("first", [300_000, 0] if ROOT else [(ids.id_range() or [0])[0]])
def test_a_kernel_that_is_not_root_makes_copies_and_removes_other_users_files(
    home, store_of, small_tar, first
):
    with served(home, first) as server:
        store, own = store_of(server), owner_of(home)
        store.load(store.layout(small_tar.read_bytes(), MIXED, tar_of(entry("theirs/more"))))
        top, mixed, _ = store.roots()
        users = [first + 999, first + 999, first + 65533] if first else [own] * 3
        assert [*map(owner_of, (top / "theirs", mixed / "theirs", mixed / "far"))] == users
        assert owner_of(mixed / "fixed") == own

        kernel = store.kernel(root=True)
        box = kernel.sandboxes.create(image="it", root=True).id
        kernel.exec.run(shell="echo 1 >>/theirs/file; echo 2 >/fixed/shut/file", sandbox_id=box)
        fork = kernel.sandboxes.create(snapshot=kernel.sandboxes.snapshot(id=box).id, root=True).id
        look = "cat /theirs/file /fixed/shut/file; stat -c %u /theirs/file /theirs/link"
        user = "1000" if first else "0"
        seen = kernel.exec.run(shell=look, sandbox_id=fork).stdout.decode()
        assert seen.split() == ["1", "2", user, user]

        server.owner.images.remove(name="it")
        server.owner.tokens.revoke(id=kernel.token.id)
        eventually(lambda: not store.listing("layers") and not list(home.glob("layers/*/*")))


PLANTED = """git init -q a/in; git -C a/in -c user.name=a -c user.email=a@b.test commit -qm x \
    --allow-empty; git add a/in; git -C a/in config core.fsmonitor "touch $PWD/ran; false"; """


@pytest.mark.skipif(not (ROOT or ids.id_range()), reason="needs a range of ids")
def test_the_git_guard_gets_into_folders_that_root_has_given_to_another_user(home):
    with served(home, 300_000) as server:
        (top := home.with_name("work")).mkdir()
        shutil.chown(top, user := owner_of(home))
        host = {"cwd": top, "user": user, "env": {"PATH": os.defpath}, "capture_output": True}
        subprocess.run(["git", "init", "-q"], check=True, **host)
        kernel = server.mint(workspace=top, root=True)
        # Enough for the tree to be watched from now on.
        for _ in range(5):
            kernel.exec.run(shell="mkdir -p 1 2 3 4 5 6 7 8")
        for *earlier, line in (
            ["chown 1000 a; chmod 711 a"],
            ["chown 1000 a/in/.git/config; chmod 1777 a/in/.git; chown 1000 a/in/.git"],
            ["mkdir -m 700 a; chown 1000 a; ", "chmod 755 a"],
        ):
            for closing in earlier:
                # Closed first, or on a slow machine the guard would see it meanwhile.
                kernel.exec.run(shell=closing + PLANTED, root=True)
            result = kernel.exec.run(shell=("" if earlier else PLANTED) + line, root=True)
            owners = {owner_of(top / "a"), owner_of(top / "a/in/.git")}
            assert result.denials and len(owners) == 2, line
            subprocess.run(["git", "status"], check=True, **host)
            assert not (top / "ran").exists(), line
            (top / ".git/index").unlink()
            assert kernel.exec.run(shell="rm -r a", root=True).exit_code == 0
        subprocess.run(["sh", "-c", PLANTED + "git status"], check=True, **host)
        assert (top / "ran").exists()


@pytest.mark.skipif(not (ROOT or ids.id_range()), reason="needs a range of ids")
def test_root_can_open_again_a_folder_that_it_closed_above_a_repository(home):
    # An absolute path may also be one in each working tree, which the guard would protect.
    (home.parent / ".gitconfig").write_text("[core]\neditor = /usr/bin/vi\n")
    with served(home, 300_000) as server:
        (top := home.with_name("work")).mkdir()
        shutil.chown(top, owner_of(home))
        kernel = server.mint(workspace=top, root=True)
        # Enough for the tree to be watched.
        lines = ["git init -q a/in"] * 3
        for line in (*lines, "chown 1000 a; chmod 700 a", "touch a/new", "chmod 755 a", "rm -r a"):
            result = kernel.exec.run(shell=line, root=True)
            assert (result.exit_code, list(result.denials)) == (0, []), (line, result.stderr)


def test_a_node_with_other_ids_refuses_an_image_that_has_users(store, small_tar):
    store.load(small_tar, "moved")
    record = next(path for path in store.path.glob("images/*") if '"moved"' in path.read_text())
    text = record.read_text()
    assert store.kernel().exec.run(argv=["true"], image="moved").exit_code == 0
    start, _, rest = text.partition('"ids": [')
    record.write_text(f'{start}"ids": [7, 8, 9{rest[rest.index("]") :]}')
    with pytest.raises(oxios.Unenforceable, match="stored with users from 8 and groups from 9"):
        store.kernel().exec.run(argv=["true"], image="moved")
    record.write_text(text.replace('"format": 1', '"format": 2'))
    with pytest.raises(oxios.OxiosError, match="has format 2"):
        store.kernel().exec.run(argv=["true"], image="moved")
    record.write_text(text)


def test_a_host_with_no_user_namespaces_still_imports(home, store_of):
    wrapper = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"]
    with Server(home, wrapper=[*wrapper, "--uid", "1000", "--cap-drop", "ALL"]) as server:
        store = store_of(server)
        store.load(
            store.layout(MIXED, tar_of(entry("theirs/.wh.file"), entry("fixed/.wh..wh..opq")))
        )
        top, mixed = store.roots()
        assert (top / "theirs/file").is_char_device()
        assert os.getxattr(top / "fixed", "user.overlay.opaque") == b"y"
        assert (mixed / "fixed").stat().st_mode & 0o777 == 0o555
        server.owner.images.remove(name="it")
        eventually(lambda: not store.listing("layers"))
