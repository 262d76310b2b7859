"""Exceptions in hide patterns spare what they name, and uncover nothing else."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import oxios
from harness import Inside, cli
from oxios._shared.terms import restriction
from oxios_policies import decide
from oxios_policies.diff import gains
from oxios_policies.grant import as_restriction, first, narrow
from oxios_server.domains.programs.program_handlers import _gains as programs_gains

HIDDEN = [".env", ".env.local", "api/.envrc", "a/b/prod.env", "a/b/tls.key", "c/id_ed25519"]
HIDDEN += ["x.pem", "a.example/.env", "example/.env.production"]
SHOWN = [".env.example", "api/.env.sample", ".env.local.template", ".env.dist", "c/id_ed25519.pub"]
SHOWN += [".venv/lib/python3.11/site-packages/certifi/cacert.pem", "w/node_modules/p/ca.pem"]


def fill(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("canary\n")


def readable(handle):
    found = handle.exec.run(shell="grep -rls canary . | cut -c3-").stdout.decode().split()
    return sorted(found)


def test_a_profile_hides_secrets_at_any_depth_and_not_examples_or_packages(mint, workspace):
    fill(workspace, HIDDEN + SHOWN)
    handle = mint("coding-agent")
    assert readable(handle) == sorted(SHOWN)
    for files in (handle.files, Inside(handle)):
        assert files.read(path=SHOWN[-1]).text == files.read(path=SHOWN[0]).text == "canary\n"
        with pytest.raises(oxios.PermissionDenied):
            files.read(path="a/b/tls.key")
    assert len(readable(mint(unmask=[".env"]))) == len(HIDDEN + SHOWN)


def test_a_hidden_file_cannot_be_moved_to_where_an_exception_applies(mint, workspace):
    fill(workspace, ["a/b/tls.key", "free/plain", "node_modules/x"])
    handle = mint("coding-agent")
    for old, new in (("a", "node_modules/a"), ("a/b", "a/site-packages"), ("a/b/tls.key", "k")):
        assert handle.exec.run(argv=["mv", old, new]).exit_code
        with pytest.raises(oxios.PermissionDenied):
            handle.files.move(path=old, to=new)
    handle.files.move(path="free", to="node_modules/free")
    assert "tls.key" not in " ".join(readable(handle))
    assert "node_modules/free/plain" in readable(handle)


def test_an_exception_uncovers_nothing_that_an_earlier_link_hid(mint, workspace):
    fill(workspace, ["a.pem", "a.log", "b.log"])
    hide = ["*.pem", "*.log", "!a.*"]
    assert readable(mint(hide=["*.pem"]).narrow(hide=hide)) == ["a.log"]
    assert readable(mint(hide=hide)) == ["a.log", "a.pem"]


def test_a_flag_adds_an_exception_to_a_profile_or_hides_what_it_spares(mint, workspace):
    fill(workspace, [".env.test", ".env.local", ".env.example"])
    assert readable(mint("coding-agent", hide=["!.env.test"])) == [".env.example", ".env.test"]
    assert readable(mint("coding-agent", hide=[".env*"])) == []


@pytest.mark.parametrize(
    ("hide", "said"),
    [
        (["!a"], "must follow a pattern"),
        (["*.pem", "!certs/ca.pem"], "is one name"),
        (["*.pem", "!"], "is one name"),
        (["*", *(f"!{n}" for n in range(65))], "at most 64"),
    ],
)
def test_a_bad_exception_is_refused(mint, hide, said):
    with pytest.raises(oxios.InvalidRequest, match=said):
        mint(hide=hide)


NAMES = ("a", "b.k", "a.k", "n")
PATHS = ["/w/" + "/".join(p) for n in (1, 2, 3) for p in itertools.product(NAMES, repeat=n)]
_PATTERNS = st.sampled_from(["*.k", "a*", "b.k", "n/*", "./*/*.k", "a/**/b*"])
_EXCEPTIONS = st.sampled_from(["!a.k", "!n/", "!a*", "!*.k", "!a*/", "!b.k"])
LISTS = st.builds(
    lambda a, rest: [a, *rest], _PATTERNS, st.lists(_PATTERNS | _EXCEPTIONS, max_size=4)
)


def grant_of(hide):
    return first(restriction({"workspace": "/w", "read": ["."], "hide": hide}, 0))


def hidden(grant):
    return {path for path in PATHS if decide.path(grant, path, write=False)}


@given(LISTS, LISTS)
def test_links_hide_what_each_does_and_a_diff_misses_no_exception(one, other):
    old, new = grant_of(one), grant_of(other)
    both = narrow(old, restriction({"hide": other}, 0))
    assert hidden(both) == hidden(old) | hidden(new)
    assert hidden(first(as_restriction(both))) >= hidden(both)
    assert hidden(first(as_restriction(old))) == hidden(old)
    assert not list(gains(old, both))
    if hidden(old) - hidden(new):
        assert list(gains(old, new))


def test_a_programs_new_exception_is_a_gain():
    old, new = (restriction({"hide": hide}, 0) for hide in (["*.pem"], ["*.pem", "!a.pem"]))
    assert list(programs_gains(old, new)) == ["no hide of a.pem by *.pem"]
    assert not list(programs_gains(new, old))


def test_check_and_diff_show_exceptions(home, workspace):
    (workspace / "p.toml").write_text('extends = "codex"\nhide = ["!.env.test"]\n')
    checked = cli("policy", "check", "p.toml", home=home, cwd=workspace)
    assert "!.env.test" in checked.stdout and not checked.stderr
    wider = cli("policy", "diff", "codex", "p.toml", home=home, cwd=workspace)
    assert f"it can read {workspace}/.env.test" in wider.stdout
    assert cli("policy", "diff", "p.toml", "codex", home=home, cwd=workspace).returncode == 0
