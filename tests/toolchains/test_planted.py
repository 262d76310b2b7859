"""Nothing that a guest can write chooses a later grant."""

import os

import pytest

import oxios
from oxios_server.cli.grants import first_link
from oxios_server.cli.setup.surroundings import with_surroundings
from oxios_server.core.minting import WritableFolders, exact
from toolchains.kit import link, python_in, script, venv, write


@pytest.fixture
def other(user):
    """Another project, with everything that might pass for a toolchain."""
    top = user.home / "other"
    for prefix in (top / "venv", top / "conda", top / "python"):
        script(prefix / "bin/python")
        write(prefix / "lib/python3.11/os.py", "canary")
    write(top / "venv/pyvenv.cfg")
    write(top / "conda/conda-meta/history")
    write(top / "registry/key", "canary")
    write(user.home / ".rustup/settings.toml")
    script(user.home / ".pyenv/shims/python")
    return top


def plants(other):
    """Ways to point from a project to somewhere else."""
    for name in ("venv", "conda", "python"):
        python = other / name / "bin/python"
        yield lambda at, python=python: link(at / ".venv/bin/python", python)
        yield lambda at, python=python: write(at / ".venv/pyvenv.cfg", f"home = {python.parent}")
        yield lambda at, python=python: link(at / "bin/tool", python)
        yield lambda at, python=python: script(at / "bin/tool", "", python)
        yield lambda at, python=python: script(at / "bin/tool", f"exec {python}")
        yield lambda at, python=python: link(at / "node_modules/.bin/tool", python)
        for part in ("lib", "share", "absent", ".venv/lib", ".cache"):
            yield lambda at, python=python, part=part: link(at / part, python.parents[1])
    yield lambda at: script(at / "bin/rustup")
    yield lambda at: write(at / "conda-meta/history")
    yield lambda at: write(at / ".venv/conda-meta/history")
    yield lambda at: write(at / "shims/tool")
    yield lambda at: write(at / ".python-version", f"{other}/venv\n../../other/venv")
    yield lambda at: write(at / ".tool-versions", f"python path:{other}/venv")
    yield lambda at: write(at / ".npmrc", f"cache={other}\nstore-dir={other}")
    yield lambda at: write(at / "pip.conf", f"[global]\nfind-links={other}\ncache-dir={other}")
    yield lambda at: write(at / "uv.toml", f'cache-dir = "{other}"')
    yield lambda at: write(at / ".cargo/config.toml", f'source.a.directory = "{other}"')
    yield lambda at: link(at / ".cargo/registry", other / "registry")
    yield lambda at: link(at / "tool.wasm", other / "registry/key")
    yield lambda at: os.mkfifo(at / ".venv/pyvenv.cfg")


def granted(workspace, program, home, **terms):
    link = first_link(None, {"workspace": str(workspace), **terms})
    return set(exact(with_surroundings(link, program, home=str(home))).toolchains.names)


@pytest.mark.parametrize("guests", ["the workspace", "granted before", "a repository", "named"])
def test_what_a_guest_plants_adds_nothing_to_a_later_grant(user, other, home, monkeypatch, guests):
    for number, plant in enumerate(plants(other)):
        project = user.home / f"project{number}"
        for folder in (".venv/bin", "bin", "shims", "node_modules/.bin"):
            (project / folder).mkdir(parents=True)
        folders = (".venv/bin", "bin", "shims", "node_modules/.bin", "absent/bin")
        user.path = [*(project / folder for folder in folders), user.home / ".pyenv/shims"]
        user.variables = {
            "VIRTUAL_ENV": project / ".venv",
            "CARGO_HOME": project / ".cargo",
            "UV_CACHE_DIR": project / ".cache",
            "UV_CONFIG_FILE": project / "uv.toml",
            "PIP_CONFIG_FILE": project / "pip.conf",
            "NPM_CONFIG_USERCONFIG": project / ".npmrc",
        }
        monkeypatch.setattr(os, "environ", user.env)
        workspace = project if guests in ("the workspace", "named") else user.workspace
        if guests == "granted before":
            WritableFolders(home).add(str(project))
        if guests == "a repository":
            (project / ".git").mkdir()
        terms = {"toolchains": [".venv"]} if guests == "named" else {}
        before = granted(workspace, None, home, **terms)
        plant(project)
        if not os.path.lexists(project / ".venv/pyvenv.cfg"):
            write(project / ".venv/pyvenv.cfg")
        for program in ("tool", f"{project}/.venv/bin/python", f"{project}/tool.wasm"):
            more = granted(workspace, program, home, **terms) - before
            # A guest could have filled these itself, or moved things into them.
            assert all(path.startswith(f"{project}/") for path in more), number


def test_the_same_pointers_are_followed_where_only_the_user_writes(user, other, home, monkeypatch):
    user.path = [link(user.home / "kit/bin/tool", other / "python/bin/python").parent]
    monkeypatch.setattr(os, "environ", user.env)
    assert f"{other}/python/lib" in granted(user.workspace, None, home)


def test_a_repointed_venv_does_not_bring_another_projects_venv(user):
    theirs = venv(user.home / "other/.venv")
    secret = write(theirs / "lib/secret.py", "canary")
    user.path = [venv(user.workspace / ".venv") / "bin"]
    assert user.inside(f"ln -sf {theirs}/bin/python .venv/bin/python").returncode == 0
    for flags in ((), ("--toolchain", ".venv")):
        assert user.inside(f"cat {secret}", *flags).stdout == ""
    assert user.inside(f"cat {secret}", "--toolchain", theirs).stdout == "canary"


def test_a_named_venv_on_an_unknown_python_says_what_to_add(user):
    base = user.home / "built"
    venv(user.workspace / ".venv", python_in(base))
    refused = user.inside(".venv/bin/python -V", "--toolchain", ".venv")
    assert (refused.returncode, f"add --toolchain {base}\n" in refused.stderr) == (127, True)
    granted = user.inside(".venv/bin/python -V", "--toolchain", ".venv", "--toolchain", base)
    assert (granted.returncode, granted.stderr) == (0, "")
    user.path = [user.workspace / ".venv/bin"]
    assert f"add --toolchain {base}\n" in user.inside("true").stderr


@pytest.mark.parametrize("place", ["opt/python3.12", "opt/Python/3.12", ".local/cpython-3.12"])
def test_a_venv_on_a_python_in_a_usual_place_needs_no_flag(user, place):
    venv(user.workspace / ".venv", python_in(user.home / place))
    secret = write(user.home / place / "pip.conf", "canary")
    ran = user.inside(f".venv/bin/python -c 'print(1)'; cat {secret} 2>/dev/null; true")
    assert (ran.stdout, ran.stderr) == ("1\n", "")


def test_a_guest_cannot_pass_a_project_off_as_such_a_python(user, home, monkeypatch):
    write((project := user.home / "python-notes") / "lib/python3.11/os.py")
    monkeypatch.setattr(os, "environ", user.env)
    assert f"{project}/lib" in granted(user.workspace, None, home)
    WritableFolders(home).add(str(project))
    assert f"{project}/lib" not in granted(user.workspace, None, home)


@pytest.mark.parametrize("mark", ["lib/jvm.cfg", "pkg/tool", "include/node/node.h", "host/fxr"])
def test_a_mark_left_in_one_folder_does_not_bring_those_beside_it(user, home, monkeypatch, mark):
    user.path = [script((work := user.home / "work") / "bin/tool").parent]
    write(work / mark)
    monkeypatch.setattr(os, "environ", user.env)
    assert str(work) in granted(user.workspace, None, home)
    WritableFolders(home).add(str(work / mark.partition("/")[0]))
    assert str(work) not in granted(user.workspace, None, home)


def test_a_folder_that_a_guest_has_written_is_not_believed_from_another_workspace(user, other):
    first = user.home / "first"
    user.path = [link(first / "bin/tool", other / "python/bin/python").parent]
    line = f"cat {other}/python/lib/python3.11/os.py"
    assert user.inside(line).stdout == "canary"
    assert user.inside("true", cwd=first).returncode == 0
    assert user.inside(line).stdout == ""


@pytest.mark.parametrize("kind", ["toolchains", "read", "write"])
def test_minting_refuses_a_path_behind_a_guests_link(user, other, home, kind):
    planted = link(user.home / "first/lib", other / "registry")
    asked = first_link(None, {"workspace": str(user.workspace), kind: [str(planted)]})
    assert exact(asked).origin.aliases == {str(planted): f"{other}/registry"}
    exact(asked, WritableFolders(home))
    exact(first_link(None, {"workspace": str(planted.parent)}), WritableFolders(home))
    with pytest.raises(oxios.InvalidRequest, match="a guest may have made"):
        exact(asked, WritableFolders(home))


def test_a_path_is_resolved_as_linux_does_it(user):
    write(user.home / "deep/real/file")
    (user.home / "deep/er").mkdir()
    link(user.home / "a", "deep/er")
    named = link(user.home / "b", "a/../real") / "file"
    asked = first_link(None, {"workspace": str(user.workspace), "read": [str(named)]})
    assert f"{user.home}/deep/real/file" in exact(asked).paths.read


def test_a_workspace_is_reached_through_the_users_links_and_not_a_guests(mint, workspace, tmp_path):
    outside = write(tmp_path / "outside/key", "canary").parent
    (workspace / "deep/api").mkdir(parents=True)
    (workspace / "api").mkdir()
    mine = [link(workspace / "mine", outside), link(tmp_path / "code", outside)]
    link(workspace / "moved", "deep")
    line = f"for at in api deep/api moved; do rm -r $at && ln -s {outside} $at; done"
    assert mint().exec.run(shell=line).exit_code == 0
    for name in ("api", "deep/api", "moved"):
        for terms in (
            {"workspace": workspace / name},
            {"workspace": "/usr", "read": [workspace / name]},
        ):
            with pytest.raises(oxios.InvalidRequest, match=f"to grant {outside}, name that"):
                mint("readonly", **terms)
    for path in (*mine, outside):
        assert mint(workspace=path).files.read(path="key").text == "canary"


def test_a_policy_file_is_protected_from_later_guests_until_it_is_unmasked(user):
    write(user.workspace / "conf/deep/ci.toml", 'extends = "../base.toml"')
    base = write(user.workspace / "conf/base.toml", 'extends = "worker"')
    link(user.workspace / "ci", "conf/deep")
    edits = "echo >> conf/base.toml || echo >> ci/ci.toml || rm ci || mv conf c"
    for flags in (("--policy", "ci/ci.toml"), ()):
        refused = user.inside(edits, *flags)
        assert (refused.returncode, f"add --unmask {base}\n" in refused.stderr) == (1, True)
    for flags in (("--policy", "ci/ci.toml", "--unmask", base), ("--unmask", "conf/base.toml")):
        assert user.inside("echo >> conf/base.toml && ! rm ci", *flags).returncode == 0
