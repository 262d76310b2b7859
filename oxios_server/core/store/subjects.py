"""What an audit record is about, as texts such as `host:example.com`, which are indexed."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from oxios._shared.token import read_caveat

# Of a path or a host's name, so that a guest cannot make one record dear to index.
DEPTH = 16
_link = lru_cache(1024)(read_caveat)
_LISTS = ("created", "changed", "deleted", "paths")


def origin(restrictions: Iterable[str]) -> dict[str, Any]:
    """The labels and the workspace of a token with these links. Every record has them."""
    links = [_link(text.encode()) for text in restrictions if text]
    workspace = posixpath.join("", *(link.workspace for link in links))
    labels = [link.label[:256] for link in links if link.label]
    return {"labels": labels, "workspace": workspace and posixpath.normpath(workspace)}


def folders(path: str) -> list[str]:
    """From the root down to `path`, or as far as is indexed."""
    names = [name for name in path.split("/", DEPTH + 1)[: DEPTH + 1] if name]
    return ["/" + "/".join(names[:depth]) for depth in range(len(names) + 1)] if path else []


def paths(body: dict[str, Any]) -> Iterator[str]:
    named = [_asked(body, "path"), _asked(body, "to")]
    named += (path for key in _LISTS for path in body.get(key, ()))
    named += (each["folder"] for each in body.get("left_out", ()))
    whole = (posixpath.join(body["workspace"], path) for path in named if path)
    return (posixpath.normpath("/" + path.lstrip("/")) for path in whole if path[0] == "/")


def of(body: dict[str, Any]) -> set[str]:
    """`body` has its `origin`."""
    found = {f"label:{label}" for label in body["labels"]}
    found.update(f"workspace:{folder}" for folder in folders(body["workspace"]))
    found.update(f"path:{folder}" for path in paths(body) for folder in folders(path))
    found.update(f"left_out:{folders(each['folder'])[-1]}" for each in body.get("left_out", ()))
    host, port = body.get("host", ""), body.get("port")
    with suppress(ValueError):
        if (url := urlsplit(_asked(body, "url"))).hostname and not host:
            host, port = url.hostname, url.port or {"http": 80, "https": 443}.get(url.scheme)
    wildcards = [f"*{host[at:]}" for at, mark in enumerate(host[:256]) if mark == "."][-DEPTH:]
    return found | {f"host:{name} {at}" for name in (host, *wildcards) if name for at in ("", port)}


def _asked(body: dict[str, Any], field: str) -> str:
    value = isinstance(body.get("request"), dict) and body["request"].get(field)
    return value if isinstance(value, str) else ""
