"""The helpers for models, search, embeddings and channels."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest

import oxios
from harness import Server, eventually
from helpers.test_mechanism import PROBE, Rig, runs
from helpers.watched import Notes
from mocks import hub, search
from mocks.models import MockProvider, Says
from mocks.web import WebMock, page
from oxios_server.cli.grants import first_link
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets
from oxios_server.domains.channels import config
from oxios_server.domains.models import remote

LIBRARIES = {
    *("openai", "anthropic", "httpx2", "h11", "mcp", "apprise", "yaml", "tarfile"),
    *("onnxruntime", "tokenizers", "huggingface_hub", "bs4", "lxml", "markdownify"),
}


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    return Notes(tmp_path_factory.mktemp("notes"))


@pytest.fixture(scope="module")
def web():
    routes = {"/search": search.searxng, "/page": page(b"<h1>Tea</h1>"), **hub.ROUTES}
    with WebMock(routes=routes) as running:
        yield running


@pytest.fixture(scope="module")
def provider():
    with MockProvider() as running:
        running.script = [Says("Hi.")] * 20
        yield running


@pytest.fixture(scope="module")
def server(shared_home, notes, web, provider):
    """With a model `chat/m`, a search engine and an embedder."""
    env = {"OXIOS_EMBEDDER": "minilm", "HF_ENDPOINT": web.url(path="")}
    env["HF_HUB_CACHE"] = str(notes.folder / "hub")
    with Server(shared_home.parent / "served", command=notes.command, env=env) as running:
        home = Home(str(running.home))
        Secrets(home).put("KEY", "dummy-key")
        chat = f'providers.chat = {{base_url = "{provider.url}/v1", key = "KEY"}}'
        (home.path / "models.toml").write_text(f"version = 1\n{chat}")
        engine = {"engine": "searxng", "url": web.url(path="")}
        (home.path / "web.json").write_text(json.dumps({"version": 1, "search": engine}))
        yield running


@pytest.fixture
def user(mint, web):
    return lambda: mint("supervisor", models="chat/m", net=[f"127.0.0.1:{web.port}"])


@pytest.fixture(scope="module")
def remembered(server, tmp_path_factory):
    """So the embedder has been downloaded."""
    writer = server.mint("supervisor", workspace=tmp_path_factory.mktemp("writer"))
    for text in ("automobile", "tea"):
        writer.memory.write(text=text)


@pytest.fixture
def posts(server, web, tmp_path):
    """Adds two channels, at addresses that no helper has had. Gives who has been posted to."""
    home, url = Home(str(server.home)), web.url(path=f"/{tmp_path.name}")
    Secrets(home).put("CHAT", f"{url}/chat".replace("http", "json", 1))
    hook = {"kind": "webhook", "url": f"{url}/hook", "secret": "KEY"}
    config.write(home, {"hook": hook, "chat": {"kind": "apprise", "secret": "CHAT"}})
    return lambda: sorted(seen.path[-4:] for seen in web.requests if tmp_path.name in seen.path)


def generate(handle):
    hello = {"role": "CHAT_ROLE_USER", "text": "Hello."}
    return [*handle.model.generate(model="chat/m", messages=[hello])][-1].reply.message.text


def look_up(handle):
    return handle.web.search(query="fish").results[0].title


def recall(handle):
    return handle.memory.search(query="car").memories[0].text


JOBS = {
    "models.helper": (generate, "Hi."),
    "search_helper": (look_up, "fish 0"),
    "embedding_helper": (recall, "automobile"),
}


@pytest.mark.parametrize("module", JOBS)
def test_a_killed_helper_fails_one_tokens_call_and_a_revocation_ends_anothers(
    server, notes, user, remembered, module
):
    (job, answer), handles, before = JOBS[module], (user(), user()), len(notes.helpers(module))
    with ThreadPoolExecutor() as threads:
        calls = []
        with notes.holding(module):
            for handle in handles:
                calls.append(threads.submit(job, handle))
                eventually(lambda: len(notes.helpers(module)) == before + len(calls))
        doomed, spared = (each["pid"] for each in notes.helpers(module)[before:])
        os.kill(doomed, signal.SIGKILL)
        with pytest.raises(oxios.Unavailable, match=r"the helper for .* has ended"):
            calls[0].result()
        assert job(handles[0]) == answer
        assert runs(spared) and not calls[1].done()
        server.owner.tokens.revoke(id=handles[1].token.id)
        assert not runs(spared)
        assert isinstance(calls[1].exception(), oxios.TokenRevoked)
    assert runs(idle := notes.helpers(module)[-1]["pid"])
    server.owner.tokens.revoke(id=handles[0].token.id)
    assert not runs(idle)


def test_a_killed_channel_loses_only_its_own_notice_and_a_revocation_ends_the_others(
    server, notes, user, posts
):
    def started():
        return {each["spec"]["name"]: each["pid"] for each in notes.helpers("")[before:]}

    asker, before = user(), len(notes.helpers(""))
    with ThreadPoolExecutor() as threads:
        with notes.holding("channels.helper"):
            asking = threads.submit(asker.security.request, access={"net": ["a.test"]}, reason="r")
            eventually(lambda: len(started()) == 2)
        os.kill(started()["the webhook"], signal.SIGKILL)
        eventually(lambda: "the helper for the webhook has ended" in server.log.read_text())
        spared = started()["Apprise"]
        assert runs(spared) and not asking.done()
        assert "the channel chat lost" not in server.log.read_text()
        server.owner.tokens.revoke(id=asker.token.id)
        assert isinstance(asking.exception(), oxios.TokenRevoked)
    eventually(lambda: not runs(spared))
    assert not posts()


def test_the_kernel_loads_none_of_their_libraries_and_none_can_open_the_home(
    server, notes, user, web, posts, remembered, workspace
):
    handle = user()
    assert (look_up(handle), recall(handle)) == ("fish 0", "automobile")
    assert "# Tea" in handle.web.fetch(url=web.url(path="/page")).text
    agent = handle.agent.spawn(goal="Greet.").agent
    assert handle.agent.wait(id=agent.id).agent.output == "Hi."
    handle.cron.trigger(id=handle.cron.add(expression="0 0 1 1 *", shell="true").job.id)
    eventually(lambda: posts() == ["chat", "hook"])
    assert notes.key_holders() == {server.process.pid}
    assert notes.imports(server.process.pid) & {*LIBRARIES, "grpc"} == {"grpc"}

    specs = {each["spec"]["name"]: each["spec"] for each in notes.helpers("")}
    held = {name: (len(s["read"]), len(s["write"]), s["network"]) for name, s in specs.items()}
    assert held == {
        "the model provider chat": (0, 0, True),
        "the search engine (searxng)": (0, 0, True),
        "the webhook": (0, 0, True),
        "Apprise": (0, 0, True),
        "downloading MiniLM": (0, 2, True),
        "embeddings": (2, 0, False),
        "the proxy": (0, 0, False),
    }
    with ExitStack() as stack:
        rig = Rig(stack, server.home, workspace)
        for read, write, network in {
            (tuple(s["read"]), tuple(s["write"]), s["network"]) for s in specs.values()
        }:
            probe = replace(PROBE, read=read, write=write, network=network)
            assert rig.can("list", [*read, *write, os.path.dirname(__file__)][0], probe)
            for path in (server.home / "keys.json", server.home / "secrets/v1/KEY"):
                assert path.exists() and not rig.can("read", path, probe)


def test_the_kernel_itself_ends_a_models_reply_that_never_ends(home, workspace, monkeypatch):
    monkeypatch.setattr(remote, "_MAX_SECONDS", 0.3)
    with ExitStack() as stack:
        owner = Rig(stack, home, workspace).owner
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        chat = f'providers.chat = {{base_url = "http://127.0.0.1:{silent}"}}'
        (home / "models.toml").write_text(f"version = 1\n{chat}")
        link = first_link("worker", {"workspace": str(workspace), "models": ["chat/m"]})
        with pytest.raises(oxios.DeadlineExceeded, match=r"chat took more than 0\.3 s"):
            generate(owner.with_token(owner.tokens.mint(grant=link).token))
