"""Files, through E2B's own SDK for Python."""

import gzip
import io
import os

import e2b
import pytest
from e2b import FileType, Sandbox

from e2b_sdks.kit import out
from harness import eventually

NAMES = [
    "a b",
    "$(touch x)",
    "-rf",
    "é/中",
    "q\"'`",
    "back\\slash",
    "line\nbreak",
    "50%20",
    "a;b=c",
]


def test_a_file_is_written_and_read_in_every_form(box):
    data = os.urandom(3 << 20)
    for options in ({}, {"gzip": True}, {"use_octet_stream": True}):
        written = box.files.write("deep/er/file", data, **options)
        assert (written.name, written.path) == ("file", "/home/user/deep/er/file")
        assert box.files.read("~/deep/er/file", format="bytes", gzip=True) == data
    assert b"".join(box.files.read("deep/er/file", format="stream")) == data
    for given, text in (("é\r\n", "é\r\n"), ("", ""), (io.StringIO("s"), "s"), (iter([b"i"]), "i")):
        box.files.write("/tmp/text", given)
        assert box.files.read("/tmp/text") == text


def test_names_stay_data(box):
    written = box.files.write_files([{"path": f"many/{name}", "data": name} for name in NAMES])
    assert [each.path for each in written] == [f"/home/user/many/{name}" for name in NAMES]
    for name in NAMES:
        assert box.files.read(f"many/{name}") == name
        assert box.files.rename(f"many/{name}", f"moved/{name}").path.endswith(name)
    assert {each.path for each in box.files.list("moved", depth=2)} == {
        f"/home/user/moved/{name}" for name in (*NAMES, "é")
    }
    assert not box.files.exists("x")


def test_entries_are_described_made_and_removed(box):
    assert (box.files.make_dir("a/b"), box.files.make_dir("a/b")) == (True, False)
    out(box, "printf abc >a/b/file; chmod 640 a/b/file; ln -s b a/link; ln -s gone a/broken")
    info = box.files.get_info("a/b/file")
    assert (info.type, info.size, info.mode) == (FileType.FILE, 3, 0o640)
    assert (info.permissions, info.owner, info.group) == ("-rw-r-----", "user", "user")
    folder, broken, link = box.files.list("a")
    assert (folder.type, broken.type, link.type) == (FileType.DIR, *[FileType.SYMLINK] * 2)
    assert (link.symlink_target, link.symlink_target_type) == ("/home/user/a/b", FileType.DIR)
    assert [each.path for each in box.files.list("a/link")] == ["/home/user/a/link/file"]
    assert "home" in [each.name for each in box.files.list("/")]
    assert box.files.exists("a/b/file") and not box.files.exists("a/b/file/beneath")
    box.files.remove("a")
    box.files.remove("a")
    assert not box.files.exists("a")


def test_each_failure_has_e2bs_own_kind(mint):
    box = Sandbox.create(api_key=mint(scratch="2M").token.reveal())
    files = box.files
    files.write("file", "fits")
    for call in (files.read, files.list, files.get_info, files.watch_dir):
        with pytest.raises(e2b.FileNotFoundException):
            call("missing")
    for call, path in ((files.read, "/tmp"), (files.list, "file"), (files.make_dir, "file")):
        with pytest.raises(e2b.InvalidArgumentException):
            call(path)
    with pytest.raises(e2b.InvalidArgumentException):
        files.write("/tmp", bytes(8 << 20))
    with pytest.raises(e2b.NotEnoughSpaceException):
        files.write("file", bytes(16 << 20))
    files.write("/path/to/file", "anywhere new")
    assert files.read("/path/to/file") == "anywhere new"
    with pytest.raises(e2b.SandboxException, match="read-only"):
        files.write("/usr/file", "")
    with pytest.raises(e2b.SandboxException, match="does not support metadata"):
        files.write("file", "", metadata={"a": "b"})
    assert files.read("file") == "fits"


def test_an_upload_that_is_cut_short_stores_nothing(box, endpoint):
    url, zipped = box.upload_url("file"), gzip.compress(b"text")
    form = b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\ntext\r\n--x--\r\n'
    for body, headers in (
        (zipped, {"Content_Encoding": "gzip"}),
        (form, {"Content_Type": "multipart/form-data; boundary=x"}),
    ):
        assert endpoint.ask("POST", url, body[:-9], **headers)[0] == 400
        assert not box.files.exists("file")
        assert endpoint.ask("POST", url, body, **headers)[0] == 200
        assert out(box, "cat file; rm file") == "text"


def test_a_watcher_is_polled_and_their_number_is_bounded(box):
    box.files.make_dir("tree/inner")
    watcher, seen = box.files.watch_dir("tree", recursive=True), []
    box.files.write("tree/inner/a", "text")
    out(box, "cd tree/inner; mv a b; chmod 600 b; rm b")
    eventually(lambda: seen.extend(watcher.get_new_events()) or len(seen) >= 6)
    assert [f"{each.type.value} {each.name[-1]}" for each in seen] == (
        ["create a", "write a", "rename a", "create b", "chmod b", "remove b"]
    )
    with pytest.raises(e2b.RateLimitException):
        for _ in range(16):
            box.files.watch_dir("tree")
    watcher.stop()


def test_a_refusal_that_needs_no_body_always_reaches_the_sdk(mint):
    files = Sandbox.create(api_key=mint().token.reveal()).files
    for _ in range(200):
        with pytest.raises(e2b.SandboxException, match="does not support metadata"):
            files.write("file", "", metadata={"a": "b"})
