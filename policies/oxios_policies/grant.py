"""A grant: what a token holds, with its masks and what it took from its minter's set-up.

The laws, which the property tests check: `narrow` never allows what its grant did not; it allows
everything that both the grant and the link allow; and a link that says nothing changes nothing.
A malformed link raises ValueError, which denies. No other package builds a Grant.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from oxios._shared import narrowing
from oxios._shared.narrowing import MAX_ENTRIES, Holdings
from oxios._shared.scopes import KINDS, SWITCHES, normal_path
from oxios.v1.grant_pb2 import Limits, Restriction
from oxios_policies.exceptions import as_texts, with_exceptions
from oxios_policies.origin import home_defaults
from oxios_policies.patterns import Pattern, bind, within_any
from oxios_policies.readings import readings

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
class Grant(Holdings):
    """The default holds nothing."""

    owner: bool = False
    hide: tuple[Pattern, ...] = ()
    protect: tuple[Pattern, ...] = ()
    # As the first link named them. Only there can naming a port allow clear text.
    minted_secrets: tuple[str, ...] = field(default=(), compare=False)
    # What earlier links could read. Or narrowing could change what a hidden symbolic link hides.
    given_up: tuple[str, ...] = field(default=(), compare=False)
    # The hide and protect patterns that were written from the workspace, and so go with it.
    anchored: tuple[tuple[str, str, tuple[str, ...]], ...] = field(default=(), compare=False)
    env: Mapping[str, str] = field(default_factory=dict)
    home_files: Mapping[str, str] = field(default_factory=dict)
    caches: Mapping[str, str] = field(default_factory=dict)
    # The folder that was minted as its commands' home. See `kept_home`.
    home: str = ""
    home_defaults: Mapping[str, str] = field(default_factory=dict)
    # In seconds, for a run that names none. 0 is no timeout, and None is the kernel's default.
    default_timeout: float | None = None

    @property
    def kept_home(self) -> str:
        """Only while it may be written. A grant that may not gets a new, empty home."""
        return self.home if self.home and within_any(self.home, self.write) else ""


def effective(links: Sequence[Restriction]) -> Grant:
    return reduce(narrow, links[1:], first(links[0]))


def nothing(*, owner: bool = False, expires_at: float | None = None) -> Grant:
    """For a record of whose something is, which must allow nothing by itself."""
    return Grant(owner=owner, expires_at=expires_at)


def first(link: Restriction) -> Grant:
    """What a minted link grants."""
    grant = Grant(
        owner=link.origin.owner,
        env=dict(link.origin.env),
        home_files=dict(link.origin.home_files),
        caches={name: normal_path(path, "", {}) for name, path in link.origin.caches.items()},
        home=link.origin.home and normal_path(link.origin.home, "", {}),
        home_defaults=home_defaults(link.origin.home_defaults),
        default_timeout=_default_timeout(link),
    )
    if len(grant.caches) > MAX_CACHES:
        raise ValueError(f"a token can hold at most {MAX_CACHES} caches")
    grant = narrowing.first(grant, link)
    grant = replace(grant, limits={**DEFAULT_LIMITS, **grant.limits}, minted_secrets=grant.secrets)
    # All that is in the home came from guests, so the minter's floating patterns are not for it.
    return _masked(grant, link, replace(grant, read=_without(grant.home, grant.read)))


def _without(path: str, paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(other for other in paths if other != path)


def _default_timeout(link: Restriction) -> float | None:
    if not link.origin.HasField("default_timeout_seconds"):
        return None
    if not 0 <= (seconds := link.origin.default_timeout_seconds) < math.inf:
        raise ValueError(f"default_timeout cannot be {seconds}")
    return seconds


def narrow(grant: Grant, link: Restriction) -> Grant:
    """The intersection of a grant and one more link, whose masks add to the grant's."""
    narrower = _masked(narrowing.narrow(grant, link), link, grant)
    if link.HasField("paths") and (gone := set(grant.read) - set(narrower.read)):
        narrower = replace(narrower, given_up=tuple(sorted(gone.union(grant.given_up))))
    return replace(narrower, owner=False) if grant.owner else narrower


def check_link(link: Restriction) -> None:
    """For a link that will be added to tokens which are not known yet. Raises ValueError."""
    narrow(Grant(workspace="/"), link)


def ending_at(grant: Grant, moment: float | None) -> Grant:
    """For showing a grant, since a token also ends with its key."""
    return replace(grant, expires_at=moment)


def as_restriction(grant: Grant) -> Restriction:
    """The whole grant, written as one link."""
    link = Restriction(
        workspace=grant.workspace,
        hide=as_texts(grant.hide),
        protect=map(str, grant.protect),
        limits=Limits(**grant.limits),  # type: ignore[arg-type]
    )
    if grant.volume is not None:
        link.volume = grant.volume
    for name in (*SWITCHES, "record_changes"):
        if getattr(grant, name):
            setattr(link, name, True)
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


def _masked(grant: Grant, link: Restriction, before: Grant) -> Grant:
    """A pattern is looked for in the folders that were held `before` the link."""
    if not (link.hide or link.protect or link.workspace):
        return grant
    masks = {"hide": dict.fromkeys(grant.hide), "protect": dict.fromkeys(grant.protect)}
    for kind, text, exceptions in grant.anchored if link.workspace else ():
        masks[kind].update(dict.fromkeys(bind(text, grant.workspace, (), exceptions)))
    anchored = dict.fromkeys(grant.anchored)
    for kind, patterns in masks.items():
        if len(set(texts := getattr(link, kind))) > MAX_ENTRIES:
            raise ValueError(f"a token can hold at most {MAX_ENTRIES} patterns of one kind")
        for text, exceptions in with_exceptions(texts) if kind == "hide" else _alone(texts):
            if text.startswith("/"):
                text = normal_path(text, "", grant.aliases) + ("/" if text.endswith("/") else "")
            for reading in readings(text, grant.workspace, before.read + before.toolchains):
                bound = bind(reading, grant.workspace, before.read, exceptions)
                patterns.update(dict.fromkeys(bound))
                if "/" in reading.rstrip("/") and not reading.startswith(("/", "../")):
                    anchored[kind, reading, exceptions] = None
            _check_count(patterns)
        _check_count(patterns)
    hide, protect = map(tuple, masks.values())
    return replace(grant, hide=hide, protect=protect, anchored=tuple(anchored))


def _alone(texts: Sequence[str]) -> list[tuple[str, tuple[str, ...]]]:
    return [(text, ()) for text in texts]


def _check_count(patterns: Mapping[Pattern, None]) -> None:
    if len(patterns) > MAX_BOUND:
        raise ValueError(f"a token's patterns can stand for at most {MAX_BOUND} of one kind")
