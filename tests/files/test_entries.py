"""stat, mkdir, move, remove and watch, mostly both with a sandbox and without."""

import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

import oxios
from oxios_sandbox.errors import BadInput, PathRefused
from oxios_sandbox.files import entries, watch


def errno_of(tool, kind=oxios.InvalidRequest, **request):
    with pytest.raises(kind) as caught:
        tool(**request)
    return caught.value.errno


def refused(tool, match="hidden|protected|granted|git folder", **request):
    with pytest.raises(oxios.PermissionDenied, match=match) as caught:
        tool(**request)
    return str(caught.value)


def until(events, last):
    seen = []
    while last not in seen:
        event = next(events)
        seen.append((event.event, event.name))
    return seen


def test_stat_describes_a_link_or_what_it_leads_to(tools, put, proj):
    put("a/file", "four").chmod(0o640)
    os.utime(proj / "a/file", ns=(1, 1_500_000_123))
    (proj / "link").symlink_to("a/file")
    (proj / "out").symlink_to("/nowhere")
    files = tools()
    link, file = files.stat(path="link"), files.stat(path="link", follow=True)
    assert (link.kind, link.target, link.real_path) == ("link", "a/file", f"{proj}/link")
    assert (file.kind, file.size, file.mode, file.path) == ("file", 4, "640", "a/file")
    assert (file.modified_ns, file.real_path) == (1_500_000_123, f"{proj}/a/file")
    assert files.stat(path="out").target == "/nowhere"
    missing = files.stat(path="link/../new", missing_ok=True)
    assert (missing.kind, missing.real_path) == ("", f"{proj}/a/new")
    (entry,) = files.ls(path="a").entries
    assert (entry.owner, entry.group) == (file.owner, file.group)
    assert file.owner.isidentifier()


def test_each_kind_of_failure_has_its_errno(tools, put, proj):
    put("folder/file")
    put("fixed").chmod(0o444)
    (proj / "loop").symlink_to("loop")
    os.mkfifo(proj / "pipe")
    files = tools()
    assert errno_of(files.stat, oxios.NotFound, path="nothing") == "ENOENT"
    assert errno_of(files.remove, oxios.NotFound, path="nothing") == "ENOENT"
    assert errno_of(files.move, oxios.NotFound, path="nothing", to="new/b") == "ENOENT"
    assert errno_of(files.mkdir, oxios.NotFound, path="new/b") == "ENOENT"
    assert errno_of(files.read, path="folder") == "EISDIR"
    assert errno_of(files.write, path="folder", text="") == "EISDIR"
    assert errno_of(files.move, path="fixed", to="folder", overwrite=True) == "EISDIR"
    assert errno_of(files.read, path="fixed/a") == "ENOTDIR"
    assert errno_of(files.mkdir, path="fixed/a/b", parents=True) == "ENOTDIR"
    assert errno_of(files.mkdir, path="fixed") == "EEXIST"
    assert errno_of(files.move, path="fixed", to="folder/file") == "EEXIST"
    assert errno_of(files.remove, path="folder") == "ENOTEMPTY"
    assert errno_of(files.write, path="fixed", text="") == "EACCES"
    assert errno_of(files.read, path="loop") == "ELOOP"
    assert errno_of(files.read, path="pipe") == "EINVAL"
    assert errno_of(files.move, path="folder", to="folder/a/b") == "EINVAL"
    assert sorted(os.listdir(proj)) == ["fixed", "folder", "loop", "pipe"]


def test_folders_are_made_moved_and_removed(tools, proj):
    files = tools()
    assert files.mkdir(path="a/b", parents=True).created
    assert not files.mkdir(path="a/b").created
    files.write(path="a/b/file", text="new")
    files.write(path="old", text="old")
    assert files.move(path="a", to="c/d").path == "c/d"
    files.move(path="c/d/b/file", to="old", overwrite=True)
    assert (proj / "old").read_text() == "new"
    assert files.remove(path="c", recursive=True).removed == 3
    assert os.listdir(proj) == ["old"]


def test_move_and_remove_act_on_a_link_itself(tools, put, proj, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "canary").touch()
    put("folder/file")
    for link in ("link", "folder/link"):
        (proj / link).symlink_to(outside)
    files = tools()
    files.move(path="link", to="moved")
    assert os.readlink(proj / "moved") == str(outside)
    files.remove(path="moved", recursive=True)
    files.remove(path="folder", recursive=True)
    assert (os.listdir(proj), os.listdir(outside)) == ([], ["canary"])


@pytest.mark.parametrize("mask", ["hide", "protect"])
@pytest.mark.parametrize("pattern", ["./a/b/canary", "canary"])
def test_what_is_masked_is_not_carried_off_replaced_or_destroyed(tools, put, proj, mask, pattern):
    put("a/b/canary", "kept")
    put("a/plain")
    put("other")
    files = tools(**{mask: [pattern]})
    for path in ("a", "a/b"):
        assert "canary" not in refused(files.move, path=path, to="moved")
        assert "canary" not in refused(files.remove, path=path, recursive=True)
    refused(files.remove, path="a/b/canary")
    refused(files.move, path="a/b/canary", to="moved")
    refused(files.move, path="other", to="a/b/canary", overwrite=True)
    refused(files.mkdir, path="a/b/canary/x", parents=True)
    assert (proj / "a/b/canary").read_text() == "kept"
    assert (proj / "a/plain").exists()
    files = tools()
    files.move(path="a", to="moved")
    assert files.remove(path="moved", recursive=True).removed == 4


def test_a_link_on_the_way_to_a_mask_stays(tools, put, proj):
    put("real/secret", "canary")
    (proj / "second").symlink_to("real")
    (proj / "first").symlink_to("second")
    files = tools(hide=["./first/secret"])
    for path in ("first", "second", "real"):
        refused(files.move, path=path, to="moved")
        refused(files.remove, path=path, recursive=True)
    refused(files.read, path="real/secret")
    assert tools().remove(path="second").removed == 1


def test_a_move_cannot_fill_a_protected_place(tools, put, proj):
    put("prepared/tasks.json")
    (proj / "link").symlink_to("prepared")
    files = tools(protect=["./editor/tasks.json"])
    refused(files.move, path="prepared", to="editor")
    refused(files.move, path="link", to="editor")
    tools().move(path="prepared", to="editor")


def test_a_granted_path_stays(tools, grant, put, proj):
    put("a/inner/file")
    files = tools()
    for path in (".", "..", "a/..", "/"):
        refused(files.remove, None, path=path, recursive=True)
        refused(files.move, None, path=path, to="/tmp/moved")
    with pytest.raises(PathRefused, match="granted"):
        entries.remove(grant(read=["a/inner"]), "a", recursive=True)
    assert files.remove(path="a", recursive=True).removed == 3


def test_nothing_is_moved_in_from_outside_the_grant_or_out_of_it(mint, put, proj, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "theirs").touch()
    put("ours")
    (proj / "link").symlink_to(outside)
    files = mint(read=[outside]).files
    refused(files.move, None, path="link/theirs", to="taken")
    refused(files.move, None, path="ours", to="link/given")
    refused(files.remove, None, path="link/theirs")
    refused(files.mkdir, None, path="link/new")
    mint(write=[outside]).files.move(path="link/theirs", to="taken")


def test_a_move_plants_nothing_for_git(mint, put, proj):
    for repository in (proj, proj / "vendor/clone"):
        subprocess.run(["git", "init", "-q", repository], check=True)
    put("prepared/config", "[core]\nfsmonitor = false\n")
    put("bare/HEAD", "ref: refs/heads/main\n")
    (proj / "link").symlink_to("prepared")
    files = mint().files
    for to in ("sub/.git", ".git/hooks", ".git/modules/a", "vendor/clone/.git/hooks/a"):
        refused(files.move, path="prepared", to=to, overwrite=True)
    refused(files.move, path="link", to=".git/COMMIT_EDITMSG")
    refused(files.move, path="prepared/config", to="bare/config")
    refused(files.move, path="bare/HEAD", to="prepared/HEAD")
    refused(files.move, path="vendor", to="moved")
    refused(files.mkdir, path="bare/refs")
    refused(files.mkdir, path="sub/.git/objects", parents=True)
    for path in (".git", ".git/HEAD", ".git/refs", "vendor/clone/.git/config"):
        refused(files.remove, path=path, recursive=True)
    assert not (proj / "sub").exists()
    assert files.remove(path="vendor", recursive=True).removed
    files.move(path="prepared", to="sub/plain")


def test_a_folder_that_is_swapped_for_a_link_is_not_followed(files, put, proj, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").touch()
    for swap_at in range(1, 8):
        put("a/b/file")
        steps = iter(range(1, 99))

        def swap(steps=steps, swap_at=swap_at):
            if next(steps) == swap_at:
                (proj / "a/b").rename(proj / f"away{swap_at}")
                (proj / "a/b").symlink_to(outside)

        try:
            entries.remove(files, "a", recursive=True, stopped=swap)
        except BadInput:
            shutil.rmtree(proj / "a")
        assert os.listdir(outside) == ["file"]
    assert (proj / "away6").exists()


def test_what_is_added_during_a_move_is_judged_too(grant, put, proj):
    put("prepared/plain")
    steps = iter(range(99))

    def add():
        if next(steps) == 1:
            put("prepared/tasks.json")

    with pytest.raises(PathRefused):
        entries.move(grant(protect=["./editor/tasks.json"]), "prepared", "editor", stopped=add)
    assert os.listdir(proj) == ["prepared"]


def test_a_move_crosses_file_systems_whole(mint, put, proj):
    put("a/b/run", "text").chmod(0o751)
    os.utime(proj / "a/b/run", ns=(1, 2))
    (proj / "a/link").symlink_to("b/run")
    os.mkfifo(proj / "a/pipe")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        assert os.stat(other).st_dev != proj.stat().st_dev
        mint(write=[other]).files.move(path="a", to=f"{other}/a")
        status = os.stat(f"{other}/a/link")
        assert (stat.S_IMODE(status.st_mode), status.st_mtime_ns) == (0o751, 2)
        assert Path(other, "a/link").read_text() == "text"
        assert Path(other, "a/pipe").is_fifo()
        assert (os.listdir(other), os.listdir(proj)) == (["a"], [])


def test_a_tree_that_is_too_deep_is_left_whole(files, put, proj):
    deepest = put("a/" * (entries.MAX_DEPTH + 1) + "file")
    with pytest.raises(BadInput, match="nested"):
        entries.remove(files, "a", recursive=True)
    assert deepest.exists()
    assert entries.remove(files, "a/a", recursive=True) == entries.MAX_DEPTH + 1


@pytest.mark.parametrize("tools", ["no sandbox", "full"], indirect=True)
def test_a_watch_tells_each_change_and_names_nothing_hidden(tools, put, proj):
    put("top/old/file")
    put("top/secret/file")
    files = tools(hide=["secret", "*.key"])
    with files.watch(path="top", recursive=True) as events:
        assert next(events).event == "start"
        put("top/secret/file", "canary")
        put("top/old/a.key", "canary")
        (proj / "top/old/file").chmod(0o600)
        files.write(path="top/old/file", text="new")
        (proj / "top/old/file").rename(proj / "top/new")
        (proj / "top/new").unlink()
        assert until(events, ("remove", "new")) == [
            *(("chmod", "old/file"), ("write", "old/file"), ("rename", "old/file")),
            *(("create", "new"), ("remove", "new")),
        ]
        put("top/a/b/c", "text")
        assert ("create", "a/b/c") in until(events, ("write", "a/b/c"))
        (proj / "top/a").rename(proj / "top/secret/a")
        put("top/secret/a/b/canary")
        (proj / "top").rename(proj / "gone")
        rest = [(event.event, event.name) for event in events]
    assert [name for event, name in rest if event != "write"] == ["a", "."]


def test_a_watch_ends_with_its_token_and_is_not_offered(kernel, server):
    child = kernel.narrow()
    events = child.files.watch(path=".")
    next(events)
    server.owner.tokens.revoke(token=child.token)
    with pytest.raises(oxios.TokenRevoked):
        next(events)
    names = {tool.name for tool in kernel.tools.list().tools}
    assert "files.stat" in names
    assert "files.watch" not in names


def test_a_watch_has_a_limit_and_says_when_it_lost_events(files, put, proj, monkeypatch):
    put("a/b/file")
    events = watch.watch(files, ".")
    next(events)
    pair = put("one"), put("two")
    for count in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
        pair[count % 2].chmod(0o600)
    assert any(event.event == "overflow" for event in events)
    put("later")
    assert any(event.name == "later" for event in events)
    events.close()
    monkeypatch.setattr(watch, "MAX_FOLDERS", 2)
    with pytest.raises(BadInput, match="over 2 folders"):
        next(watch.watch(files, ".", recursive=True))
    assert next(watch.watch(files, "a", recursive=True)).event == "start"
