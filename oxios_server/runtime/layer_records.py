"""What the store keeps of an image and of a snapshot."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from oxios_sandbox import ids
from oxios_server.core.caller import Caller


def id_map() -> list[int]:
    """The host's ids for root's group, user 1 and group 1. Empty where there is no range."""
    found = ids.id_range()
    return [os.getegid(), *found] if found else []


@dataclass(frozen=True, kw_only=True)
class Stack:
    """Layers that a sandbox can start from."""

    # Their ids, the topmost first.
    layers: Sequence[str]
    # The image's name. Empty for the snapshot of a sandbox that had none.
    image: str
    env: Mapping[str, str]
    working_dir: str
    # The `id_map` under which they were stored. None if every file is root's, so that any will do.
    ids: Sequence[int] | None
    created: float
    # On disk: of all of an image's layers, and of a snapshot's own.
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Image(Stack):
    # Of its configuration, as in Docker, or of the tar of a root. Empty if it was saved.
    digest: str = ""
    # The link ids of the token that saved it. Empty if it is the owner's.
    saved_by: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Snapshot(Stack):
    id: str
    label: str
    labels: Mapping[str, str] = field(default_factory=dict)
    private: bool
    volume: str
    # (layer, bytes, link ids) of each snapshot that it was built on. Their layers stay for as long
    # as it does, even if they are deleted.
    beneath: Sequence[tuple[str, int, Sequence[str]]]
    # Of its token.
    links: Sequence[str]
    ends: Sequence[float | None]
    deadline: float | None
    key: str

    def stand_in(self) -> Caller:
        return Caller.stand_in(self.links, expires=self.deadline, key=self.key, ends=self.ends)

    def managed_by(self, caller: Caller) -> bool:
        return caller.reaches(tuple(self.links))

    def usable_by(self, caller: Caller) -> bool:
        return self.managed_by(caller) or (not self.private and self.links[-1] in caller.ids)
