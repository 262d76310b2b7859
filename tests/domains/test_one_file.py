"""Every group of settings can be a table of config.toml, and is refused in the same words."""

import json
import tomllib

import pytest

import oxios
from harness import Server, cli
from oxios_server.core.home import Home
from oxios_server.domains.channels import config as channels
from oxios_server.domains.mcp import config as mcp
from oxios_server.domains.models import config as models
from oxios_server.domains.web import config as web
from oxios_server.runtime.load import read_thresholds

# The group's own file and the key around its entries; what it holds; a key in that; its reader.
GROUPS = {
    "resources": ("resources.toml", "", "max_load = 3", "max_load", read_thresholds),
    "models": ("models.toml", "", 'models.a.use = "openai/m"', "use", models.check),
    "web": ("web.json", "", "browser.idle_seconds = 3", "idle_seconds", web.check),
    "mcp": ("mcp.json", "servers", 'a.command = "x"\na.args = []', "args", mcp.check),
    "channels": (
        "channels.json",
        "channels",
        'a.kind = "terminal"\na.events = []',
        "events",
        channels.check,
    ),
}
VALUES = {"mcp": lambda home: mcp.Configuration(home).entries(), "channels": channels.usable}


def as_table(home, group, text):
    (home.path / "config.toml").write_text(f"version = 1\n[{group}]\n{text}")
    return home.path / "config.toml"


def as_file(home, group, text, version=1):
    name, key, *_ = GROUPS[group]
    data = {"version": version, **({key: tomllib.loads(text)} if key else tomllib.loads(text))}
    toml = f"version = {version}\n{text}"
    (home.path / name).write_text(toml if name.endswith(".toml") else json.dumps(data))
    return home.path / name


@pytest.mark.parametrize("group", GROUPS)
def test_a_table_means_what_the_file_does_and_both_at_once_are_refused(tmp_path, group):
    *_, text, _, check = GROUPS[group]
    none, one, other = (Home(str(tmp_path / name)) for name in "abc")
    as_file(one, group, text)
    as_table(other, group, text)
    read = VALUES.get(group, check)
    assert read(none) != read(one) == read(other)
    as_table(one, group, text)
    with pytest.raises(oxios.InvalidRequest, match=r"config\.toml: .* too; keep .* one place"):
        check(one)


@pytest.mark.parametrize("write", [as_file, as_table])
@pytest.mark.parametrize("group", GROUPS)
def test_a_misspelled_key_gets_the_same_words_everywhere(home, group, write):
    *_, text, key, check = GROUPS[group]
    write(home := Home(str(home)), group, text.replace(key, f"{key}x"))
    with pytest.raises(oxios.InvalidRequest, match=f"unknown key '{key}x'; did you mean '{key}'"):
        check(home)


@pytest.mark.parametrize("group", GROUPS)
def test_a_later_version_gets_the_same_words_everywhere(home, group):
    *_, text, _, check = GROUPS[group]
    file = as_file(home := Home(str(home)), group, text, version=2)
    with pytest.raises(oxios.InvalidRequest) as raised:
        check(home)
    assert str(raised.value) == f"{file}: version: this oxios reads version 1, not 2"


def test_commands_add_beside_the_tables_entries_and_leave_those_alone(home):
    file = as_table(home := Home(str(home)), "mcp", 'a.command = "x"')
    servers, before = mcp.Configuration(home), file.read_text()
    servers.add("b", {"command": "y"})
    with pytest.raises(oxios.Conflict, match=r"a is set in .*config\.toml"):
        servers.remove("a")
    assert set(servers.entries()) == {"a", "b"} and file.read_text() == before


def test_a_kernel_takes_the_tables_of_the_file_that_it_is_given(home, tmp_path, workspace):
    (file := tmp_path / "own.toml").write_text("version = 1\n[web.serch]\n")
    refused = cli("serve", "--check", "--config", file, home=home)
    assert refused.returncode == 125 and "web.serch: unknown key" in refused.stderr
    file.write_text('version = 1\n[resources]\nmin_memory = "900T"\n')
    with (
        Server(home, flags=("--config", file)) as server,
        pytest.raises(oxios.Unavailable, match="900"),
    ):
        server.mint(workspace=workspace).exec.run(argv=["true"])
