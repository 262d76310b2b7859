"""Reads the policy and terms that the owner sends in place of a first link."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Self

from oxios._shared.structs import from_struct
from oxios._shared.terms import for_minting
from oxios.errors import InvalidRequest
from oxios.v1.grant_pb2 import Restriction
from oxios.v1.tokens_pb2 import Policy
from oxios_policies.policy import received
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains.tokens.first_link import link_for

_MAX_FILES = 16


@dataclass(frozen=True)
class Drafts:
    _home: str

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(str(core.home.path))

    def link(self, asked: Policy) -> Restriction:
        if len(asked.files) > _MAX_FILES:
            raise InvalidRequest(f"a policy can have at most {_MAX_FILES} files")
        for path in (asked.folder or "/", *(file.path for file in asked.files)):
            if not os.path.isabs(path) or "\0" in path or len(path) > 4096:
                raise InvalidRequest(f"{path[:200]!r} is not an absolute path")
        terms = for_minting(from_struct(asked.terms))
        name, folder = asked.name or "worker", (lambda: asked.folder) if asked.folder else None
        loaded = received(name, [(file.path, file.content) for file in asked.files])
        try:
            return link_for(loaded, name, terms, asked.unmask, folder=folder, home=self._home)
        except ValueError as error:
            raise InvalidRequest(str(error)) from None
