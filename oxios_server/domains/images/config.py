"""The owner's settings for images, format version 1."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from oxios_server.core.home import Home
from oxios_server.domains.images import names
from oxios_server.settings import schema
from oxios_server.settings.files import Group


class Settings(schema.Table):
    registry: Annotated[str, Field(pattern=f"^({names.HOST}(/{names.REPOSITORY})?)?$")] = ""


def check(home: Home) -> Settings:
    document = Group("images.json").read(home)
    return schema.load(Settings, document) if document else Settings()
