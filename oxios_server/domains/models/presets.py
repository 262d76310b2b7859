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
    # The openai package's types.responses, and developers.openai.com/api/docs/guides/reasoning.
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
    # docs.ollama.com/api/openai-compatibility, and server/prompt.go in its source.
    "ollama": Endpoint("http://localhost:11434/v1", efforts=_FOUR),
    # tools/server/README.md in llama.cpp's source.
    "llamacpp": Endpoint("http://localhost:8080/v1", "LLAMA_API_KEY", key_optional=True),
    # docs.vllm.ai, "OpenAI-Compatible Server".
    "vllm": Endpoint("http://localhost:8000/v1", "VLLM_API_KEY", key_optional=True),
    # lmstudio.ai/docs/developer/openai-compat.
    "lmstudio": Endpoint("http://localhost:1234/v1"),
    # The cerebras_cloud_sdk package's types.chat.
    "cerebras": Endpoint("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", efforts=(*_FOUR, "max")),
    # docs.deepinfra.com/chat/reasoning.
    "deepinfra": Endpoint("https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY"),
    # api-docs.deepseek.com/guides/thinking_mode.
    "deepseek": Endpoint("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    # ai.google.dev/gemini-api/docs/openai and /thought-signatures.
    "gemini": Endpoint(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        efforts=("none", "minimal", "low", "medium", "high"),
    ),
    # The groq package's types.chat, and console.groq.com/docs/errors. Usage comes in x_groq.
    "groq": Endpoint(
        "https://api.groq.com/openai/v1", "GROQ_API_KEY", stream_options=False, efforts=_FOUR
    ),
    # The mistralai package's ChatCompletionStreamRequest, and mistral-common's validator.
    "mistral": Endpoint("https://api.mistral.ai/v1", "MISTRAL_API_KEY", stream_options=False),
    # docs.api.nvidia.com/nim/reference/llm-apis.
    "nvidia": Endpoint("https://integrate.api.nvidia.com/v1", "NVIDIA_API_KEY"),
    # The openrouter package's ChatRequest, and openrouter.ai/docs/api/reference/
    # errors-and-debugging.
    "openrouter": Endpoint("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    # The together package's types.chat.
    "together": Endpoint("https://api.together.xyz/v1", "TOGETHER_API_KEY", efforts=_FOUR),
    # docs.x.ai/developers/model-capabilities/text/reasoning.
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
