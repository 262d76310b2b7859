import json
import os
import signal
import subprocess

import pytest

from harness import OXIOS, Sleeper, cli, eventually
from mocks.models import Fails, MockProvider, Says


def offered(request):
    return {tool["function"]["name"] for tool in request["tools"]}


@pytest.fixture
def agent(server, mint, configure):
    def run(*arguments, policy="worker", **terms):
        return server.cli("agent", *arguments, token=mint(policy, models="chat/m", **terms).token)

    return run


def test_with_no_set_up_the_flags_mean_what_they_say(home, workspace, tmp_path, mock):
    (data := tmp_path / "data.txt").write_text("outside fact")
    with MockProvider() as site:
        fetch = ("exec_run", {"argv": ["curl", "-s", "-d", "{}", site.url]})
        mock.script = [Says("Reading.", [("files_read", {"path": str(data)}), fetch]), Says("Hi.")]
        done = cli(
            *("agent", "say hi", "--model", "openai/gpt", "--policy", "operator"),
            *("--read", data, "--net", site.url[7:]),
            home=home,
            cwd=workspace,
            env={"OPENAI_BASE_URL": f"{mock.url}/v1", "OPENAI_API_KEY": "dummy-key"},
        )
    assert (done.returncode, done.stdout) == (0, "Reading.\nHi.\n"), done.stderr
    assert "> files_read" in done.stderr and "answered: 2 steps, 200 tokens in" in done.stderr
    assert "outside fact" in json.dumps(mock.requests[1]) and len(site.requests) == 1
    assert "Domain program: inventory, install" in mock.requests[0]["messages"][0]["content"]
    assert mock.headers[0]["authorization"] == "Bearer dummy-key"


def test_no_other_provider_gets_openais_key_or_headers(home, workspace, mock):
    home.mkdir()
    (home / "models.toml").write_text(f'version = 1\nproviders.openai.base_url = "{mock.url}/v1"')
    names = ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID")
    env = {f"OPENAI_{name}": "canary" for name in names}
    env["OPENAI_CUSTOM_HEADERS"] = "X-Gateway: canary\nAuthorization: canary"
    mock.script = [Says("Hi.")]
    done = cli("agent", "g", "--model", "openai/m", home=home, cwd=workspace, env=env)
    assert done.returncode == 0, done.stderr
    assert "canary" not in str(mock.headers) and "authorization" not in mock.headers[0]


def test_a_seeds_hint_narrows_all_but_what_the_flags_name(agent, mock, tmp_path):
    (seed := tmp_path / "seed.toml").write_bytes(
        '\ufeffversion = 1\r\ngoal = "revisão"\r\ncspace_hint = "readonly"\r\n'
        '[[ontology]]\r\nname = "Cart"\r\n'.encode()
    )
    mock.script = [Says(calls=[("finish", {"success": True, "summary": "fine"})])]
    flags = ("--seed", seed, "--net", "a.example", "--accept", "is exact", "--json")
    done = agent(*flags, net=["a.example", "b.example"])
    result, prompt = json.loads(done.stdout), mock.requests[0]["messages"][0]["content"]
    assert (done.returncode, result["success"], result["output"]) == (0, True, "fine")
    assert all(part in prompt for part in ("revisão", "- Cart", "- is exact"))
    assert prompt.endswith("Hosts: a.example")
    assert offered(mock.requests[0]) & {"files_read", "files_write"} == {"files_read"}


def test_neither_a_model_nor_a_guest_can_write_to_the_terminal(agent, mock, workspace):
    hostile = "\x1b]0;title\x07\x9b2J\r\u202e"
    (workspace / "a").write_text(hostile)
    calls = [("files_read", {"path": "a"}), (hostile, {})]
    give_up = ("finish", {"success": False, "summary": f"sum{hostile}"})
    mock.script = [Says(f"👩\u200d💻{hostile}", calls), Says(calls=[give_up])]
    done = agent("g", "--tool", "files.read")
    assert done.returncode == 1 and "gave up" in done.stderr
    assert "👩\u200d💻\\x1b]0;title" in done.stdout and "sum\\x1b" in done.stdout
    assert not set("\x1b\x07\x9b\u202e") & set(done.stdout + done.stderr)


def test_a_providers_failure_is_exit_125(agent, mock):
    mock.script = [Fails(401)]
    done = agent("g")
    assert done.returncode == 125 and "check CHAT_KEY" in done.stderr
    assert done.stderr.count("oxios: ") == 1 and "0 steps" not in done.stderr


def test_a_later_failure_says_what_was_spent_and_ends_with_its_cause(agent, mock):
    mock.script = [Says(calls=[("files_ls", {})]), Fails(401)]
    spent, cause = agent("g").stderr.split("oxios: ")[-2:]
    assert spent.startswith("stopped after 1 step, 100 tokens in") and "check CHAT_KEY" in cause


@pytest.mark.parametrize(
    ("seed", "complaint"),
    [
        ('gaol = "g"', "did you mean 'goal'"),
        ('goal = "g"\nconstraints = "one"', "constraints must be a list"),
        ('goal = "g"\ncspace_hint = "root"', "unknown template 'root'"),
    ],
)
def test_a_bad_seed_is_one_line(agent, mock, tmp_path, seed, complaint):
    (tmp_path / "seed.toml").write_text(seed)
    done = agent("--seed", tmp_path / "seed.toml")
    assert done.returncode == 125 and complaint in done.stderr
    assert done.stderr.count("\n") == 1 and mock.requests == []


def test_ctrl_c_kills_the_command_and_revokes_the_run(server, mint, mock, configure):
    kernel, sleeper = mint(models="chat/m"), Sleeper()
    mock.script = [Says(calls=[("exec_run", {"argv": sleeper.argv})])]
    env = {**os.environ, "OXIOS_ADDRESS": server.address, "OXIOS_TOKEN": kernel.token.reveal()}
    # A test run in the background inherits an ignored SIGINT.
    command = ["env", "--default-signal=INT", *OXIOS, "agent", "g"]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(sleeper.count)
        finally:
            process.send_signal(signal.SIGINT)
        complaints = process.communicate()[1]
    assert process.returncode == 130 and "cancelled" in complaints and "Traceback" not in complaints
    assert sleeper.count() == 0 and "revoked" not in complaints
    assert [link.revoked for link in kernel.tokens.tree().links] == [False, True]
