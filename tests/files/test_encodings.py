import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import oxios
from oxios_sandbox.errors import BadInput, Changed
from oxios_sandbox.files.edit import edit
from oxios_sandbox.files.grep import grep
from oxios_sandbox.files.read import read
from oxios_sandbox.files.write import write

CODE = "int main(void) {\r\n    return the_answer_to(everything);\r\n}\r\n" * 40
LINES = [
    ("cp1252", "“5 €”"),
    ("cp1252", "“6 £ €” – it’s"),
    ("cp1252", "José García, à la naïve"),
    ("shift_jis", "画面に結果を表示する"),
    ("cp932", "テスト"),
    ("euc_jp", "設定を読み込めません"),
    ("gbk", "这是一个测试文件"),
    ("big5", "繁體中文測試檔案"),
    ("euc_kr", "안녕하세요 세계"),
    ("cp1251", "Привет, мир"),
    ("koi8_r", "Привет, мир"),
    ("cp1250", "Příliš žluťoučký kůň"),
    ("cp1253", "Γειά σου κόσμε"),
]


@pytest.mark.parametrize(("encoding", "line"), LINES)
def test_a_legacy_file_is_read_searched_and_edited_with_a_warning(
    files, put, ripgrep, encoding, line
):
    text = f"{CODE}// {line}\r\n"
    path = put("a.c", text.encode(encoding))
    page = read(files, "a.c")
    assert page.text == text and f"{page.encoding} is a guess" in page.warning
    for pattern in (line, f"^// .{{{len(line)}}}$"):
        for run in (ripgrep, None):
            found = grep(files, pattern, run=run)
            assert [match.text for match in found.matches] == [f"// {line}"]
            assert f"a.c as {page.encoding}" in found.warning
    assert "guess" in edit(files, "a.c", [(line, f"{line}\n{line}")]).warning
    assert "guess" in write(files, "a.c", line, append=True).warning
    assert path.read_bytes() == f"{text}{line}\r\n{line}".encode(encoding)


def test_utf8_gets_no_warning_unless_it_has_stray_bytes(files, put):
    put("clean", "“5 €”")
    put("stray", "“5 €”".encode() + b"\xff!")
    assert [bool(read(files, name).warning) for name in ("clean", "stray")] == [False, True]
    assert grep(files, "€").guessed == {"stray": "utf-8"}


def test_a_search_that_a_wrong_guess_may_have_spoiled_says_so(files, put, ripgrep):
    put("a", "ж".encode("cp866"))
    for run in (ripgrep, None):
        found = grep(files, "ж", run=run)
        assert not found.matches and "set encoding" in found.warning
    with pytest.raises(Changed) as caught:
        edit(files, "a", [("ж", "x")])
    assert "set encoding" in caught.value.remedy


def test_a_word_after_a_character_that_ends_in_a_letter_is_found(files, put, ripgrep):
    put("a", "これはテストword\n".encode("cp932"))
    assert len(grep(files, r"\bword", run=ripgrep).matches) == 1


@pytest.mark.parametrize(
    "name", ["cp866", "Shift-JIS", "ISO-2022-JP", "UTF-16LE", "utf-16", "utf-32", "utf-8-sig"]
)
def test_a_caller_can_name_the_encoding(kernel, workspace, name):
    files, where = kernel.files, {"path": "a", "encoding": name}
    files.write(text="жук\n", **where)
    files.write(text="шар\n", append=True, **where)
    assert not files.edit(edits=[{"old": "жук", "new": "ёж"}], **where).warning
    assert (workspace / "a").read_bytes() == "ёж\nшар\n".encode(name)
    page = files.read(**where)
    assert (page.text, page.warning) == ("ёж\nшар\n", "")
    assert [match.line for match in files.grep(pattern="шар", encoding=name).matches] == [2]


@pytest.mark.parametrize("name", ["klingon", "rot13", "base64", "unicode_escape", "idna", "a\0"])
def test_a_name_that_is_no_encoding_is_refused(kernel, workspace, name):
    with pytest.raises(oxios.InvalidRequest, match="is not an encoding"):
        kernel.files.write(path="a", text="x", encoding=name)
    assert not (workspace / "a").exists()


def test_naming_an_encoding_for_a_whole_write_converts_the_file(files, put):
    path = put("a", "é\r\n".encode("utf-16"))
    write(files, "a", "€\n", encoding="windows-1252")
    assert path.read_bytes() == b"\x80\r\n"


def test_a_character_with_two_spellings_keeps_the_one_that_it_had(files, put):
    tall = b"\xfb\xfc\x87\x90"
    assert tall.decode("cp932").encode("cp932") != tall
    path = put("a", tall + b" one " + tall + b" two " + tall)
    edit(files, "a", [("one", "一"), ("two", "")], encoding="cp932")
    assert path.read_bytes() == tall + b" \x88\xea " + tall + b"  " + tall


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["", "cp1252", "cp932", "gbk", "euc_jp", "big5", "utf-8"]),
    *[st.binary(max_size=12).map(lambda data: data.replace(b"\0", b"").replace(b"!", b""))] * 2,
)
def test_an_edit_keeps_every_other_byte_or_changes_nothing(files, put, encoding, head, tail):
    path = put("a", b"# " + head + b"\n!old!\n" + tail)
    try:
        edit(files, "a", [("!old!", "!new!")], encoding=encoding)
        middle = b"\n!new!\n"
    except BadInput:
        middle = b"\n!old!\n"
    assert path.read_bytes() == b"# " + head + middle + tail


@pytest.mark.parametrize("literal", [True, False])
def test_a_letter_finds_its_decomposed_twin(files, put, ripgrep, literal):
    put("a", "café\ncafe\u0301\ncafe\n")
    found = grep(files, "café", literal=literal, run=ripgrep)
    assert [match.line for match in found.matches] == [1, 2]
