"""What the kernel knows of a key's sandboxes and snapshots. The endpoint stores nothing itself.

A sandbox's id is that of its link, so no other token can make one that passes for it. A paused
sandbox is a snapshot that the same link took.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from pydantic import Field, ValidationError

from oxios._client import AsyncKernel
from oxios._e2b.failures import Failure
from oxios._e2b.http import Body
from oxios._e2b.options import Options
from oxios._shared.token import Token, link_id
from oxios.errors import PermissionDenied
from oxios.v1.sandboxes_pb2 import SandboxInfo
from oxios.v1.snapshots_pb2 import SnapshotInfo

_MAX_LABEL = 16_000
B = TypeVar("B", bound=Body)


class Record(Body):
    """A sandbox's label. Any token beneath the key may have written one."""

    options: Options
    # Its link, which only the key that made it can add.
    caveat: str
    started: float = Field(ge=0, le=1e11)
    # How long the kernel keeps it past its timeout, for the endpoint to pause it.
    grace: float = Field(0, ge=0, le=3600)
    idempotency_key: str = ""


class Saved(Body):
    """A snapshot's label."""

    sandbox: str
    name: str = ""
    env_vars: dict[str, str] | None = None


def as_labels(note: Record | Saved) -> dict[str, str]:
    if len(text := note.model_dump_json(exclude_defaults=True)) > _MAX_LABEL:
        raise Failure(400, "a sandbox's metadata and variables can have 15,000 characters in all")
    return {f"e2b.{type(note).__name__.lower()}": text}


def _from_labels(labels: Mapping[str, str], kind: type[B]) -> B | None:
    with suppress(ValidationError):
        return kind.model_validate_json(labels.get(f"e2b.{kind.__name__.lower()}", ""))
    return None


@dataclass(frozen=True)
class Found:
    record: Record
    info: SandboxInfo | SnapshotInfo

    @property
    def id(self) -> str:
        return self.info.token_id

    @property
    def running(self) -> bool:
        return isinstance(self.info, SandboxInfo)

    @property
    def ends(self) -> float:
        if isinstance(self.info, SandboxInfo):
            return self.info.ends.ToMilliseconds() / 1000 - self.record.grace
        return self.info.created.ToMilliseconds() / 1000

    @property
    def due(self) -> bool:
        """Whether it runs past its timeout."""
        return self.running and self.ends <= time.time()

    @property
    def resumes_itself(self) -> bool:
        return bool((wish := self.record.options.auto_resume) and wish.enabled)

    def made_by(self, key: Token) -> bool:
        """Whether its link lies right beneath this key, which can then add that link again."""
        return link_id(key.id, self.record.caveat.encode()) == self.id


def under(key: AsyncKernel, caveat: str) -> AsyncKernel:
    return key.with_token(Token._wrap(key.token._macaroon.add(caveat.encode())))


async def running(kernel: AsyncKernel) -> dict[str, Found]:
    return {
        info.token_id: Found(record, info)
        for info in (await kernel.sandboxes.list()).sandboxes
        if (record := _from_labels(info.labels, Record)) and info.HasField("ends")
    }


async def paused(kernel: AsyncKernel) -> dict[str, Found]:
    found = ((_from_labels(info.labels, Record), info) for info in await _snapshots(kernel))
    return {info.token_id: Found(record, info) for record, info in found if record}


async def find(kernel: AsyncKernel, id: str) -> Found:
    if found := (await running(kernel)).get(id) or (await paused(kernel)).get(id):
        return found
    raise Failure(404, f"this key has no sandbox {id[:64]!r}")


async def saved(kernel: AsyncKernel) -> list[tuple[Saved, SnapshotInfo]]:
    """Oldest first."""
    found = ((_from_labels(info.labels, Saved), info) for info in await _snapshots(kernel))
    return [(note, info) for note, info in found if note]


async def named(key: AsyncKernel, name: str) -> list[tuple[Saved, SnapshotInfo]]:
    """By id, or by a name that this very key gave, so that a narrower one cannot stand in."""
    name = name.removesuffix(":default")
    return [
        (note, info)
        for note, info in await saved(key)
        if info.id == name or (name and note.name == name and info.token_id == key.token.id)
    ]


async def _snapshots(kernel: AsyncKernel) -> list[SnapshotInfo]:
    found: list[SnapshotInfo] = []
    # A key that may not list them has none that the endpoint could use.
    with suppress(PermissionDenied):
        page = await kernel.snapshots.list()
        found += page.snapshots
        while page.next_page_token:
            page = await kernel.snapshots.list(page_token=page.next_page_token)
            found += page.snapshots
    return found
