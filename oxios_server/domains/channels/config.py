"""The channels that the operator has configured: `channels.json` in the home, format version 1.

It is read at each notice, so a change needs no restart.
"""

from __future__ import annotations

import ipaddress
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator

from oxios.errors import InvalidRequest
from oxios_server.core import validation
from oxios_server.core.home import Home, write_private
from oxios_server.core.reread import LastGood
from oxios_server.core.secrets import Secrets
from oxios_server.domains.channels import Send, senders, terminal

_FILE = "channels.json"


class _Channel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    events: list[Literal["approval", "job", "agent"]] = ["approval", "job"]


class _WithSecret(_Channel):
    secret: str

    @field_validator("secret")
    @classmethod
    def _is_a_name(cls, secret: str) -> str:
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", secret) or secret.startswith("whsec_"):
            raise ValueError("store it with `oxios secret set NAME`, and give only the NAME")
        return secret


class Terminal(_Channel):
    kind: Literal["terminal"]

    def sender(self, secrets: Secrets) -> Send:
        return terminal


class Webhook(_WithSecret):
    """The secret is the signing key."""

    kind: Literal["webhook"]
    url: str

    @field_validator("url")
    @classmethod
    def _is_private(cls, url: str) -> str:
        parts = urlsplit(url)
        if "@" in parts.netloc or not parts.hostname or parts.port == 0 or not url.isprintable():
            raise ValueError("it must name a host, and hold no credential")
        if parts.scheme != "https" and not (parts.scheme == "http" and _is_local(parts.hostname)):
            raise ValueError("it must be https, or http to this machine")
        return url

    def sender(self, secrets: Secrets) -> Send:
        return lambda notice: senders.webhook(self.url, secrets.value(self.secret), notice)


class Apprise(_WithSecret):
    """The secret is the whole URL, since those hold credentials."""

    kind: Literal["apprise"]

    def sender(self, secrets: Secrets) -> Send:
        return lambda notice: senders.apprise(secrets.value(self.secret), notice)


Channel = Terminal | Webhook | Apprise
_ANY: TypeAdapter[Channel] = TypeAdapter(Annotated[Channel, Field(discriminator="kind")])


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse(name: str, entry: object) -> Channel:
    """Raises InvalidRequest. No value is repeated, since it may be a misplaced credential."""
    if not re.fullmatch("[A-Za-z0-9._-]{1,64}", name):
        raise InvalidRequest("a channel's name is 1 to 64 letters, digits, '.', '_' and '-'")
    try:
        return _ANY.validate_python(entry)
    except ValidationError as error:
        problem = error.errors()[0]
    cause = validation.located(problem, skip=1)
    if not problem["loc"]:
        cause = "its kind must be terminal, webhook or apprise"
    raise InvalidRequest(f"the channel {name}: {cause}")


def read(home: Home) -> dict[str, Any]:
    """By name and unchecked, so that one bad entry spoils no other."""
    path = home.path / _FILE
    try:
        match json.loads(path.read_bytes()):
            case {"version": 1, "channels": dict(channels), **rest} if not rest:
                return channels
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"{path} cannot be read as JSON: {error}") from None
    raise InvalidRequest(f'{path} must hold just "version": 1 and a "channels" object')


def write(home: Home, channels: Mapping[str, Any]) -> None:
    text = json.dumps({"version": 1, "channels": channels}, indent=2)
    write_private(home.path / _FILE, f"{text}\n".encode())


_last_entries = LastGood[dict[str, Any]]()
# Each holds one channel, or none for an entry that has never been right.
_last_channels = LastGood[list[Channel]]()


def usable(home: Home) -> dict[str, Channel]:
    """What is wrong with the others goes to the operator's log."""

    def latest(name: str, entry: object) -> list[Channel]:
        return _last_channels.read((home.path, name), lambda: [parse(name, entry)], [])

    entries = _last_entries.read(home.path, lambda: read(home), {})
    _last_channels.forget(lambda key: key[0] == home.path and key[1] not in entries)
    return {name: each for name, entry in entries.items() for each in latest(name, entry)}
