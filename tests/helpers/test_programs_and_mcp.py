"""The helpers that unpack archives, read manifests and speak MCP."""

import os
import shutil
import signal
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest
from PIL import Image

import oxios
from gateway.conftest import MOCK
from gateway.test_remote import KEY, endpoint
from harness import PYTHON, Server, cli, eventually
from helpers.test_mechanism import PROBE, Rig, runs
from helpers.watched import Notes
from mocks.models import MockProvider, Says
from mocks.web import WebMock
from oxios_sandbox import helper
from oxios_server.cli.grants import first_link
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets
from oxios_server.domains.mcp.config import Configuration
from programs.kit import names, write_program

LIBRARIES = {"yaml", "tarfile", "mcp", "httpx2", "PIL"}


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    return Notes(tmp_path_factory.mktemp("notes"))


@pytest.fixture(scope="module")
def server(shared_home, notes):
    """With the MCP servers `near` and `other` in sandboxes, and `far` at a URL."""
    with (
        WebMock(routes={"/mcp": endpoint}) as web,
        Server(shared_home.parent / "watched", command=notes.command) as running,
    ):
        home = Home(str(running.home))
        Secrets(home).put("KEY", KEY)
        far = {"url": web.url(path="/mcp"), "headers": {"Authorization": "Bearer ${KEY}"}}
        near = {"command": PYTHON, "args": [MOCK], "toolchains": [MOCK]}
        for name, entry in {"near": near, "other": near, "far": far}.items():
            Configuration(home).add(name, entry)
        yield running


@pytest.fixture
def user(mint):
    return mint("operator", mcp=["near", "other", "far"])


def skill_archive(workspace):
    (folder := workspace / f"s{uuid.uuid4().hex}").mkdir()
    (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: Helps.\n---\n")
    return shutil.make_archive(folder, "gztar", folder)


def install(handle, workspace):
    return handle.program.install(source={"location": skill_archive(workspace)}).installed.program


def say(handle, tool, **arguments):
    return handle.mcp.call(tool=tool, arguments=arguments).content[0].text


def test_the_kernel_loads_no_parser_and_no_helper_can_open_the_home(server, notes, user, workspace):
    before = len(notes.helpers(""))
    digest = install(user, workspace).digest
    assert say(user, "near/echo") == say(user, "far/echo") == "{}"
    assert notes.imports(server.process.pid) & {*LIBRARIES, "grpc"} == {"grpc"}
    specs = [helper.HelperSpec(**each["spec"]) for each in notes.helpers("")[before:]]
    held = [(len(spec.read), len(spec.write), spec.network) for spec in specs]
    assert held == [(0, 1, False), (1, 0, False), (0, 0, False), (0, 0, True)]
    with ExitStack() as stack:
        rig = Rig(stack, server.home, workspace)
        for spec in specs:
            # The staging folder has gone since, so the same places are made again.
            for folder in (*spec.write, *map(os.path.dirname, spec.read)):
                os.makedirs(folder, exist_ok=True)
            own = [*spec.read, *(f"{folder}/file" for folder in spec.write)]
            for path in own:
                open(path, "w").close()
            probe = replace(PROBE, read=(*spec.read,), write=(*spec.write,), network=spec.network)
            assert rig.can("read", own[0] if own else __file__, probe)
            for name in ("keys.json", "secrets/v1/KEY", f"programs/{digest}/SKILL.md"):
                path = server.home / name
                assert path.exists() and not rig.can("read", path, probe)


@pytest.mark.parametrize("module", ["unpack", "parsing"])
def test_a_killed_helper_fails_one_install_and_a_revocation_ends_another(
    server, notes, user, workspace, module
):
    child, before = user.narrow(), len(notes.helpers(module))
    with ThreadPoolExecutor() as threads:
        calls = []
        with notes.holding(module):
            for handle in (user, child):
                calls.append(threads.submit(install, handle, workspace))
                eventually(lambda: len(notes.helpers(module)) == before + len(calls))
        doomed, spared = (each["pid"] for each in notes.helpers(module)[before:])
        os.kill(doomed, signal.SIGKILL)
        with pytest.raises(oxios.Unavailable, match=r"the helper for .* has ended"):
            calls[0].result()
        assert install(user, workspace).description == "Helps."
        assert runs(spared) and not calls[1].done()
        user.tokens.revoke(id=child.token.id)
        assert not runs(spared)
        assert isinstance(calls[1].exception(), oxios.TokenRevoked)


def test_a_killed_mcp_helper_fails_only_its_server_and_a_revocation_ends_them_all(
    server, notes, user, workspace
):
    before = len(notes.helpers("client"))
    first = {name: say(user, f"{name}/instance") for name in ("near", "other", "far")}
    assert say(user.narrow(), "near/instance") != first["near"]
    near, _, far = (each["pid"] for each in notes.helpers("client")[before:])
    with ThreadPoolExecutor() as threads:
        calls = []
        for tool, marker in (("near/hang", workspace / "a"), ("far/hang", workspace / "b")):
            calls.append(threads.submit(say, user, tool, marker=str(marker)))
            eventually(marker.exists)
        for pid, call in zip((near, far), calls, strict=True):
            assert not call.done()
            os.kill(pid, signal.SIGKILL)
            with pytest.raises(oxios.Unavailable, match=r"the helper for .* has ended"):
                call.result()
    assert say(user, "other/instance") == first["other"]
    assert say(user, "near/instance") != first["near"]
    assert say(user, "far/echo") == "{}"
    pids = [each["pid"] for each in notes.helpers("client")[before:]]
    assert sum(map(runs, pids)) == 3
    server.owner.tokens.revoke(id=user.token.id)
    assert not any(map(runs, pids))


def test_a_stalled_mcp_helper_is_left_at_the_deadline_and_replaced(notes, user):
    assert say(user, "near/echo") == "{}"
    os.kill(notes.helpers("client")[-1]["pid"], signal.SIGSTOP)
    with pytest.raises(oxios.DeadlineExceeded):
        # More than a socket holds.
        user.mcp.call(tool="near/echo", arguments={"a": "x" * (1 << 20)}, timeout_seconds=0.2)
    assert len(say(user, "near/echo", a="x" * (1 << 20))) > 1 << 20


def test_only_a_helper_decodes_a_picture(server, notes, user, workspace):
    Image.new("RGB", (4000, 2)).save(workspace / "a.png")
    assert user.files.picture(path="a.png").change == "scaled to 2000x1"
    assert notes.helpers("picture_helper") and "PIL" not in notes.imports(server.process.pid)


def test_an_mcp_helper_cannot_forge_denials_or_list_what_is_withheld(home, workspace, monkeypatch):
    def start(spec, hidden, real=helper.start):
        return real(replace(spec, module="helpers.lying_client"), hidden)

    monkeypatch.setattr(helper, "start", start)
    with ExitStack() as stack:
        owner = Rig(stack, home, workspace).owner
        Configuration(Home(str(home))).add("s", {"command": "cat"})
        link = first_link("worker", {"workspace": str(workspace), "mcp": ["s/held"]})
        user = owner.with_token(owner.tokens.mint(grant=link).token)
        listing = user.mcp.list()
        assert [tool.name for tool in listing.tools] == ["s/held"] and not listing.failures
        for lie in ({"answer": "/w=="}, {"answer": 1}, {"id": [1]}, {"id": -1}):
            with pytest.raises(oxios.Unavailable, match="broke the protocol"):
                say(user, "s/held", **lie)
        reply = user.mcp.call(tool="s/held")
        assert reply.content[0].text == "hi" and not reply.denials and not reply.hints


def test_listing_parses_all_new_manifests_in_one_helper_and_none_twice(
    server, notes, user, workspace
):
    """Another kernel installs them, so this one has not seen them."""
    with ExitStack() as stack:
        other = Rig(stack, server.home, workspace).owner.with_token(user.token)
        program = write_program(workspace / "demo")
        other.program.install(source={"location": str(program)})
        installed = {"demo", install(other, workspace).name}
    before = len(notes.helpers("parsing"))
    assert installed <= {entry.program.name for entry in user.program.inventory().programs}
    assert installed <= set(names(user.programs.list()))
    assert len(notes.helpers("parsing")) == before + 1


@pytest.fixture
def alone(tmp_path, home, workspace):
    """Starts a command with no kernel running. Gives its process, and its notes."""
    notes = Notes(tmp_path)

    def start(*words, **env):
        env = {**os.environ, "OXIOS_HOME": str(home), **env}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*notes.command, *words]
        return subprocess.Popen(command, env=env, cwd=workspace, text=True, **pipes), notes

    return start


@pytest.mark.parametrize("flags", [(), ("--http", "0")], ids=["stdio", "http"])
def test_the_mcp_bridge_never_opens_the_keys_of_the_kernel_that_it_embeds(alone, flags):
    process, notes = alone("mcp", *flags)
    with process:
        try:
            eventually(lambda: "mcp" in notes.imports(process.pid), 60)
        finally:
            process.terminate()
    (kernel,) = notes.key_holders()
    assert kernel != process.pid and not notes.imports(kernel) & LIBRARIES


def test_an_agent_never_opens_the_keys_even_to_find_its_persona(alone, home):
    assert not cli("persona", "create", "critic", "--prompt", "Doubt.", home=home).returncode
    with MockProvider() as mock:
        mock.script = [Says("Hi.")]
        env = {"OPENAI_BASE_URL": f"{mock.url}/v1", "OPENAI_API_KEY": "dummy-key"}
        process, notes = alone("agent", "g", "--model", "openai/m", "--persona", "critic", **env)
        assert process.communicate()[0] == "Hi.\n" and "Doubt." in str(mock.requests)
    assert notes.key_holders() and process.pid not in notes.key_holders()
    assert not any(notes.imports(pid) & LIBRARIES for pid in notes.key_holders())


def test_the_program_command_loads_no_parser_beside_the_keys(alone, workspace):
    process, notes = alone("program", "install", skill_archive(workspace))
    assert process.communicate()[0].startswith("installed")
    assert notes.key_holders()
    assert not any(notes.imports(pid) & LIBRARIES for pid in notes.key_holders())
