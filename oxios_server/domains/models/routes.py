"""From a model's name to its provider. The models file is read at each call."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from typing import Self

from oxios.errors import InvalidRequest, NotFound
from oxios.v1 import model_pb2 as pb
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets
from oxios_server.domains import checks
from oxios_server.domains.models import config, history, inline, reasoning
from oxios_server.domains.models.presets import OPENAI_REASONER, PRESETS, Endpoint, preset_at
from oxios_server.domains.models.provider import Provider
from oxios_server.domains.models.remote import Remote

# Reasoning counts as output, and can take more than all that a plainer model may write.
_OUTPUT_TOKENS, _REASONER_OUTPUT_TOKENS = 8192, 32_000
_REASONER = re.compile(r"claude-(?!3)|gemini-(?!1|2\.0)|deepseek-(reasoner|flash|v[4-9])")


@dataclass(frozen=True)
class Route:
    # PROVIDER/NAME.
    driver: str
    provider: Provider
    # Zero if not known.
    context_tokens: int
    max_output_tokens: int
    # Under a budget a reply needs a limit, even if nobody asked for one.
    usual_output_tokens: int = _OUTPUT_TOKENS
    # Whether it refuses its own reasoning once what came before has changed.
    binds_reasoning: bool = False

    def prepare(self, asked: pb.GenerateRequest) -> pb.GenerateRequest:
        request = history.for_driver(asked, self.driver)
        reasoning.drop_stale(request, bound=self.binds_reasoning)
        limits = filter(None, (request.max_output_tokens, self.max_output_tokens))
        request.max_output_tokens = min(limits, default=0)
        return request


@dataclass(frozen=True)
class Drivers:
    """Where a kernel's models come from."""

    home: Home
    secrets: Secrets
    served: list[inline.Served] = field(default_factory=list)

    @classmethod
    def open(cls, core: Core) -> Self:
        return cls(core.home, core.secrets)


def find(drivers: Drivers, caller: Caller, name: str) -> Route:
    file = config.load(drivers.home)
    entry = file.models.get(name, config.ModelEntry())
    driver = entry.use or name
    with checks.invalid():
        provider, model = file.split(driver)
    sizes = entry.context_tokens, entry.max_output_tokens
    if provider == config.INLINE:
        return Route(driver, inline.find(drivers.served, caller, driver), *sizes)
    endpoint = endpoint_of(file, provider, model)
    effort = endpoint.nearest_effort(entry.reasoning_effort) if entry.reasoning_effort else ""
    remote = Remote(provider, endpoint, _key(drivers.secrets, endpoint), effort, entry.tool_choice)
    reasons = _REASONER.search(model) or OPENAI_REASONER.match(model.rpartition("/")[2])
    # Other makers' models speak Anthropic's protocol too, and DeepSeek's want all reasoning back.
    claude = "claude" in model or (endpoint.protocol == "anthropic" and "deepseek" not in model)
    usual = _REASONER_OUTPUT_TOKENS if reasons else _OUTPUT_TOKENS
    return Route(driver, remote.generate, *sizes, usual, binds_reasoning=claude)


def endpoint_of(file: config.ModelsFile, name: str, model: str) -> Endpoint:
    if entry := file.providers.get(name):
        # An entry keeps a preset's dialect. Its key is for the preset's address alone.
        dialect = name if name in PRESETS else preset_at(entry.base_url)
        like = replace(
            PRESETS.get(dialect, Endpoint("")),
            protocol="anthropic" if name == "anthropic" else "openai",
            key_optional=False,
            url_variable="",
            dialect=dialect,
            fixed_protocol=entry.protocol is not None,
        )
        return replace(like, **entry.model_dump(exclude_none=True))
    preset = replace(PRESETS[name], dialect=name)
    url = os.environ.get(preset.url_variable, "").rstrip("/")
    if url in ("", preset.base_url):
        return preset
    with checks.invalid(preset.url_variable):
        config.checked_url(url)
    moved = replace(preset, base_url=url, key_optional=True)
    dialect = preset_at(url)
    # At an unknown address, one of OpenAI's own models means a gateway to OpenAI.
    if name != "openai" or dialect == "openai" or (not dialect and OPENAI_REASONER.match(model)):
        return moved
    other = PRESETS.get(dialect, Endpoint(""))
    return replace(
        moved,
        protocol="openai",
        dialect=dialect,
        limit_field=other.limit_field,
        stream_options=other.stream_options,
        efforts=other.efforts,
    )


def _key(secrets: Secrets, endpoint: Endpoint) -> str:
    try:
        key = secrets.value(endpoint.key).strip() if endpoint.key else ""
    except NotFound:
        if endpoint.key_optional:
            return ""
        raise
    if not (key.isascii() and key.isprintable()):
        raise InvalidRequest(f"the secret {endpoint.key} is not one line of ASCII")
    return key
