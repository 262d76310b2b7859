"""A glob that names a real file finds it, or is an error."""

import pytest

from oxios_sandbox.errors import BadInput
from oxios_sandbox.files.grep import grep
from oxios_sandbox.files.listing import find

NAMES = [
    *("app/[id]/page.tsx", "app/[...slug]/page.tsx", "app/[[...all]]/page.tsx"),
    *("app/[post-id]/page.tsx", "app/(shop)/@cart/+page.ts", "{{name}}/{a,b}.py", "a{1}.txt"),
    *("open[.txt", "back\\slash", "#draft#", " spaced ", "what?.md", "100%*"),
]


@pytest.fixture
def finds(files, ripgrep):
    """What find and both engines of grep agree on."""

    def search(*globs, path=""):
        found = [entry.path for entry in find(files, path, globs=globs, kind="file").entries]
        for run in (ripgrep, None):
            assert [m.path for m in grep(files, "x", path, globs=globs, run=run).matches] == found
        return found

    return search


@pytest.mark.parametrize("name", NAMES)
def test_a_name_with_a_globs_marks_is_found_and_can_be_excluded(finds, put, name):
    put(f"deep/{name}", "x")
    put("other", "x")
    for glob in (f"deep/{name}", f"./deep/{name}", f"**/{name}"):
        assert finds(glob) == [f"deep/{name}"]
        assert finds(f"!{glob}") == ["other"]


@pytest.mark.parametrize(
    "glob", ["app/[id]/*", "app/[id]/", "**/[id]/*.{ts,tsx}", "app/[id]/[o-q]age.*", "PROJ/*/*/*"]
)
def test_such_a_name_can_stand_beside_wildcards(finds, put, proj, glob):
    put("app/[id]/page.tsx", "x")
    assert finds(glob.replace("PROJ", str(proj))) == ["app/[id]/page.tsx"]


def test_brackets_and_braces_still_work_as_wildcards(finds, put):
    for name in ("a.c", "b.h", "c.c", "{a,b}.c"):
        put(name, "x")
    assert finds("[ab].*") == ["a.c", "b.h"]
    assert finds("{a,b}.c") == ["a.c", "{a,b}.c"]


def test_a_text_that_is_neither_a_glob_nor_a_name_is_refused(files, put, ripgrep):
    put("a", "x")
    with pytest.raises(BadInput, match="is not a glob"):
        find(files, globs=["a", "[z-a]"])
    with pytest.raises(BadInput, match="is not a glob"):
        grep(files, "x", globs=["a", "[z-a]"], run=ripgrep)


def test_a_path_that_the_walk_would_pass_by_is_found(finds, put, proj):
    put(".gitignore", "build/\n")
    put("build/out.js", "x")
    put("src/a.py", "x")
    (proj / "link").symlink_to("src")
    assert finds("*.js") == finds("build/out.js", "!build") == []
    assert finds("build/out.js") == finds("/build/out.js") == ["build/out.js"]
    for glob in ("src//a.py", "link/a.py", f"{proj}/src/a.py"):
        assert finds(glob) == finds(glob, "*.py") == ["src/a.py"]
    assert finds("src/a.py", path="src") == ["src/a.py"]
    with pytest.raises(BadInput, match="outside"):
        finds("../build/out.js", path="src")


def test_grep_searches_a_folder_that_a_glob_names(files, put):
    put("src/a.py", "x")
    put("b.py", "x")
    assert [match.path for match in grep(files, "x", globs=["src"]).matches] == ["src/a.py"]


def test_naming_reaches_nothing_that_is_hidden_or_not_granted(grant, put, proj):
    outside = proj.parent / "outside"
    outside.write_text("x")
    put(".env", "x")
    (proj / "way").symlink_to(proj.parent)
    globs = [".env", "../outside", str(outside), "way/outside", "way/proj/.env"]
    assert not find(grant(), globs=globs).entries and not grep(grant(), "x", globs=globs).matches
    assert grep(grant(hide=()), "x", globs=globs).matches
    assert find(grant(read=[".."]), globs=["way/outside"]).entries


def test_naming_reaches_no_hidden_file_where_case_is_ignored(files, put, monkeypatch):
    """Acted out: both spellings exist, and only one is listed."""
    put(".env")
    put(".ENV")
    put(".gitignore", ".ENV")
    assert find(files, globs=[".ENV"]).entries
    monkeypatch.setattr("oxios_sandbox.spelling._names", lambda folder: [".env"])
    assert not find(files, globs=[".ENV"]).entries
