"""This kernel's part of a listing of running work."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from oxios._shared.token import read_caveat, redact
from oxios_server.core.caller import Caller
from oxios_server.core.work import Registry, Work

_MAX_CHARS = 256
# With the bound on each, a reply stays under gRPC's usual limit of 4 MiB.
MAX_LISTED = 1500


def running(registry: Registry, caller: Caller) -> dict[str, Any]:
    """Oldest first."""
    # Work with nothing to say of itself is a call that has not been admitted.
    works = [w for w in registry.live() if w.about and caller.reaches(w.caller.ids)]
    works.sort(key=lambda work: work.started)
    return {"total": len(works), "work": [_item(work, caller) for work in works[:MAX_LISTED]]}


def _item(work: Work, viewer: Caller) -> dict[str, Any]:
    ids, about = work.caller.ids, dict(work.about)
    # The labels above the viewer's link may be another token's, under an alias.
    seen = work.caller.links[ids.index(viewer.id) if viewer.id in ids else 0 :]
    labels = (read_caveat(link.restriction.encode()).label for link in seen if link.restriction)
    return {
        "token_id": work.caller.id,
        "label": _short(next(filter(None, reversed([*labels])), "")),
        "tool": about.get("tool", ""),
        "id": about.get("id", ""),
        "detail": _short(_detail(about.get("request", {}))),
        "started": work.started,
        "stopping": work.stopped is not None,
    }


def _detail(request: Mapping[str, Any]) -> str:
    if "argv" in request:
        return shlex.join(request["argv"])
    return request.get("shell") or " ".join(f"{name}={value}" for name, value in request.items())


def _short(text: str) -> str:
    text = redact(text).encode(errors="replace").decode()
    return text if len(text) <= _MAX_CHARS else f"{text[: _MAX_CHARS - 3]}..."
