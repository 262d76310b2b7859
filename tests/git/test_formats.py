"""The guard reads git's files as git does. Real git is the reference."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oxios_sandbox.git import config, index, tree
from oxios_sandbox.git.settings import is_harmless
from repos import sh

PIECES = [
    *("[a]", '[a "B.c"]', "[A.b]", '[a "\\"]"]', "k", "Key-2", "=", " = ", "v", " ", "\t"),
    *("\n", "\n", "\r\n", "\\\n", '"', '"x #y"', "\\n", "\\\\", "#", ";", "[", "é"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=14).map(lambda p: f"[s]\n{''.join(p)}".encode())


def as_git_reads(content):
    done = subprocess.run(["git", "config", "-zlf", "-"], input=content, capture_output=True)
    found = {}
    for entry in done.stdout.decode().split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        found.setdefault(key, []).append(value if has_value else "true")
    return None if done.returncode else found


@given(
    texts,
    st.lists(st.text('ab "\\#;\n[]\t', max_size=6), max_size=2),
    st.sampled_from(["s.k", 'a.x"\\].k']),
)
def test_an_edit_changes_just_its_own_key(content, values, key):
    before = as_git_reads(content)
    try:
        edited = config.edit(content, {key: values})
    except ValueError:
        return
    if before is not None:
        assert config.parse(content).keys() == before.keys()
        assert as_git_reads(edited) == {k: v for k, v in {**before, key: values}.items() if v}


@pytest.mark.parametrize(
    "text",
    [
        *(b"[a]\nk = %b\n" % value for value in (b"\\\n  v", b'"" \\\r\n\t"" v', b'" v"', b"v\0w")),
        *(b"%b\nk = v\n" % header for header in (b'[ "b"]', b'[a\r"b"]')),
    ],
)
def test_a_setting_that_is_oddly_laid_out_has_the_value_that_git_gives_it(text):
    assert config.parse(text) == as_git_reads(text)


def test_nothing_is_added_to_a_last_value_that_has_no_end():
    start, change = b"[user]\nname = a", {"user.email": ["b"]}
    assert as_git_reads(config.edit(start + b"\\", change)) == {"user.name": ["a"], **change}
    with pytest.raises(ValueError, match="line 2"):
        config.edit(start + b'"open', change)


@pytest.mark.parametrize("text", [b"[color]\na_b = 1\n", b"[a_b]\nc = 1\n"])
def test_a_name_that_would_stop_git_is_no_setting(text):
    assert as_git_reads(text) is None and config.parse(text.replace(b"_", b"-"))
    with pytest.raises(ValueError, match="not a setting"):
        config.parse(text)


@pytest.mark.parametrize("rest", [b"[c]k = 3\n[b]", b"; a comment"])
def test_a_header_that_goes_leaves_the_rest_of_its_line_apart(rest):
    content = b"[a]\nk\n[b]%b\nk = 2\n" % rest
    others = {key: values for key, values in as_git_reads(content).items() if key != "b.k"}
    assert as_git_reads(config.edit(content, {"b.k": []})) == others


@pytest.mark.parametrize(
    ("url", "harmless"),
    [
        *((url, True) for url in ("https://h.test/a b", "ssh://git@h.test:22/r", "git@h.test:o/r")),
        *((url, True) for url in ("../lib", "/srv/r.git", "file:///r", "ssh://[::1]/r")),
        *((url, False) for url in ("ext::sh -c x", "fd::1", "x://h/r", "-u x", "ssh://-oX=y/r")),
        *((url, False) for url in ("-oX=y:r", "h:-r", "https://h.test/\nx", "https::h", "")),
    ],
)
def test_an_address_names_no_program(url, harmless):
    assert is_harmless("remote.origin.url", [url], new_file=False) == harmless


@pytest.mark.parametrize("form", ["sha1", "sha256"])
@pytest.mark.parametrize("version", [2, 3, 4])
def test_an_index_that_is_written_again_lists_the_same(workspace, form, version):
    sh(
        workspace,
        f"git init -q --object-format={form}; mkdir -p a/b; touch a/b/{'x' * 200} a/c é z;"
        f"git add a é; git add -N z; git update-index --index-version {version}",
    )
    listing = "git ls-files -stv --debug"
    before, file = sh(workspace, listing), workspace / ".git/index"
    parsed = index.parse(content := file.read_bytes(), 20 if form == "sha1" else 32)
    file.write_bytes(parsed.to_bytes())
    assert sh(workspace, listing) == before
    for cut in range(1, len(content), 7):
        with pytest.raises(ValueError, match="not an index"):
            index.parse(content[:cut], parsed.hash_bytes)


NAMES = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join)
STEPS = st.tuples(
    st.sampled_from(
        ["mkdir -p {0}/.git", "mv -T {0} {1}", "rm -rf {0}", "rm -rf {0}; mkdir -p {0}"]
    ),
    NAMES,
    NAMES,
)


@given(st.lists(st.lists(STEPS, max_size=3), max_size=4), st.booleans())
def test_a_tree_that_is_kept_finds_what_a_new_search_would(tmp_path_factory, rounds, watched):
    top = tmp_path_factory.mktemp("tree").resolve()
    sh(top, "mkdir -p {a,b}/{a,b}/{a,b}")
    kept = tree.Tree(str(top))
    for _ in range(8 if watched else 1):
        kept.search()
    for steps in rounds:
        sh(top, "\n".join(line.format(*names) for line, *names in steps), check=False)
        assert kept.search().folders == {str(path) for path in top.rglob(".git")}


def test_a_small_index_cannot_stand_for_a_huge_one():
    def index_of(count):
        head = bytes(60) + b"\x0f\xff"
        body = head + b"\0" + b"a" * 4090 + b"000000\0"
        body += b"".join(head + b"\6%06d\0" % n for n in range(1, count))
        return b"DIRC\0\0\0\4" + count.to_bytes(4) + body + bytes(20)

    assert len(index.parse(index_of(5), 20).entries) == 5
    with pytest.raises(ValueError, match="not an index"):
        index.parse(index_of(10_000), 20)


def test_only_a_split_index_can_have_an_entry_with_no_path():
    """Git would keep that entry, and no check would see it."""
    body = index.Index(20, {(b"", 0): (bytes(60), 0, 0)}).to_bytes()[:-20]
    assert index.parse(body + b"link" + bytes(24), 20).is_split
    with pytest.raises(ValueError, match="not an index"):
        index.parse(body + bytes(20), 20)
