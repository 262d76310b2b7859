import os
import re
import subprocess

import pytest
import wasmtime

import guests
import oxios
from harness import Server, eventually


def at(source, target):
    return [{"source": str(source), "target": target}]


def test_a_mount_has_the_access_of_its_source_and_grants_nothing(mint, workspace, tmp_path, sh):
    (workspace / "src").mkdir()
    (other := tmp_path / "other").mkdir()
    (other / "canary").write_text("canary")
    sh(mint(), "echo made > /testbed/new", mounts=at("src", "/testbed"))
    assert (workspace / "src/new").read_text() == "made\n"
    reader = mint("readonly")
    result = reader.exec.run(argv=["touch", "/testbed/more"], mounts=at("src", "/testbed"))
    assert b"Read-only" in result.stderr and not (workspace / "src/more").exists()

    (workspace / "way out").symlink_to(other)
    for source in (other, "way out", "../other"):
        with pytest.raises(oxios.PermissionDenied):
            mint().exec.run(argv=["true"], mounts=at(source, "/data"))
    assert sh(mint(read=[other]), "cat /data/canary", mounts=at(other, "/data")) == "canary"
    assert sh(mint(read=[other]), "cat /a/b", mounts=at(other / "canary", "/a/b")) == "canary"


def test_masks_hold_at_the_second_place_also_when_they_come_later(mint, workspace, sh):
    (workspace / "sub").mkdir()
    for name in ("sub/a.key", "sub/fixed", "sub/plain"):
        (workspace / name).write_text("canary")
    kernel = mint(hide=["*.key"], protect=["sub/fixed"])
    box = kernel.sandboxes.create(mounts=at("sub", "/testbed")).id

    def seen():
        line = "cat /testbed/*.key /testbed/plain; echo x > /testbed/fixed; true"
        return sh(kernel, line, sandbox_id=box)

    assert seen() == "canary"
    # As an editor saves, and a file that is new.
    for name in ("sub/a.key", "sub/b.key", "sub/fixed"):
        (workspace / "next").write_text("canary")
        (workspace / "next").rename(workspace / name)
    assert seen() == "canary"
    assert (workspace / "sub/fixed").read_text() == "canary"
    with pytest.raises(oxios.PermissionDenied):
        kernel.exec.run(argv=["true"], mounts=at("sub/a.key", "/key"))


def test_a_mount_inside_another_leaves_the_first_place_and_its_masks_alone(mint, workspace, sh):
    for name in ("sub/deep/a.key", "other/plain"):
        (workspace / name).parent.mkdir(parents=True)
        (workspace / name).write_text("canary")
    kernel, mounts = mint(hide=["*.key"]), at("sub/deep", "/a") + at(".", "/b")
    box = kernel.sandboxes.create(mounts=mounts + at("other", "/b/sub")).id
    (workspace / "next").write_text("secret")
    (workspace / "next").rename(workspace / "sub/deep/a.key")
    assert sh(kernel, "ls sub; cat /a/a.key; cat /b/sub/plain", sandbox_id=box) == "deep\ncanary"


def test_the_git_guard_holds_at_the_second_place(kernel, workspace, sh):
    git = ["git", "-C", workspace]
    subprocess.run([*git, "init", "-q"], check=True)
    commit = "git -c user.name=a -c user.email=a@b.test commit -qm made --allow-empty"
    planted = "git config core.fsmonitor ./run; echo x > .git/hooks/pre-push"
    kernel.exec.run(shell=f"{commit}; {planted}", cwd="/testbed", mounts=at(".", "/testbed"))
    assert "fsmonitor" not in (workspace / ".git/config").read_text()
    assert not (workspace / ".git/hooks/pre-push").exists()
    assert subprocess.check_output([*git, "log", "--format=%s"]) == b"made\n"


def test_a_staged_run_stages_what_it_writes_through_a_mount(kernel, workspace):
    result = kernel.exec.run(
        shell="echo 1 > /testbed/new", mounts=at(".", "/testbed"), dry_run=True
    )
    assert [change.path for change in result.stage.changes] == ["new"]
    assert not os.listdir(workspace)


@pytest.mark.parametrize(
    ("mounts", "cause"),
    [
        (at(".", "/"), "granted|its own"),
        (at(".", "/proc/sys"), "its own"),
        (at(".", "/x/../oxios/home"), "its own"),
        (at(".", "testbed"), "absolute"),
        (at(".", ""), "a path"),
        (at("", "/a"), "no source"),
        (at(".", "/a") * 2, "same target"),
        ([{"source": ".", "target": f"/m{n}"} for n in range(65)], "at most 64"),
    ],
)
def test_a_bad_mount_is_refused_with_its_cause(kernel, mounts, cause):
    with pytest.raises(oxios.InvalidRequest, match=cause):
        kernel.exec.run(argv=["true"], mounts=mounts)


def test_a_mount_neither_covers_a_granted_folder_nor_changes_a_listed_command(mint, workspace):
    for target in (workspace.parent, workspace / "inner"):
        with pytest.raises(oxios.InvalidRequest, match="is there"):
            mint().exec.run(argv=["true"], mounts=at(".", str(target)))
    (workspace / "ls").write_text("#!/bin/sh\necho planted")
    (workspace / "ls").chmod(0o755)
    for mounts in (at(".", "/usr/local/bin"), at("ls", "/usr/bin/ls")):
        with pytest.raises(oxios.PermissionDenied, match="listed commands"):
            mint(commands=["ls"]).exec.run(argv=["ls"], mounts=mounts)
        assert mint().exec.run(argv=["ls"], mounts=mounts).stdout == b"planted\n"
    assert mint(commands=["ls"]).exec.run(argv=["ls", "/a"], mounts=at(".", "/a")).stdout == b"ls\n"


def test_a_wasi_program_runs_as_under_plain_wasmtime(server, workspace, tmp_path):
    (root := workspace / "root").mkdir()
    (root / "note").write_text("at the top")
    (root / "a.key").write_text("canary")
    module = guests.build_c("tool", workspace)

    def plain(*argv):
        wasi, store = wasmtime.WasiConfig(), wasmtime.Store()
        wasi.argv, wasi.env, wasi.stdout_file = ["t", *argv], [("GREETING", "hi")], str(out)
        wasi.preopen_dir(str(root), "/")
        store.set_wasi(wasi)
        (linker := wasmtime.Linker(store.engine)).define_wasi()
        instance = linker.instantiate(store, wasmtime.Module.from_file(store.engine, str(module)))
        instance.exports(store)["_start"](store)
        return out.read_text()

    def ours(*argv):
        flags = ("--mount", "root:/", "--clear-env", "--env", "GREETING=hi", "--hide", "*.key")
        return server.cli("run", *flags, "--", module, *argv, cwd=workspace)

    out = tmp_path / "out"
    for path in ("/note", "note"):
        assert ours("get", path).stdout == plain("get", path) == "at the top"
    assert ours("put", "/new").returncode == 0 and (root / "new").read_text() == "written"
    assert plain("get", "/a.key") == "canary" and ours("get", "/a.key").returncode == 1
    assert ours("get", str(root / "note")).returncode == 1


def test_a_cleared_environment_has_only_what_was_given(kernel, workspace):
    assert kernel.exec.run(argv=["env"], env={"A": "1"}, clear_env=True).stdout == b"A=1\n"
    # It exits with how many variables it has.
    module = guests.wat(
        workspace / "count.wasm",
        """(import "wasi_snapshot_preview1" "environ_sizes_get" (func (param i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "proc_exit" (func (param i32)))
        (memory (export "memory") 1)
        (func (export "_start")
          (drop (call 0 (i32.const 0) (i32.const 4))) (call 1 (i32.load (i32.const 0))))""",
    )
    assert kernel.exec.run(argv=[module], env={"A": "1"}, clear_env=True).exit_code == 1
    assert kernel.exec.run(argv=[module], env={"A": "1"}).exit_code > 1


def test_the_caps_on_sandboxes_are_settings(home, workspace):
    with Server(home) as server:
        handle, file = server.mint(workspace=workspace), home / "resources.toml"
        file.write_text("max_sandboxes_per_tree = 1")
        handle.sandboxes.create()
        with pytest.raises(oxios.Unavailable, match="already has 1 sandboxes"):
            handle.sandboxes.create()
        file.write_text("max_sandboxes_per_tree = 2")

        def admitted():
            try:
                return handle.sandboxes.create().id
            except oxios.Unavailable:
                return None

        eventually(admitted)


def test_a_granted_folder_in_a_named_users_home_stays_with_its_masks(home, tmp_path, small_tar):
    (tmp_path / "dev/a/b/granted").mkdir(parents=True)
    wrapper = ["bwrap", "--dev-bind", "/", "/", "--bind", str(tmp_path), "/home"]
    with Server(home, wrapper=wrapper) as server:
        assert server.cli("image", "import", small_tar, "--name", "it").returncode == 0
        kernel = server.mint(workspace=home.parent, write=["/home/dev/a/b/granted"], images=["it"])
        for image in ("", "it"):
            box = kernel.sandboxes.create(user="dev", image=image).id
            lines = ("mv ~/a ~/z", "mv ~/a/b ~/a/z", "touch ~/new ~/a/b/granted/new")
            codes = [kernel.exec.run(shell=line, sandbox_id=box).exit_code for line in lines]
            assert codes == [1, 1, 0]


@pytest.mark.parametrize("root", [False, True])
def test_a_writable_root_takes_new_folders_and_nothing_else_changes(admin, workspace, sh, root):
    (workspace / ".env").write_text("canary")
    options = {"root": root, "writable_root": True, "mounts": at(".", "/testbed")}
    box, other = (admin.sandboxes.create(**options).id for _ in range(2))
    plain = admin.sandboxes.create(root=root).id
    assert admin.exec.run(shell="mkdir /app", sandbox_id=plain).exit_code
    sh(admin, "mkdir /app && echo 1 > /app/a && echo 2 > /testbed/b", sandbox_id=box)
    admin.files.write(path="/path/to/file", text="3\n", sandbox_id=box)
    (workspace / "next").write_text("canary")
    (workspace / "next").rename(workspace / ".env")
    for line in (
        *("touch /usr/new", "touch /etc/new", "touch /oxios/new", "touch /var/new", "rm /bin"),
        *("mv /usr /moved", "mv /tmp /moved", "cat .env", "cat /testbed/.env"),
        "test -e /oxios/closed/pins",
    ):
        assert admin.exec.run(shell=line, sandbox_id=box).exit_code, line
    assert admin.exec.run(shell="test -e /app", sandbox_id=other).exit_code

    fork = admin.sandboxes.create(snapshot=admin.sandboxes.snapshot(id=box).id, **options).id
    assert sh(admin, "cat /app/a b /path/to/file; rm /app/a", sandbox_id=fork) == "1\n2\n3"
    # Older ones have no attributes in scratch space, which an overlay needs for this.
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 6):
        sh(admin, "rmdir /app", sandbox_id=fork)
    again = admin.sandboxes.snapshot(id=fork).id
    last = admin.sandboxes.create(snapshot=again, root=root, writable_root=True).id
    assert sh(admin, "ls -d /app/a /path /testbed; true", sandbox_id=last) == "/path"
    tight = admin.narrow(scratch="1M")
    small = tight.sandboxes.create(writable_root=True).id
    assert b"No space" in tight.exec.run(shell="head -c 4M /dev/zero > /a", sandbox_id=small).stderr
    with pytest.raises(oxios.PermissionDenied, match="listed commands"):
        admin.narrow(commands=["ls"]).sandboxes.create(writable_root=True)
