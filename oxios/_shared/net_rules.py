"""Network rules, the entries of `net`: `[METHODS ]HOST[:PORT][/PATH]`. A host is the widest rule.

A path covers what is beneath it, by component. It is spelled as RFC 3986 normalizes it, so `%61` is
`a`, while `%2F` is not `/`. The proxy spells a request's path in the same way.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from oxios._shared.hosts import ascii_name, join_host, meet_hosts, normal_host, split_host

# WEBSOCKET is the GET that opens one. It can carry anything both ways, so GET does not cover it.
METHODS = (
    *("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "TRACE", "WEBSOCKET"),
    *("PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH"),
)
MAX_PATH = 1024
_MAX_TEXT = 2048
_SCHEMES = {"https": 443, "http": 80, "wss": 443, "ws": 80}
# To the proxy, these are one host.
_LOCAL = ("localhost", "127.0.0.1", "[::1]")
_FORM = "[METHODS ]HOST[:PORT][/PATH]"
_LEADING_METHODS = re.compile(r"((?:[A-Za-z*]+[ \t,|]+)*[A-Za-z*]+),?[ \t]+([^ \t].*)", re.DOTALL)
_NPM_SCOPE = re.compile(r"(?<=/)(?:@|%40)([A-Za-z0-9._~-]+)%2F(?!@|%40)")


class Rule(NamedTuple):
    """No methods and no path stand for any. `place` is HOST[:PORT]."""

    methods: tuple[str, ...]
    place: str
    path: str

    def __str__(self) -> str:
        return f"{','.join(self.methods)} {self.place}{self.path}".lstrip()


@lru_cache(1024)
def parse(scope: str) -> Rule:
    """`scope` is in normal form."""
    methods, _, rest = scope.rpartition(" ")
    place, slash, path = rest.partition("/")
    return Rule(tuple(methods.split(",")) if methods else (), place, slash + path)


def normal_rule(text: str) -> str:
    """For what a person or a model wrote. Raises ValueError."""
    if text.rpartition(" ")[2] in METHODS:
        raise ValueError(
            f"{text[:128]!r} names no host: quote the whole rule, as in 'GET HOST/PATH'"
        )
    return read_rule(text, ascii_name)


def read_rule(text: str, spell: Callable[[str], str]) -> str:
    """Also reads a pasted URL, whose scheme gives the port. Raises ValueError."""
    # The text is not repeated where it may hold a key or a password.
    if len(text) > _MAX_TEXT:
        raise ValueError(f"a network rule has at most {_MAX_TEXT} characters")
    if re.search("[?#]", text):
        raise ValueError("a network rule has no query or fragment: leave out the ? or # and after")
    text = text.strip(" \t")
    found = _LEADING_METHODS.fullmatch(text)
    methods, rest = (_methods(found[1]), found[2]) if found else ((), text)
    scheme, url, after = rest.partition("://")
    if not (url and re.fullmatch("[A-Za-z][A-Za-z0-9+.-]*", scheme)):
        scheme, after = "", rest
    place, slash, path = after.partition("/")
    if "@" in place:
        raise ValueError("a network rule has no user or password: grant a key with --secret")
    if scheme and scheme.lower() not in _SCHEMES:
        raise ValueError(f"{scheme}:// is not HTTP: write HOST:PORT")
    if not place or re.search("[ \t,]", place):
        raise ValueError(f"{text!r} is not {_FORM}, with one host")
    host, port = split_host(normal_host(place, spell))
    place = join_host(host, port or _SCHEMES.get(scheme.lower(), ""))
    rule = str(Rule(methods, place, _rule_path(slash + path)))
    if re.fullmatch(r"([0-9.]+|\[.*\])/[0-9]{1,3}", rule):
        raise ValueError(f"{text!r} is a block of addresses: name each HOST, or for a path a port")
    return rule


def _methods(text: str) -> tuple[str, ...]:
    named = set(re.split("[ \t,|]+", text.upper()))
    if unknown := named - {*METHODS, "*"}:
        raise ValueError(
            f"{min(unknown)!r} is not a method: a rule is {_FORM}, with any of {', '.join(METHODS)}"
        )
    return () if "*" in named else tuple(method for method in METHODS if method in named)


def _rule_path(text: str) -> str:
    if re.search("[ \t]", text):
        raise ValueError("a rule has its methods first, and %20 for a space in its path")
    if re.search("%(?![0-9A-Fa-f]{2})", text):
        raise ValueError(f"the path {text!r} has a % that starts no escape: write %25")
    path = normal_url_path(re.sub(r"/\*\*?\Z", "", text)).rstrip("/")
    if "*" in path:
        raise ValueError(
            f"the path {text!r} has a *: a path covers all beneath it, with no other wildcard"
        )
    if re.search(r"/\.{0,2}(/|\Z)|;|%(5C|[01].|7F)", path):
        raise ValueError(
            f"servers differ on the path {text!r}: it cannot hold //, a . or .. part, a ;, a"
            " backslash or a control character"
        )
    if len(path) > MAX_PATH:
        raise ValueError(f"a rule's path has at most {MAX_PATH} characters")
    return path


def normal_url_path(path: str) -> str:
    def spelled(found: re.Match[str]) -> str:
        return quote(unquote_to_bytes(found[0]), safe="")

    path = re.sub(r"%[0-9A-Fa-f]{2}|[^A-Za-z0-9._~!$&'()*+,;=:@/-]", spelled, path)
    # npm writes @scope%2fname for a package, and @scope/name for its files.
    return _NPM_SCOPE.sub(r"@\1/", path)


def meet_rules(a: str, b: str) -> str | None:
    one, other = parse(a), parse(b)
    short, long = sorted((one.path, other.path), key=len)
    methods = one.methods or other.methods
    if one.methods and other.methods:
        methods = tuple(method for method in one.methods if method in other.methods)
        if not methods:
            return None
    place = meet_hosts(one.place, other.place) if f"{long}/".startswith(f"{short}/") else None
    return place and str(Rule(methods, place, long))


def by_method(scope: str) -> list[str]:
    """The same rule, as one for each method."""
    rule = parse(scope)
    return [str(rule._replace(methods=(method,))) for method in rule.methods] or [scope]


def merged(scopes: Iterable[str]) -> Iterator[str]:
    """Undoes `by_method`, for rules of which none covers another."""
    methods: dict[Rule, list[str]] = {}
    for rule in map(parse, scopes):
        methods.setdefault(rule._replace(methods=()), []).extend(rule.methods)
    for rule, named in methods.items():
        yield str(rule._replace(methods=tuple(sorted(named, key=METHODS.index))))


def places(scopes: Iterable[str]) -> tuple[str, ...]:
    """Each HOST[:PORT] to which something may be sent."""
    return tuple(dict.fromkeys(parse(scope).place for scope in scopes))


def rule_for(method: str, place: str, path: str) -> str:
    """The narrowest rule that allows a request. An empty method or path is any."""
    methods = (method,) if method in METHODS else ()
    parts = normal_url_path(path).split("/")[1:]
    kept = ""
    with suppress(ValueError):
        for part in takewhile(bool, parts):
            kept = _rule_path(f"{kept}/{part}/")
    return str(Rule(methods, place, kept))


def hosts_for_secrets(secrets: Iterable[str], net: Iterable[str]) -> list[str]:
    """What to add to `net`, since a secret is of no use without its host."""
    hosts = []
    for secret in secrets:
        # Whoever reads the secret next refuses it.
        with suppress(ValueError):
            hosts.append(normal_host(secret.partition("@")[2]))
    return without_rules(hosts, net)


def hosts_for_any_secret(secrets: Iterable[str], net: Iterable[str]) -> list[str]:
    """Its host is a profile's model, which `GET *` beside the profile is not meant to limit."""
    named = []
    for text in net:
        with suppress(ValueError):
            if not parse(normal_rule(text)).place.startswith("*"):
                named.append(text)
    return hosts_for_secrets(secrets, named)


def without_rules(hosts: Iterable[str], net: Iterable[str]) -> list[str]:
    """Those that can be added to `net`, as it was typed, without undoing one of its rules."""
    ruled: list[str] = []
    for text in net:
        with suppress(ValueError):
            if (rule := parse(normal_rule(text))).place != str(rule):
                host, port = split_host(rule.place)
                ruled += (join_host(name, port) for name in (_LOCAL if host in _LOCAL else [host]))
    return [host for host in hosts if not any(meet_hosts(host, place) for place in ruled)]
