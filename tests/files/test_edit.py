import fcntl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oxios_sandbox.errors import BadInput, Changed, PathRefused
from oxios_sandbox.files import diff, replace
from oxios_sandbox.files.edit import edit
from oxios_sandbox.files.stop import Stopped


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\nc", "a\nb", "a\nx\ny", b"\xef\xbb\xbfa\r\nx\r\ny\r\nc"),
        (b"a\r\nb\r\n", "b", "b\nc", b"a\r\nb\r\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "c\r\nd", b"c\r\nd\r\n"),
        (b"a\nb\r\nc\nd\r\n", "a\nb\nc\nd", "z\na\nb\nC\nd", b"z\na\nb\r\nC\nd\r\n"),
        (b"a\rb\r", "b", "c", b"a\rc\r"),
        (b"caf\xe9 x", "café", "thé", b"th\xe9 x"),
        (b"\xc3\xa9\xc3\xa9 \xff x", "x", "é", b"\xc3\xa9\xc3\xa9 \xff \xc3\xa9"),
        ("a\r\nb".encode("utf-16"), "a\nb", "😀\nb", "😀\r\nb".encode("utf-16")),
    ],
)
def test_an_edit_leaves_every_other_byte(files, put, before, old, new, after):
    path = put("a", before)
    edit(files, "a", [(old, new)])
    assert path.read_bytes() == after


def test_edits_are_looked_up_in_the_file_as_it_was(files, put):
    path = put("a", "one two\n")
    edited = edit(files, "a", [("two", "one"), ("one", "two")])
    assert path.read_text() == "two one\n"
    assert edited.diff.endswith("--- a/a\n+++ b/a\n@@ -1 +1 @@\n-one two\n+two one\n")


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ("absent", "edit 2 .* not found"),
        ("twice", "line 2 and on line 3"),
        ("aa", "not unique"),
        ("", "empty"),
        ("rst\ntw", "overlap"),
    ],
)
def test_one_bad_edit_stops_them_all(files, put, second, reason):
    path = put("a", "first\ntwice\ntwice aaa\n")
    with pytest.raises((BadInput, Changed), match=reason):
        edit(files, "a", [("first", "1"), (second, "2")])
    assert path.read_text() == "first\ntwice\ntwice aaa\n"


def test_many_edits_are_found_once_wherever_the_search_takes_its_steps(files, put, monkeypatch):
    monkeypatch.setattr("oxios_sandbox.files.edit._STEP_CHARACTERS", 7)
    olds = [f"<é{n}>" for n in range(120)]
    path = put("a", "".join(olds))
    with pytest.raises(BadInput, match="not unique"):
        edit(files, "a", [(old, "x") for old in [*olds[:40], "9><"]])
    edit(files, "a", [(old, "x") for old in olds])
    assert path.read_text() == "x" * 120


def test_a_dry_run_gives_a_diff_that_git_applies(files, proj, put):
    before = "\ufeff" + "".join(f"line {n}\r\n" for n in range(40)) + "end"
    path = put("a b.txt", before)
    edits = [("line 0\n", ""), ("line 20\n", "x\ny\n"), ("end", "the end")]
    patch = edit(files, "a b.txt", edits, dry_run=True).diff
    assert path.read_bytes() == before.encode()
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=proj, check=True)
    edit(files, put("twin", before).name, edits)
    assert path.read_bytes() == (proj / "twin").read_bytes() != before.encode()


def test_binary_and_protected_files_are_not_edited(grant, put):
    put("binary", b"a\0")
    config = put(".git/config", "a")
    with pytest.raises(BadInput, match="binary"):
        edit(grant(), "binary", [("a", "b")])
    with pytest.raises(PathRefused, match="protected"):
        edit(grant(), ".git/config", [("a", "b")])
    edit(grant(protect=[]), ".git/config", [("a", "b")])
    assert config.read_text() == "b"


def test_concurrent_edits_lose_no_update(files, put):
    path = put("a", "".join(f"<{n}>" for n in range(24)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: edit(files, "a", [(f"<{n}>", f"[{n}]")]), range(24)))
    assert path.read_text() == "".join(f"[{n}]" for n in range(24))


def test_an_edit_does_not_overwrite_what_another_program_wrote_meanwhile(files, put):
    path = put("a", "old")
    calls = []

    def write_after_the_file_was_read():
        calls.append(1)
        if len(calls) == 2:
            path.write_text("theirs")
        return False

    with pytest.raises(Changed, match="another program"):
        edit(files, "a", [("old", "ours")], stopped=write_after_the_file_was_read)
    assert path.read_text() == "theirs"


def test_a_lock_that_is_never_released_ends_in_an_error(files, put, monkeypatch):
    monkeypatch.setattr(replace, "LOCK_SECONDS", 0.02)
    with put("a", "old").open() as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with pytest.raises(Changed, match="locked"):
            edit(files, "a", [("old", "new")])


LINES = st.lists(st.sampled_from("aaabbcdefghij"), max_size=40)


@given(LINES, LINES)
def test_matching_runs_are_equal_and_in_order(old, new):
    i = j = 0
    for old_start, new_start, size in diff.matching(old, new):
        assert old_start >= i and new_start >= j
        i, j = old_start + size, new_start + size
        assert old[old_start:i] == new[new_start:j]
    assert (i, j) == (len(old), len(new))


def test_far_apart_changes_in_a_long_file_make_a_short_diff():
    middle = b"".join(b"%d\n}\n" % n for n in range(20_000))
    patch = diff.unified(b"f", b"a\n" + middle + b"b\n", b"A\n" + middle + b"B\n")
    assert patch.count(b"\n") == 3 + 2 * 6


def test_a_large_diff_can_be_stopped():
    old, new = (b"".join(b"%d\n" % n for n in numbers) for numbers in (range(9000), range(1, 9001)))
    asked = []
    assert diff.unified(b"f", old, new, stopped=lambda: asked.append(None))
    halfway = iter([False] * (len(asked) // 2) + [True])
    with pytest.raises(Stopped):
        diff.unified(b"f", old, new, stopped=halfway.__next__)
