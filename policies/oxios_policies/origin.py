"""The terms that only a new token has, written into the origin of its first link."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from oxios._shared import units
from oxios._shared.net_rules import hosts_for_any_secret
from oxios._shared.scopes import KINDS
from oxios._shared.terms import as_list
from oxios.errors import InvalidRequest
from oxios.v1.grant_pb2 import Origin, Restriction

MAX_CHOICES = 32
MAX_DEFAULTS_CHARACTERS = 4000


def origin(terms: Mapping[str, Any]) -> Origin:
    """Raises InvalidRequest, naming the term."""
    found = Origin()
    for term, value in terms.items():
        try:
            if term == "keep_home":
                found.keep_home = value and home_name(value)
            elif term == "home_defaults":
                found.home_defaults.update(home_defaults(value))
            elif term == "any_secret":
                found.any_secret.extend(secret_choices(as_list(value)))
            elif term == "default_timeout":
                found.default_timeout_seconds = 0 if value == "none" else units.duration(value)
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"{term}: {error}") from None
    return found


def home_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,31}", name):
        raise ValueError(
            f"{name[:80]!r} is not a home's name: use up to 32 of a-z, 0-9, '.', '_' and '-',"
            " starting with a letter or digit"
        )
    return name


def home_defaults(files: Mapping[str, str]) -> dict[str, str]:
    if sum(len(name) + len(text) for name, text in files.items()) > MAX_DEFAULTS_CHARACTERS:
        raise ValueError(f"they can have at most {MAX_DEFAULTS_CHARACTERS} characters in all")
    for name in files:
        if "\0" in name or {"", ".", "..", "~"}.intersection(name.split("/")):
            raise ValueError(f"{name!r} is not a path inside the home, such as .config/tool.toml")
    return dict(files)


def secret_choices(scopes: list[str]) -> list[str]:
    if len(scopes) > MAX_CHOICES:
        raise ValueError(f"it can list at most {MAX_CHOICES} secrets")
    return list(dict.fromkeys(KINDS["secrets"].typed(scope) for scope in scopes if scope))


def with_secrets(link: Restriction, scopes: list[str]) -> Restriction:
    """Grants those of `any_secret`, each with its host, in the place of the choice."""
    if scopes:
        link.secrets.names.extend(scopes)
        link.net.names.extend(hosts_for_any_secret(scopes, link.net.names))
    if link.origin.any_secret:
        link.origin.ClearField("any_secret")
    return link


def with_every_secret(link: Restriction) -> Restriction:
    """The most that minting could make of the link."""
    return with_secrets(link, list(link.origin.any_secret))
