import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from oxios_sandbox.errors import BadInput
from oxios_sandbox.files.grep import grep
from oxios_sandbox.files.ripgrep import Output
from oxios_sandbox.files.stop import Stopped


@pytest.fixture
def both(files, ripgrep):
    """Searches with and without ripgrep, which have to agree."""

    def both(pattern, path="", *, files=files, **options):
        alone = grep(files, pattern, path, **options)
        helped = grep(files, pattern, path, run=ripgrep, **options)
        assert helped.used_ripgrep and not alone.used_ripgrep
        assert (alone.matches, alone.truncated) == (helped.matches, helped.truncated)
        return alone

    return both


def places(found):
    return [f"{match.path}:{match.line}" for match in found.matches]


@pytest.mark.parametrize(
    ("pattern", "options", "lines"),
    [
        ("a.c", {}, [1, 2]),
        ("a.c", {"literal": True}, [2]),
        ("ABC", {"ignore_case": True}, [1]),
        ("c$", {}, [1, 2]),
        (r"\Aa.*c\z", {}, [1, 2]),
        ("^$", {}, [3]),
        (r"\r$", {}, [2]),
        (r"c\s+a", {}, []),
        (r"^\W$", {}, [4]),
        (r"\/x{ [a&&b]", {}, [5]),
        ("-x [", {"literal": True}, [6]),
        ("^", {}, [1, 2, 3, 4, 5, 6]),
    ],
)
def test_patterns_mean_what_re2_says(both, put, pattern, options, lines):
    put("f", "abc\na.c\r\n\né\n/x{ &\n-x [\n")
    assert [match.line for match in both(pattern, **options).matches] == lines


@pytest.mark.parametrize("pattern", ["(", r"(a)\1", "(?=a)", "", "a\nb", "(?x)a"])
def test_a_pattern_that_re2_lacks_is_refused_with_ripgrep_too(files, ripgrep, pattern):
    with pytest.raises(BadInput, match="pattern"):
        grep(files, pattern, run=ripgrep)


@pytest.mark.parametrize("pattern", ["^café$", "(?i)CAFÉ", r"caf\pL", "caf.$", "caf[^e]"])
def test_text_is_found_in_every_encoding_but_not_in_binaries(both, put, pattern):
    encodings = ["latin-1", "utf-16", "utf-8", "utf-8-sig"]
    for encoding in encodings:
        put(encoding, "café\r\n".encode(encoding))
    put("binary", "café\n\0")
    assert [(m.path, m.text) for m in both(pattern).matches] == [(e, "café") for e in encodings]


def test_context_and_line_numbers_hold_across_a_large_file(both, put):
    lines = [f"{n:0400}" for n in range(1, 4001)]
    put("big", "\n".join(lines))
    found = both("^0", context=2, limit=1000)
    assert found.truncated and len(found.matches) == 1000
    for match in [*found.matches, *both("0(28..|4000)$", context=2).matches]:
        at = match.line - 1
        assert [*match.before, match.text, *match.after] == lines[max(0, at - 2) : at + 3]


def test_a_huge_line_is_cut_around_its_match(both, put):
    put("min.js", "x" * 3_000_000 + "needle" + "y" * 3_000_000)
    (match,) = both("needle").matches
    assert "xneedley" in match.text and len(match.text) < 600


def test_a_limit_gives_the_same_first_matches(both, put):
    for name in ["z", "a/z", "a/b/c", "a-b/c", "a.txt", "b/a"]:
        put(name, "hit\nhit\n")
    everything = both("hit", first_only=True)
    assert places(everything) == ["a.txt:1", "z:1", "a/z:1", "a/b/c:1", "a-b/c:1", "b/a:1"]
    assert places(both("hit", limit=3)) == ["a.txt:1", "a.txt:2", "z:1"]
    assert both("hit", limit=11).truncated and not both("hit", limit=12).truncated


def test_gitignore_and_globs_choose_the_files(both, put):
    for name in ["a.py", "a.log", ".dot", "src/b.py", "src/b.log", "out/c.py", ".git/x"]:
        put(name, "hit")
    put(".gitignore", "*.log\nout/\n")
    put(".ignore", "*.py\n")
    assert places(both("hit")) == [".dot:1", "a.py:1", "src/b.py:1"]
    assert places(both("hit", "src")) == ["src/b.py:1"]
    assert places(both("hit", "out")) == ["out/c.py:1"]
    assert places(both("hit", globs=["*.{py,log}", "!src"])) == ["a.py:1"]
    assert places(both("hit", globs=["src/*"])) == ["src/b.py:1"]
    assert len(both("hit", include_ignored=True).matches) == 7


def test_rules_above_a_repository_do_not_reach_into_it(both, put):
    put(".gitignore", "*.py\n")
    put("repo/.git/HEAD")
    put("repo/.gitignore", "*.log\n")
    for name in ["repo/src/a.py", "repo/src/a.log"]:
        put(name, "hit")
    assert places(both("hit", "repo/src")) == ["repo/src/a.py:1"]


def test_hidden_and_outside_content_never_appears(both, grant, proj, put):
    put("sub/.env", "canary")
    put("../outside/file", "canary")
    put("sub/neighbour", "canary")
    (proj / "alias").symlink_to("sub/.env")
    (proj / "out").symlink_to("../outside")
    assert places(both("canary")) == ["sub/neighbour:1"]
    assert places(both("canary", files=grant(hide=[]))) == ["sub/.env:1", "sub/neighbour:1"]


def test_what_ripgrep_prints_is_not_trusted(files, proj, put):
    secret = put("../outside/file", "canary")
    put("fine", "canary")
    (proj / "out").symlink_to("../outside")
    names = [secret, f"{proj}/../outside/file", proj / "out/file", proj / "fine"]
    lying = Output(0, "".join(f"{name}\0" for name in names).encode(), b"")
    assert places(grep(files, "canary", run=lambda argv: lying)) == ["fine:1"]


@pytest.mark.parametrize("output", [None, Output(127, b"", b""), Output(2, b"", b"parse error")])
def test_grep_works_when_ripgrep_does_not(files, put, output):
    put("a", "hit")
    found = grep(files, "hit", run=lambda argv: output)
    assert (places(found), found.used_ripgrep) == (["a:1"], False)


def test_odd_entries_do_not_hang_or_fail_a_search(both, files, ripgrep, proj, put):
    os.mkfifo(proj / "pipe")
    (proj / "loop").symlink_to("loop")
    put("closed", "miss").chmod(0)
    put(os.fsdecode(b"\xff"), "hit")
    assert places(both("hit")) == [r"\xff:1"]
    os.mkfifo(proj / ".gitignore")
    assert places(grep(files, "hit", run=ripgrep)) == [r"\xff:1"]


def test_one_file_can_be_searched_and_a_search_can_be_stopped(files, put):
    put("a", "hit")
    assert places(grep(files, "hit", "a")) == ["a:1"]
    with pytest.raises(Stopped):
        grep(files, "hit", stopped=lambda: True)


ATOMS = r"a É é . \w \W \d \s \S \b ^ $ [^a] [é-ü] [[:alpha:]&] \pL \x41 \- ~ { (a|é) (?i:k)"


@settings(
    max_examples=60,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(
        st.tuples(st.sampled_from(ATOMS.split()), st.sampled_from(["", "", "+", "?", "{2}"])),
        min_size=1,
        max_size=3,
    ),
    st.booleans(),
)
def test_both_engines_agree_on_generated_patterns(files, ripgrep, put, atoms, ignore_case):
    for number, text in enumerate(["a", "Aa", "é", "éa", "É ü", "-~{", "1\r\n", "ÿK", "&\n\n"]):
        for encoding in ["utf-8", "latin-1"]:
            put(f"{number}.{encoding}", text.encode(encoding))
    put("wide", "\u212a😀")
    pattern = "".join(atom + repeat for atom, repeat in atoms)
    helped = grep(files, pattern, ignore_case=ignore_case, run=ripgrep)
    assert helped.matches == grep(files, pattern, ignore_case=ignore_case).matches
