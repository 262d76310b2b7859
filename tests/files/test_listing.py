import os
import socket
import subprocess

import pytest

from oxios_sandbox.errors import BadInput, PathRefused
from oxios_sandbox.files.listing import find, ls
from oxios_sandbox.files.read import read
from oxios_sandbox.files.stop import Stopped


def paths(listing):
    return [entry.path for entry in listing.entries]


@pytest.mark.parametrize("tool", [ls, find])
def test_odd_entries_are_listed_for_what_they_are(files, proj, put, tool, monkeypatch):
    monkeypatch.chdir(proj)
    os.mkfifo(".gitignore")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    os.symlink("loop", "loop")
    os.symlink("..", "up")
    put(os.fsdecode(b"caf\xe9"), "odd")
    put("new\nline")
    assert [(e.name, e.kind, e.target) for e in tool(files).entries] == [
        (".gitignore", "pipe", ""),
        (r"caf\xe9", "file", ""),
        ("loop", "link", "loop"),
        ("new\nline", "file", ""),
        ("socket", "socket", ""),
        ("up", "link", ".."),
    ]
    assert read(files, tool(files).entries[1].path).text == "odd"


def test_a_folder_that_cannot_be_entered_does_not_fail_the_listing(files, proj, put):
    put("z/file")
    fd = os.open(proj, os.O_RDONLY)
    for _ in range(18):
        os.mkdir("d" * 250, dir_fd=fd)
        outer, fd = fd, os.open("d" * 250, os.O_RDONLY, dir_fd=fd)
        os.close(outer)
    os.close(fd)
    listing = find(files, kind="file")
    assert (paths(listing), len(listing.unreadable)) == (["z/file"], 1)


@pytest.mark.parametrize("hide", ["key.pem", "*.pem", "a/key.pem", "a/*.pem", "**/a/key.*/**"])
def test_hidden_entries_are_not_listed(grant, put, hide):
    put("a/key.pem")
    put("a/other")
    assert paths(ls(grant(hide=[hide]), "a")) == ["a/other"]
    assert paths(find(grant(hide=[hide]), include_ignored=True)) == ["a", "a/other"]
    assert paths(ls(grant(), "a")) == ["a/key.pem", "a/other"]


def test_ls_pages_and_takes_a_file(files, put):
    for name in "abc":
        put(name, "12")
    first, rest = ls(files, limit=2), ls(files, offset=2, limit=1)
    assert (paths(first), first.truncated, paths(rest), rest.truncated) == (
        ["a", "b"],
        True,
        ["c"],
        False,
    )
    assert [(e.path, e.size) for e in ls(files, "b").entries] == [("b", 2)]


def test_with_no_path_a_narrow_grant_shows_its_own_parts(grant, put):
    for name in ["src/a", "docs/b", "README", "private"]:
        put(name)
    narrow = grant(read=["src", "README"], write=[])
    assert paths(ls(narrow)) == ["README", "src"]
    assert paths(find(narrow)) == ["README", "src/a"]
    with pytest.raises(PathRefused):
        ls(narrow, ".")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"globs": ["*.py"]}, ["a.py", "src/b.py", "src/deep/c.py"]),
        ({"globs": ["src/*.py"]}, ["src/b.py"]),
        ({"globs": ["./*.py"]}, ["a.py"]),
        ({"globs": ["*.{md,py}", "!deep"]}, ["a.py", "e\u0301.md", "src/b.py"]),
        ({"globs": ["é.*"]}, ["e\u0301.md"]),
        ({"globs": ["src/"], "kind": "folder"}, ["src/deep"]),
        ({"max_depth": 1, "kind": "folder"}, ["src"]),
    ],
)
def test_find_chooses_by_glob_kind_and_depth(files, put, options, expected):
    for name in ["a.py", "e\u0301.md", "src/b.py", "src/deep/c.py"]:
        put(name)
    assert paths(find(files, **options)) == expected


@pytest.mark.parametrize("glob", ["", "!", "[a", "[z-a]", "{a,b}" * 20])
def test_a_bad_glob_is_an_error(files, glob):
    with pytest.raises(BadInput, match="glob"):
        find(files, globs=[glob])


def test_a_glob_cannot_take_exponential_time(files, put):
    put("a" * 200)
    assert not find(files, globs=["*a" * 30 + "b"]).entries


@pytest.mark.parametrize(
    "rules",
    [
        "*.log\n!keep.log\nbuild/\n/top\n",
        "*\n!*/\n!*.py\n",
        "src/**\n!src/a.py\n!src/build\n",
        "\ufefftop\r\n# a.py\r\n\\#hash\r\n[\r\nx.log  \r\n",
        "**/build/*\n!**/build/b.py\nsrc/*/top\n",
    ],
)
def test_find_ignores_what_git_ignores(files, proj, put, rules):
    for folder in ["", "src/", "src/build/", "lib/"]:
        for name in ["a.py", "b.py", "x.log", "keep.log", "top", "#hash"]:
            put(folder + name)
    put("build")
    put(".gitignore", rules)
    put("lib/.gitignore", "!x.log\nb.py\n")
    outside_git = sorted(paths(find(files, kind="file")))
    subprocess.run(["git", "init", "-q"], cwd=proj, check=True)
    argv = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    expected = sorted(subprocess.check_output(argv, cwd=proj, text=True).split())
    assert outside_git == sorted(paths(find(files, kind="file"))) == expected
    assert sorted(paths(find(files, "lib"))) == [p for p in expected if p.startswith("lib/")]


def test_find_ends_when_stopped(files):
    with pytest.raises(Stopped):
        find(files, stopped=lambda: True)
