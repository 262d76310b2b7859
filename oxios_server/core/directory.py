"""What runs where, as far as one caller may know it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from oxios.errors import Unavailable, WrongNode
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.peers import Answer, Peers

_ASK_SECONDS = 3


def _naming(caller: Caller) -> dict[str, Any]:
    return {"links": caller.ids, "owner": caller.grant.owner}


@dataclass(frozen=True)
class Directory:
    _peers: Peers
    _caller: Caller

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.peers, call.caller)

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
