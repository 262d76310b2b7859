"""Which caches and settings come along, and what stays behind."""

import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

import oxios
from harness import Server
from oxios_server.cli.grants import first_link
from oxios_server.cli.setup import hardlinks
from oxios_server.cli.setup.surroundings import with_surroundings
from toolchains.kit import link, venv, write
from toolchains.registry import BASIC, PASSWORD, Registry

TOKEN = "a1b2c3d4e5f6a7b8c9"


@pytest.fixture
def minted(user, home, monkeypatch):
    """The link that `oxios run` would mint."""

    def make(**terms):
        monkeypatch.setattr(os, "environ", user.env)
        asked = first_link(None, {"workspace": str(user.workspace), **terms})
        return with_surroundings(asked, home=str(home))

    return make


def test_caches_are_on_for_a_run_and_off_for_a_minted_token(user, home, monkeypatch):
    write(user.home / ".cargo/registry/crate", "here")
    line = "cat ~/.cargo/registry/crate"
    assert [user.inside(line, *flag).stdout for flag in ((), ["--no-caches"])] == ["here", ""]
    plain, with_caches = user.mint(), user.mint("--caches")
    with Server(home):
        assert user.inside(line, token=plain).stdout == ""
        assert user.inside(line, token=with_caches).stdout == "here"
        narrowed = user.inside(line, "--no-caches", token=with_caches)
        assert (narrowed.returncode, narrowed.stdout) == (1, "")
        assert "only on a new token" in user.inside(line, "--caches", token=plain).stderr
    monkeypatch.setenv("CARGO_HOME", f"{user.home}/.cargo")
    for caches, expected in ((True, b"here"), (False, b"")):
        with oxios.local(home=home, workspace=user.workspace, caches=caches) as kernel:
            assert kernel.exec.run(shell=line).stdout == expected


def test_a_cache_is_found_where_the_users_settings_have_moved_it(user, minted, tmp_path):
    disk = tmp_path / "disk"
    for name in (
        "uv/CACHEDIR.TAG",
        "npm/_cacache/a",
        "go/pkg/mod/cache/a",
        "m2/a",
        "x/pip/wheels/a",
    ):
        write(disk / name)
    write(link(user.home / ".cargo", disk / "cargo").resolve() / "registry/a")
    write(user.home / ".config/uv/uv.toml", f'\ufeffcache-dir = "{disk}/uv"\r\n')
    write(user.home / ".npmrc", f'; mine\r\ncache = "{disk}/npm"\r\n')
    write(user.home / ".config/go/env", f"GOPATH={disk}/go\n")
    moved = "<localRepository>${user.home}/../disk/m2</localRepository>"
    write(user.home / ".m2/settings.xml", f"<settings>{moved}</settings>")
    user.variables = {"XDG_CACHE_HOME": disk / "x"}
    assert dict(minted().origin.caches) == {
        ".cache/pip/wheels": f"{disk}/x/pip/wheels",
        ".cache/uv": f"{disk}/uv",
        ".npm/_cacache": f"{disk}/npm/_cacache",
        ".cargo/registry": f"{disk}/cargo/registry",
        "go/pkg/mod": f"{disk}/go/pkg/mod",
        ".m2/repository": f"{disk}/m2",
    }


@pytest.mark.parametrize(
    "address",
    [
        f"https://me:{TOKEN}@mirror.test/a",
        f"https://me:p@ss{TOKEN}@mirror.test/a",
        f"https://{TOKEN}@mirror.test/a",
        f"https://mirror.test/{TOKEN}/a",
        f"https://mirror.test/a?key={TOKEN}",
    ],
)
def test_no_credential_in_an_address_comes_along(user, minted, address):
    write(user.home / ".pip/pip.conf", f"[global]\nindex-url = {address}\nproxy = {address}\n")
    write(user.home / ".config/uv/uv.toml", f'[[index]]\nurl = "{address}"\npassword = "{TOKEN}"')
    write(user.home / ".npmrc", f"registry={address}\n_auth={TOKEN}\n//a/:_authToken={TOKEN}")
    registries = f'[registries.a]\nindex = "sparse+{address}"\ntoken = "{TOKEN}"\n'
    write(user.home / ".cargo/config.toml", f'{registries}[env]\nKEY = "{TOKEN}"\n')
    mirror = f"<mirror><id>a</id><url>{address}</url></mirror>"
    write(user.home / ".m2/settings.xml", f"<settings><mirrors>{mirror}</mirrors></settings>")
    user.variables = {"GOPROXY": f"{address},direct", "GOFLAGS": f"-ldflags=-X=k={TOKEN}"}
    origin = minted().origin
    assert TOKEN not in str(origin)
    assert str(origin).count("https://mirror.test/a") == (6 if "@" in address else 0)
    tomllib.loads(origin.home_files[".cargo/config.toml"])


@pytest.mark.parametrize(
    ("address", "comes"),
    [
        ("https://me:pass/word@mirror.test/a", False),
        ("me:password@mirror.test/a", False),
        ("https://mirror.test/auth/0f8fad5b-d9cb-469f-a165-70867728950e/a", False),
        (f"https://mirror.test/t/tk-{TOKEN}/a", False),
        ("https://mirror.test/xKqPzRtWmNbVcLhG/a", False),
        ("https://mirror.test:8443/npm/@scope", True),
        ("https://a.test:81,https://b.test/@scope|direct", True),
        ("ssh://git@mirror.test/CompanyPackagesMirror", True),
        ("https://mirror.test/repository/python-packages-2024/simple", True),
    ],
)
def test_an_address_with_a_credential_in_an_unusual_form_stays_behind(user, minted, address, comes):
    user.variables = {"GOPROXY": address}
    assert minted().origin.env.get("GOPROXY") == (address if comes else None)


@pytest.mark.parametrize(
    "text", ["[", "<a", "source = 1\nfind-links = 2\nindex = 3", "\0", "[a]\n[a]"]
)
def test_a_damaged_settings_file_does_not_stop_a_run(user, minted, text):
    names = (
        ".pip/pip.conf",
        ".config/uv/uv.toml",
        ".npmrc",
        ".cargo/config.toml",
        ".m2/settings.xml",
    )
    for name in names:
        write(user.home / name, text)
    write(user.home / ".cargo/registry/crate")
    assert list(minted().origin.caches) == [".cargo/registry"]


def test_a_mirror_gives_way_to_a_public_registry_that_is_granted_alone(user, minted):
    write(user.home / ".npmrc", "registry=https://mirror.test/\n")
    hosts = ([], ["example.test"], ["*"], ["registry.npmjs.test"])
    found = ["mirror.test" in str(minted(net=net).origin) for net in hosts]
    assert found == [True, True, True, False]


@pytest.mark.parametrize("tool", ["uv", "npm"])
def test_a_cache_in_which_the_tool_has_noted_a_password_is_left_out(user, tool):
    user.path = [os.path.dirname(sys.executable), os.path.dirname(shutil.which("node") or "/")]
    search = f"grep -rlaF -e {PASSWORD} -e {BASIC} {user.home}"
    cache = {"uv": ".cache/uv", "npm": ".npm/_cacache/index-v5"}[tool]
    # Both keep the request's headers that the answer is said to depend on.
    for vary, leaks in (("Accept", False), ("Authorization", True)):
        with Registry(vary) as registry:
            if tool == "uv":
                index = f"--index-url {registry.with_password}/pypi/"
                user.outside(f"uv pip install -q --link-mode copy --target {vary} {index} answer")
            else:
                token = f"//{registry.host}/npm/:_authToken={PASSWORD}"
                write(user.home / ".npmrc", f"registry={registry.url}/npm/\n{token}\n")
                user.outside("npm cache add --no-update-notifier answer")
        assert bool(user.outside(f"{search}/{cache} || true")) == leaks
        ran = user.inside(f"{search}; test -e ~/{cache}")
        assert (ran.stdout, ran.returncode, "hold a credential" in ran.stderr) == ("", leaks, leaks)


def test_mavens_notes_of_an_address_with_a_password_are_masked(user):
    note = f"http\\://me\\:{PASSWORD}@mirror.test/.lastUpdated=1"
    write(user.home / ".m2/repository/a/b/1/b-1.jar.lastUpdated", note)
    write(user.home / ".m2/repository/a/b/1/b-1.pom", "a mirror")
    found = user.inside("cd ~/.m2/repository; grep -rl mirror").stdout
    assert found == "a/b/1/b-1.pom\n"


@pytest.fixture
def linked(user):
    """A file of a cache, and its other name in a venv of the workspace."""
    packages = next(venv(user.workspace / "api/.venv").glob("lib/*/site-packages"))
    (packages / "a-1.dist-info").mkdir()
    os.link(write(user.home / "cache/METADATA"), packages / "a-1.dist-info/METADATA")
    os.link(cached := write(user.home / "cache/a.py", "clean"), packages / "a.py")
    os.utime(cached, (1, 1))
    cached.chmod(0o751)
    return cached, Path(packages / "a.py")


def test_a_guest_cannot_write_to_a_cache_through_a_hard_link(user, linked):
    cached, installed = linked
    assert user.inside("true", "--dry-run").returncode == 0
    assert installed.samefile(cached)
    assert "own copies" in user.inside("true").stderr
    assert (installed.stat().st_mtime, installed.stat().st_mode) == (1, cached.stat().st_mode)
    assert user.inside(f"echo ed >> {installed}").stderr == ""
    assert (cached.read_text(), installed.read_text()) == ("clean", "cleaned\n")


def test_minting_a_token_parts_the_workspace_from_the_cache_too(user, linked):
    user.mint()
    assert not os.path.samefile(*linked)


def test_packages_that_are_too_large_to_copy_are_protected(user, linked, minted, monkeypatch):
    monkeypatch.setattr(hardlinks, "MAX_COPIED_BYTES", 4)
    assert f"{user.workspace}/api/.venv" in minted().protect
    assert os.path.samefile(*linked)


def test_a_very_deep_folder_among_the_packages_does_not_stop_a_run(user, linked):
    deep = "import os\nfor _ in range(1200): os.mkdir('d'); os.chdir('d')"
    user.outside(f'cd api/.venv/lib; python3 -c "{deep}"')
    try:
        ran = user.inside(f"echo ed >> {linked[1]}; echo ran")
    finally:
        user.outside("rm -r api/.venv/lib/d")
    assert (ran.stdout, "64 deep" in ran.stderr, linked[0].read_text()) == ("ran\n", True, "clean")


def test_the_users_own_hard_links_in_a_project_that_is_a_venv_are_kept(user, linked, minted):
    own = write(user.workspace / "api/.venv/data/set")
    os.link(own, other := user.home / "set")
    minted(workspace=str(user.workspace / "api/.venv"))
    assert (own.samefile(other), os.path.samefile(*linked)) == (True, False)


def test_packages_behind_a_link_are_not_looked_at(user, linked, minted, capsys):
    (user.workspace / "api/.venv/lib").rename(elsewhere := user.home / "lib")
    link(user.workspace / "api/.venv/lib", elsewhere)
    minted()
    assert (linked[0].stat().st_nlink, capsys.readouterr().err) == (2, "")


def test_a_file_that_is_saved_while_it_is_copied_is_not_lost(linked, minted, monkeypatch):
    cached, installed = linked
    set_time = os.utime

    def save_meanwhile(*arguments, **options):
        if installed.samefile(cached):
            write(installed.with_name("saving"), "saved").replace(installed)
        set_time(*arguments, **options)

    monkeypatch.setattr(os, "utime", save_meanwhile)
    assert not [path for path in minted().protect if path.endswith(".venv")]
    assert (installed.read_text(), list(installed.parent.glob(".oxios-*"))) == ("saved", [])
