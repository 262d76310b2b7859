"""A home lasts for one name and one project, and only for a grant that may write it."""

import json
import os
from pathlib import Path

import pytest

import oxios
from harness import Inside, cli
from no_namespaces import serving
from oxios_server.cli.grants import first_link


def sh(handle, line, **options):
    result = handle.exec.run(shell=line, **options)
    assert result.exit_code == 0, result
    return result.stdout.decode()


def folder_of(handle):
    return Path(handle.token._links[0].origin.home)


@pytest.fixture
def furnished(server, workspace):
    """Mints a token with a kept home, and with files or caches for it."""

    def make(files=(), caches=(), **terms):
        link = first_link("worker", {"workspace": str(workspace), "keep_home": "a", **terms})
        link.origin.home_files.update(dict(files))
        link.origin.caches.update(dict(caches))
        return server.owner.with_token(server.owner.tokens.mint(grant=link).token)

    return make


def test_a_home_is_kept_for_its_name_and_its_project(mint, workspace, tmp_path):
    sh(mint(keep_home="a"), "echo kept > ~/settings")
    assert sh(mint(keep_home="a"), "cat ~/settings ~oxios/settings") == "kept\nkept\n"
    (other := tmp_path / "other").mkdir()
    (link := tmp_path / "link").symlink_to(workspace)
    assert sh(mint(keep_home="a", workspace=link), "ls ~") == "settings\n"
    for terms in ({}, {"keep_home": "b"}, {"keep_home": "a", "workspace": other}):
        assert sh(mint(**terms), "ls ~") == ""


def test_a_narrower_token_plants_nothing_for_a_wider_one(mint):
    wide = mint(keep_home="a")
    home = folder_of(wide)
    for terms in ({"read": ["."]}, {"write": ["."]}, {"read": [".", home]}):
        sh(wide.narrow(**terms), f"echo x > ~/planted; ! echo x > {home}/planted")
    assert sh(wide, "ls ~") == ""
    sh(wide.narrow(ttl="1m"), "echo x > ~/planted")
    assert sh(wide, "ls ~") == "planted\n"


@pytest.mark.parametrize("own", ["", "b"])
def test_a_folder_above_the_homes_gives_no_other_home(mint, own):
    sh(theirs := mint(keep_home="a"), "echo canary > ~/login")
    login = folder_of(theirs) / "login"
    (beside := login.parents[2] / "beside").write_text("shown")
    handle = mint(keep_home=own, write=[beside.parent])
    line = f"echo own > ~/a; echo x >> {login}; cat {login} {login.parent}.json ~/a {beside}; true"
    assert sh(handle, line) == "own\nshown"
    for each in (handle, handle.narrow(read=[login.parent])):
        with pytest.raises(oxios.PermissionDenied):
            each.files.read(path=str(login))
    assert sh(theirs, "cat ~/login") == "canary\n"


def test_what_a_guest_leaves_redirects_none_of_the_kernels_writes(furnished, workspace, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    files = {".npmrc": "given\n", ".config/tool/rc": "given\n"}
    handle = furnished(files)
    assert sh(handle, "cat ~/.npmrc ~/.config/tool/rc") == "given\ngiven\n"
    for target in (outside, workspace):
        plant = f"ln -s {target} .config; ln -s {target}/a .npmrc; ln -s {target}/b .gitconfig"
        sh(handle, f"cd; rm -rf .config .npmrc .gitconfig .oxios; ln -s {target} .oxios; {plant}")
        sh(furnished(files, net=["127.0.0.1:9"]), 'grep -q CERTIFICATE "$SSL_CERT_FILE"')
        assert not os.listdir(target)


def test_defaults_are_written_once_and_any_home_starts_with_them(mint):
    defaults = {".tool/settings": "é\n"}
    sh(mint(keep_home="a", home_defaults=defaults), "echo mine >> ~/.tool/settings")
    kept = mint(keep_home="a", home_defaults=defaults)
    assert sh(kept, "cat ~/.tool/settings") == "é\nmine\n"
    assert sh(kept.narrow(read=["."]), "cat ~/.tool/settings") == "é\n"


def test_runs_at_once_share_the_home_and_each_has_its_own_settings(furnished):
    one, other = (Inside(furnished({".npmrc": text})) for text in ("one", "other"))
    one.sh("echo shared > ~/note")
    assert other.sh("cat ~/note ~/.npmrc") == "shared\nother"
    assert one.sh("cat ~/.npmrc") == "one"


def test_the_users_git_settings_are_fresh_and_the_guests_own_last(furnished):
    def named(name):
        return furnished({".gitconfig": f"[user]\nname = {name}\n"})

    sh(named("Old"), "git config --global user.email a@example.com")
    asked = "for key in user.name user.email gc.packRefs; do git config $key; done"
    assert sh(named("New"), asked).split() == ["New", "a@example.com", "false"]


def test_a_cache_is_shown_and_leaves_a_usable_folder_when_it_is_not(furnished, tmp_path):
    (cache := tmp_path / "cache").mkdir()
    (cache / "wheel").write_text("cached")
    cached = furnished(caches={".cache/pip": str(cache)}, toolchains=[str(cache)])
    assert sh(cached, "touch ~/.cache/pip/new; cat ~/.cache/pip/wheel") == "cached"
    assert os.listdir(cache) == ["wheel"]
    assert sh(furnished(), "mkdir -p ~/.cache/pip/http; ls ~/.cache/pip/") == "http\n"


def test_a_dry_run_reads_the_home_and_keeps_nothing_there(mint):
    sh(handle := mint(keep_home="a"), "echo old > ~/settings")
    line = "cat ~/settings > seen && echo new > ~/settings && cat seen ~/settings"
    result = handle.exec.run(shell=line, dry_run=True)
    assert result.stdout == b"old\nnew\n"
    assert [os.path.basename(change.path) for change in result.stage.changes] == ["seen"]
    assert (folder_of(handle) / "settings").read_text() == "old\n"


def test_the_policys_floating_patterns_leave_the_home_alone_and_a_holders_do_not(mint):
    sh(handle := mint("coding-agent", keep_home="a"), "echo own > ~/login.key")
    assert sh(handle, "cat ~/login.key") == "own\n"
    sh(handle.narrow(hide=["*.key"]), "! cat ~/login.key")


def test_a_link_in_the_place_of_a_home_is_not_granted(mint, tmp_path):
    (home := folder_of(mint(keep_home="a"))).rmdir()
    home.symlink_to(tmp_path)
    with pytest.raises(oxios.Conflict, match="is not the home"):
        mint(keep_home="a")


def test_a_new_tokens_terms_are_keyword_arguments_too(server, mint, workspace):
    terms = {"keep_home": "a", "home_defaults": {"rc": "given"}, "default_timeout": 7}
    terms |= {"any_secret": [], "workspace": str(workspace)}
    expected = mint(**terms).token._links[0].origin
    remotely = server.owner.tokens.mint(policy={"terms": terms}).token
    for token in (server.owner.mint(**terms).token, oxios.Token(remotely)):
        origin = token._links[0].origin
        assert (origin.home, origin.default_timeout_seconds) == (expected.home, 7)
        assert origin.home_defaults == {"rc": "given"}
    with pytest.raises(oxios.InvalidRequest, match="keep_home: it works only on a new token"):
        token.narrow(keep_home="b")
    for term in ("keep_home", "home_defaults", "any_secret"):
        with pytest.raises(oxios.InvalidRequest, match=term):
            server.owner.tokens.mint(policy={"terms": {**terms, term: 1}})


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"keep_home": "../a"}, "not a home's name"),
        ({"keep_home": "a", "volume": "v", "workspace": "."}, "workspace on the host"),
        ({"home_defaults": {"../a": ""}}, "not a path inside the home"),
        ({"default_timeout": "soon"}, "default_timeout"),
        ({"any_secret": ["KEY"]}, "any_secret"),
    ],
)
def test_bad_terms_are_refused(mint, terms, said):
    with pytest.raises(oxios.InvalidRequest, match=said):
        mint(**terms)


def test_a_host_with_no_namespaces_refuses_to_keep_a_home(workspace):
    with serving(99) as host:
        with pytest.raises(oxios.Unenforceable, match="keep a home"):
            host.mint(workspace=workspace, keep_home="a").exec.run(argv=["true"])
        (workspace / "a.pem").write_text("secret")
        (workspace / ".env.example").write_text("shown")
        assert sh(host.mint("coding-agent", workspace=workspace), "cat a.pem .env.*") == "shown"


def test_a_repository_in_the_home_is_guarded_like_any_other(mint):
    line = "cd && git init -q r && git -C r config core.fsmonitor ./run"
    handle = mint(keep_home="a")
    assert "core.fsmonitor" in str(handle.exec.run(shell=line).denials)
    assert "fsmonitor" not in (folder_of(handle) / "r/.git/config").read_text()


def test_homes_are_listed_and_deleted(home, workspace):
    def oxios_(*arguments):
        return cli(*arguments, home=home, cwd=workspace)

    (workspace / "mine").write_text("")
    line = f"mkdir -p ~/go/pkg; ln -s {workspace} ~/go/pkg/link; chmod 555 ~/go/pkg; echo ~"
    folder = oxios_("run", "--keep-home", "a", "--shell", line).stdout.strip()
    listed = json.loads(oxios_("home", "list", "--json").stdout)
    assert listed == [{"name": "a", "workspace": str(workspace), "folder": folder}]
    assert "no home named b" in oxios_("home", "delete", "b").stderr
    assert oxios_("home", "delete", "a").stderr == ""
    assert not os.listdir(os.path.dirname(folder)) and os.listdir(workspace) == ["mine"]
