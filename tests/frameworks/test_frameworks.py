"""Runs each `with_*.py` here in a process of its own, since a framework takes seconds to import."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from oxios_sandbox.ids import id_range

QUIET = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
}
EXTRAS = {
    "inspect_ai": "inspect",
    "deepagents": "deepagents",
    "pydantic_ai": "pydantic-ai",
    "openai_agents": "openai-agents",
}


@pytest.fixture
def passed(tmp_path):
    """The ids of a file's tests. None may fail, or be skipped."""

    def run(name, *options):
        file, own = Path(__file__).with_name(f"with_{name}.py"), tmp_path / "temporary"
        argv = [sys.executable, "-m", "pytest", file, "-rA", "-pno:cacheprovider", *options]
        env = {**os.environ, **QUIET, "XDG_DATA_HOME": str(tmp_path), "PYTEST_ADDOPTS": ""}
        env["XDG_CACHE_HOME"] = str(tmp_path)
        argv += [f"--basetemp={own}", "--show-capture=no", "--tb=short", "-q"]
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        report = re.sub(r"(?m)^PASSED .*\n", "", done.stdout + done.stderr)
        assert done.returncode == 0 and not re.search("(?m)^(SKIPPED|XFAIL)", report), report
        return re.findall(r"(?m)^PASSED (.*)", done.stdout)

    return run


def count(ids, part):
    return sum(part in each for each in ids)


def test_inspect(passed, debian_tar, debian_kernel, monkeypatch):
    monkeypatch.setenv("LENT_DEBIAN_KERNEL", debian_kernel)
    ids = passed("inspect_ai")
    assert count(ids, "[host-") >= 47 and count(ids, "[debian-") >= (50 if id_range() else 47)


def test_deepagents(passed):
    assert count(passed("deepagents", "-pasyncio", "--asyncio-mode=auto"), "::TestSuite::") >= 85


def test_pydantic_ai(passed):
    assert count(passed("pydantic_ai"), "::TestSuite::") >= 48


def test_openai_agents(passed):
    assert passed("openai_agents")


def test_a_missing_framework_names_its_extra():
    code = """
import importlib, sys
import oxios.integrations
sys.modules.update(dict.fromkeys(["agents", "deepagents", "inspect_ai", "pydantic_ai", "pydantic"]))
for name in sys.argv[1:]:
    try:
        importlib.import_module(f"oxios.integrations.{name}")
    except ModuleNotFoundError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", code, *EXTRAS], text=True)
    assert re.findall(r'pip install "\.\[(.*)\]"', said) == [*EXTRAS.values()]
