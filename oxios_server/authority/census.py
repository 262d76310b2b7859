"""What runs where, as far as one caller may know it."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from oxios._token import read_caveat, redact
from oxios.errors import Unavailable, WrongNode
from oxios_policies.grant import Grant
from oxios_server.authority.caller import Caller
from oxios_server.store import Link

if TYPE_CHECKING:
    from oxios_server.authority.peers import Answer, Peers, Question
    from oxios_server.authority.work import Registry, Work

_ASK_SECONDS = 3
_MAX_CHARS = 256
# With the bound on each, a reply stays under gRPC's usual limit of 4 MiB.
MAX_LISTED = 1500


def _naming(caller: Caller) -> dict[str, Any]:
    return {"links": caller.ids, "owner": caller.grant.owner}


def asker_of(question: Question) -> Caller:
    """It holds nothing, and reaches what the caller on the other kernel does."""
    links = tuple(Link(id, "", "", {}) for id in question["links"])
    return Caller(links, Grant(owner=question["owner"]))


def running(registry: Registry, caller: Caller) -> dict[str, Any]:
    """This kernel's part of a listing, oldest first."""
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


@dataclass(frozen=True)
class Census:
    _peers: Peers
    _caller: Caller

    def work(self) -> list[Answer]:
        """From every kernel, this one first."""
        question = {"about": "work", **_naming(self._caller)}
        return [self._peers.answer(question), *self._peers.ask(question, _ASK_SECONDS)]

    def redirect(self, kind: str, id: str = "", *, certain: bool = True) -> None:
        """For what this kernel lacks: raises WrongNode if another node holds it for this caller.

        The holder judges the caller's reach, so to any other token it does not exist there either.
        If `certain`, raises Unavailable when a node that might hold it is silent.
        """
        if not self._peers.spans_hosts:
            return
        question = {"about": "holding", "kind": kind, "id": id[:80], **_naming(self._caller)}
        answers, name = self._peers.ask(question, _ASK_SECONDS, bool), id or f"this token's {kind}"
        for answer in answers:
            if answer.body and not answer.address:
                raise WrongNode(
                    f"{name} is on another node, which advertises no address",
                    remedy="set advertise in that node's [database] table",
                )
            # One with this node's own address is an embedded kernel beside it.
            if answer.body and answer.address != self._peers.address:
                raise WrongNode(
                    f"{name} is on the node at {answer.address}",
                    missing=answer.address,
                    remedy="send the call there",
                )
        if certain and any(answer.body is None for answer in answers):
            raise Unavailable(
                f"{name[:80]!r} is not on this node, and another does not answer", retry_after=1
            )
