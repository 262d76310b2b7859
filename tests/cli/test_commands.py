import json

import pytest

import oxios
from harness import cli
from oxios_server.cli import parser


def test_a_tokens_life_with_no_kernel_running(home, workspace):
    def command(*words, **more):
        return cli("token", *words, home=home, cwd=workspace, **more)

    (workspace / "src").mkdir()
    minted = command("mint", "--net", "a.test", "--max-calls", "9")
    assert (minted.stderr, minted.stdout.count("\n")) == ("", 1)
    narrowed = command(
        "narrow", "--read", "src", "--label", "\x1b[2Jreviewer", token=minted.stdout
    ).stdout

    grant = json.loads(command("inspect", "--json", token=narrowed).stdout)["grant"]
    assert (grant["paths"], grant["net"]["names"]) == (
        {"read": [f"{workspace}/src"], "write": []},
        ["a.test"],
    )
    assert "calls 0 of 9" in command("inspect", "-", input=narrowed).stdout
    assert command("revoke", oxios.Token(minted.stdout).id).returncode == 0
    assert "revoked" in command("inspect", narrowed).stderr
    tree = command("tree").stdout
    assert f"{oxios.Token(minted.stdout).id}  REVOKED" in tree
    assert f"└─ {oxios.Token(narrowed).id}  REVOKED  \\x1b[2Jreviewer  read=src" in tree


def test_narrowing_names_a_link_or_an_excess(server, kernel, workspace, tmp_path):
    (workspace / "src").mkdir()
    (workspace / "link").symlink_to("src")
    for path, said in (("link", f"to grant {workspace}/src"), ("..", f"--read {tmp_path}")):
        refused = server.cli("token", "narrow", "--read", path, token=kernel.token)
        assert (refused.returncode, refused.stdout, said in refused.stderr) == (125, "", True)
    assert server.cli("token", "narrow", "--read", "src", token=kernel.token).returncode == 0


def test_narrowing_to_a_policy_drops_what_it_leaves_out(server, mint):
    held = mint("operator", net=["a.test"])
    token = server.cli("token", "narrow", "--policy", "readonly", token=held.token).stdout
    grant = held.with_token(token).tokens.inspect().grant
    assert (list(grant.net.names), list(grant.allow.names), list(grant.paths.write)) == ([], [], [])
    assert grant.paths.read


def test_a_holder_cannot_mint_or_audit_by_being_local(server, kernel, workspace):
    for words in (["token", "mint"], ["audit", "verify"]):
        assert server.cli(*words, token=kernel.token, cwd=workspace).returncode == 125
        assert server.cli(*words, cwd=workspace).returncode == 0


def test_tools_and_call(server, mint):
    token = mint(tools=["exec.run"]).token
    assert [
        tool["name"] for tool in json.loads(server.cli("tools", "--json", token=token).stdout)
    ] == ["exec.run"]
    assert "exec.run" in server.cli("tools", token=token).stdout
    assert (
        json.loads(server.cli("call", "exec.run", '{"shell": "exit 3"}', token=token).stdout)[
            "exitCode"
        ]
        == 3
    )
    for words, held, said in (
        (["processes.list"], token, "--tool processes.list"),
        (["exec.rum"], token, "did you mean 'exec.run'"),
        (["exec.run", '{"argv": ["a\\u0000"]}'], token, "NUL"),
        (["exec.run", '{"arg": 1}'], token, '"arg"'),
        (["exec.run", "{"], token, "not JSON"),
        (["exec.run", '{"shell": "true"}'], None, "no token"),
    ):
        refused = server.cli("call", *words, token=held)
        assert (refused.returncode, said in refused.stderr) == (125, True), refused.stderr


def test_status_and_a_second_kernel_on_one_socket(server, home):
    assert cli("status", home=home).returncode == 1
    assert "already serving" in server.cli("serve").stderr
    assert server.cli("status").returncode == 0
    assert "loopback" in cli("serve", "--address", "0.0.0.0:0", home=home).stderr


def test_why_names_the_link_that_decided(server, mint, workspace):
    parent = mint(net=["*.a.test"])
    reader = parent.narrow(read=["."])
    token = reader.narrow(net=["x.a.test"]).token

    def why(*words):
        ran = server.cli("why", *words, "--json", token=token)
        answer = json.loads(ran.stdout)
        assert ran.returncode == (0 if answer["allowed"] else 1)
        return answer["allowed"], answer["link"], answer["flag"]

    assert why("read", "f") == (True, parent.token.id, "")
    assert why("write", "f") == (False, reader.token.id, f"--write {workspace}")
    assert why("read", ".env") == (False, parent.token.id, f"--unmask {workspace}/.env")
    assert why("net", "y.a.test") == (False, token.id, "--net y.a.test:443")
    assert why("net", "b.test:22") == (False, parent.token.id, "--net b.test:22")


def test_why_without_a_token_asks_the_policy_and_knows_the_kernels_own_rules(home, workspace):
    assert cli("why", "write", "f", home=home, cwd=workspace).stdout.startswith("allowed")
    denied = cli("why", "read", home / "keys.json", "--read", "/", home=home, cwd=workspace)
    assert (denied.returncode, "decided by the kernel" in denied.stdout) == (1, True)


def every_parser(root):
    yield root
    for action in root._actions:
        for child in action.choices.values() if isinstance(action.choices, dict) else ():
            yield from every_parser(child)


@pytest.mark.parametrize("each", list(every_parser(parser())), ids=lambda each: each.prog)
def test_every_command_has_help_for_every_flag(each):
    assert each.format_help()
    assert [
        action.option_strings
        for action in each._actions
        if action.option_strings and not action.help
    ] == []
