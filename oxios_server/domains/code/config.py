"""The owner's settings for the interpreter, format version 1."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from oxios_server.core.home import Home
from oxios_server.settings import schema
from oxios_server.settings.files import Group

_USUAL = ["matplotlib", "numpy", "pandas", "pillow", "scikit-learn", "scipy", "seaborn", "sympy"]
_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$")]


class Settings(schema.Table):
    packages: Annotated[list[_Name], Field(max_length=256)] = _USUAL


def check(home: Home) -> Settings:
    document = Group("code.json").read(home)
    return schema.load(Settings, document) if document else Settings()
