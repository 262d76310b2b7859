"""The providers that need no configuration, and the document that each rests on."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal, get_args
from urllib.parse import urlsplit

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_EFFORTS: tuple[str, ...] = get_args(Effort)
_FOUR = ("none", "low", "medium", "high")
# OpenAI's own reasoning models, which gpt-oss is not.
OPENAI_REASONER = re.compile(r"(ft:)?(gpt-([5-9]|[1-9][0-9](?!-turbo))|o[1-9]|codex)")


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    # The name of the secret that holds its key.
    key: str = ""
    # openai (chat completions), responses or anthropic.
    protocol: str = "openai"
    key_optional: bool = False
    # A variable of the kernel's that replaces `base_url`.
    url_variable: str = ""
    # Where OpenAI's dialects differ: the name of the reply's limit, and if usage is asked for.
    limit_field: str = "max_tokens"
    stream_options: bool = True
    # The preset whose rules for reasoning and turns apply, if any.
    dialect: str = ""
    # The values of reasoning effort that it takes.
    efforts: tuple[str, ...] = _EFFORTS
    # The models file names the protocol, so no other is tried.
    fixed_protocol: bool = False

    def nearest_effort(self, wanted: str) -> str:
        """The next that it takes upwards, or else its highest."""
        higher = (each for each in _EFFORTS[_EFFORTS.index(wanted) :] if each in self.efforts)
        return next(higher, self.efforts[-1])


PRESETS = {
    # The openai package's types.responses.
    "openai": Endpoint(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        protocol="responses",
        url_variable="OPENAI_BASE_URL",
        limit_field="max_completion_tokens",
    ),
    # The anthropic package's types, and platform.claude.com/docs/en/build-with-claude/
    # preserved-thinking.
    "anthropic": Endpoint(
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        protocol="anthropic",
        url_variable="ANTHROPIC_BASE_URL",
        efforts=(*_FOUR, "xhigh", "max"),
    ),
    # server/prompt.go in its source, and the server itself: see tests/agent/test_real_servers.py.
    "ollama": Endpoint("http://localhost:11434/v1", efforts=_FOUR),
    # The server itself, in the same tests.
    "llamacpp": Endpoint("http://localhost:8080/v1", "LLAMA_API_KEY", key_optional=True),
    # docs.vllm.ai, "Reasoning Outputs".
    "vllm": Endpoint("http://localhost:8000/v1", "VLLM_API_KEY", key_optional=True),
    # lmstudio.ai/docs/api/openai-api.
    "lmstudio": Endpoint("http://localhost:1234/v1"),
    # The cerebras_cloud_sdk package's types.chat.
    "cerebras": Endpoint("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", efforts=(*_FOUR, "max")),
    # Other clients' documents only. Nothing is assumed beyond OpenAI's chat completions.
    "deepinfra": Endpoint("https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY"),
    # api-docs.deepseek.com/guides/thinking_mode.
    "deepseek": Endpoint("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    # ai.google.dev/gemini-api/docs/openai, and Google's guide "Thought signatures".
    "gemini": Endpoint(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        efforts=("none", "minimal", "low", "medium", "high"),
    ),
    # The groq package's types.chat, and console.groq.com/docs/errors. Usage comes in x_groq.
    "groq": Endpoint(
        "https://api.groq.com/openai/v1", "GROQ_API_KEY", stream_options=False, efforts=_FOUR
    ),
    # The mistralai package's ChatCompletionStreamRequest. The rule of turns is from its errors.
    "mistral": Endpoint("https://api.mistral.ai/v1", "MISTRAL_API_KEY", stream_options=False),
    # docs.nvidia.com/nim/large-language-models/latest/api-reference.html.
    "nvidia": Endpoint("https://integrate.api.nvidia.com/v1", "NVIDIA_API_KEY"),
    # The openrouter package's ChatRequest, and openrouter.ai/docs/api/reference/
    # errors-and-debugging.
    "openrouter": Endpoint("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    # The together package's types.chat.
    "together": Endpoint("https://api.together.xyz/v1", "TOGETHER_API_KEY", efforts=_FOUR),
    # Other clients' documents only, such as the release notes of @ai-sdk/xai.
    "xai": Endpoint("https://api.x.ai/v1", "XAI_API_KEY", efforts=(*_FOUR, "xhigh")),
}


def preset_at(url: str) -> str:
    """The provider that this address belongs to, or nothing."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    # Its regions, and Azure's copy.
    if host.endswith((".api.openai.com", ".openai.azure.com")):
        return "openai"
    # The other local servers' ports are everybody's.
    if parts.netloc.endswith(":11434"):
        return "ollama"
    hosted = (name for name, each in PRESETS.items() if each.base_url.startswith("https:"))
    return next((name for name in hosted if urlsplit(PRESETS[name].base_url).hostname == host), "")
