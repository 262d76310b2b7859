"""What one grant allows that another does not.

It is sound: if it finds nothing, there is nothing. Where it can show neither that a mask is still
covered nor a path that escapes, it reports that as a gain which is not certain.

A resource counts as soon as it is held. A looser bound counts only if the grant can do something
that it bounds: more memory is no gain to a grant that can run nothing.
"""

from __future__ import annotations

import itertools
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from oxios._shared import net_rules
from oxios._shared.hosts import split_host
from oxios._shared.narrowing import on_host
from oxios._shared.scopes import KINDS
from oxios._shared.terms import AMOUNTS
from oxios_policies import decide
from oxios_policies.bounds import callable_rpcs, terms_in_effect
from oxios_policies.grant import Grant
from oxios_policies.inclusion import Name, escapes
from oxios_policies.patterns import Pattern, within, within_any

_VERBS = {
    "exec": "run commands in the mode",
    "commands": "run",
    "net": "connect to",
    "secrets": "send the secret",
    "programs": "run the program",
    "models": "use the model",
    "mcp": "call the MCP tool",
    "images": "start from the image",
    "publish": "publish the port",
    "devices": "open the device",
    "allow": "use the right",
    "spaces": "use the space",
    "tools": "call",
    "certificates": "be used with",
}
_FILLERS = ("example", "z9", "0")
_LOOPBACK = re.compile(r"localhost|127(\.[0-9]+){3}|\[::1\]")


@dataclass(frozen=True)
class Gain:
    """The second grant can `action` `example`, because of how it sets `term`."""

    term: str
    action: str
    example: str
    certain: bool = True


def gains(old: Grant, new: Grant) -> Iterator[Gain]:
    """Both must have been made at time 0, so that an expiry is a time to live."""
    felt = terms_in_effect(new)
    if new.volume and decide.volume(old, new.volume):
        yield Gain("volume", "use the volume", new.volume)
    elif old.volume is not None and new.volume is None:
        # The same path now means a folder of the host.
        old = replace(old, read=on_host(old.read), write=on_host(old.write))
    if new.root and not old.root:
        yield Gain("root", "run commands as", "root")
    if new.gpu and not old.gpu:
        yield Gain("gpu", "use", "the host's GPUs")
    if old.record_changes and not new.record_changes and new.write:
        yield Gain("record_changes", "change files", "with no record of which")
    yield from _paths(old, new, "read", "read", new.read)
    yield from _paths(old, new, "write", "write", new.write)
    # Commands read toolchains too, though the file tools do not.
    before, after = (replace(grant, read=grant.read + grant.toolchains) for grant in (old, new))
    only_there = tuple(path for path in new.toolchains if not within_any(path, new.read))
    yield from _paths(before, after, "toolchains", "read", only_there)
    for kind in KINDS:
        if KINDS[kind].is_filter:
            yield from _let_through(old, new, kind) if kind in felt else ()
        elif kind != "toolchains" and (kind != "spaces" or kind in felt):
            yield from _names(old, new, kind)
    yield from _in_clear(old, new)
    yield from raised("limits", old.limits, new.limits, new)
    if "ttl" in felt and _end(new) > _end(old):
        yield Gain("ttl", "last", f"longer than {old.expires_at:.12g} s")
    if "env" in felt:
        yield from _creatable(old, new)
        yield from _variables(old, new)


def raised(
    part: str, old: Mapping[str, float], new: Mapping[str, float], grant: Grant | None = None
) -> Iterator[Gain]:
    """`part` is limits or budget, and the amounts go by the names of its fields.

    An amount that the new `grant` has no way to use is left out.
    """
    felt = terms_in_effect(grant) if grant else AMOUNTS
    for term, (section, name, _) in AMOUNTS.items():
        if section == part and term in felt and new.get(name, math.inf) > old.get(name, math.inf):
            bound = f"up to {new[name]:.15g}" if name in new else "with no bound"
            yield Gain(term, "use", f"more than {old[name]:.15g} {name.replace('_', ' ')}, {bound}")


def _end(grant: Grant) -> float:
    return math.inf if grant.expires_at is None else grant.expires_at


def _variables(old: Grant, new: Grant) -> Iterator[Gain]:
    """A variable can change what any command does, and so can the lack of one."""
    for name in sorted({*old.env, *new.env}):
        if name not in new.env:
            yield Gain("env", "run commands without", name)
        elif new.env[name] != old.env.get(name):
            yield Gain("env", "run commands with", f"{name}={new.env[name]}")
    for name in sorted({*old.home_defaults, *new.home_defaults}):
        if old.home_defaults.get(name) != new.home_defaults.get(name):
            yield Gain("home_defaults", "run commands with other settings in", f"~/{name}")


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
            paths: Iterator[str] = (
                posixpath.join(root, *(name.example(filler) for name in shape))
                for shape in shapes
                for filler in _FILLERS
            )
            paths = itertools.chain(paths, _excepted(root, shapes, new))
            kind = "hide" if pattern in old.hide else "protect"
            if path := next((p for p in paths if p == posixpath.normpath(p) and gained(p)), None):
                yield Gain(kind, verb, path)
            elif shapes:
                yield Gain(kind, verb, f"a match of {pattern}", certain=False)


def _excepted(root: str, shapes: list[tuple[Name, ...]], new: Grant) -> Iterator[str]:
    """Paths of those shapes that the new grant's exceptions may leave readable."""
    for glob in sorted({glob for pattern in new.hide for glob in pattern.exceptions}):
        spared = Name(glob.rstrip("/"), is_glob=True).example("z9")
        for shape in filter(None, shapes):
            *above, last = (name.example("example") for name in shape)
            yield posixpath.join(root, *above, spared, *[last] * glob.endswith("/"))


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
    scopes = (*old.secrets, *new.secrets)
    # Hosts form a tree, so one name under each wildcard stands for all that no scope singles out.
    filler = next(name for name in _made_up("example") if name not in " ".join(scopes))
    for place in dict.fromkeys(split_host(scope)[0].replace("*", filler) for scope in scopes):
        for port in (80, 8080):
            if _goes_in_clear(new, place, port) and not _goes_in_clear(old, place, port):
                yield Gain("secrets", "send in clear text", f"{place}:{port}")


def _goes_in_clear(grant: Grant, place: str, port: int) -> bool:
    """The proxy's rule for NAME@HOST. On loopback, whatever may be sent may be sent in clear."""
    if _LOOPBACK.fullmatch(place.partition("@")[2]):
        return False
    covers = KINDS["secrets"].covers
    return covers(grant.secrets, f"{place}:{port}") and not covers(grant.secrets, f"{place}:1")


def _names(old: Grant, new: Grant, kind: str) -> Iterator[Gain]:
    held, rules = getattr(old, kind), KINDS[kind]
    for scope in getattr(new, kind):
        if not rules.covers(held, scope):
            free = (name for name in _instances(kind, scope) if not rules.covers(held, name))
            example = next(free, scope)
            is_request = kind == "net" and net_rules.parse(example).place != example
            yield Gain(kind, "request" if is_request else _VERBS[kind], example)


def _let_through(old: Grant, new: Grant, kind: str) -> Iterator[Gain]:
    """What the old filter stopped, and the new grant holds and lets through."""
    held, wanted = getattr(old, kind), getattr(new, kind)
    if held is None:
        return
    passing: Iterable[str]
    if kind == "tools":
        passing = dict.fromkeys(rpc.tool for rpc in callable_rpcs(new))
    elif kind == "certificates":
        passing = ["no certificate"] if wanted is None else wanted
    elif wanted is None:
        other = next(name for name in _made_up("sh") if not {name, f"{name}.wasm"} & {*held})
        passing = [name for name in (other, f"{other}.wasm") if not decide.command(new, [name])]
        passing += [] if decide.shell(new) else ["a shell line"]
    else:
        passing = [name for name in wanted if not decide.command(new, [name])]
    found = [Gain(kind, _VERBS[kind], name) for name in passing if name not in held]
    yield from found[:1] if wanted is None else found


def _made_up(first: str) -> Iterator[str]:
    yield first
    yield from (f"other-{number}" for number in itertools.count(1))


def _instances(kind: str, scope: str) -> Iterator[str]:
    """Single resources within a scope."""
    if kind == "net" and (rule := net_rules.parse(scope)).place != scope:
        for part in map(net_rules.parse, net_rules.by_method(scope)):
            yield from (str(part._replace(place=at)) for at in _instances(kind, rule.place))
        return
    any_port = kind in ("net", "secrets") and not split_host(scope.rpartition("@")[2])[1]
    for filler in ("example", "other"):
        for port in (":443", ":80", ":1234") if any_port else ("",):
            yield scope.replace("*", filler) + port
