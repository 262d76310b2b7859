import os
import socket
import tempfile

import pytest

from mocks.models import MockProvider
from oxios.agent import AgentRuntime, inline_model, scripted
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets

# So that no test can find a real provider's key or address.
for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
    del os.environ[name]


@pytest.fixture(scope="session")
def port():
    """Held for every mock in turn, since a provider at a new address gets a new helper."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def mock(port):
    with MockProvider(port) as provider:
        yield provider


@pytest.fixture
def configure(server, mock):
    """Names the mock as the providers `chat` and `messages`. Call it to add to the models file."""
    file = server.home / "models.toml"

    def write(more=""):
        file.write_text(f"""version = 1
            providers.chat = {{base_url = "{mock.url}/v1", key = "CHAT_KEY"}}
            providers.messages = {{base_url = "{mock.url}", key = "MESSAGES_KEY", protocol = "anthropic"}}
            {more}""")  # noqa: E501

    secrets = Secrets(Home(str(server.home)))
    for name in ("chat", "messages"):
        secrets.put(f"{name.upper()}_KEY", f"dummy-{name}-key")
    write()
    yield write
    file.unlink()
    for name in ("CHAT_KEY", "MESSAGES_KEY"):
        secrets.remove(name)


@pytest.fixture(scope="session")
def chatters(server, tmp_path_factory):
    return server.mint("worker", workspace=tmp_path_factory.mktemp("chat"), models="chat/m")


@pytest.fixture
def chatter(chatters):
    """A worker with the model chat/m. All are one tree, and so share one provider's helper."""
    workspace = tempfile.mkdtemp(dir=chatters.token._workspace)
    handle = chatters.narrow(workspace=workspace, write=[workspace])
    yield handle
    chatters.tokens.revoke(token=handle.token.reveal())


@pytest.fixture
def play(mint):
    """Runs a seed against scripted answers, or functions for them. `play.seen` has the requests."""

    def run(seed, *answers, kernel=None, **options):
        kernel = kernel or mint(models="inline/bot")
        script = scripted(*answers)

        def model(request):
            run.seen.append(request)
            answer = script(request)
            return answer(request) if callable(answer) else answer

        run.seen, run.events = [], []
        with inline_model(kernel, "inline/bot", model) as name:
            return AgentRuntime(kernel, name, **options).run(seed, run.events.append)

    return run
