"""What only the kernel can add to a first link: its kept home, and the secrets that have values."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Self

from oxios.errors import InvalidRequest, NotFound
from oxios.v1.grant_pb2 import Restriction
from oxios_policies.origin import home_name, secret_choices, with_secrets
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.minting import exact
from oxios_server.core.secrets import Secrets
from oxios_server.domains import checks
from oxios_server.domains.tokens.kept_homes import KeptHomes


@dataclass(frozen=True)
class Completion:
    _home: str
    _secrets: Secrets

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(str(core.home.path), core.secrets)

    def complete(self, asked: Restriction) -> Restriction:
        """For the owner only, since it makes a folder and tells which secrets are set."""
        if asked.origin.home:
            raise InvalidRequest("origin.home is the kernel's to set; name one in origin.keep_home")
        link = Restriction()
        link.CopyFrom(asked)
        with checks.invalid("any_secret"):
            choices = secret_choices(list(link.origin.any_secret))
        if choices:
            with_secrets(link, self._with_values(choices))
        if link.origin.keep_home:
            self._keep_home(link)
        return link

    def _with_values(self, scopes: list[str]) -> list[str]:
        if found := [scope for scope in scopes if self._has_value(scope.partition("@")[0])]:
            return found
        first, *others = dict.fromkeys(scope.partition("@")[0] for scope in scopes)
        instead = f"; in its place, it also takes {', '.join(others)}" if others else ""
        raise NotFound(
            f"the policy needs the secret {first}, which has no value{instead}",
            remedy=f"run: oxios secret set {first}, or export it before oxios starts",
        )

    def _has_value(self, name: str) -> bool:
        try:
            return bool(self._secrets.value(name))
        except NotFound:
            return False

    def _keep_home(self, link: Restriction) -> None:
        if link.volume or not link.workspace:
            # Or all the tenants that a volume is narrowed to would share it.
            raise InvalidRequest(
                "a home is kept for a workspace on the host, and this token has none",
                remedy="to do without one, add --keep-home ''",
            )
        with checks.invalid("keep_home"):
            name = home_name(link.origin.keep_home)
        homes = KeptHomes(self._home)
        homes.make(home := homes.of(name, exact(link).workspace))
        # As it is spelled, so that minting checks the links on the way like any others.
        link.paths.write.append(home.folder)
        link.origin.home = os.path.realpath(home.folder)
