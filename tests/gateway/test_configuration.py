import json

import pytest

import oxios
from oxios._toolbox import Toolbox
from oxios_server.cli import main
from oxios_server.core.home import Home
from oxios_server.domains.mcp.config import Configuration, parse


def test_the_reference_server_started_on_the_root_sees_only_what_was_granted(
    server, mint, workspace, tmp_path, packages, monkeypatch
):
    filesystem_server = packages / "node_modules/.bin/mcp-server-filesystem"
    for file in (workspace / "a.txt", workspace / ".env", tmp_path / "outside.txt"):
        file.write_text(f"canary {file.name}")
    monkeypatch.setenv("OXIOS_HOME", str(server.home))
    assert not main(["mcp", "add", "fs", "--offline", "--", str(filesystem_server), "/"])
    try:
        wider = mint(mcp=["fs"], read=[tmp_path])
        box = Toolbox(wider.narrow(write=["."]))
        tools = {tool.name: tool for tool in box.tools()}
        assert tools["fs__read_text_file"].schema["required"] == ["path"]

        def read(path, box=box):
            return box.call("fs__read_text_file", {"path": str(path)})

        assert read(workspace / "a.txt").text == "canary a.txt"
        for path in (workspace / ".env", tmp_path / "outside.txt", packages / "package.json"):
            assert read(path).is_error
        assert f"needs --read {tmp_path}/outside.txt" in read(tmp_path / "outside.txt").text
        assert box.call("fs__list_directory", {"path": str(tmp_path)}).text == "[DIR] proj"
        box.call("fs__write_file", {"path": str(workspace / "b.txt"), "content": "é"})
        assert (workspace / "b.txt").read_text() == "é"
        assert read(tmp_path / "outside.txt", Toolbox(wider)).text == "canary outside.txt"
    finally:
        Configuration(Home(str(server.home))).remove("fs")


def test_servers_are_added_listed_and_removed(home, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OXIOS_HOME", str(home))
    monkeypatch.chdir(tmp_path)
    for name in ("server.py", "data.py"):
        (tmp_path / name).touch()
    flags = ["--read", ".", "--idle", "1m", "--env", "A=b=c"]
    assert not main(["mcp", "add", "a", *flags, "--", "sh", "server.py", "--", "-x", "data.py"])
    header = "Authorization: Bearer ${KEY}"
    assert not main(["mcp", "add", "b", "https://mcp.test/", "--header", header])
    stored = json.loads((home / "mcp.json").read_text())["servers"]["a"]
    assert stored["args"] == [f"{tmp_path}/server.py", "--", "-x", "data.py"]
    assert stored["toolchains"] == [f"{tmp_path}/server.py"]
    assert (stored["narrow"], stored["idle_seconds"]) == ({"read": ["."]}, 60)
    assert stored["env"]["A"] == "b=c"
    assert main(["mcp", "add", "a", "--", "sh"]) == 125
    assert "--replace" in capsys.readouterr().err
    assert not main(["mcp", "remove", "a"])
    assert not main(["mcp", "list", "--json"])
    listed = json.loads(capsys.readouterr().out)
    assert listed == [{"name": "b", "kind": "remote", "target": "https://mcp.test/"}]


@pytest.mark.parametrize(
    ("name", "entry", "cause"),
    [
        ("a/b", {"command": "x"}, "cannot name a server"),
        ("a__b", {"command": "x"}, "cannot name a server"),
        ("a", {"command": "x", "url": "https://a.test"}, "either a command or a url"),
        ("a", {"command": "x", "arg": []}, "did you mean 'args'"),
        ("a", {"command": "x", "args": "y"}, "args: Input should be a valid list"),
        ("a", {"command": "x", "idle_seconds": 0}, "idle_seconds"),
        ("a", {"command": "x", "toolchains": ["lib"]}, "not an absolute path"),
        ("a", {"command": "x", "narrow": {"nett": []}}, "did you mean 'net'"),
        ("a", {"command": "x", "narrow": {"net": ["a b"]}}, "narrow: "),
        ("a", {"url": "ftp://a.test"}, "https://"),
        ("a", {"url": "https://me:hunter2@a.test"}, "goes in a header"),
        ("a", {"url": "https://a.test", "headers": {"authorization": "hunter2"}}, "secret set"),
        ("a", {"url": "http://a.test", "headers": {"X-Key": "${KEY}"}}, "only over https"),
    ],
)
def test_a_bad_entry_is_refused_by_its_cause(name, entry, cause):
    with pytest.raises(oxios.InvalidRequest, match=cause) as refusal:
        parse(name, entry)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        '{"version": 2, "servers": {}}',
        '{"version": 1, "mcpServers": {}}',
        '{"version": 1, "servers": {"a": {}, "a": {}}}',
        "{",
    ],
)
def test_a_file_that_is_not_understood_is_never_overwritten(home, text):
    configuration = Configuration(Home(str(home)))
    (home / "mcp.json").write_text(text)
    with pytest.raises(oxios.InvalidRequest, match=r"mcp\.json"):
        configuration.add("b", {"command": "x"})
    assert (home / "mcp.json").read_text() == text


def test_a_bom_and_crlf_change_nothing(home):
    configuration = Configuration(Home(str(home)))
    text = '{"version": 1,\r\n"servers": {"a": {"command": "é"}}}\r\n'
    (home / "mcp.json").write_bytes(text.encode("utf-8-sig"))
    assert configuration.entries() == {"a": {"command": "é"}}
