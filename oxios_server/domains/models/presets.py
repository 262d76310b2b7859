"""The providers that need no configuration."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    # The name of the secret that holds its key.
    key: str = ""
    protocol: str = "openai"
    key_optional: bool = False
    # A variable of the kernel's that replaces `base_url`.
    url_variable: str = ""
    # Where OpenAI's dialects differ: the name of the reply's limit, and if usage is asked for.
    limit_field: str = "max_tokens"
    stream_options: bool = True


PRESETS = {
    "openai": Endpoint(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        url_variable="OPENAI_BASE_URL",
        limit_field="max_completion_tokens",
    ),
    "anthropic": Endpoint(
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        protocol="anthropic",
        url_variable="ANTHROPIC_BASE_URL",
    ),
    "ollama": Endpoint("http://localhost:11434/v1"),
    "llamacpp": Endpoint("http://localhost:8080/v1", "LLAMA_API_KEY", key_optional=True),
    "vllm": Endpoint("http://localhost:8000/v1", "VLLM_API_KEY", key_optional=True),
    "lmstudio": Endpoint("http://localhost:1234/v1"),
    "cerebras": Endpoint("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "deepinfra": Endpoint("https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY"),
    "deepseek": Endpoint("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    "gemini": Endpoint("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "groq": Endpoint("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "mistral": Endpoint("https://api.mistral.ai/v1", "MISTRAL_API_KEY", stream_options=False),
    "nvidia": Endpoint("https://integrate.api.nvidia.com/v1", "NVIDIA_API_KEY"),
    "openrouter": Endpoint("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "together": Endpoint("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "xai": Endpoint("https://api.x.ai/v1", "XAI_API_KEY"),
}
