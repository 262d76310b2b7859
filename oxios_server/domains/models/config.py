"""The models file, format version 1."""

from __future__ import annotations

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from oxios._shared.scopes import one_of
from oxios.errors import InvalidRequest, Unavailable
from oxios_server.core.home import Home
from oxios_server.domains.models.presets import PRESETS, Effort
from oxios_server.settings import schema
from oxios_server.settings.files import Group

INLINE = "inline"
_Count = Annotated[int, Field(gt=0, lt=2**31)]


def checked_url(url: str) -> str:
    schema.http_url(url, may_log_in=True)
    return url


def _secret_name(name: str) -> str:
    if not re.fullmatch("[A-Z_][A-Z0-9_]{0,63}", name):
        raise ValueError("it must be a secret's name in capitals, such as LAB_KEY, not its value")
    return name


class ProviderEntry(schema.Table):
    base_url: Annotated[str, AfterValidator(checked_url)]
    key: Annotated[str, AfterValidator(_secret_name)] = ""
    protocol: Literal["openai", "responses", "anthropic"] | None = None
    limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    stream_options: bool | None = None


class ModelEntry(schema.Table):
    use: str = ""
    context_tokens: _Count = 0
    max_output_tokens: _Count = 0
    reasoning_effort: Effort | None = None
    tool_choice: Literal["auto", "required"] = "auto"


class ModelsFile(schema.Table):
    providers: dict[str, ProviderEntry] = {}
    models: dict[str, ModelEntry] = {}

    def split(self, name: str) -> tuple[str, str]:
        """The provider, and its own name for the model. Raises ValueError."""
        provider, _, model = name.partition("/")
        if not model:
            raise ValueError(f"{name!r} is neither PROVIDER/NAME nor a name in the models file")
        return one_of(provider, [*PRESETS, *self.providers, INLINE], "provider"), model

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.providers:
            if name == INLINE or "/" in name:
                raise ValueError(f"a provider cannot be named {name!r}")
        for name, model in self.models.items():
            self.split(model.use or name)
        return self


def check(home: Home) -> ModelsFile:
    document = Group("models.toml").read(home)
    return schema.load(ModelsFile, document) if document else ModelsFile()


def load(home: Home) -> ModelsFile:
    """A bad file is Unavailable: it is not the caller's fault, and may be in mid-edit."""
    try:
        return check(home)
    except InvalidRequest as error:
        raise Unavailable(error.message, remedy=error.remedy) from None
