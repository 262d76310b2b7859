import os
import tracemalloc
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oxios_sandbox.errors import BadInput, Changed, Missing, PathRefused
from oxios_sandbox.files.names import escape, unescape
from oxios_sandbox.files.read import download, read
from oxios_sandbox.files.stop import Stopped


@pytest.mark.parametrize(
    ("data", "encoding"),
    [
        ("café\r\nx".encode(), "utf-8"),
        ("café\r\nx".encode("utf-8-sig"), "utf-8"),
        ("café\r\nx".encode("latin-1"), "latin-1"),
        ("\ufeffcafé\r\nx".encode("utf-16-le"), "utf-16-le"),
        ("\ufeffcafé\r\nx".encode("utf-16-be"), "utf-16-be"),
        ("\ufeffcafé\r\nx".encode("utf-32-le"), "utf-32-le"),
    ],
)
def test_text_reads_the_same_in_every_encoding(files, put, data, encoding):
    put("a", data)
    page = read(files, "a")
    assert (page.text, page.encoding, page.next_offset) == ("café\r\nx", encoding, 0)


def test_one_stray_byte_does_not_turn_utf8_into_latin1(files, put):
    put("a", "žluťoučký".encode() + b"\xff")
    assert read(files, "a").text == "žluťoučký\ufffd"


def test_latin1_is_recognised_after_a_long_ascii_start(files, put):
    put("a", b"x\n" * 600_000 + b"caf\xe9\n")
    assert read(files, "a", offset=600_001).text == "café\n"


def test_a_binary_file_is_recognised(files, put):
    put("a", b"\x7fELF\0\0")
    page = read(files, "a")
    assert (page.text, page.encoding, page.size) == ("", "", 6)


def test_offset_and_limit_count_lines_from_one(files, put):
    put("a", "1\n2\x0c2\n3\n4")
    page = read(files, "a", offset=2, limit=2)
    assert (page.text, page.next_offset) == ("2\x0c2\n3\n", 4)
    assert read(files, "a", offset=4, limit=1).next_offset == 0
    assert read(files, "a", offset=9).text == ""
    with pytest.raises(BadInput, match="offset cannot be negative"):
        read(files, "a", offset=-1)


@pytest.mark.parametrize("max_bytes", [1, 5, 7, 64, 1000])
def test_pages_add_up_to_the_file_even_through_a_huge_line(files, put, max_bytes):
    text = "a\n\n" + "€😀x" * 90 + "\r\nshort\n" + "y" * 130
    put("a", text)
    pieces, offset, column = [], 1, 0
    while offset:
        page = read(files, "a", offset=offset, column=column, max_bytes=max_bytes)
        assert len(page.text.encode()) <= max(max_bytes, 4)
        pieces.append(page.text)
        offset, column = page.next_offset, page.next_column
    assert "".join(pieces) == text


def test_a_line_after_a_huge_one_is_read_without_holding_it(files, put):
    put("a", b"x" * (40 << 20) + b"\nend\n")
    tracemalloc.start()
    try:
        assert read(files, "a", offset=2).text == "end\n"
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_what_is_not_a_file_is_refused_at_once(files, proj):
    os.mkfifo(proj / "pipe")
    (proj / "loop").symlink_to("loop")
    (proj / "dangling").symlink_to("nowhere")
    for path, reason in [("pipe", "not a regular file"), (".", "a folder"), ("loop", "levels")]:
        with pytest.raises(BadInput, match=reason):
            read(files, path)
    with pytest.raises(Missing, match="nowhere"):
        read(files, "dangling")


def test_links_work_inside_the_grant_and_not_out_of_it(grant, proj, put):
    put("../proj-old/secret", "canary")
    put("real", "inside")
    (proj / "in").symlink_to("real")
    (proj / "out").symlink_to("../proj-old/secret")
    assert read(grant(), "in").text == "inside"
    for path in ["out", "../proj-old/secret", f"{proj}-old/secret"]:
        with pytest.raises(PathRefused):
            read(grant(), path)
        assert read(grant(read=["../proj-old"]), path).text == "canary"


def test_a_hidden_file_is_unreadable_under_any_spelling(grant, proj, put):
    put("sub/clé", "canary")
    (proj / "alias").symlink_to("sub/clé")
    for path in ["sub/clé", "alias", "sub/../sub/clé", r"sub/cl\xc3\xa9"]:
        with pytest.raises(PathRefused, match="hidden"):
            read(grant(hide=["clé"]), path)
        assert read(grant(), path).text == "canary"
    with pytest.raises(PathRefused, match="hidden"):
        read(grant(hide=["clé"]), unicodedata.normalize("NFD", "sub/clé"))


def test_a_decomposed_name_is_found_when_retyped(files, put):
    put(unicodedata.normalize("NFD", "été/café"), "found")
    assert read(files, "été/café").text == "found"


@given(st.lists(st.sampled_from([b"\\", b"x", b"5c", b"ff", b"\xff", b"\xc3", b"\xa9", b"a"])))
def test_every_name_survives_being_listed_and_passed_back(pieces):
    name = os.fsdecode(b"".join(pieces))
    assert unescape(escape(name).encode().decode()) == name


def test_ordinary_backslashes_are_left_alone():
    assert escape(r"dev-disk\x2dlabel\a") == r"dev-disk\x2dlabel\a"


def test_a_download_gives_exact_bytes_from_any_offset(files, put):
    data = os.urandom((2 << 20) + 5)
    put("a", data)
    put("empty")
    assert b"".join(chunk for _, chunk in download(files, "a")) == data
    assert b"".join(chunk for _, chunk in download(files, "a", offset=77)) == data[77:]
    assert [chunk for _, chunk in download(files, "empty")] == [b""]


def test_a_download_never_passes_off_a_mix_of_two_versions(files, put):
    path = put("a", bytes(2 << 20))
    os.utime(path, (1, 1))
    chunks = download(files, "a")
    next(chunks)
    put("a", b"x" * (2 << 20))
    with pytest.raises(Changed):
        next(chunks)


def test_reading_ends_when_stopped(files, put):
    put("a", "x")
    with pytest.raises(Stopped):
        read(files, "a", stopped=lambda: True)
    with pytest.raises(Stopped):
        next(download(files, "a", stopped=lambda: True))
