"""llama.cpp and Ollama with a real model, on one thread. Run by `make test-models`."""

import contextlib
import json
import os
import re
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest

import oxios
from clients.supplies import from_conda_forge, run
from harness import eventually

pytestmark = [pytest.mark.opt_in, pytest.mark.timeout(900)]
MODEL, REVISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
PACKAGES = {"llama.cpp": "llama.cpp=9222=cpu*", "ollama": "ollama=0.24.0=cpu*"}
OLLAMA_CONTEXT = 512


def free_address():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{held.getsockname()[1]}"


@contextlib.contextmanager
def serving(command, ready, log, env=None):
    def answers():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(OSError), urllib.request.urlopen(ready, timeout=5):
            return True

    with (
        log.open("w") as out,
        subprocess.Popen(command, env=env, stdout=out, stderr=out) as process,
    ):
        try:
            eventually(answers, 120)
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def folder(pytestconfig):
    """Kept between runs, with both servers in it."""
    if "opt_in" not in pytestconfig.option.markexpr:
        pytest.skip("takes minutes; run make test-models")
    folder = pytestconfig.cache.mkdir("real-servers")
    for name, package in PACKAGES.items():
        if not (folder / name / "conda-meta/history").exists():
            from_conda_forge(package, folder / name)
    return folder


@pytest.fixture(scope="module")
def ollama(folder):
    """Serves the model as `smol`, and leaves it in model.gguf."""
    address, program = free_address(), folder / "ollama/bin/ollama"
    env = {"HOME": str(folder), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    env |= {"PATH": os.environ["PATH"], "OLLAMA_CONTEXT_LENGTH": str(OLLAMA_CONTEXT)}

    def create(name, source):
        (folder / "Modelfile").write_text(f"FROM {source}\nPARAMETER num_thread 1\n")
        run(program, "create", name, "-f", folder / "Modelfile", env=env)

    with serving([program, "serve"], f"http://{address}", folder / "ollama.log", env):
        if not (weights := folder / "model.gguf").exists():
            from huggingface_hub import snapshot_download

            files = ["*.json", "*.txt", "model.safetensors"]
            source = folder / "source"
            snapshot_download(MODEL, revision=REVISION, allow_patterns=files, local_dir=source)
            # Ollama turns the publisher's weights into GGUF, which spares installing PyTorch.
            create("whole", source)
            shown = run(program, "show", "whole", "--modelfile", env=env)
            whole = re.search("^FROM (.*)", shown, re.MULTILINE)[1]
            # It does not know this model's way of splitting words.
            split = ("--override-kv", "tokenizer.ggml.pre=str:smollm")
            quantize = folder / "llama.cpp/bin/llama-quantize"
            run(quantize, *split, whole, folder / "part.gguf", "Q8_0", "1")
            (folder / "part.gguf").rename(weights)
        create("smol", weights)
        yield f"http://{address}"


@pytest.fixture(scope="module")
def llama(folder, ollama):
    host, port = (address := free_address()).split(":")
    command = [folder / "llama.cpp/bin/llama-server", "--model", folder / "model.gguf"]
    command += ["--host", host, "--port", port, "--threads", "1", "--parallel", "1"]
    command += ["--ctx-size", "4096", "--temp", "0", "--offline"]
    command += ["--chat-template-file", Path(__file__).with_name("tools.jinja")]
    with serving(command, f"http://{address}/health", folder / "llama.log"):
        yield f"http://{address}"


def name(configure, provider, url, protocol="openai"):
    url += "" if protocol == "anthropic" else "/v1"
    configure(f"""providers.{provider} = {{base_url = "{url}", protocol = "{protocol}"}}
        models."{provider}/smol" = {{max_output_tokens = 60, tool_choice = "required"}}""")
    return f"{provider}/smol"


def ask(kernel, model, *texts):
    roles = ("CHAT_ROLE_USER", "CHAT_ROLE_ASSISTANT")
    messages = [{"role": roles[at % 2], "text": text} for at, text in enumerate(texts)]
    return list(kernel.model.generate(model=model, messages=messages, max_output_tokens=3))[
        -1
    ].reply


@pytest.mark.parametrize("protocol", ["openai", "responses", "anthropic"])
def test_a_real_call_runs_in_a_sandbox_and_the_model_reads_its_result(
    llama, protocol, configure, mint, server, workspace
):
    (workspace / "colour.txt").write_text("turquoise\n")
    model = name(configure, "llamacpp", llama, protocol)
    kernel = mint("worker", models=model, tools="exec.run", max_model_tokens=100_000)
    flags = ("--max-steps", "3", "--json")
    done = server.cli("agent", "Run: cat colour.txt", *flags, token=kernel.token, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    # The word is nowhere but in the file.
    assert "turquoise" in json.loads(done.stdout)["output"]
    assert "exec.run" in [record.get("tool") for record in server.audit(kernel)]
    assert 0 < kernel.tokens.inspect().links[0].spent.model_tokens < 10_000


@pytest.mark.parametrize("protocol", ["openai", "responses", "anthropic"])
def test_a_prompt_too_long_for_llama_cpp_is_named(llama, protocol, configure, mint):
    model = name(configure, "llamacpp", llama, protocol)
    with pytest.raises(oxios.ContextFull):
        ask(mint(models=model), model, "word " * 5000)


def test_ollamas_cuts_are_named(ollama, configure, mint):
    kernel = mint(models=(model := name(configure, "ollama", ollama)))
    # The second time, Ollama has the prompt in its cache.
    for _ in range(2):
        assert ask(kernel, model, "word " * 400).context_tokens == OLLAMA_CONTEXT
    for texts in (["word " * 600], ["a, " * 400], ["word " * 300, "word " * 190, "Go on."]):
        with pytest.raises(oxios.ContextFull, match="OLLAMA_CONTEXT_LENGTH"):
            ask(kernel, model, *texts)
