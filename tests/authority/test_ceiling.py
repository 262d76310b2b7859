"""The administrator's ceiling. Only where it is looked for, and whose it must be, are changed."""

import asyncio
import json
import os
import pwd
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from mcp import Client

import harness
import oxios
import strategies
from authority.test_narrowing import allowed
from bridge import test_stdio
from harness import Server, eventually
from oxios._shared.catalog import catalog
from oxios._shared.terms import restriction
from oxios_policies import ceiling, decide
from oxios_policies.grant import effective, first


def command(file):
    patch = "import pathlib; from oxios_policies import ceiling as c; c._check_owner = id"
    patch += f"; c.PATH = pathlib.Path({str(file)!r})"
    return [sys.executable, "-P", "-c", f"{patch}; import oxios_server.__main__"]


@pytest.fixture(scope="module")
def bounded(tmp_path_factory):
    top = tmp_path_factory.mktemp("c")
    with Server(top / "home", command=command(top / "ceiling.toml")) as server:
        server.file = top / "ceiling.toml"
        yield server


def cat(handle, path):
    return handle.exec.run(argv=["cat", str(path)]).stdout


def test_the_ceiling_bounds_every_new_token(bounded, proj):
    (outside := proj.parent / "outside").mkdir()
    for file in (outside / "canary", proj / "a.key", proj / "plain"):
        file.write_text("here")
    asked = {"workspace": proj, "read": [outside], "toolchains": [outside], "root": True}
    asked |= {"net": ["*", "10.0.0.1"], "memory": "8G"}
    bounded.file.unlink(missing_ok=True)
    free = bounded.mint(**asked)
    assert cat(free, outside / "canary") == cat(free, "a.key") == b"here"

    bounded.file.write_text(
        f'read = ["{proj}"]\nnet = ["*.corp.test"]\nhide = ["*.key"]\nroot = false\n'
        'memory = "1G"\nttl = "1h"\nrecord_changes = true\n'
    )
    handle = bounded.mint(**asked)
    assert cat(handle, outside / "canary") == cat(handle, "a.key") == b""
    assert cat(handle, "plain") == b"here"
    assert handle.exec.run(argv=["touch", "new"]).exit_code == 0
    held = handle.tokens.inspect().grant
    assert (held.net.names, held.root, held.record_changes) == (["*.corp.test"], False, True)
    assert held.limits.memory_bytes == 1 << 30 and held.HasField("expires_at")
    with pytest.raises(oxios.PermissionDenied):
        handle.narrow(net=["other.test"])
    said = bounded.owner.tokens.mint(grant=restriction(asked, 0)).withheld
    expected = {f"--read {outside}", "--net '*'", "--net 10.0.0.1", "--root"}
    assert expected < set(said) and len(said) == 5 and "--memory" in said[-1]


def test_a_link_in_the_users_folder_does_not_move_the_ceiling(bounded, proj, tmp_path):
    (secret := tmp_path / "secret").mkdir()
    (secret / "canary").write_text("here")
    (allowed_place := tmp_path / "allowed").symlink_to(secret)
    for named, seen in ((secret, b"here"), (allowed_place, b"")):
        bounded.file.write_text(f'read = ["{proj}", "{named}"]')
        assert cat(bounded.mint(workspace=proj, read=[allowed_place]), secret / "canary") == seen


def test_granting_a_match_does_not_evade_a_pattern(bounded, proj, tmp_path):
    (inner := tmp_path / "payroll" / "2026").mkdir(parents=True)
    for file in (inner / "list", key := tmp_path / "a.pem", notes := tmp_path / "notes.md"):
        file.write_text("here")
    masks = 'hide = ["*.pem", "payroll"]\nprotect = ["*.md"]'
    for text, seen in ((masks, b""), ("", b"here")):
        bounded.file.write_text(text)
        handle = bounded.mint(workspace=proj, read=[key], toolchains=[inner], write=[notes])
        assert cat(handle, key) == cat(handle, inner / "list") == seen
        assert cat(handle, notes) == b"here"
        assert bool(handle.exec.run(argv=["touch", str(notes)]).exit_code) == bool(text)


def test_granting_a_folder_as_a_toolchain_does_not_evade_a_pattern(bounded, proj, tmp_path):
    folders, names = [tmp_path / "a, [b]", tmp_path / "c"], ("a.pem", "b.key", "cacert.pem", "tool")
    for folder in folders:
        (folder / "deep").mkdir(parents=True)
        for name in names:
            (folder / "deep" / name).write_text(name[0])
    hide = 'hide = ["*.{pem,key}", "!cacert.pem"]\n'
    for text, granted, seen in (
        (hide, folders[:1], b"ct"),
        (f'{hide}read = ["{proj}", "{tmp_path}"]', folders, b"ctct"),
        (f'{hide}toolchains = ["{tmp_path}"]', folders[:1], b"abct"),
    ):
        bounded.file.write_text(text)
        files = [str(folder / "deep" / name) for folder in granted for name in names]
        handle = bounded.mint(workspace=proj, toolchains=granted)
        assert handle.exec.run(argv=["cat", *files]).stdout == seen


def test_too_many_patterns_for_the_toolchains_are_blamed_on_the_ceiling(bounded, proj, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    hide = f"hide = {json.dumps([f'*.k{number}' for number in range(130)])}\n"
    bounded.file.write_text(hide)
    with pytest.raises(oxios.Unavailable, match=r"ceiling.*260 patterns.*list toolchains"):
        bounded.mint(workspace=proj, toolchains=[tools])
    bounded.file.write_text(f'{hide}toolchains = ["{tools}"]')
    assert bounded.mint(workspace=proj, toolchains=[tools]).tokens.inspect().grant.toolchains.names


def test_a_list_of_tools_bounds_forwarding(bounded, proj):
    for text, held in (("publish = []", True), ('tools = ["exec.run"]', False)):
        bounded.file.write_text(text)
        grant = effective(bounded.mint(workspace=proj).token._links)
        assert (decide.rpc(grant, catalog()["ports.connect"]) is None) == held


def test_a_volume_is_no_folder_of_the_host(bounded):
    bounded.file.write_text('read = ["/nowhere"]')
    assert bounded.mint(volume="t").exec.run(argv=["touch", "new"]).exit_code == 0


def test_a_kept_home_is_kept_under_a_ceiling_on_paths(bounded, proj):
    bounded.file.write_text(f'read = ["{proj}"]')
    link = restriction({"workspace": proj, "write": [proj], "exec": ["shell"]}, 0)
    link.origin.keep_home = "agent"
    for said in (b"x\n", b"x\nx\n"):
        minted = bounded.owner.tokens.mint(grant=link)
        handle = bounded.owner.with_token(minted.token)
        assert handle.exec.run(shell="echo x >> ~/f; cat ~/f").stdout == said
        assert not minted.withheld


def test_a_ceiling_on_devices_covers_gpus_and_the_label_stays(bounded, proj):
    for text, gpu in (("devices = []", False), ("devices = []\ngpu = true", True)):
        bounded.file.write_text(text)
        held = bounded.mint(workspace=proj, gpu=True, label="mine").tokens.inspect()
        assert (held.grant.gpu, held.links[-1].restriction.label) == (gpu, "mine (ceiling)")


def test_the_owner_cannot_approve_past_the_ceiling(bounded, proj):
    bounded.file.write_text('net = ["a.test"]')
    asker = bounded.mint(workspace=proj, allow=["security:write"])

    def approve(host):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asker.security.request, access={"net": [host]}, reason="x")
            (asked,) = eventually(lambda: bounded.owner.security.list(pending=True).approvals)
            try:
                return bounded.owner.security.approve(id=asked.id).approval.alias
            except oxios.PermissionDenied:
                bounded.owner.security.deny(id=asked.id)
                raise

    assert approve("a.test")
    with pytest.raises(oxios.PermissionDenied, match=r"ceiling.*--net b\.test"):
        approve("b.test")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("net = [", "ceiling.toml"),
        ('nett = ["a"]', "did you mean 'net'"),
        ('extends = "worker"', "bounds nothing"),
        ('read = ["src"]', "must start with"),
    ],
)
def test_nothing_is_minted_under_a_damaged_ceiling(bounded, proj, text, cause):
    bounded.file.write_text(text)
    with pytest.raises(oxios.Unavailable, match=cause):
        bounded.mint(workspace=proj)


def test_doctor_fails_under_a_damaged_ceiling(tmp_path, home, proj, monkeypatch):
    monkeypatch.setattr(harness, "OXIOS", command(file := tmp_path / "ceiling.toml"))
    for text, damaged in (('net = ["a.test"]', False), ("net = [", True)):
        file.write_text(text)
        ran = harness.cli("doctor", "--json", home=home, cwd=proj)
        assert (str(file) in json.loads(ran.stdout)["ceiling_problem"]) == damaged
        assert bool(ran.returncode) == damaged


@pytest.mark.parametrize(
    "text", ['hide = ["!a"]', 'hide = ["*/../a"]', 'memory = "x"', 'net = ["a b/c d"]', "nett = 1"]
)
def test_each_mistake_that_stops_minting_is_found(bounded, proj, monkeypatch, text):
    monkeypatch.setattr(ceiling, "PATH", bounded.file)
    monkeypatch.setattr(ceiling, "_check_owner", id)
    bounded.file.write_text('hide = ["./a", "*.pem"]\nttl = "1h"\nread = ["~"]')
    assert not ceiling.problem()
    bounded.file.write_text(text)
    with pytest.raises(oxios.OxiosError):
        bounded.mint(workspace=proj)
    assert str(bounded.file) in ceiling.problem()


def test_a_ceiling_that_others_could_write_is_not_believed(tmp_path, monkeypatch):
    monkeypatch.setattr(ceiling, "PATH", tmp_path / "ceiling.toml")
    assert ceiling.link_for(restriction({}, 0), 0) is None
    ceiling.PATH.write_text("")
    ceiling.PATH.chmod(0o666)
    with pytest.raises(oxios.Unavailable, match=r"ceiling\.toml must be root's"):
        ceiling.link_for(restriction({}, 0), 0)
    ceiling._check_owner(ceiling.Path("/etc/passwd"))


def test_the_home_is_the_accounts_and_not_the_variables(monkeypatch):
    monkeypatch.setenv("HOME", "/elsewhere")
    assert ceiling._at_home("~/src") == f"{os.path.realpath(pwd.getpwuid(os.geteuid())[5])}/src"


def test_the_command_says_what_is_withheld(tmp_path, home, proj, monkeypatch):
    (file := tmp_path / "ceiling.toml").write_text('net = ["a.test"]')
    monkeypatch.setattr(harness, "OXIOS", command(file))
    flags = ["--net", "a.test", "--net", "b.test"]
    ran = harness.cli("run", *flags, "--", "echo", "hi", home=home, cwd=proj)
    assert (ran.stdout, ran.stderr.split(" withholds ")[1]) == ("hi\n", "--net b.test\n")
    (canary := tmp_path / "canary").touch()
    for text, advice in (("", "add --read"), (f'read = ["{proj}"]', "does not allow")):
        file.write_text(f'net = ["a.test"]\n{text}')
        assert advice in harness.cli("run", "--", "cat", canary, home=home, cwd=proj).stderr
    why = harness.cli("why", *flags, "net", "b.test", home=home, cwd=proj)
    assert why.returncode == 1 and why.stdout.endswith(f"decided by the ceiling in {file}\n")


def test_a_restarted_mcp_server_finds_its_stages(tmp_path, home, proj, monkeypatch):
    (file := tmp_path / "ceiling.toml").write_text('net = ["a.test"]')
    monkeypatch.setattr(test_stdio, "OXIOS", command(file))
    start = test_stdio.bridge(cwd=proj, OXIOS_HOME=str(home))

    async def scene():
        async with Client(start) as client:
            text = await test_stdio.said(client, "exec_run", shell="echo hi >new", stage=True)
        stage = re.search(r"stage_\w+", text)[0]
        async with Client(start) as client:
            assert stage in await test_stdio.said(client, "stages_list")

    asyncio.run(scene())


@given(strategies.first_links, strategies.terms)
def test_a_bounded_token_holds_only_what_both_allow(minted, terms):
    terms = {k: v for k, v in terms.items() if k not in ("workspace", "hide", "protect", "ttl")}
    for name in terms.keys() & {"read", "write"}:
        terms[name] = [path for path in terms[name] if path.startswith("/")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ceiling, "_read", lambda: dict(terms))
        held = allowed(effective([minted, ceiling.link_for(minted, 0)]))
    assert held <= allowed(first(minted))
    limit = allowed(first(restriction(terms, 0)))
    named = {"net": "net", "model": "models", "image": "images", "device": "devices"}
    named |= {"read": "read", "write": "write", "root": "root", "gpu": "gpu", "publish": "publish"}
    assert {action for action in held if named.get(action[0]) in terms} <= limit
