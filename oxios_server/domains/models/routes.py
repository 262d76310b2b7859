"""From a model's name to its provider. The models file is read at each call."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import Self

from oxios.errors import InvalidRequest, NotFound
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets
from oxios_server.domains import checks
from oxios_server.domains.models import config, inline
from oxios_server.domains.models.presets import PRESETS, Endpoint
from oxios_server.domains.models.provider import Provider
from oxios_server.domains.models.remote import Remote


@dataclass(frozen=True)
class Route:
    # PROVIDER/NAME.
    driver: str
    provider: Provider
    # Zero if not known.
    context_tokens: int
    max_output_tokens: int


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
        provider, _ = file.split(driver)
    if provider == config.INLINE:
        generate = inline.find(drivers.served, caller, driver)
    else:
        endpoint = _endpoint(file, provider)
        generate = Remote(provider, endpoint, _key(drivers.secrets, endpoint)).generate
    return Route(driver, generate, entry.context_tokens, entry.max_output_tokens)


def _endpoint(file: config.ModelsFile, name: str) -> Endpoint:
    if entry := file.providers.get(name):
        # An entry keeps a preset's dialect. Its key is for the preset's address alone.
        dialect = replace(PRESETS.get(name, Endpoint("")), key_optional=False, url_variable="")
        return replace(dialect, **entry.model_dump(exclude_none=True))
    preset = PRESETS[name]
    url = os.environ.get(preset.url_variable, "").rstrip("/")
    if url in ("", preset.base_url):
        return preset
    with checks.invalid(preset.url_variable):
        config.checked_url(url)
    # Most likely another maker's server, and all of those know the older name of the limit.
    return replace(preset, base_url=url, key_optional=True, limit_field="max_tokens")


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
