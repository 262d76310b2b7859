"""The operator's settings for search and the browser: `web.json` in the home, format version 1."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from oxios.errors import InvalidRequest
from oxios_sandbox.egress.addresses import is_loopback
from oxios_server.core import validation
from oxios_server.core.reread import LastGood

VERSION = 1
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Search(_Strict):
    engine: Literal["searxng", "brave"]
    url: str = ""
    # The name of a secret, never its value. Capitals only, so that a pasted key is caught.
    secret: Annotated[str, Field(pattern="^([A-Z_][A-Z0-9_]*)?$")] = ""
    timeout_seconds: Seconds = 20

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.engine == "brave" and not self.secret:
            raise ValueError('brave needs "secret", the name of the secret that holds its key')
        if self.engine == "brave" and not self.url:
            return self
        try:
            parts = urlsplit(self.url)
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        if not sound or not self.url.isprintable():
            raise ValueError("url must start with https:// or http://, and name a host")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("url cannot hold a credential, a query or a fragment")
        if self.secret and parts.scheme == "http" and not is_loopback(parts.hostname or ""):
            raise ValueError("a secret may go only over https, or to this machine")
        return self


class Browser(_Strict):
    chromium: Annotated[str, Field(pattern=r"^(/[^\x00]*)?$")] = ""
    idle_seconds: Seconds = 300


class Settings(_Strict):
    search: Search | None = None
    browser: Browser = Browser()


_last_good = LastGood[Settings]()


def load(path: Path) -> Settings:
    """Read at each use."""
    return _last_good.read(path, lambda: _read(path))


def _read(path: Path) -> Settings:
    """No error repeats a value, since it may be a misplaced credential."""
    try:
        data = json.loads(path.read_bytes())
    except FileNotFoundError:
        return Settings()
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{path} is not valid JSON: {error}") from None
    if not isinstance(data, dict) or data.pop("version", None) != VERSION:
        raise InvalidRequest(f'{path}: this oxios reads only "version": {VERSION}')
    try:
        return Settings.model_validate(data)
    except ValidationError as error:
        raise InvalidRequest(f"{path}: {validation.located(error.errors()[0])}") from None
