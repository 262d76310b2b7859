"""One caller's handle on spaces.

The grant is asked before the store, so no answer depends on what lies outside the caller's spaces.
A space that the grant names is there without being made.
"""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Self

from oxios._shared.scopes import DEFAULT_SPACE, meet_spaces, normal_space
from oxios.errors import InvalidRequest, NotFound, PermissionDenied
from oxios.v1.space_pb2 import Space
from oxios_policies import decide
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.gate.refusals import denied
from oxios_server.core.work import Work
from oxios_server.domains import checks
from oxios_server.domains.memory.knowledge import Knowledge
from oxios_server.domains.memory.text import SHORT, storable

_BATCH, _PAUSE_SECONDS = 250, 0.005


@dataclass(frozen=True)
class Spaces:
    _knowledge: Knowledge
    _caller: Caller
    _work: Work

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(Knowledge), call.caller, call.work)

    @property
    def own(self) -> list[str]:
        """Those that the grant names."""
        return [DEFAULT_SPACE if name == "*" else name for name in self._caller.grant.spaces]

    def holds(self, name: str) -> bool:
        return decide.named(self._caller.grant, "spaces", name) is None

    def get(self, name: str = "") -> Space:
        """With no name, the caller's own."""
        name = self._held(name or self._only())
        space = self._knowledge.spaces.get(name)
        if not space.HasField("created") and name not in self.own:
            raise NotFound(f"there is no space {name}", remedy="make it with space.create")
        return space

    def create(self, name: str, description: str) -> Space:
        description = storable(description, "the description", SHORT)
        self._knowledge.spaces.create(self._held(name), description, self._caller.ids[0])
        return self.get(name)

    def page(self, after: str, limit: int) -> list[Space]:
        stored = self._knowledge.spaces.names(self._caller.grant.spaces, after, limit)
        names = sorted({*stored, *(name for name in self.own if name > after)})
        return [self._knowledge.spaces.get(name) for name in names[:limit]]

    def set_archived(self, name: str, archived: bool) -> None:
        name = self._beneath(name, "archive" if archived else "restore")
        self._knowledge.spaces.set_archived(name, archived)

    def merge(self, source: str, target: str) -> int:
        # Or it would be a way to show memories to others, and to plant them.
        for right in ("memory:read", "memory:write"):
            if right not in self._caller.grant.allow:
                raise PermissionDenied(
                    f"cannot merge spaces: this token does not hold {right}",
                    missing=right,
                    flag=f"--allow {right}",
                )
        source, target = self._beneath(source, "merge away"), self.get(target).name
        if meet_spaces(source, target) == target:
            raise InvalidRequest(f"cannot merge {source} into itself, or into a space beneath it")
        total = 0
        # In batches with pauses, or a large merge would keep everyone else from their memories.
        while True:
            moved = self._knowledge.memories.move(source, target, self._caller.ids[0], _BATCH)
            total += moved
            if moved < _BATCH:
                return total
            time.sleep(_PAUSE_SECONDS)
            self._work.check()

    def _only(self) -> str:
        if len(self.own) > 1:
            raise InvalidRequest(f"name the space: this token is in {', '.join(self.own)}")
        return self.own[0] if self.own else DEFAULT_SPACE

    def _held(self, name: str) -> str:
        with checks.invalid():
            if normal_space(name) == "*":
                raise ValueError("name one space, not *")
        if refusal := decide.named(self._caller.grant, "spaces", name):
            raise denied(refusal)
        return name

    def _beneath(self, name: str, verb: str) -> str:
        """A token was put in its own spaces, perhaps beside others. They are not its to close."""
        if self._held(name) == DEFAULT_SPACE:
            raise InvalidRequest(f"cannot {verb} {name}: every token starts there")
        if name in self.own:
            raise PermissionDenied(
                f"cannot {verb} {name}: this token may do so only beneath its own spaces",
                missing=f"{verb} {name}",
                flag=f"--space {name.rpartition('/')[0] or repr('*')}",
            )
        return self.get(name).name
