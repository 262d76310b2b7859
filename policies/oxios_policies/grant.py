"""What a token holds, and the one rule that changes it.

The laws, which the property tests check: `narrow` never allows what its grant did not; it allows
everything that both the grant and the link allow; and a link that says nothing changes nothing.
A malformed link raises ValueError, which denies.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from oxios._shared.scopes import KINDS, PATHS, Kind, normal_path
from oxios.v1.grant_pb2 import Budget, Limits, Restriction
from oxios_policies.patterns import Pattern, bind
from oxios_policies.readings import readings

# Bounds the work that one hand-made token can cause.
MAX_ENTRIES = 256
# Patterns, once each has been read in all its ways, and bound to every folder and workspace.
MAX_BOUND = 4 * MAX_ENTRIES
MAX_CACHES = 32
DEFAULT_LIMITS = {
    "memory_bytes": 4 << 30,
    "processes": 1024,
    "output_bytes": 16 << 20,
    "scratch_bytes": 2 << 30,
}


@dataclass(frozen=True)
class Grant:
    """The default holds nothing. Paths are absolute, and `read` includes what is writable."""

    owner: bool = False
    workspace: str = ""
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    toolchains: tuple[str, ...] = ()
    hide: tuple[Pattern, ...] = ()
    protect: tuple[Pattern, ...] = ()
    exec: tuple[str, ...] = ()
    net: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    mcp: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    spaces: tuple[str, ...] = ()
    # As the first link named them. Only there can naming a port allow clear text.
    minted_secrets: tuple[str, ...] = field(default=(), compare=False)
    # The hide and protect patterns that were written from the workspace, and so go with it.
    anchored: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    # None is no filter.
    commands: tuple[str, ...] | None = None
    tools: tuple[str, ...] | None = None
    certificates: tuple[str, ...] | None = None
    expires_at: float | None = None
    # By the field names of Limits.
    limits: Mapping[str, float] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    home_files: Mapping[str, str] = field(default_factory=dict)
    caches: Mapping[str, str] = field(default_factory=dict)


def effective(links: Sequence[Restriction]) -> Grant:
    grant = first(links[0])
    for link in links[1:]:
        grant = narrow(grant, link)
    return grant


def nothing(*, owner: bool = False, expires_at: float | None = None) -> Grant:
    """For a record of whose something is, which must allow nothing by itself."""
    return Grant(owner=owner, expires_at=expires_at)


def first(link: Restriction) -> Grant:
    """What a minted link grants: what it names, and a space if it names none."""
    grant = Grant(
        owner=link.origin.owner,
        spaces=KINDS["spaces"].default,
        aliases=dict(link.origin.aliases),
        env=dict(link.origin.env),
        home_files=dict(link.origin.home_files),
        caches={name: normal_path(path, "", {}) for name, path in link.origin.caches.items()},
    )
    if len(grant.caches) > MAX_CACHES:
        raise ValueError(f"a token can hold at most {MAX_CACHES} caches")
    grant = _moved(grant, link)
    named = {name: _outermost(_kind(name), held) for name, held in _named(grant, link).items()}
    grant = replace(grant, **named, limits={**DEFAULT_LIMITS, **amounts(link.limits)})  # type: ignore[arg-type]
    return _bounded(replace(grant, minted_secrets=grant.secrets), link)


def narrow(grant: Grant, link: Restriction) -> Grant:
    """The intersection of a grant and one more link."""
    if link.HasField("origin"):
        raise ValueError("only the first link may have an origin")
    grant = _bounded(_moved(grant, link), link)
    common = {
        name: _intersect(_kind(name), getattr(grant, name), wanted)
        for name, wanted in _named(grant, link).items()
    }
    return _changed(grant, owner=False, **common)


def amounts(section: Limits | Budget) -> dict[str, float]:
    """The fields that are set, by name."""
    found = {field.name: value for field, value in section.ListFields()}
    for name, value in found.items():
        if not (math.isfinite(value) and value >= 0):
            raise ValueError(f"{name} cannot be {value}")
    return found


def as_restriction(grant: Grant) -> Restriction:
    """The whole grant, written as one link."""
    link = Restriction(
        workspace=grant.workspace,
        hide=map(str, grant.hide),
        protect=map(str, grant.protect),
        limits=Limits(**grant.limits),  # type: ignore[arg-type]
    )
    link.paths.SetInParent()
    link.paths.read.extend(path for path in grant.read if path not in grant.write)
    link.paths.write.extend(grant.write)
    for name in KINDS:
        if getattr(grant, name) is not None:
            getattr(link, name).SetInParent()
            getattr(link, name).names.extend(getattr(grant, name))
    if grant.expires_at is not None:
        link.expires_at.FromMilliseconds(round(grant.expires_at * 1000))
    return link


def _changed(grant: Grant, **fields: object) -> Grant:
    """Like `replace`, which takes ten times as long. Every newly narrowed token comes here."""
    new = object.__new__(Grant)
    vars(new).update(vars(grant), **fields)
    return new


def _kind(name: str) -> Kind:
    return KINDS.get(name, PATHS)


def _moved(grant: Grant, link: Restriction) -> Grant:
    if not link.workspace:
        return grant
    workspace = normal_path(link.workspace, grant.workspace, grant.aliases)
    masks = {"hide": dict.fromkeys(grant.hide), "protect": dict.fromkeys(grant.protect)}
    for kind, text in grant.anchored:
        masks[kind].update(dict.fromkeys(bind(text, workspace, ())))
    return _changed(grant, workspace=workspace, **_counted(masks))


def _named(grant: Grant, link: Restriction) -> dict[str, list[str]]:
    """The kinds that the link names, in normal form."""
    named = {
        field.name: [KINDS[field.name].normal(name) for name in value.names]
        for field, value in link.ListFields()
        if field.name in KINDS
    }
    if link.HasField("paths"):
        named["read"] = [*link.paths.read, *link.paths.write]
        named["write"] = list(link.paths.write)
    for name in named.keys() & {"read", "write", "toolchains"}:
        named[name] = [normal_path(path, grant.workspace, grant.aliases) for path in named[name]]
    return named


def _bounded(grant: Grant, link: Restriction) -> Grant:
    """Applies the parts of a link that add up or only go down."""
    amounts(link.budget)
    limits = dict(grant.limits)
    for name, value in amounts(link.limits).items():
        limits[name] = min(value, limits.get(name, value))
    expires_at = grant.expires_at
    if link.HasField("expires_at"):
        end = link.expires_at.ToNanoseconds() / 1e9
        expires_at = end if expires_at is None else min(end, expires_at)
    grant = _changed(grant, limits=limits, expires_at=expires_at)
    return _with_patterns(grant, link) if link.hide or link.protect else grant


def _with_patterns(grant: Grant, link: Restriction) -> Grant:
    masks = {"hide": dict.fromkeys(grant.hide), "protect": dict.fromkeys(grant.protect)}
    anchored = dict.fromkeys(grant.anchored)
    for kind, patterns in masks.items():
        if len(set(texts := getattr(link, kind))) > MAX_ENTRIES:
            raise ValueError(f"a token can hold at most {MAX_ENTRIES} patterns of one kind")
        for text in texts:
            if text.startswith("/"):
                text = normal_path(text, "", grant.aliases) + ("/" if text.endswith("/") else "")
            for reading in readings(text, grant.workspace, grant.read + grant.toolchains):
                patterns.update(dict.fromkeys(bind(reading, grant.workspace, grant.read)))
                if "/" in reading.rstrip("/") and not reading.startswith(("/", "../")):
                    anchored[kind, reading] = None
            _counted(masks)
    return _changed(grant, anchored=tuple(anchored), **_counted(masks))


def _counted(masks: dict[str, dict[Pattern, None]]) -> dict[str, tuple[Pattern, ...]]:
    if max(map(len, masks.values())) > MAX_BOUND:
        raise ValueError(f"a token's patterns can stand for at most {MAX_BOUND} of one kind")
    return {kind: tuple(patterns) for kind, patterns in masks.items()}


def _intersect(kind: Kind, held: Iterable[str] | None, wanted: list[str]) -> tuple[str, ...]:
    if held is None:
        return _outermost(kind, wanted)
    return _outermost(kind, filter(None, (kind.meet(a, b) for a in held for b in wanted)))


def _outermost(kind: Kind, scopes: Iterable[str]) -> tuple[str, ...]:
    unique = set(scopes)
    if len(unique) > MAX_ENTRIES:
        raise ValueError(f"a token can hold at most {MAX_ENTRIES} entries of one kind")
    return tuple(sorted(scope for scope in unique if not kind.covers(unique - {scope}, scope)))
