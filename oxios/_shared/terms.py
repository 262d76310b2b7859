"""Terms: a grant as people write it. Flags, policy files and arguments share these names."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

from oxios._shared import units
from oxios._shared.scopes import KINDS, SWITCHES, normal_volume, one_of
from oxios.errors import InvalidRequest
from oxios.v1.grant_pb2 import Restriction

StrPath = str | os.PathLike[str]


class Terms(TypedDict, total=False):
    """The keyword arguments of `narrow`. A kind that is left out is not changed."""

    label: str
    workspace: StrPath
    volume: str
    read: Iterable[StrPath]
    write: Iterable[StrPath]
    toolchains: Iterable[StrPath]
    hide: Iterable[str]
    protect: Iterable[str]
    exec: Iterable[str]
    commands: Iterable[str]
    net: Iterable[str]
    secrets: Iterable[str]
    programs: Iterable[str]
    models: Iterable[str]
    mcp: Iterable[str]
    images: Iterable[str]
    # One more of `images`.
    image: str
    root: bool
    publish: Iterable[str]
    devices: Iterable[StrPath]
    gpu: bool
    record_changes: bool
    allow: Iterable[str]
    spaces: Iterable[str]
    tools: Iterable[str]
    certificates: Iterable[str]
    ttl: float | str
    memory: int | str
    timeout: float | str
    cpu: float | str
    processes: int
    output: int | str
    scratch: int | str
    disk: int | str
    fuel: int
    max_calls: int
    max_cpu: float | str
    max_model_tokens: int
    max_concurrent_runs: int


class MintTerms(Terms, total=False):
    """The keyword arguments of `mint` and `local`: those, and what only a new token can have."""

    keep_home: str
    home_defaults: dict[str, str]
    any_secret: Iterable[str]
    default_timeout: float | str


# These go into the origin of a first link.
AT_MINTING = tuple(term for term in MintTerms.__annotations__ if term not in Terms.__annotations__)
LISTS = ("read", "write", "hide", "protect", *KINDS)
# term: (the part of Restriction, its field, the parser)
AMOUNTS: dict[str, tuple[str, str, Callable[[Any], float]]] = {
    "memory": ("limits", "memory_bytes", units.size),
    "timeout": ("limits", "timeout_seconds", units.duration),
    "cpu": ("limits", "cpu_seconds", units.duration),
    "processes": ("limits", "processes", units.count),
    "output": ("limits", "output_bytes", units.size),
    "scratch": ("limits", "scratch_bytes", units.size),
    "disk": ("limits", "disk_bytes", units.size),
    "fuel": ("limits", "fuel", units.count),
    "max_calls": ("budget", "calls", units.count),
    "max_cpu": ("budget", "cpu_seconds", units.duration),
    "max_model_tokens": ("budget", "model_tokens", units.count),
    "max_concurrent_runs": ("budget", "concurrent_runs", units.count),
}


def tool_name(name: str) -> str:
    """The dotted name of a known tool, given in either spelling."""
    from oxios._shared.catalog import catalog

    for rpc in catalog().values():
        if name in (rpc.name, rpc.name.replace(".", "_")):
            return rpc.name
    return one_of(name, catalog(), "tool")


def as_list(value: Any) -> list[str]:
    # One string is one item, never a list of its letters.
    items = [value] if isinstance(value, str | os.PathLike) else value
    return [os.fspath(item) for item in items]


def restriction(terms: Mapping[str, Any], now: float) -> Restriction:
    """The link that says what the terms say. Raises InvalidRequest, naming the term."""
    link = Restriction()
    for term, value in terms.items():
        try:
            if term in AT_MINTING:
                raise ValueError("it works only on a new token")
            if term not in Terms.__annotations__:
                one_of(term, MintTerms.__annotations__, "term")
            if value is not None:
                _set(link, term, value, now)
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"{term}: {error}") from None
    return link


def for_minting(terms: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are given, each list as a list. Raises InvalidRequest, naming the term."""
    restriction({term: value for term, value in terms.items() if term not in AT_MINTING}, 0)
    given = {term: value for term, value in terms.items() if value is not None}
    if not isinstance(given.get("home_defaults", {}), dict):
        raise InvalidRequest("home_defaults: it is a dict of each file's text by its path")
    if not isinstance(given.get("any_secret", ()), Iterable):
        raise InvalidRequest("any_secret: it is a list of NAME@HOST")
    return {k: as_list(v) if k in (*LISTS, "any_secret") else v for k, v in given.items()}


def respell_hosts(link: Restriction) -> None:
    """For a link not yet in a token, whose writer may not know UTS 46. Raises ValueError."""
    for term in ("net", "secrets"):
        names = getattr(link, term).names
        if not all(name.isascii() for name in names):
            names[:] = [KINDS[term].typed(name) for name in names]


def _set(link: Restriction, term: str, value: Any, now: float) -> None:
    if term in ("label", "workspace"):
        setattr(link, term, os.fspath(value))
    elif term == "volume":
        link.volume = normal_volume(value)
    elif term in (*SWITCHES, "record_changes"):
        if not isinstance(value, bool):
            raise TypeError("it is true or false")
        setattr(link, term, value)
    elif term == "image":
        _set(link, "images", value, now)
    elif term in ("read", "write"):
        link.paths.SetInParent()
        getattr(link.paths, term).extend(as_list(value))
    elif term in ("hide", "protect"):
        getattr(link, term).extend(as_list(value))
    elif term == "ttl":
        seconds, milliseconds = divmod(int((now + units.duration(value)) * 1000), 1000)
        link.expires_at.seconds, link.expires_at.nanos = seconds, milliseconds * 1_000_000
    elif term in AMOUNTS:
        part, field, parse = AMOUNTS[term]
        setattr(getattr(link, part), field, parse(value))
    else:
        normal = _filter_name if term == "tools" else KINDS[term].typed
        getattr(link, term).SetInParent()
        getattr(link, term).names.extend(dict.fromkeys(map(normal, as_list(value))))


def _filter_name(name: str) -> str:
    from oxios._shared.catalog import catalog

    return catalog()[tool_name(name)].tool
