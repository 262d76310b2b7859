"""Later pages go on from what earlier ones learned, and many edits are found in one pass."""

import os

import pytest

from harness import eventually
from oxios_sandbox.errors import BadInput, Changed
from oxios_sandbox.files.edit import edit
from oxios_sandbox.files.listing import ls
from oxios_sandbox.files.read import read
from oxios_sandbox.files.recent import Recent, version_of


def settled(path):
    fd = os.open(path, os.O_RDONLY)
    eventually(lambda: version_of(fd))
    os.close(fd)
    return path


def pages(files, **request):
    page = read(files, "a", **request)
    yield page.text
    while page.next_offset:
        page = read(files, "a", offset=page.next_offset, column=page.next_column, **request)
        yield page.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp932", "iso2022_jp"])
@pytest.mark.parametrize("size", [{"limit": 997}, {"max_bytes": 50_001}], ids=str)
def test_pages_add_up_to_the_file(files, put, encoding, size):
    lines = "".join(f"{n} 表示\r\n" for n in range(15_000))
    text = lines + "長いx" * 90_000 + "\n" + lines
    settled(put("a", text.encode(encoding)))
    assert "".join(pages(files, encoding=encoding, **size)) == text
    assert read(files, "a", offset=9001, limit=1, encoding=encoding).text == "9000 表示\r\n"


def test_paging_reads_each_byte_only_a_few_times(files, put, monkeypatch):
    size = settled(put("a", "a line of text\n" * 400_000)).stat().st_size
    pread, got = os.pread, []
    monkeypatch.setattr(os, "pread", lambda *a: got.append(len(data := pread(*a))) or data)
    assert len(list(pages(files))) > 20
    assert sum(got) < 4 * size


def test_a_later_page_sees_a_change_to_the_file(files, put):
    settled(put("a", "1234567\n" * 50_000))
    assert read(files, "a", offset=40_000, limit=1).text == "1234567\n"
    settled(put("a", "".join(f"{n % 1000:03}\n" for n in range(100_000))))
    assert read(files, "a", offset=40_003, limit=1).text == "002\n"


def test_a_folder_is_listed_once_for_all_its_pages_until_it_changes(grant, put, monkeypatch):
    def second(files):
        return ls(files, "d", offset=1, limit=1).entries[0].name

    for name in "bcde":
        folder = put(f"d/{name}").parent
    settled(folder)
    listdir, calls = os.listdir, []
    monkeypatch.setattr(os, "listdir", lambda fd: calls.append(fd) or listdir(fd))
    assert (second(grant()), second(grant()), len(calls)) == ("c", "c", 1)
    assert second(grant(hide=["d/b"])) == "d"
    put("d/a")
    assert second(grant()) == "b"


def test_what_is_kept_is_bounded():
    recent = Recent(10)
    for key, size in enumerate((4, 4, 4)):
        recent.put(key, "kept", size)
    assert [recent.get(key) for key in range(3)] == [None, "kept", "kept"]


def test_many_edits_follow_the_same_rules_as_a_few(files, put):
    before = "".join(f"é{n};\r\n" for n in range(200))
    edits = [(f"é{n};" + "\r" * (n % 2), f"<{n}>" + "\r" * (n % 2)) for n in range(200)]
    path = put("a", before)
    for more, error, said in (
        (("absent", ""), Changed, "edit 201 .* not found"),
        (("9;", ""), BadInput, "edit 201 .* line 10 and on line 20"),
        (("é4;\né5", ""), BadInput, "overlap"),
        (edits[0], BadInput, "overlap"),
    ):
        with pytest.raises(error, match=said):
            edit(files, "a", [*edits, more])
    edit(files, "a", edits)
    assert path.read_bytes() == "".join(f"<{n}>\r\n" for n in range(200)).encode()
