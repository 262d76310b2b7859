"""Checks on the addresses and page sizes that callers give."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

from oxios._shared.hosts import normal_host
from oxios.errors import InvalidRequest
from oxios_policies import decide
from oxios_policies.grant import Grant

_MAX_URL_CHARS = 8192
_DEFAULT_CHARS, _MAX_CHARS = 20_000, 1_000_000


def check_url(url: str, *schemes: str) -> None:
    """Strict, because parsers disagree about backslashes, control characters and bare schemes."""
    if not url.lower().startswith(tuple(f"{scheme}://" for scheme in schemes)):
        raise InvalidRequest(f"the url must start with {' or '.join(f'{s}://' for s in schemes)}")
    if len(url) > _MAX_URL_CHARS:
        raise InvalidRequest(f"the url is longer than {_MAX_URL_CHARS} characters")
    if re.search(r"[\x00-\x1f\x7f]|^[^?#]*\\", url):
        raise InvalidRequest("the url holds a control character or a backslash")
    if re.match(r"[^/]*//[^/?#]*@", url):
        raise InvalidRequest("the url cannot hold a user name or password")
    if not url.lower().startswith("file:") and endpoint(url) is None:
        raise InvalidRequest("the url does not name a valid host and port")


def endpoint(url: str) -> tuple[str, int] | None:
    """The host and port that the proxy would be asked for."""
    try:
        parts = urlsplit(url)
        usual = {"http": 80, "https": 443}[parts.scheme]
        host = normal_host(parts.hostname or "").strip("[]")
        return None if parts.port == 0 or "*" in host else (host, parts.port or usual)
    except (ValueError, KeyError):
        return None


def without_proxy(grant: Grant, url: str) -> decide.Refusal | None:
    """A token with no hosts has no proxy, so this stands in for the proxy's refusal."""
    where = None if grant.net else endpoint(url)
    return decide.host(grant, *where) if where else None


def window(offset: int, size: int, name: str, default: int, most: int) -> int:
    """The size to use. `name` is its field."""
    if offset < 0:
        raise InvalidRequest("offset cannot be negative")
    if not 0 <= size <= most:
        raise InvalidRequest(f"{name} must be from 1 to {most}")
    return size or default


def chars(offset: int, max_chars: int) -> int:
    return window(offset, max_chars, "max_chars", _DEFAULT_CHARS, _MAX_CHARS)
