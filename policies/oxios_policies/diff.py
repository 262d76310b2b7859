"""What one grant allows that another does not.

It is sound: if it finds nothing, there is nothing. Where it can show neither that a mask is still
covered nor a path that escapes, it reports that as a gain which is not certain.
"""

from __future__ import annotations

import itertools
import math
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from oxios._catalog import catalog
from oxios._scopes import KINDS, split_host
from oxios._terms import AMOUNTS
from oxios_policies import decide
from oxios_policies.grant import Grant
from oxios_policies.inclusion import escapes
from oxios_policies.patterns import Pattern, within, within_any

_VERBS = {
    "exec": "run commands in the mode",
    "commands": "run",
    "net": "connect to",
    "secrets": "send the secret",
    "programs": "run the program",
    "models": "use the model",
    "mcp": "call the MCP tool",
    "allow": "use the right",
    "spaces": "use the space",
    "tools": "call",
    "certificates": "be used with",
}
_FILLERS = ("example", "z9", "0")


@dataclass(frozen=True)
class Gain:
    """The second grant can `action` `example`, because of how it sets `term`."""

    term: str
    action: str
    example: str
    certain: bool = True


def gains(old: Grant, new: Grant) -> Iterator[Gain]:
    """Both must have been made at time 0, so that an expiry is a time to live."""
    yield from _paths(old, new, "read", "read", new.read)
    yield from _paths(old, new, "write", "write", new.write)
    # Commands read toolchains too, though the file tools do not.
    before, after = (replace(grant, read=grant.read + grant.toolchains) for grant in (old, new))
    only_there = tuple(path for path in new.toolchains if not within_any(path, new.read))
    yield from _paths(before, after, "toolchains", "read", only_there)
    yield from _creatable(old, new)
    for kind in KINDS:
        if kind != "toolchains":
            yield from _names(old, new, kind)
    yield from _in_clear(old, new)
    yield from raised("limits", old.limits, new.limits)
    if old.expires_at is not None and (new.expires_at is None or new.expires_at > old.expires_at):
        yield Gain("ttl", "last", f"longer than {old.expires_at:.12g} s")
    # A variable can change what any command does, and so can the lack of one.
    for name in sorted({*old.env, *new.env}):
        if name not in new.env:
            yield Gain("env", "run commands without", name)
        elif new.env[name] != old.env.get(name):
            yield Gain("env", "run commands with", f"{name}={new.env[name]}")


def raised(part: str, old: Mapping[str, float], new: Mapping[str, float]) -> Iterator[Gain]:
    """`part` is limits or budget, and the amounts go by the names of its fields."""
    for term, (section, name, _) in AMOUNTS.items():
        if section == part and new.get(name, math.inf) > old.get(name, math.inf):
            bound = f"up to {new[name]:.15g}" if name in new else "with no bound"
            yield Gain(term, "use", f"more than {old[name]:.15g} {name.replace('_', ' ')}, {bound}")


def _masks(grant: Grant, write: bool) -> tuple[Pattern, ...]:
    return grant.hide + (grant.protect if write else ())


def _paths(old: Grant, new: Grant, term: str, verb: str, roots: tuple[str, ...]) -> Iterator[Gain]:
    write = verb == "write"

    def gained(path: str) -> bool:
        return bool(decide.path(old, path, write=write)) and not decide.path(new, path, write=write)

    for root in roots:
        if gained(root):
            yield Gain(term, verb, root)
            continue
        # So the old grant holds the whole folder too, and only its masks can make a difference.
        for pattern in _masks(old, write):
            shapes = list(itertools.islice(escapes(pattern, root, _masks(new, write)), 64))
            paths = (
                posixpath.join(root, *(name.example(filler) for name in shape))
                for shape in shapes
                for filler in _FILLERS
            )
            kind = "hide" if pattern in old.hide else "protect"
            if path := next((p for p in paths if p == posixpath.normpath(p) and gained(p)), None):
                yield Gain(kind, verb, path)
            elif shapes:
                yield Gain(kind, verb, f"a match of {pattern}", certain=False)


def _creatable(old: Grant, new: Grant) -> Iterator[Gain]:
    """Only a literal `protect` holds against a guest for a path that does not exist yet."""
    for pattern in old.protect:
        path = pattern.base
        if pattern.parts or not within_any(path, new.write):
            continue
        kept = any(
            within(path, other.base) and (other.base != path or other.folder >= pattern.folder)
            for other in new.protect
            if not other.parts
        )
        if not kept and decide.path(new, path, write=True):
            yield Gain("protect", "have a command create the missing", path)


def _in_clear(old: Grant, new: Grant) -> Iterator[Gain]:
    """A secret goes over plain HTTP only where its scope names the port, so that is a gain."""
    for scope in new.secrets:
        host, port = split_host(scope)
        if port in ("80", "8080") and KINDS["secrets"].covers(old.secrets, scope):
            # The old grant allowed it only if none of its scopes for any port reaches these hosts.
            portless = (held for held in old.secrets if not split_host(held)[1])
            still = [held for held in new.secrets if not split_host(held)[1]]
            shared = filter(None, (KINDS["secrets"].meet(held, host) for held in portless))
            for each in (each for each in shared if not KINDS["secrets"].covers(still, each)):
                yield Gain("secrets", "send in clear text", f"{each}:{port}")


def _names(old: Grant, new: Grant, kind: str) -> Iterator[Gain]:
    held, wanted, rules = getattr(old, kind), getattr(new, kind), KINDS[kind]
    if held is None:
        return
    if wanted is None:
        free = (name for name in _unfiltered(new, kind) if name not in held)
        yield Gain(kind, _VERBS[kind], next(free))
        return
    for scope in wanted:
        if not rules.covers(held, scope):
            examples = [scope] if rules.is_filter else _instances(kind, scope)
            free = (name for name in examples if not rules.covers(held, name))
            yield Gain(kind, _VERBS[kind], next(free, scope))


def _unfiltered(grant: Grant, kind: str) -> Iterator[str]:
    if kind == "tools":
        yield from (r.tool for r in catalog().values() if r.listed and not decide.rpc(grant, r))
    else:
        yield "no certificate" if kind == "certificates" else "sh"
    yield from (f"other-{number}" for number in itertools.count(1))


def _instances(kind: str, scope: str) -> Iterator[str]:
    """Single resources within a scope."""
    any_port = kind in ("net", "secrets") and not split_host(scope.rpartition("@")[2])[1]
    for filler in ("example", "other"):
        for port in (":443", ":80", ":1234") if any_port else ("",):
            yield scope.replace("*", filler) + port
