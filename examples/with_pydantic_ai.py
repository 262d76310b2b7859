"""Gives a pydantic-ai agent the tools of an oxios token, and no others.

    python examples/with_pydantic_ai.py MODEL GOAL

MODEL is as pydantic-ai names it. Its `test` model needs no key, and calls each tool with nonsense.
To give an agent's own tools a sandbox instead, see OxiosWorkspace in docs/frameworks.md.
"""

import asyncio
import sys

from pydantic_ai import Agent, Tool, ToolFailed

import oxios
import oxios.agent


async def tools_of(kernel: oxios.AsyncKernel) -> list[Tool]:
    box = oxios.agent.AsyncToolbox(kernel)

    def wrap(tool: oxios.agent.Tool) -> Tool:
        async def call(**arguments: object) -> str:
            result = await box.call(tool.name, arguments)
            if isinstance(result.error, oxios.InvalidToken | oxios.BudgetExceeded):
                # No later call could work, so the run ends.
                raise result.error
            if result.is_error:
                # The model reads why, and goes on.
                raise ToolFailed(result.text)
            return result.text

        return Tool.from_schema(
            call, tool.name, tool.description, tool.schema, sequential=not tool.read_only
        )

    return [wrap(tool) for tool in await box.tools()]


async def main(model: str, goal: str) -> None:
    async with oxios.local_async("readonly", max_calls=100) as kernel:
        agent = Agent(model, tools=await tools_of(kernel))
        print((await agent.run(goal)).output)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
