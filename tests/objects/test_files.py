import dataclasses
import os

import pytest

import oxios

NAMES = ["$(touch pwned)", "-rf", "a'b\"c\nd", r"\x80", "\udcff", "*"]


def tree(top):
    """Each entry's content, or target."""
    return {
        str(p.relative_to(top)): os.readlink(p)
        if p.is_symlink()
        else p.is_file() and p.read_bytes()
        for p in top.rglob("*")
    }


def test_files_are_made_described_moved_and_removed(box):
    files = box.files
    assert files.write("/tmp/a/b.txt", "é\r\n", mode=0o700) == 4
    assert (files.read("/tmp/a/b.txt"), files.stat("/tmp/a/b.txt").mode) == ("é\r\n", 0o700)
    assert files.mkdir("/tmp/a/c/d") and not files.mkdir("/tmp/a/c")
    files.move("/tmp/a/b.txt", "/tmp/a/z")
    listed = [(entry.path, entry.kind) for entry in files.list("/tmp/a")]
    assert listed == [("/tmp/a/c", "folder"), ("/tmp/a/z", "file")]
    for call, errno in [
        (lambda: files.list("/tmp/a/z"), "ENOTDIR"),
        (lambda: files.read("/tmp/a/y"), "ENOENT"),
        (lambda: files.remove("/tmp/a"), "ENOTEMPTY"),
        (lambda: files.read_bytes("/tmp/a/z", max_bytes=3), "EFBIG"),
    ]:
        with pytest.raises(oxios.OxiosError) as failure:
            call()
        assert failure.value.errno == errno
    files.remove("/tmp/a", recursive=True)
    assert not files.exists("/tmp/a")
    box.run("cd /tmp; mkdir many; cd many; seq 1500 | xargs touch")
    assert len({entry.name for entry in files.list("/tmp/many")}) == 1500


def test_a_failing_source_stores_nothing(box):
    def source():
        yield b"half"
        raise KeyError("mine")

    box.files.write("f", "old")
    with pytest.raises(KeyError, match="mine"):
        box.files.write("f", source())
    assert box.files.read("f") == "old"


def test_a_watch_reports_changes_until_it_is_closed(box):
    with box.files.watch("/tmp", recursive=True) as changes:
        box.run("mkdir /tmp/new")
        assert next(iter(changes)) == ("create", "/tmp/new", True)
    assert [*changes] == []


def test_a_folder_goes_up_and_comes_down_the_same(box, tmp_path):
    source, back, up, down = tmp_path / "source", tmp_path / "back", [], []
    (source / "sub/empty").mkdir(parents=True)
    for name in NAMES:
        (source / "sub" / name).write_bytes(os.fsencode(name))
    (source / "big").write_bytes(os.urandom(3 << 20))
    (source / "big").chmod(0o755)
    (source / "sub/link").symlink_to("../big")
    sent = box.files.upload(source, "/tmp/copy", on_progress=up.append)
    assert {entry.name for entry in box.files.list("/tmp/copy/sub")} == {*NAMES, "empty", "link"}
    assert box.files.download("/tmp/copy", back, on_progress=down.append) == sent
    assert tree(back) == tree(source) and os.access(back / "big", os.X_OK)
    for told in (up, down):
        assert told[0].done < told[-1].done == told[-1].total == sent.size
    box.files.upload(source / "big", "/tmp/one")
    box.files.download("/tmp/one", tmp_path / "new/one")
    assert (tmp_path / "new/one").read_bytes() == (source / "big").read_bytes()


def test_no_link_leads_out_of_a_downloaded_folder(box, tmp_path):
    target, outside = tmp_path / "target", tmp_path / "outside"
    target.mkdir()
    outside.mkdir()
    (outside / "canary").write_text("safe")
    (target / "theirs").symlink_to(outside)
    (target / "file").symlink_to(outside / "canary")
    box.run(
        f"""mkdir -p /tmp/d/sub && cd /tmp/d && echo new > file && chmod 777 file && mkfifo pipe
        ln -s {outside} absolute; ln -s ../outside up; ln -s .. sub/top; ln -s sub/top/.. chained
        ln -s theirs/canary through; ln -s sub/top/file good""",
        check=True,
    )
    skipped = box.files.download("/tmp/d", target).skipped
    assert sorted(skipped) == [
        f"/tmp/d/{n}" for n in ["absolute", "chained", "pipe", "through", "up"]
    ]
    assert sorted(os.listdir(target)) == ["file", "good", "sub", "theirs"]
    assert (target / "good").read_text() == "new\n"
    assert not (target / "file").stat().st_mode & 0o022
    box.files.write("/tmp/d/theirs/canary", "changed")
    with pytest.raises(FileExistsError, match="theirs is not a folder"):
        box.files.download("/tmp/d", target)
    assert tree(outside) == {"canary": b"safe"}


def test_a_folder_that_is_swapped_for_a_link_midway_is_not_followed(box, tmp_path):
    target, outside = tmp_path / "target", tmp_path / "outside"
    outside.mkdir()
    box.run("mkdir -p /tmp/d/sub; echo 1 | tee /tmp/d/sub/a /tmp/d/sub/b")

    def swap(_):
        (target / "sub").rename(target / "moved")
        (target / "sub").symlink_to(outside)

    with pytest.raises(OSError):
        box.files.download("/tmp/d", target, on_progress=swap)
    assert not tree(outside) and tree(target / "moved") == {"a": b"1\n"}


@pytest.mark.parametrize("name", ["../escaped", "..", "/tmp/escaped", ""])
def test_a_listing_that_lies_is_refused(box, tmp_path, monkeypatch, name):
    honest = oxios.AsyncFiles._entries

    async def lying(self, path):
        return [dataclasses.replace(entry, name=name) for entry in await honest(self, path)]

    box.files.write("/tmp/d/file", "x")
    monkeypatch.setattr(oxios.AsyncFiles, "_entries", lying)
    with pytest.raises(oxios.InvalidRequest, match="not safe"):
        box.files.download("/tmp/d", tmp_path / "in/target")
    assert not (tmp_path / "in").exists()


def test_a_download_has_a_limit(box, tmp_path):
    box.run("mkdir /tmp/d; truncate -s 1M /tmp/d/a /tmp/d/b")
    with pytest.raises(oxios.InvalidRequest, match="raise max_bytes"):
        box.files.download("/tmp/d", tmp_path / "d", max_bytes=1 << 20)
    assert box.files.download("/tmp/d", tmp_path / "d", max_bytes=2 << 20).files == 2
