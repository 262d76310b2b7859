"""The operator's settings for search and the browser, format version 1."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from oxios_server.core.home import Home
from oxios_server.settings import schema
from oxios_server.settings.files import Group
from oxios_server.settings.reread import LastGood


class Search(schema.Table):
    engine: Literal["searxng", "brave"]
    url: str = ""
    # The name of a secret, never its value. Capitals only, so that a pasted key is caught.
    secret: Annotated[str, Field(pattern="^([A-Z_][A-Z0-9_]*)?$")] = ""
    timeout_seconds: schema.Seconds = 20

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.engine == "brave" and not self.secret:
            raise ValueError('brave needs "secret", the name of the secret that holds its key')
        if self.engine == "brave" and not self.url:
            return self
        try:
            parts = schema.http_url(self.url, with_secret=bool(self.secret))
        except ValueError as error:
            raise ValueError(f"url: {error}") from None
        if parts.query or parts.fragment:
            raise ValueError("url: it cannot hold a query or a fragment")
        return self


class Browser(schema.Table):
    chromium: Annotated[str, Field(pattern=r"^(/[^\x00]*)?$")] = ""
    idle_seconds: schema.Seconds = 300


class Settings(schema.Table):
    search: Search | None = None
    browser: Browser = Browser()


_last_good = LastGood[Settings]()


def check(home: Home) -> Settings:
    document = Group("web.json").read(home)
    return schema.load(Settings, document) if document else Settings()


def load(home: Home) -> Settings:
    """Read at each use."""
    return _last_good.read(home.path, lambda: check(home))
