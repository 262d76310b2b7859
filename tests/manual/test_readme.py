"""Every example in the README, run as it is written."""

import asyncio
import json
import shlex
import shutil
import socket
import sys

import pytest
from mcp import Client, StdioServerParameters

from manual.pages import ROOT, blocks
from mocks.models import MockProvider, Says

SET_UP, COMMANDS, NETWORK, PYTHON, MCP, SANDBOX, E2B = blocks("README.md")


@pytest.fixture(autouse=True)
def project(workspace):
    (workspace / "src").mkdir()
    files = {
        ".env": "canary",
        "src/app.py": "ANSWER = 41\n",
        "test_app.py": "from src.app import ANSWER\ndef test_it(): assert ANSWER == 42\n",
        "Makefile": "all:\n\tcat .env || echo proxy $$https_proxy > built\n",
        "codemod.sh": "#!/bin/sh\nsed -i s/ANSWER/RESULT/ src/app.py\n",
        "input.txt": "fig plum fig",
    }
    for name, text in files.items():
        (workspace / name).write_text(text)
    (workspace / "codemod.sh").chmod(0o755)
    shutil.copy(ROOT / "examples/programs/wordfreq/wordfreq.wasm", workspace / "tool.wasm")


def test_the_two_commands(typed):
    demo, test = (line.partition("#")[0] for line in SET_UP.splitlines())
    # In this environment, which is set up already.
    here = shlex.join([f"-C{ROOT}", f"VENV={sys.prefix}", f"-o{sys.prefix}/.installed"])
    done = typed(f"{demo} {here}")
    assert done.returncode == 0, done.stderr
    for shown in ("hello from Wasm", "No such file", "Read-only", "[revoked", "TokenRevoked"):
        assert shown in done.stdout
    assert "bin/pytest" in typed(f"{test} {here} --dry-run").stdout


def test_the_shell_examples(typed, workspace, home):
    tests, build, preview, wasm, agent = COMMANDS.splitlines()
    assert "1 failed" in typed(tests).stdout

    done = typed(build)
    assert (done.returncode, "canary" in done.stdout) == (0, False), done.stderr
    assert "proxy http://" in (workspace / "built").read_text()

    assert "+RESULT = 41" in typed(preview).stdout
    assert (workspace / "src/app.py").read_text() == "ANSWER = 41\n"

    assert typed(wasm).stdout.split() == ["2", "fig", "1", "plum"]

    with MockProvider() as model:
        preset = f'version = 1\n[providers.ollama]\nbase_url = "{model.url}/v1"\n'
        (home / "models.toml").write_text(preset)
        model.script += [
            Says(calls=[("files_write", {"path": "src/app.py", "text": "ANSWER = 40 + 2\n"})]),
            Says(calls=[("exec_run", {"shell": "python3 -m pytest"})]),
            Says("Mended."),
        ]
        done = typed(agent)
    assert (done.returncode, done.stdout.strip()) == (0, "Mended."), done.stderr
    assert "1 passed" in model.requests[-1]["messages"][-1]["content"]


def test_the_network_examples(typed, workspace):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    ask, rule, publish, audit = (line.partition("#")[0] for line in NETWORK.splitlines())
    npm = f"#!/bin/sh\n[ $1 = install ] && echo installed || exec python3 -m http.server {port}\n"
    report = f"#!/bin/sh\ncurl -s --noproxy '' -X DELETE http://127.0.0.1:{port}/repos\n"
    for name, text in {"npm": npm, "report.sh": report}.items():
        (workspace / name).write_text(text)
        (workspace / name).chmod(0o755)

    ask, publish = (line.replace("npm", "./npm") for line in (ask, publish))
    assert "installed" in typed(f"script -qec {shlex.quote(ask)} /dev/null").stdout
    fetch = f"curl -s --noproxy '*' localhost:{port}/input.txt"
    wait = f"until {fetch}; do kill -0 $! || exit; sleep .1; done; kill $!; wait"
    assert typed(f"{publish.replace('5173', port)}& {wait}").stdout.startswith("fig plum fig")
    with socket.create_server(("127.0.0.1", int(port))):
        typed(rule.replace("api.example.com", f"127.0.0.1:{port}"))
    shown = typed(audit).stdout
    assert "npm run dev" in shown and f"DELETE 127.0.0.1:{port}/repos is not granted" in shown


def test_the_python_example(typed):
    done = typed("python", input=PYTHON)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("0 b'app.py\\n'\nANSWER = 41\n")
    assert "Read-only file system" in done.stdout


def test_the_sandbox_example_and_its_page(typed, workspace):
    done = typed("python", input=SANDBOX + "".join(blocks("docs/python.md", "python")))
    assert done.returncode == 0, done.stderr
    for shown in ("1 src/app.py", "timed out", "got 42", "create", "+RESULT", "Linux"):
        assert shown in done.stdout
    assert (workspace / "copy/app.py").read_text() == "ANSWER = 41\n"
    assert (workspace / "src/app.py").read_text() == "RESULT = 41\n"


def test_the_mcp_snippet(workspace, home):
    text = MCP.replace("/path/to/oxios/.venv", sys.prefix)
    entry = json.loads(text.replace("/path/to/project", str(workspace)))["mcpServers"]["oxios"]

    async def host():
        server = StdioServerParameters(**entry, cwd="/", env={"OXIOS_HOME": str(home)})
        async with Client(server) as client:
            return await client.call_tool("exec_run", {"shell": "cat src/app.py .env"})

    shown = asyncio.run(host()).content[0].text
    assert "ANSWER = 41" in shown and "canary" not in shown


def test_the_e2b_lines(typed):
    set_up, program = blocks("docs/e2b.md")[:2]
    assert set_up == E2B
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    listening = f"until (: </dev/tcp/127.0.0.1/{port}) 2>&-; do kill -0 $! || exit; sleep .1; done"
    run = "E2B_DOMAIN=localhost no_proxy='*' python; kill $!; wait"
    done = typed(f"{E2B.replace('4990', port)}{listening}\n{run}", input=program)
    assert done.stdout == "hello\n42\n", done.stderr
