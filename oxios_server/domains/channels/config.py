"""The channels that the operator has configured, format version 1.

It is read at each notice, so a change needs no restart.
"""

from __future__ import annotations

import re
from typing import Any, Literal

from pydantic import field_validator

from oxios.errors import InvalidRequest
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets
from oxios_server.domains.channels import senders
from oxios_server.domains.channels.senders import Send, terminal
from oxios_server.settings import schema
from oxios_server.settings.files import Entries
from oxios_server.settings.reread import LastGood

_CHANNELS = Entries("channels.json", key="channels")


class _Channel(schema.Table):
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
        schema.http_url(url, with_secret=True)
        return url

    def sender(self, secrets: Secrets) -> Send:
        return lambda *sent: senders.webhook(self.url, secrets.value(self.secret), *sent)


class Apprise(_WithSecret):
    """The secret is the whole URL, since those hold credentials."""

    kind: Literal["apprise"]

    def sender(self, secrets: Secrets) -> Send:
        return lambda *sent: senders.apprise(secrets.value(self.secret), *sent)


Channel = Terminal | Webhook | Apprise
_KINDS: dict[object, type[Channel]] = {"terminal": Terminal, "webhook": Webhook, "apprise": Apprise}


def parse(name: str, entry: object) -> Channel:
    """Raises InvalidRequest. No value is repeated, since it may be a misplaced credential."""
    if not re.fullmatch("[A-Za-z0-9._-]{1,64}", name):
        raise InvalidRequest("a channel's name is 1 to 64 letters, digits, '.', '_' and '-'")
    if not (kind := _KINDS.get(isinstance(entry, dict) and str(entry.get("kind")))):
        raise InvalidRequest(f"the channel {name}: its kind must be terminal, webhook or apprise")
    return schema.check(kind, entry, f"the channel {name}")


read, write = _CHANNELS.all, _CHANNELS.write


def check(home: Home) -> None:
    for name, entry in read(home).items():
        parse(name, entry)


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
