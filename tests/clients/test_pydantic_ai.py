import asyncio
import os
import runpy
import sys

import pytest

import oxios
from clients.supplies import ROOT, run

EXAMPLE = ROOT / "examples/with_pydantic_ai.py"


def ask(handle, *names):
    """Runs pydantic-ai's test model, which calls each tool named, with "a" for every string.

    Returns the tools that it was offered, and what it read of each call.
    """
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    model = TestModel(call_tools=list(names))

    async def go():
        async with oxios.connect_async(handle.address, handle.token) as kernel:
            tools = await runpy.run_path(EXAMPLE)["tools_of"](kernel)
            return await Agent(model, tools=tools).run("Look around.")

    parts = [part for message in asyncio.run(go()).all_messages() for part in message.parts]
    read = {part.tool_name: part.content for part in parts if part.part_kind == "tool-return"}
    return {tool.name for tool in model.last_model_request_parameters.function_tools}, read


def test_the_model_is_offered_the_tools_of_the_token_and_no_others(kernel, workspace):
    (workspace / "a").write_text("plain words")
    offered, read = ask(kernel.narrow(tools=["files.read", "files.ls"]), "files_read")
    assert offered == {"files_read", "files_ls"}
    assert "plain words" in read["files_read"]
    assert {"exec_run", "files_write"} < ask(kernel)[0]


def test_a_refusal_reaches_the_model_as_text(kernel, workspace):
    (workspace / "a").write_text("plain words")
    (workspace / "src").mkdir()
    _, read = ask(kernel.narrow(read=["src"]), "files_read")
    assert read["files_read"].startswith("permission denied: ")
    assert f"--read {workspace}/a" in read["files_read"]
    assert "plain words" not in read["files_read"]


def test_a_spent_budget_ends_the_run(kernel):
    with pytest.raises(oxios.BudgetExceeded):
        ask(kernel.narrow(max_calls=1), "files_read", "files_ls")


def test_the_example_runs_as_a_script(home, workspace):
    (workspace / "a").write_text("plain words")
    env = {**os.environ, "OXIOS_HOME": str(home)}
    assert "plain words" in run(sys.executable, EXAMPLE, "test", "Look.", cwd=workspace, env=env)
