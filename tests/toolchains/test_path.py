"""Every command on the user's PATH starts in the sandbox as it does outside."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import oxios
from harness import PYTHON, Server, cli
from oxios_server.cli.setup import installations
from oxios_server.cli.setup.places import Found, Places
from toolchains.kit import link, python_in, script, venv, write

# Prints what each name on PATH leads to, and whether a script's interpreter is there.
RESOLVE = """
import os, shutil
folders = [f for f in os.environ["PATH"].split(":") if os.path.isdir(f)]
for name in sorted({name for folder in folders for name in os.listdir(folder)}):
    if (found := shutil.which(name)) and os.access(found, os.R_OK):
        # A snap is started without its launcher, and Windows's programs cannot run.
        if "/snap/bin/" in found or found.startswith("/mnt/"):
            continue
        line = open(found, "rb").readline(256)
        words = line[2:].split() if line.startswith(b"#!") else []
        print(name, os.path.realpath(found), [os.path.exists(word) for word in words[:1]])
"""


def test_every_command_on_this_machines_path_leads_where_it_does_outside(home, workspace):
    command = [PYTHON, "-Ic", RESOLVE]
    outside = subprocess.check_output(command, text=True).splitlines()
    inside = cli("run", "--", *command, home=home, cwd=workspace)
    assert len(outside) > 100
    assert set(outside) - set(inside.stdout.splitlines()) == set(), inside.stderr


def test_a_safe_sample_prints_what_it_does_outside(home, workspace):
    names = ("awk", "cc", "c++", "java", "which", "pager", "vi", "python3", "node", "cargo", "perl")
    line = "; ".join(f"{name} --version 2>&1 | head -1" for name in names if shutil.which(name))
    outside = subprocess.check_output(["sh", "-c", line], text=True, stdin=subprocess.DEVNULL)
    assert cli("run", "sh", "-c", line, home=home, cwd=workspace).stdout == outside != ""


def test_a_link_through_etc_alternatives_starts_as_the_command(user):
    assert user.oxios("run", "awk", "BEGIN { print 6 * 7 }").stdout == "42\n"


def test_man_finds_a_manual_page(user):
    write(user.home / "kit/share/man/man1/tool.1", ".TH TOOL 1\n.SH NAME\ntool \\- a test\n")
    user.path = [script(user.home / "kit/bin/tool").parent]
    line = "man -w tool; man tool | grep -c 'a test'"
    assert user.inside(line).stdout == f"{user.home}/kit/share/man/man1/tool.1\n1\n"


def test_the_usual_ways_of_installing_a_tool_work_from_a_shell(user, tmp_path):
    home, local = user.home, user.home / ".local"
    # pipx and uv tool: a link into a venv, whose Python is nowhere on PATH.
    tool = venv(local / "share/pipx/venvs/a", python_in(tmp_path / "python"))
    link(local / "bin/a", script(tool / "bin/a", "print('a')", tool / "bin/python"))
    # npm -g with a prefix.
    packages = home / ".npm-global/lib/node_modules"
    script(packages / "b/bin/cli", f"cat {packages}/dependency/text")
    write(packages / "dependency/text", "b\n")
    link(home / ".npm-global/bin/b", "../lib/node_modules/b/bin/cli")
    script(home / "bin/c", "echo c")
    script(home / "go/bin/d", "echo d")
    # A wrapper, around a version that a link picks.
    script(local / "bin/e", f'exec "{home}/e/current/bin/e" "$@"')
    script(home / "e/2.0/bin/e", 'cat "$(dirname "$0")/../share/text"')
    write(home / "e/2.0/share/text", "e\n")
    link(home / "e/current", "latest")
    link(home / "e/latest", "2.0")
    # An application with its files beside it.
    script(home / "opt/f/f", 'cat "$(dirname "$(readlink -f "$0")")/resources/text"')
    write(home / "opt/f/resources/text", "f\n")
    link(local / "bin/f", home / "opt/f/f")
    # The folder on PATH is itself a link, as fnm's and Nix's are.
    script(tmp_path / "store/g/bin/g", "echo g")
    link(home / ".profile-1", tmp_path / "store/g")
    # pip install --user.
    script(local / "bin/h", "import h", PYTHON)
    write(local / "lib" / Path(PYTHON).resolve().name / "site-packages/h.py", "print('h')")
    script(user.workspace / "tools/i", "echo i")
    beside = ("bin/notes.txt", "bin/.env", ".local/share/keyrings/login", "go/key", "e/key")
    for name in (*beside, "opt/f/.env", "opt/f/etc/f.conf", ".npm-global/etc/npmrc"):
        write(home / name, "canary")
    folders = (".local/bin", ".npm-global/bin", "bin", "go/bin", ".profile-1/bin")
    user.path = [*(home / folder for folder in folders), "tools"]

    line = "a; b; c; d; e; f; g; h; i"
    assert user.inside(line).stdout == user.outside(line) == "a\nb\nc\nd\ne\nf\ng\nh\ni\n"
    search = f"grep -rlx canary {home} 2>/dev/null"
    assert user.inside(search).stdout == ""
    assert f"{home}/bin/notes.txt" in user.inside(search, "--read", home / "bin").stdout
    assert user.inside("c", "--no-auto-toolchains").returncode == 127


def test_a_classic_snap_runs_without_its_launcher(user, tmp_path):
    top = tmp_path / "snap"
    link(top / "bin/tool", "/bin/false")
    script(top / "tool/7/bin/tool", f"cat {top}/core22/current/text")
    write(top / "tool/7/meta/snap.yaml", "name: tool\nbase: core22\nconfinement: classic\n")
    write(top / "core22/9/text", "ran")
    link(top / "tool/current", "7")
    link(top / "core22/current", "9")
    user.path = [top / "bin"]
    assert user.oxios("run", "tool").stdout == "ran"


def test_a_version_that_is_linked_into_a_manager_comes_too(user):
    link(
        user.home / ".rbenv/versions/mine",
        script(user.home / "ruby/bin/ruby", "echo ran").parents[1],
    )
    user.path = [
        script(user.home / ".rbenv/shims/ruby", "$RBENV_ROOT/versions/mine/bin/ruby").parent
    ]
    assert user.inside("ruby").stdout == "ran\n"


def test_npms_global_settings_are_hidden_if_they_hold_a_token(user, monkeypatch):
    files = write(user.workspace / "a", "//a/:_authToken=x"), write(user.workspace / "b", "fund=no")
    monkeypatch.setattr(installations, "_GLOBAL_SETTINGS", list(map(str, files)))
    (found := Found(Places({}))).grant(str(user.workspace))
    installations.hide_system_settings(found)
    assert found.hidden == [str(files[0])]


def test_a_file_beside_the_programs_is_hidden_whatever_its_name(user):
    user.path = [script(user.home / "my {own} bin/tool", "echo ran").parent]
    for name in ("a, b.txt", "{a,b}", "[x]*", "space ", "new\nline", os.fsdecode(b"\xff"), "café"):
        write(user.path[0] / name, "canary")
    # An argument of a wrapper, which is no program for being executable.
    (key := write(user.home / ".ssh/key", "canary")).chmod(0o700)
    script(user.path[0] / "wrapper", f"exec /bin/true -i {key}")
    ran = user.inside(f"tool; grep -rl canary {user.home}")
    assert (ran.stdout, ran.stderr) == ("ran\n", "")


def test_keys_beside_an_installations_programs_stay_behind(user):
    kits = [user.home / name for name in ("work", "opt/app", "plain")]
    user.path = [script(kit / f"bin/tool{n}", "echo ran").parent for n, kit in enumerate(kits)]
    write(user.home / "work/lib/shared.sh")
    for name in ("work/bin/.env", "work/bin/deploy.pem", "opt/app/keys/a", "opt/app/server.key"):
        write(user.home / name, "canary")
    # A folder of that name does not make this a folder of gems.
    write(user.home / "work/specifications/plan.md", "canary")
    # As it is after a copy from a Windows drive.
    write(user.home / "plain/bin/server.pem", "canary").chmod(0o755)
    ran = user.inside(f"tool0; tool1; tool2; grep -rl canary {user.home}")
    assert (ran.stdout, ran.stderr) == ("ran\n" * 3, "")


def test_a_folder_of_gems_comes_whole(user):
    write((gems := user.home / ".gem/ruby/3.1.0") / "specifications/a-1.gemspec")
    write(gems / "gems/a-1/text", "ran")
    user.path = [script(gems / "bin/a", f"cat {gems}/gems/a-1/text").parent]
    assert user.inside("a").stdout == "ran"


def test_the_home_on_path_gives_only_its_programs(user):
    user.path = [script(user.home / "tool", "echo ran").parent]
    assert user.inside(f"tool; ls -A {user.home}").stdout == "ran\ntool\n"


def test_a_set_up_too_large_for_a_token_says_what_is_left_out(user):
    user.path = [script(user.home / f"kit{n}/bin/tool{n}", "echo ran").parent for n in range(300)]
    user.variables = {"LD_LIBRARY_PATH": "/a" * 9000}
    ran = user.inside("tool0")
    assert (ran.stdout, "left out" in ran.stderr) == ("ran\n", True)
    assert user.inside("tool299", "--toolchain", user.home / "kit299").stdout == "ran\n"


@pytest.mark.parametrize(
    "place",
    [".pyenv/versions/3.99", ".local/share/uv/python/cpython-3.99", ".asdf/installs/python/3"],
)
def test_a_venv_runs_on_a_managers_python_that_is_not_on_path(user, place):
    venv(user.workspace / ".venv", python_in(user.home / place))
    ran = user.inside(".venv/bin/python -c 'import sys; print(sys.base_prefix)'")
    assert ran.stdout == f"{user.home / place}\n", ran.stderr


@pytest.mark.parametrize("flags", [(), ("--copies",)])
@pytest.mark.parametrize("inside_the_workspace", [False, True])
def test_a_named_venv_brings_its_interpreter(user, home, flags, inside_the_workspace):
    base = user.home / ".pyenv/versions/3.99"
    folder = user.workspace if inside_the_workspace else user.home
    env = venv(folder / "env", python_in(base), *flags)
    code = "import sys; print(sys.prefix, sys.base_prefix)"
    token = user.mint("--toolchain", env)
    with Server(home) as server, oxios.connect(server.address, token) as kernel:
        assert kernel.exec.run(argv=["python", "-c", code]).stdout == f"{env} {base}\n".encode()


def test_a_minted_token_takes_the_users_programs_only_when_asked(user, home):
    user.path = [script(user.home / "bin/tool", "echo ran").parent]
    tokens = user.mint(), user.mint("--auto-toolchains")
    with Server(home) as server:
        handles = map(server.owner.with_token, tokens)
        assert [kernel.exec.run(shell="tool").exit_code for kernel in handles] == [127, 0]


def test_a_shim_picks_the_version_that_it_would_outside(user):
    script(
        user.home / ".pyenv/shims/python", 'exec "$PYENV_ROOT/versions/$PYENV_VERSION/bin/python"'
    )
    script(user.home / ".pyenv/versions/3.99/bin/python", "echo 3.99")
    write(user.workspace.parent / ".python-version", "\ufeff3.99\r\n")
    script(user.home / ".asdf/shims/node", 'cat ~/.tool-versions; ls "$ASDF_DATA_DIR/installs"')
    write(user.home / ".asdf/installs/nodejs/22/bin/node")
    write(user.home / ".tool-versions", "nodejs 20\nruby 3.3  # for work\n")
    write(user.workspace.parent / ".tool-versions", "nodejs 22\n")
    user.path = [user.home / ".pyenv/shims", user.home / ".asdf/shims"]
    assert user.inside("python; node").stdout == "3.99\nnodejs 22\nruby 3.3\nnodejs\n"


def test_a_manager_can_write_its_shims_again_and_the_real_ones_stay(user):
    shim = script(user.home / ".pyenv/shims/pip", 'cd "$PYENV_ROOT/shims" && touch new && rm pip')
    user.path = [shim.parent]
    assert user.inside("pip").returncode == 0
    assert list(shim.parent.iterdir()) == [shim]


@pytest.mark.parametrize(
    "line",
    [
        '"$HOME/kit/real"',
        ". ~/kit/real",
        "python3 ~/kit/real.py",
        '. "$(dirname "$0")/shared"',
        'exec bash -c "source $(dirname "$0")/shared" "$0"',
    ],
)
def test_what_a_wrapper_lacks_is_named_with_flags_that_work(user, line):
    script(user.home / "kit/real", "echo ran")
    write(user.home / "kit/real.py", "print('ran')")
    write(user.home / "bin/shared", "echo ran")
    user.path = [script(user.home / "bin/tool", line).parent]
    flags = user.inside("tool").stderr.rpartition("if that is the cause, add ")[2].split()
    assert user.inside("tool", *flags).stdout == "ran\n"


def test_an_editable_install_outside_the_grant_is_named(user):
    source = write(user.home / "library/src/mine.py", "print('ran')").parent
    (site,) = venv(user.workspace / ".venv").glob("lib/*/site-packages")
    write(site / "__editable__.library-1.pth", f"{source}\n")
    line = ".venv/bin/python -c 'import mine'"
    assert user.inside(line).stderr.endswith(f"add --read {source}\n")
    assert user.inside(line, "--read", source).stdout == "ran\n"
    link(user.workspace / "node_modules/@a/b", source)
    line = "echo \"Error: Cannot find module '@a/b/c'\" >&2; false"
    assert user.inside(line).stderr.endswith(f"add --read {source}\n")


def test_managers_come_without_their_credentials(user):
    home, node = user.home, user.home / ".nvm/versions/node/v20"
    script(home / ".cargo/bin/rustup", 'cat "$RUSTUP_HOME/settings.toml"')
    write(home / ".rustup/settings.toml", "stable\n")
    script(node / "bin/node", 'ls "$NVM_DIR/versions/node"')
    script(home / ".nvm/versions/node/v22/bin/node")
    script(home / "miniconda3/condabin/conda", f"cat {home}/miniconda3/lib/text")
    write(home / "miniconda3/lib/text", "conda\n")
    script(home / ".sdkman/candidates/maven/3.9/bin/mvn", 'cat "$(dirname "$0")/../boot/text"')
    write(home / ".sdkman/candidates/maven/3.9/boot/text", "maven\n")
    maven = link(home / ".sdkman/candidates/maven/current", "3.9")
    conda = (".condarc", "conda-meta/state", "pkgs/urls.txt", "envs/other/lib/private.py")
    secrets = [home / ".cargo/credentials.toml", node / "etc/npmrc", maven / "conf/settings.xml"]
    for file in (*secrets, *(home / "miniconda3" / name for name in conda)):
        write(file, "canary")
    user.path = [home / ".cargo/bin", node / "bin", home / "miniconda3/condabin", maven / "bin"]
    ran = user.inside(f"rustup; node; conda; mvn; grep -rl canary {home} 2>/dev/null")
    assert ran.stdout == "stable\nv20\nv22\nconda\nmaven\n"


def test_pytest_runs_from_the_activated_environment(user):
    test = f"import sys\ndef test_it(tmp_path):\n    assert sys.prefix == {sys.prefix!r}\n"
    write(user.workspace / "test_it.py", test)
    user.path = [os.path.dirname(sys.executable)]
    ran = user.oxios("run", "--", "python3", "-m", "pytest", "-q")
    assert (ran.returncode, "1 passed" in ran.stdout) == (0, True), ran.stdout + ran.stderr


def test_a_venv_is_granted_read_only_and_the_home_is_not(user):
    user.path = [venv(user.home / "env") / "bin"]
    line = (
        f"python -c 'import sys; print(sys.prefix)'; cd {user.home}; cat private; touch env/bin/x"
    )
    ran = user.inside(line)
    assert (ran.stdout, "Read-only" in ran.stderr) == (f"{user.home}/env\n", True)


def test_an_mcp_server_is_added_without_its_managers_credentials(user, home):
    node = user.home / ".nvm/versions/node/v20"
    user.path = [script(node / "bin/server").parent]
    settings = write(node / "etc/npmrc", "canary")
    assert user.oxios("mcp", "add", "a", "--", "server").returncode == 0
    assert str(settings) in (home / "mcp.json").read_text()
