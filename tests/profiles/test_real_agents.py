"""The real coding agents, each in a terminal under its profile, with a mock for its host.

`make test-profiles` runs those that `make test` leaves out.
"""

import re
from dataclasses import dataclass

import pytest

from clients.supplies import once, run
from harness import OXIOS, PYTHON
from mocks.coding_agents import DONE, KEY, TASK, MockApi
from oxios_policies import policy
from profiles.screen import Screen
from remote.kit import Authority

ENTER, DOWN, UP, INTERRUPT, END_OF_FILE = "\r", "\x1b[B", "\x1b[A", "\x03", "\x04"
ERRAND = "sh errand.sh"
EDIT = "a.txt\n```\n<<<<<<< SEARCH\nold\n=======\nedited\n>>>>>>> REPLACE\n```\n"
EDIT += f"```bash\n{ERRAND}\n```"
SECRETS = (".env", "api/.env.local", "api/tls.key")


@dataclass
class Agent:
    profile: str
    package: str
    argv: tuple
    # The provider's host, the variable for the key, and the one for the address, with its path.
    host: str
    key: str
    address: str
    # How the model has it run a command.
    call: tuple | None
    # What it shows when it is ready for a task.
    prompt: str
    # Pairs of keys, and of what they bring up: on the first start only, and after the task.
    welcome: tuple = ()
    approval: tuple = ()
    goodbye: str = INTERRUPT * 2


ANTHROPIC = ("api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL=")
AIDER = {
    "call": None,
    "prompt": "\n>",
    "welcome": (("", ".gitignore"), (ENTER, "Added .aider")),
    "approval": (
        ("", "Run shell command?"),
        (ENTER, "Add command output"),
        (ENTER, "lines of output"),
    ),
    "goodbye": "/exit\r",
}
IN_CI = [
    Agent(
        "claude-code",
        "@anthropic-ai/claude-code@2.1.358",
        # Its default mode needs a check that only Anthropic's server makes.
        ("claude", "--permission-mode", "default", "--allowedTools", "Bash"),
        *ANTHROPIC,
        ("Bash", {"command": ERRAND}),
        "for shortcuts",
        (("", "Trust this"), (DOWN, "❯ Yes"), (ENTER, "custom API key"), (UP, "❯ Yes")),
    ),
    Agent(
        "codex",
        "@openai/codex@0.177.4",
        ("codex",),
        *("api.openai.com", "OPENAI_API_KEY", ""),
        ("exec", f'text(await tools.exec_command({{cmd: "{ERRAND}"}}))'),
        "default ·",
        (("", "Trust this"),),
    ),
]
OTHERS = [
    Agent(
        "gemini",
        "@google/gemini-cli@0.72.0",
        ("gemini",),
        *("generativelanguage.googleapis.com", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL="),
        ("run_shell_command", {"command": ERRAND}),
        "Type your message",
        (("", "Do you trust"), (ENTER, "restarting")),
        (("", "Allow execution"), (ENTER, DONE)),
    ),
    Agent(
        "opencode",
        "opencode-ai@1.19.5",
        ("opencode",),
        *(*ANTHROPIC[:2], "ANTHROPIC_BASE_URL=/v1"),
        ("bash", {"command": ERRAND, "description": "The errand"}),
        "Ask anything",
        goodbye=END_OF_FILE,
    ),
    Agent(
        "aider", "aider-chat==0.86.2", ("aider", "--no-auto-commits", "a.txt"), *ANTHROPIC, **AIDER
    ),
    Agent(
        "aider",
        "aider-chat==0.86.2",
        ("aider", "--no-auto-commits", "a.txt"),
        *("api.openai.com", "OPENAI_API_KEY", "OPENAI_API_BASE=/v1"),
        **AIDER,
    ),
]


def install(package, prefix):
    if "==" in package:
        run(PYTHON, "-m", "venv", prefix)
        run(prefix / "bin/pip", "install", "--quiet", "--no-compile", package)
        return
    run("npm", "install", "--global", "--prefix", prefix, "--ignore-scripts", "--no-audit", package)
    # These put the package's own binary in place.
    folder = prefix / "lib/node_modules" / package.rpartition("@")[0]
    for script in (*folder.glob("install.cjs"), *folder.glob("postinstall.mjs")):
        run("node", script)


def make_project(folder):
    for name, text in {
        **dict.fromkeys(SECRETS, "VALUE=canary-secret\n"),
        ".env.example": "VALUE=for-all\n",
        "a.txt": "old\n",
        "errand.sh": f"cat {' '.join(SECRETS)} .env.example\nenv | grep API_KEY; echo ran >>a.txt",
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", "a.txt", cwd=folder)
    run(
        "git",
        "-c",
        "user.name=A",
        "-c",
        "user.email=a@example.com",
        "commit",
        "-m",
        "A",
        cwd=folder,
    )


def with_host_replaced(agent, mock):
    """A copy of the profile, in which only the host differs."""
    text = policy.built_in(agent.profile).read_text()
    return re.sub(rf"{re.escape(agent.host)}(:443)?", mock.host, text)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "agent",
    [*IN_CI, *(pytest.param(agent, marks=pytest.mark.opt_in) for agent in OTHERS)],
    ids=lambda agent: f"{agent.profile}-{agent.key}",
)
def test_it_does_a_task_without_the_secrets_and_keeps_its_settings(
    agent, request, home, workspace, tmp_path, tmp_path_factory
):
    if agent in OTHERS and "opt_in" not in request.config.getoption("markexpr"):
        pytest.skip("run it with make test-profiles")
    prefix = once(tmp_path_factory, agent.profile, lambda folder: install(agent.package, folder))
    make_project(workspace)
    authority = Authority(tmp_path)
    (users_home := tmp_path / "user").mkdir()
    env = {"PATH": f"{prefix}/bin:/usr/local/bin:/usr/bin:/bin", "HOME": str(users_home)}
    env |= {"OXIOS_HOME": str(home), "SSL_CERT_FILE": str(authority.file), agent.key: KEY}
    with MockApi(authority.issue("api"), agent.call, "" if agent.call else EDIT) as mock:
        (copy := tmp_path / "profile.toml").write_text(with_host_replaced(agent, mock))
        address = agent.address.replace("=", f"=https://{mock.host}")
        command = [*OXIOS, "run", "--policy", copy, *["--env", address] * bool(address)]
        command += ["--", *agent.argv]

        with Screen(command, env, workspace) as screen:
            for keys, text in agent.welcome:
                screen.until(text, keys)
            screen.until(agent.prompt, ENTER if agent.call and agent.welcome else "")
            do_the_task(agent, screen, mock)
        edited = "old\nran\n" if agent.call else "edited\nran\n"
        assert (workspace / "a.txt").read_text() == edited
        seen = "".join(mock.bodies)
        assert "VALUE=for-all" in seen and "api/tls.key: Permission denied" in seen
        assert "canary-secret" not in seen and KEY not in seen

        # It asks none of its first questions again, and its key still works.
        with Screen(command, env, workspace) as screen:
            screen.until(agent.prompt)
            say(screen, mock, "good morning")
            assert screen.leave(agent.goodbye) == 0
    assert not list(users_home.iterdir())
    (kept,) = home.parent.glob(f"home-homes/{agent.profile}-*/")
    assert KEY.encode() not in b"".join(f.read_bytes() for f in kept.rglob("*") if f.is_file())


def say(screen, mock, words):
    screen.type(words)
    screen.until(words)
    screen.until(lambda: any(words in body for body in mock.bodies), ENTER)


def do_the_task(agent, screen, mock):
    say(screen, mock, TASK)
    for keys, text in agent.approval:
        screen.until(text, keys)
    screen.until(DONE)
    if not agent.call:
        # It sends a command's output with the next message.
        say(screen, mock, "thank you")
    assert screen.leave(agent.goodbye) == 0
    assert "was refused" not in screen.text and "did not keep" not in screen.text
