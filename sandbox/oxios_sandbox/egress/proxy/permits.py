"""Whether a request is within a host's rules, however the server reads it. No I/O.

A request that could stand for another method needs a rule with no methods. One that could stand for
another path needs a rule with no path. One that could stand for another host is refused.
"""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from urllib.parse import unquote_to_bytes

import h11

from oxios_sandbox.egress.proxy import paths
from oxios_sandbox.egress.proxy.messages import has_body, tokens
from oxios_sandbox.egress.rules import Check, Permit

# Matched once punctuation has become "-", since CGI gives X_A, X.A and X-A one name.
_METHOD_HEADER = re.compile(r"(x-)?((http|original|forwarded)-)?method(-override)?")
_PATH_HEADER = re.compile(
    r"x-(envoy-)?(original|rewrite|override|forwarded)-(url|uri|path|prefix)"
    r"|(x-)?(script-name|path-info|request-uri)|destination"
)
_HOST_HEADER = re.compile(
    r"forwarded|x-((forwarded|original|http)-)?host(-override)?|x-forwarded-server"
)
# Readers of these disagree with the proxy on where the request ends.
_FRAMING_HEADER = re.compile(r"content-length|transfer-encoding")
# PHP reads " _method" and ".method" as _method, and Rack 2 "[_method]". Google's APIs have
# $httpMethod and $httpHeaders.
_METHOD_FIELD = re.compile(
    rb"[&;][ +\[\]]*([_.]method|[$_]?httpmethod|\$httpheaders|x.(http.)?method(.override)?)"
    rb"[=\[\]\0]",
    re.IGNORECASE,
)
# Not tied to its header's start, which other parameters can put any distance away. Rack names a
# part by its Content-ID if it has no other name.
_METHOD_PART = re.compile(
    rb"(?i)((;|disposition:) ?name\*? ?= ?([\w-]{0,20}'[\w-]{0,20}')?|content-id:)"
    rb"""["' \[]{0,4}[_.]method\b"""
)
# Runs that a reader passes over, and that could be longer than what is looked back at.
_PADDING = re.compile(rb"(?:[\s+]|%20)+")
_BRACKETS = re.compile(rb"(?i)(?:[\[\]]|%5[bd])+")
_LOOK_BACK = 256


class Refused(Exception):
    """`lacks` is the method, host and path of a rule to offer. None is offered for a disguise."""

    def __init__(self, method: str, path: str, why: str, lacks: Sequence[str] = ()) -> None:
        self.method, self.path, self.why, self.lacks = method, path, why, lacks


def admit(
    request: h11.Request,
    target: bytes,
    body: AsyncIterator[bytes],
    checks: Iterable[Check],
    *,
    websocket: bool,
) -> tuple[bytes, AsyncIterator[bytes]]:
    """The target and body to send. Raises Refused, as may reading that body."""
    asked, mark, query = target.decode("latin-1").partition("?")
    method = "WEBSOCKET" if websocket else request.method.decode()

    def refused(why: str, *lacks: str) -> Refused:
        return Refused(method, asked, why, lacks)

    if request.method == b"WEBSOCKET":
        raise refused("is not how a WebSocket is opened")
    if request.method in (b"GET", b"HEAD") and has_body(request):
        raise refused("has a body, which a server might read as another request")
    if header := _header(request, _HOST_HEADER) or _misspelled_framing(request):
        raise refused(f"has the header {header}, which no rule allows")
    other_method = _header(request, _METHOD_HEADER) or (
        "a field in its query" if _names_method(f"&{query}".encode("latin-1")) else ""
    )
    other_path = (header := _header(request, _PATH_HEADER)) and f"the header {header}"

    path, any_method = asked, True
    for host, permits in checks:
        fit = [permit for permit in permits if not permit.methods or method in permit.methods]
        if not asked.startswith("/"):
            fit = [permit for permit in fit if not permit.path]
        elif odd := paths.ambiguity(asked) or other_path:
            # Only these may then say which methods it can stand for.
            fit = [permit for permit in fit if not permit.path]
            if not fit:
                raise refused(f"has {odd}, so a server might read another path")
        fit = [permit for permit in fit if _covers(permit, asked)]
        if not fit:
            raise refused("is not granted", method, host, asked)
        fit = [permit for permit in fit if not permit.methods] or fit
        if fit[0].methods and other_method:
            raise refused(f"names another method in {other_method}")
        any_method = any_method and not fit[0].methods
        prefix = min((permit.path for permit in fit), key=len)
        path = (prefix and paths.beneath(path, prefix)) or path
    if not any_method and _is_form(request):
        if set(tokens(request, b"content-encoding")) - {b"identity"}:
            raise refused("has a compressed form, which might name another method")
        body = _without_method(body, refused("names another method in its form"))
    return (path + mark + query).encode("latin-1"), body


def _covers(permit: Permit, path: str) -> bool:
    return not permit.path or paths.beneath(path, permit.path) is not None


def _folded(name: bytes) -> str:
    return re.sub("[^a-z0-9]", "-", name.decode())


def _header(request: h11.Request, pattern: re.Pattern[str]) -> str:
    return next((n.decode() for n, _ in request.headers if pattern.fullmatch(_folded(n))), "")


def _misspelled_framing(request: h11.Request) -> str:
    names = (name for name, _ in request.headers if b"-" not in name)
    return next((name.decode() for name in names if _FRAMING_HEADER.fullmatch(_folded(name))), "")


def _names_method(fields: bytes) -> bool:
    return bool(_METHOD_FIELD.search(unquote_to_bytes(fields)))


def _is_form(request: h11.Request) -> bool:
    """Rack takes a body with no type for one."""
    kind = b",".join(value for name, value in request.headers if name == b"content-type").lower()
    is_form = not kind or b"x-www-form-urlencoded" in kind or b"multipart/" in kind
    return request.method == b"POST" and is_form


async def _without_method(body: AsyncIterator[bytes], refused: Refused) -> AsyncIterator[bytes]:
    """Stops before the piece that would complete the field, so the server never has it."""
    seen = b"&"
    async for data in body:
        # In a part's name, a backslash may come before any character.
        seen = (seen[-_LOOK_BACK:] + data).replace(b"\\", b"")
        seen = _BRACKETS.sub(b"[", _PADDING.sub(b" ", seen))
        if _names_method(seen) or _METHOD_PART.search(seen):
            raise refused
        yield data
