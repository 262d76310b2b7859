"""oxios as a user gets it: with no extras, away from the checkout, and not as root."""

import json
import re
import tomllib

import pytest

# On a new machine these wait for downloads.
pytestmark = pytest.mark.timeout(600)

FACTS = "import os, sys; open('made', 'w'); print(sys.version, os.path.exists(sys.argv[1]))"
EMPTY_WASM = bytes.fromhex(
    "0061736d01000000 010401600000 03020100 070a01065f73746172740000 0a040102000b"
)


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_oxios_run_works_from_a_wheel_and_from_a_git_url(machine, release, wheel, version):
    python, made = machine.python(version), machine.project / "made"
    (outside := machine.home / "canary").touch()
    (machine.project / "empty.wasm").write_bytes(EMPTY_WASM)
    for source in (wheel, f"git+{(release / 'repo').as_uri()}"):
        machine.install(python, source)
        done = machine.run("oxios", "run", "--", "python", "-c", FACTS, outside)
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout.startswith(f"{version}.")
        assert done.stdout.endswith(" False\n")
        assert made.stat().st_uid != 0
        made.unlink()

    done = machine.run("oxios", "run", "--read", outside, "--", "python", "-c", FACTS, outside)
    assert done.stdout.endswith(" True\n")
    done = machine.run("oxios", "run", "--json", "--", "empty.wasm")
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["isolation"]["engine"] == "wasm"


BROWSE = """
import oxios, pathlib
with oxios.local() as kernel:
    kernel.browser.navigate(url=pathlib.Path("page.html").resolve().as_uri())
"""
# For each extra, commands of which the last needs it.
USES = {
    "apprise": [
        ("oxios", "channel", "add", "chat", "apprise", "--secret", "CHAT_URL"),
        ("oxios", "channel", "test", "chat"),
    ],
    "browser": [("python", "-c", BROWSE)],
    "code": [("python", "-c", "import oxios; oxios.local().code.run(code='1')")],
    "inspect": [("python", "-c", "import oxios.integrations.inspect_ai")],
    **{
        extra: [("python", "-c", f"import oxios.integrations.{extra.replace('-', '_')}")]
        for extra in ("deepagents", "pydantic-ai", "openai-agents")
    },
    "embeddings": [("oxios", "agent", "goal", "--model", "ollama/none", "--embedder", "minilm")],
    "encryption": [("oxios", "backup", "--encrypt-to", "age1", "saved")],
    "otel": [("oxios", "serve", "--config", "otel.toml")],
    "postgres": [("oxios", "serve", "--config", "postgres.toml")],
    "python": [("oxios", "program", "run", "python", "--", "-c", "1")],
    "testing": [("python", "-c", "import oxios.testing")],
}


def test_each_missing_extra_gives_a_command_that_installs_it(machine, release, wheel):
    project = tomllib.loads((release / "repo/pyproject.toml").read_text())["project"]
    # Of what e2b adds, all but code comes with mcp today.
    assert project["optional-dependencies"].keys() == {*USES, "all", "e2b"}
    machine.install(machine.python("3.11"), wheel)
    (machine.project / "page.html").touch()
    nowhere = f"postgresql:///oxios?host={machine.folder}"
    (machine.project / "postgres.toml").write_text(f'version = 1\n[database]\nurl = "{nowhere}"')
    (machine.project / "otel.toml").write_text(
        'version = 1\ntraces.endpoint = "http://127.0.0.1:0"'
    )
    advice = {}
    for extra, commands in USES.items():
        done = [machine.run(*command, CHAT_URL="dummy://") for command in commands][-1]
        assert done.returncode != 0
        assert commands[-1][0] == "python" or "Traceback" not in done.stderr
        # oxios is in no index, so the command must name a folder and say which.
        found = re.search(r'in a clone.*: pip install "(.*)"', done.stdout + done.stderr)
        advice[extra] = found[1] if found else done.stdout + done.stderr
    assert advice == {extra: f".[{extra}]" for extra in USES}

    machine.add(advice["testing"], cwd=release / "repo")
    assert machine.run(*USES["testing"][0]).returncode == 0
