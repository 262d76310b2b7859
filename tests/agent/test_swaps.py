"""`oxios agent` against the strict mocks, through compaction and swaps of driver."""

import json

import pytest

from mocks.models import Fails, Says

PROVIDERS = {
    "openai/gpt-6-sol": '{{base_url = "{}/openai/v1", protocol = "responses"}}',
    "anthropic/claude-fable-5-2": '{{base_url = "{}"}}',
    "openrouter/anthropic/claude-fable-5.2": '{{base_url = "{}/openrouter/v1"}}',
    **{
        f"{name}/m": f'{{{{base_url = "{{}}/{name}/v1"}}}}'
        for name in ("deepseek", "gemini", "mistral", "groq", "ollama")
    },
}
READ = ("files_read", {"path": "notes.txt"})


# Each provider's helper takes seconds to load its SDK.
@pytest.mark.parametrize("count", [2, pytest.param(len(PROVIDERS), marks=pytest.mark.opt_in)])
def test_a_run_outlasts_compaction_and_swaps(
    count, server, mint, mock, configure, workspace, request
):
    if count > 2 and "opt_in" not in request.config.option.markexpr:
        pytest.skip("run make test-models")
    (workspace / "notes.txt").write_text("a fact\n" * 400)
    drivers = list(PROVIDERS)[:count]
    lines = [f"providers.{d.partition('/')[0]} = {PROVIDERS[d].format(mock.url)}" for d in drivers]

    def use(driver):
        entry = f'models.coder = {{use = "{driver}", reasoning_effort = "high"}}'
        configure("\n".join([*lines, entry]))

    def reads(thought, then=None):
        def answer(request):
            if then:
                use(then)
            return Says("Reading.", [READ, READ], thought=thought)

        return answer

    use(drivers[0])
    for following in [*drivers[1:], drivers[0]]:
        mock.script += [reads("old"), reads("old"), Fails(400, "prompt is too long")]
        mock.script += [Says("My notes.", thought="aside"), reads("idea-2")]
        # A reply that is cut off puts a user's turn straight after a tool's.
        mock.script += [Says(ending="cut"), reads("last", then=following)]
    mock.script.append(Says("Done.", thought="end"))
    token = mint("worker", models="coder").token
    done = server.cli("agent", "read", "--max-steps", "99", token=token, timeout=300)
    assert mock.rejected == []
    assert (done.returncode, done.stdout.split()[-1], mock.script) == (0, "Done.", []), done.stderr
    assert done.stderr.count("compacted") == count
    for at, driver in enumerate(drivers):
        last = mock.requests[7 * at + 6]
        assert last["model"] == driver.partition("/")[2]
        assert ("idea-2" in json.dumps(last)) == (driver != "gemini/m")
