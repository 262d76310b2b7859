"""One caller's handle on personas.

A prompt travels only down the tree of tokens: a name means the caller's own persona, else that of
the nearest link above it, else the shared one. So no token can take a name, or change a prompt,
that its parent, its sibling or a stranger will use.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from oxios._shared.scopes import one_of
from oxios.errors import InvalidRequest, NotFound, PermissionDenied
from oxios_policies.policy import TEMPLATES
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.domains import checks
from oxios_server.domains.memory.knowledge import Knowledge
from oxios_server.domains.memory.store import Persona
from oxios_server.domains.memory.store.personas import SqlPersonas
from oxios_server.domains.memory.text import LONG, SHORT, storable

_SHARED = ""


@dataclass(frozen=True)
class Personas:
    _store: SqlPersonas
    _caller: Caller

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(Knowledge).personas, call.caller)

    def create(self, name: str, fields: Mapping[str, str], *, shared: bool) -> None:
        persona = Persona(self._owner(shared), _checked_name(name), **_checked(fields))
        self._store.create(persona, self._caller.ids[0])

    def update(self, name: str, fields: Mapping[str, str], *, shared: bool) -> None:
        if not self._store.update(self._owner(shared), _checked_name(name), _checked(fields)):
            raise _not_own(name, shared)

    def delete(self, name: str, *, shared: bool) -> None:
        if not self._store.delete(self._owner(shared), _checked_name(name)):
            raise _not_own(name, shared)

    def get(self, name: str) -> Persona:
        if persona := self._store.get(self._visible, _checked_name(name)):
            return persona
        raise NotFound(f"this token has no persona {name}")

    def page(self, after: str, limit: int) -> list[Persona]:
        names = self._store.names(self._visible, after, limit)
        return list(filter(None, (self._store.get(self._visible, name) for name in names)))

    def active(self) -> Persona | None:
        return self._store.active(self._caller.id)

    def set_active(self, name: str) -> None:
        self._store.set_active(self._caller.id, self.get(name) if name else None)

    @property
    def _visible(self) -> list[str]:
        return [*reversed(self._caller.ids), _SHARED]

    def _owner(self, shared: bool) -> str:
        if shared and "*" not in self._caller.grant.spaces:
            raise PermissionDenied(
                "cannot change shared personas: this token does not hold every space",
                missing="every space",
                flag="--space '*'",
            )
        return _SHARED if shared else self._caller.id


def _not_own(name: str, shared: bool) -> NotFound:
    return NotFound(f"{'there is no shared' if shared else 'this token made no'} persona {name}")


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InvalidRequest("a persona's name is up to 64 letters, digits, '.', '_' and '-'")
    return name


def _checked(fields: Mapping[str, str]) -> dict[str, str]:
    with checks.invalid():
        if role := fields.get("role"):
            one_of(role[:64], TEMPLATES, "role")
    return {
        name: storable(text, f"the {name}", LONG if name == "prompt" else SHORT)
        for name, text in fields.items()
    }
