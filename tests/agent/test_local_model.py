"""Against a real OpenAI-compatible server, such as: llama-server -m MODEL.gguf"""

import os

import pytest

from oxios.agent import AgentRuntime, Seed, Stop

URL = os.environ.get("LOCAL_MODEL_URL")
MODEL = f"local/{os.environ.get('LOCAL_MODEL_NAME', 'default')}"
pytestmark = [
    pytest.mark.opt_in,
    pytest.mark.skipif(not URL, reason="set LOCAL_MODEL_URL to a model server's base URL"),
]


def test_a_real_model_streams_is_charged_and_is_not_believed(mint, configure, workspace):
    configure(f'providers.local.base_url = "{URL}"\nmodels."{MODEL}".max_output_tokens = 200')
    (workspace / "colour.txt").write_text("turquoise\n")
    kernel, events = mint(models=MODEL, max_model_tokens=100_000), []
    seed = Seed(
        "Read colour.txt, then write the colour to answer.txt.",
        cspace_hint={"extends": "worker", "tools": ["files.read", "files.write", "exec.run"]},
        checks=["grep -q turquoise answer.txt"],
    )
    result = AgentRuntime(kernel, MODEL, max_steps=5).run(seed, events.append)
    print(result.stop, result.steps, result.usage, *result.messages, sep="\n")

    assert result.error is None and result.steps
    assert any(event.kind in ("text", "call") for event in events)
    used = result.usage.input_tokens + result.usage.output_tokens
    assert kernel.tokens.inspect().links[0].spent.model_tokens == used > 0
    # Whether the model is up to the task is its own affair. The verdict must be true either way.
    answer = workspace / "answer.txt"
    assert result.stop is not Stop.FINISHED or "turquoise" in answer.read_text()
