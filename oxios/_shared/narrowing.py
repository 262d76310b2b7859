"""The one rule that changes what a token holds: each link is intersected with what was held.

The kernel's grant is made by it, and the client's refusal to ask for more is read off it.
A malformed link raises ValueError, which denies.
"""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, TypeVar

from google.protobuf.timestamp_pb2 import Timestamp

from oxios._shared.scopes import (
    KINDS,
    PATHS,
    SWITCHES,
    VOLUME_PATH,
    Kind,
    meet_paths,
    normal_path,
    normal_volume,
)
from oxios._shared.terms import AMOUNTS
from oxios.v1.grant_pb2 import Budget, Limits, Restriction

# Bounds the work that one hand-made token can cause.
MAX_ENTRIES = 256


@dataclass(frozen=True)
class Holdings:
    """The default holds nothing. Paths are absolute, and `read` includes what is writable."""

    workspace: str = ""
    # None if the first link had none. Empty once it has been given up.
    volume: str | None = None
    root: bool = False
    gpu: bool = False
    # A duty and not a power, so any link turns it on.
    record_changes: bool = False
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    toolchains: tuple[str, ...] = ()
    exec: tuple[str, ...] = ()
    net: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    mcp: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    publish: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    spaces: tuple[str, ...] = ()
    # None is no filter.
    commands: tuple[str, ...] | None = None
    tools: tuple[str, ...] | None = None
    certificates: tuple[str, ...] | None = None
    expires_at: float | None = None
    # By the field names of Limits.
    limits: Mapping[str, float] = field(default_factory=dict)
    # Other spellings of granted paths.
    aliases: Mapping[str, str] = field(default_factory=dict)


H = TypeVar("H", bound=Holdings)


def held_by(links: Sequence[Restriction]) -> Holdings:
    return reduce(narrow, links[1:], first(Holdings(), links[0]))


def first(empty: H, link: Restriction) -> H:
    """What a minted link grants: what it names, and a space if it names none."""
    held = replace(empty, spaces=KINDS["spaces"].default, aliases=dict(link.origin.aliases))
    kinds: dict[str, Any] = {n: _outermost(_kind(n), s) for n, s in named(held, link).items()}
    kinds |= {name: getattr(link, name) for name in SWITCHES}
    held = replace(held, **kinds, **_bounds(held, link))
    if not link.volume:
        return held
    # Or giving up the volume, or lending a toolchain to a helper, would uncover the host's folder.
    if "/" in held.read or on_host(lent := held.toolchains + held.devices) != lent:
        raise ValueError(f"a token with a volume cannot hold /, or a toolchain in {VOLUME_PATH}")
    return replace(held, volume=normal_volume(link.volume))


def narrow(held: H, link: Restriction) -> H:
    """The intersection of what is held and one more link."""
    if link.HasField("origin"):
        raise ValueError("only the first link may have an origin")
    common: dict[str, Any] = {
        name: _intersect(_kind(name), getattr(held, name), wanted)
        for name, wanted in named(held, link).items()
    }
    for name in SWITCHES:
        if link.HasField(name):
            common[name] = getattr(held, name) and getattr(link, name)
    held = replace(held, **common, **_bounds(held, link))
    return _in_volume(held, normal_volume(link.volume)) if link.HasField("volume") else held


def _in_volume(held: H, wanted: str) -> H:
    if held.volume is None:
        return held
    if common := held.volume and wanted and meet_paths(held.volume, wanted):
        return replace(held, volume=common)
    return replace(held, volume="", read=on_host(held.read), write=on_host(held.write))


def on_host(paths: Iterable[str]) -> tuple[str, ...]:
    """Those that mean the same with a volume as without."""
    return tuple(path for path in paths if not meet_paths(path, VOLUME_PATH))


def named(held: Holdings, link: Restriction) -> dict[str, list[str]]:
    """The kinds that the link names, in normal form."""
    found = {
        field.name: [KINDS[field.name].normal(name) for name in value.names]
        for field, value in link.ListFields()
        if field.name in KINDS
    }
    if link.HasField("paths"):
        found["read"] = [*link.paths.read, *link.paths.write]
        found["write"] = list(link.paths.write)
    workspace = _workspace(held, link)
    for name in found.keys() & {"read", "write", "toolchains", "devices"}:
        found[name] = [normal_path(path, workspace, held.aliases) for path in found[name]]
    return found


def amounts(section: Limits | Budget) -> dict[str, float]:
    """The fields that are set, by name."""
    found = {field.name: value for field, value in section.ListFields()}
    for name, value in found.items():
        if not (math.isfinite(value) and value >= 0):
            raise ValueError(f"{name} cannot be {value}")
    return found


def excess(held: Holdings, links: Sequence[Restriction], new: Restriction) -> Iterator[str]:
    """Each part of `new` that narrowing would drop, written as a flag. `links` gave `held`.

    Saying so at once spares the holder a token that quietly does less than it seems to.
    """
    wanted = named(held, new)
    # What may be written is named once.
    wanted["read"] = wanted.get("read", [])[: len(new.paths.read)]
    for name in ("write", "read", *KINDS):
        kind, scopes = _kind(name), getattr(held, name)
        for scope in wanted.get(name, ()):
            if scopes is not None and not kind.covers(scopes, scope):
                shown = shlex.quote(scope) if name == "net" else scope
                yield f"{'--write' if name == 'write' else kind.flag} {shown}"
    if new.volume and not (held.volume and meet_paths(held.volume, new.volume) == new.volume):
        yield f"--volume {new.volume}"
    yield from (f"--{name}" for name in SWITCHES if getattr(new, name) > getattr(held, name))
    # A budget is not held but charged, to every link that has one.
    budgets = [amounts(link.budget) for link in links]
    bounds: dict[str, Sequence[Mapping[str, float]]] = {"limits": [held.limits], "budget": budgets}
    asked = {"limits": amounts(new.limits), "budget": amounts(new.budget)}
    for term, (part, name, _) in AMOUNTS.items():
        least = min((each[name] for each in bounds[part] if name in each), default=math.inf)
        if asked[part].get(name, 0) > least:
            yield f"--{term.replace('_', '-')} {asked[part][name]} (it holds {least})"
    if held.expires_at is not None and _expiry(new, held.expires_at) > held.expires_at:
        end = Timestamp()
        end.FromMicroseconds(round(held.expires_at * 1e6))
        yield f"--ttl past its expiry at {end.ToJsonString()}"


def _workspace(held: Holdings, link: Restriction) -> str:
    if not link.workspace:
        return held.workspace
    return normal_path(link.workspace, held.workspace, held.aliases)


def _expiry(link: Restriction, default: float) -> float:
    return link.expires_at.ToNanoseconds() / 1e9 if link.HasField("expires_at") else default


def _bounds(held: Holdings, link: Restriction) -> dict[str, Any]:
    """The workspace, and the parts that only tighten."""
    amounts(link.budget)
    limits = dict(held.limits)
    for name, value in amounts(link.limits).items():
        limits[name] = min(value, limits.get(name, value))
    end = min(_expiry(link, math.inf), math.inf if held.expires_at is None else held.expires_at)
    expires_at = None if end == math.inf else end
    return {
        "workspace": _workspace(held, link),
        "limits": limits,
        "expires_at": expires_at,
        "record_changes": held.record_changes or link.record_changes,
    }


def _kind(name: str) -> Kind:
    return KINDS.get(name, PATHS)


def _intersect(kind: Kind, held: Iterable[str] | None, wanted: list[str]) -> tuple[str, ...]:
    if held is None:
        return _outermost(kind, wanted)
    return _outermost(kind, filter(None, (kind.meet(a, b) for a in held for b in wanted)))


def _outermost(kind: Kind, scopes: Iterable[str]) -> tuple[str, ...]:
    unique = {part for scope in set(scopes) for part in kind.split(scope)}
    if len(unique) > MAX_ENTRIES:
        each = ", and each method of a rule is one" * (kind is KINDS["net"])
        raise ValueError(f"a token can hold at most {MAX_ENTRIES} entries of one kind{each}")
    kept = (scope for scope in unique if not kind.covers(unique - {scope}, scope))
    return tuple(sorted(kind.join(kept)))
