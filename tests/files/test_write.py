import errno
import hashlib
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from oxios_sandbox.errors import BadInput, Missing, PathRefused
from oxios_sandbox.files import replace
from oxios_sandbox.files.stop import Stopped
from oxios_sandbox.files.write import upload, write


def test_a_new_file_gets_its_folders(files, proj):
    written = write(files, "a/b/c.txt", "é\n")
    assert (written.created, written.size) == (True, 3)
    assert (proj / "a/b/c.txt").read_bytes() == "é\n".encode()
    assert os.listdir(proj / "a/b") == ["c.txt"]


def test_a_reader_of_the_old_file_never_sees_the_new_content(files, put):
    with put("a", "old").open() as reader:
        assert write(files, "a", "new").atomic
        assert reader.read() == "old"


def test_a_write_keeps_mode_owner_attributes_and_the_link_it_went_through(files, proj, put):
    path = put("real", "old")
    if os.getuid() == 0:
        os.chown(path, 1234, 4321)
    path.chmod(0o751)
    os.setxattr(path, "user.note", b"kept")
    (proj / "link").symlink_to("real")
    before = path.stat()
    write(files, "link", "new")
    after = path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (0o100751, before.st_uid, before.st_gid)
    assert os.getxattr(path, "user.note") == b"kept"
    assert (proj / "link").is_symlink()
    assert path.read_text() == "new"


@pytest.mark.parametrize("append", [False, True])
def test_new_content_is_never_setuid(files, put, append):
    path = put("a", "old")
    path.chmod(0o6755)
    write(files, "a", "new", append=append)
    assert stat.S_IMODE(path.stat().st_mode) == 0o755


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_write_keeps_the_encoding_and_line_ends(files, put, encoding):
    path = put("a", "é\r\n".encode(encoding))
    write(files, "a", "ü\nx\n")
    write(files, "a", "ö\n", append=True)
    assert path.read_bytes() == "ü\r\nx\r\nö\r\n".encode(encoding)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_an_append_in_another_encoding_is_refused(files, put, encoding):
    path = put("a", "café\n".encode())
    with pytest.raises(BadInput, match="would mix"):
        write(files, "a", "thé\n", append=True, encoding=encoding)
    write(files, "a", "thé\n", append=True, encoding="utf-8")
    assert path.read_text() == "café\nthé\n"


@pytest.mark.parametrize(
    ("start", "encoding"), [("", "utf-16-le"), ("plain\n", "cp1252"), ("é\n", "utf-16-le")]
)
def test_an_append_may_name_any_encoding_that_fits_the_file(files, put, start, encoding):
    path = put("a", start.encode(encoding))
    write(files, "a", "é", append=True, encoding=encoding)
    assert path.read_bytes() == f"{start}é".encode(encoding)


def test_text_that_the_encoding_lacks_is_refused_until_written_verbatim(files, put):
    path = put("a", b"caf\xe9\r\n")
    with pytest.raises(BadInput, match="latin-1, which has no '€'"):
        write(files, "a", "€\n")
    assert path.read_bytes() == b"caf\xe9\r\n"
    write(files, "a", "€\n", verbatim=True)
    assert path.read_bytes() == "€\n".encode()


def test_hard_links_stay_linked(files, proj, put):
    os.link(put("a", "the old text"), proj / "b")
    assert not write(files, "a", "new").atomic
    assert (proj / "b").read_text() == "new"


def test_a_granted_file_is_written_without_touching_its_folder(grant, proj, put):
    path = put("a", "old")
    os.utime(proj, (1, 1))
    write(grant(write=["a"]), "a", "longer than before")
    assert (path.read_text(), proj.stat().st_mtime) == ("longer than before", 1)
    with pytest.raises(PathRefused):
        write(grant(write=["a"]), "b", "x")


def test_a_read_only_file_is_refused_even_for_root(files, put):
    path = put("a", "old")
    path.chmod(0o444)
    with pytest.raises(BadInput, match="read-only"):
        write(files, "a", "new")
    path.chmod(0o644)
    write(files, "a", "new")
    assert path.read_text() == "new"


def test_a_writable_file_in_a_read_only_folder_can_be_written(files, put):
    path = put("sub/a", "old")
    path.parent.chmod(0o555)
    write(files, "sub/a", "new")
    path.parent.chmod(0o755)
    assert path.read_text() == "new"


@pytest.mark.parametrize(
    "path", [".git/hooks/pre-commit", ".git/config", ".git", "sub/.env", ".env/x", "out/x", "../x"]
)
def test_nothing_is_made_where_writing_is_refused(grant, proj, path):
    (proj.parent / "elsewhere").mkdir()
    (proj / "out").symlink_to("../elsewhere")
    before = sorted(proj.parent.rglob("*"))
    with pytest.raises(PathRefused):
        write(grant(), path, "x")
    assert sorted(proj.parent.rglob("*")) == before
    write(grant(write=[".."], hide=[], protect=[]), path, "x")
    assert (proj / path).read_text() == "x"


def test_a_granted_path_that_is_missing_is_named_and_not_made(grant, proj):
    with pytest.raises(Missing, match=f"granted path {proj}/gone does not exist"):
        write(grant(write=["gone"]), "gone/a/b", "x")
    assert not os.listdir(proj)


def test_what_is_not_a_file_is_not_replaced(files, proj, put):
    os.mkfifo(proj / "pipe")
    put("sub/file")
    for path in ["pipe", "sub", "new/", "sub/file/x"]:
        with pytest.raises(BadInput):
            write(files, path, "x")
    assert sorted(os.listdir(proj)) == ["pipe", "sub"]


def test_concurrent_appends_to_a_new_file_all_land(files, proj):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: write(files, "log", f"{n}\n", append=True), range(24)))
    assert sorted(map(int, (proj / "log").read_text().split())) == list(range(24))


def test_writes_work_on_a_file_system_without_unnamed_files(files, proj, monkeypatch):
    real_open = replace.open_exact

    def no_tmpfile(path, flags, **rest):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "not supported")
        return real_open(path, flags, **rest)

    monkeypatch.setattr(replace, "open_exact", no_tmpfile)
    assert write(files, "a", "one").created
    assert write(files, "a", "two").atomic
    assert (os.listdir(proj), (proj / "a").read_text()) == (["a"], "two")


def test_an_upload_stores_exact_bytes(files, proj):
    digest = hashlib.sha256(b"\0\xff\r\n").hexdigest()
    written = upload(files, "bin/a", [b"\0\xff", b"\r\n"], mode=0o750, sha256=digest)
    assert (written.size, written.sha256) == (4, digest)
    assert (proj / "bin/a").read_bytes() == b"\0\xff\r\n"
    assert stat.S_IMODE((proj / "bin/a").stat().st_mode) == 0o750


@pytest.mark.parametrize("path", ["a", "new/b"])
def test_an_upload_that_does_not_finish_changes_nothing(files, proj, put, path):
    def broken():
        yield b"half"
        raise Stopped("gone")

    put("a", "old")
    with pytest.raises(Stopped):
        upload(files, path, broken())
    with pytest.raises(Stopped):
        upload(files, path, [b"x", b"y"], stopped=iter([False, False, True]).__next__)
    with pytest.raises(BadInput, match="SHA-256"):
        upload(files, path, [b"x"], sha256="00")
    with pytest.raises(BadInput, match="mode"):
        upload(files, path, [b"x"], mode=0o4755)
    assert (os.listdir(proj), (proj / "a").read_text()) == (["a"], "old")


def test_a_path_that_ends_in_a_dot_makes_no_file(files, proj):
    with pytest.raises(BadInput, match="names a folder"):
        write(files, "new/.", "x")
    assert not (proj / "new").exists()
