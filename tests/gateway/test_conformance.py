"""The official conformance suite, against `oxios mcp --http` and the gateway as its client."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

import pytest

from clients.supplies import run
from harness import OXIOS, PYTHON
from mocks import mcp_stdio

MOCKS = Path(mcp_stdio.__file__).resolve().parent
NOT_APPLICABLE = {
    "resources-*": "oxios has no resources, and declares none",
    "prompts-*": "oxios has no prompts, and declares none",
    "completion-complete": "it completes the arguments of prompts and resources",
    "logging-set-level": "oxios declares no logging, and writes to standard error",
    "tools-call-with-logging": "the same",
    "tools-call-sampling": "no tool or server may use the host's model",
    "*elicitation*": "no tool or server may question the host's user",
    "server-sse-polling": "oxios keeps each stream open, and so has none to resume",
    "auth/*": "the gateway sends stored secrets, and does no OAuth",
    "sse-retry": "it times a pause to within 200 ms, which a busy machine misses",
}
AS_CLIENT = ("initialize", "tools_call")


def applies(scenario):
    return not any(fnmatch(scenario, pattern) for pattern in NOT_APPLICABLE)


@pytest.fixture(scope="module")
def suite(packages):
    """The command. The suite needs Node 22, and Playwright's wheel has a later one."""
    if not (spec := importlib.util.find_spec("playwright")):
        pytest.skip("needs the extra browser")
    script = packages / "node_modules/@modelcontextprotocol/conformance/dist/index.js"
    return [
        Path(spec.origin).with_name("driver") / "node",
        "--import",
        packages / "loopback.mjs",
        script,
    ]


@pytest.fixture(scope="module")
def scenarios(suite):
    halves = run(*suite, "list").split("Client scenarios")
    return [{*filter(applies, re.findall(r"- (\S+) \[", half))} for half in halves]


@contextmanager
def serving(command, env, stream):
    with subprocess.Popen(command, env=env, text=True, **{stream: subprocess.PIPE}) as process:
        try:
            yield getattr(process, stream).readline().split()[-1]
        finally:
            process.terminate()


def outcomes(folder):
    return {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", file.parent.name): json.loads(file.read_text())
        for file in folder.glob("**/checks.json")
    }


def passed(checks):
    return {check["status"] for check in checks} - {"INFO"} == {"SUCCESS"}


def test_the_server_conforms(server, mint, configure, packages, suite, scenarios, tmp_path):
    script = str(MOCKS / "mcp_conformance.py")
    name = configure(command=PYTHON, args=[script], toolchains=[str(MOCKS)])
    handle = mint(mcp=[name])
    handle.mcp.list(server=name)
    env = {**os.environ, "OXIOS_HOME": str(server.home)}
    with serving([*OXIOS, "mcp", "--http", "0"], env, "stderr") as bridge:
        front = [suite[0], packages / "front.mjs", bridge, f"{name}__"]
        with serving(front, {"OXIOS_TOKEN": handle.token.reveal()}, "stdout") as url:
            command = [*suite, "server", "--url", url, "--suite", "all", "-o", tmp_path / "out"]
            subprocess.run(command, capture_output=True, cwd=tmp_path, timeout=300)
    found = outcomes(tmp_path / "out")
    assert len(scenarios[0]) == 13
    assert {each: found[each] for each in scenarios[0] if not passed(found[each])} == {}


@pytest.mark.parametrize("scenario", AS_CLIENT)
def test_the_gateway_conforms(server, mint, configure, suite, scenarios, scenario, tmp_path):
    assert scenarios[1] == {*AS_CLIENT}
    name = configure()
    env = {**os.environ, "OXIOS_HOME": str(server.home), "OXIOS_ADDRESS": server.address}
    env["OXIOS_TOKEN"] = mint(mcp=[name]).token.reveal()
    client = f"{sys.executable} {Path(__file__).with_name('conformance_client.py')} {name}"
    flags = ["--scenario", scenario, "--timeout", "120000", "-o", tmp_path / "out"]
    run(*suite, "client", "--command", client, *flags, env=env, cwd=tmp_path)
    (checks,) = outcomes(tmp_path / "out").values()
    assert passed(checks), checks
