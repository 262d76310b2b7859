"""The models file, format version 1."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from oxios._shared.scopes import one_of
from oxios.errors import InvalidRequest, Unavailable
from oxios_policies.policy import read_toml
from oxios_server.core import validation
from oxios_server.domains.models.presets import PRESETS

INLINE = "inline"
_Count = Annotated[int, Field(gt=0, lt=2**31)]


def checked_url(url: str) -> str:
    """The complaint does not repeat the text, which may hold a password."""
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not url.isprintable():
        raise ValueError("it must be an http:// or https:// address")
    return url


def _secret_name(name: str) -> str:
    if not re.fullmatch("[A-Z_][A-Z0-9_]{0,63}", name):
        raise ValueError("it must be a secret's name in capitals, such as LAB_KEY, not its value")
    return name


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class ProviderEntry(_Table):
    base_url: Annotated[str, AfterValidator(checked_url)]
    key: Annotated[str, AfterValidator(_secret_name)] = ""
    protocol: Literal["openai", "anthropic"] | None = None
    limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    stream_options: bool | None = None


class ModelEntry(_Table):
    use: str = ""
    context_tokens: _Count = 0
    max_output_tokens: _Count = 0


class ModelsFile(_Table):
    version: Literal[1]
    providers: dict[str, ProviderEntry] = {}
    models: dict[str, ModelEntry] = {}

    def split(self, name: str) -> tuple[str, str]:
        """The provider, and its own name for the model. Raises ValueError."""
        provider, _, model = name.partition("/")
        if not model:
            raise ValueError(f"{name!r} is neither PROVIDER/NAME nor a name in the models file")
        return one_of(provider, [*PRESETS, *self.providers, INLINE], "provider"), model


def load(path: Path) -> ModelsFile:
    """A bad file is Unavailable: it is not the caller's fault, and may be in mid-edit."""
    if not os.path.lexists(path):
        return ModelsFile(version=1)
    try:
        file = ModelsFile.model_validate(read_toml(path))
        for name in file.providers:
            if name == INLINE or "/" in name:
                raise ValueError(f"a provider cannot be named {name!r}")
        for name, model in file.models.items():
            file.split(model.use or name)
    except InvalidRequest as error:
        raise Unavailable(error.message) from None
    except ValidationError as error:
        problem = error.errors()[0]
        cause = validation.cause(problem)
        raise Unavailable(f"{path}: {'.'.join(map(str, problem['loc']))}: {cause}") from None
    except ValueError as error:
        raise Unavailable(f"{path}: {error}") from None
    return file
