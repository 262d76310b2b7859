"""Requests for more authority and their answers, and the audit records of a caller's subtree."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from oxios._shared.terms import restriction
from oxios._shared.token import read_caveat
from oxios.errors import BudgetExceeded, Conflict, InvalidRequest, NotFound, PermissionDenied
from oxios.v1 import security_pb2 as pb
from oxios.v1.access_pb2 import Access
from oxios_policies import ceiling
from oxios_policies.aliases import approvable
from oxios_policies.grant import Grant, as_restriction, effective
from oxios_sandbox.spec import View
from oxios_server.core import pages
from oxios_server.core.aliases import Aliases
from oxios_server.core.audit_log import AuditLog
from oxios_server.core.store.ledger import Bounds, Row, Where
from oxios_server.core.tables import Item, Table
from oxios_server.domains import checks
from oxios_server.domains.audit.index import AuditIndex
from oxios_server.domains.audit.search import AuditSearch
from oxios_server.domains.channels import Channels, Notice
from oxios_server.domains.handle import LedgerHandle

_MAX_TTL = 3600
_MAX_WORDS = 1000
_PER_HOUR = 60


class Requests(Table[pb.Approval]):
    kind = "request"
    message = pb.Approval
    bounds = Bounds(live=16, kept=200, live_per_key=4)
    full = "16 requests under this minted token already wait for an answer"
    full_key = "4 requests of this token already wait for an answer"

    def abandoned(self, row: Row) -> bool:
        return row.lapsed or super().abandoned(row)

    def wind_up(self, item: Item[pb.Approval]) -> None:
        _give_up(item.value)


def _give_up(approval: pb.Approval) -> None:
    approval.state = pb.APPROVAL_STATE_UNANSWERED


def describe(approval: pb.Approval) -> list[str]:
    """What a person is shown. The requester's own words come last, and are marked as such."""
    return [
        f"from    {approval.requester} ({' > '.join(approval.labels)})",
        *(f"adds    {flag}" for flag in checks.flags(approval.access)),
        f"for     {approval.ttl_seconds:g} s",
        f"it says {approval.reason!r}",
    ]


class Handlers(LedgerHandle):
    @property
    def _table(self) -> Requests:
        return Requests(self._core)

    @property
    def _search(self) -> AuditSearch:
        return AuditSearch(self._core.store, self._caller, self._work)

    def request(self, request: pb.RequestApprovalRequest) -> pb.RequestApprovalResponse:
        checks.storable(request)
        wait = checks.wait(request, 300)
        caller, table, now = self._caller, self._table, time.time()
        end = min(now + wait, caller.grant.expires_at or float("inf"))
        labels = (read_caveat(link.restriction.encode()).label[:64] for link in caller.links)
        approval = pb.Approval(
            id=table.new_id(),
            state=pb.APPROVAL_STATE_PENDING,
            requester=caller.id,
            labels=[label or "-" for label in labels],
            access=self._asked(request),
            reason=_words("reason", request.reason),
            ttl_seconds=checks.seconds("ttl_seconds", request.ttl_seconds, 600, _MAX_TTL),
            asked_at=checks.moment(now),
            answer_by=checks.moment(end),
        )
        self._check_rate(now)
        with table.attending(approval.id) as kernel:
            table.put(approval.id, caller.ids, approval, key=caller.id, expires=end, kernel=kernel)
            try:
                # Again, now that it has its place: others may have passed the first check with it.
                self._check_rate(now, table.reach(caller, approval.id).row.position)
            except BudgetExceeded:
                table.delete(approval.id)
                raise
            answer = self._await(approval, wait)
        return pb.RequestApprovalResponse(
            id=answer.id,
            state=answer.state,
            alias=answer.alias,
            expires_at=answer.expires_at if answer.alias else None,
            note=answer.note,
        )

    def _check_rate(self, now: float, before: int | None = None) -> None:
        """Each request disturbs a person, however briefly it waits."""
        earlier = Where(tree=self._caller.ids[0], before=before)
        recent = self._table.find(earlier, _PER_HOUR)[_PER_HOUR - 1 :]
        if recent and (left := recent[0].value.asked_at.seconds + 3600 - now) > 0:
            raise BudgetExceeded(
                f"{_PER_HOUR} requests were made under this minted token in the last hour",
                retry_after=left,
            )

    def _await(self, approval: pb.Approval, wait: float) -> pb.Approval:
        id, table = approval.id, self._table
        try:
            lines = [*describe(approval), f"answer  oxios approve {id}  or  oxios deny {id}"]
            self._core.part(Channels).tell(
                Notice("approval", f"{id} asks for authority", lines, approval, self._work)
            )
            self._wait(table, id, wait)
        finally:
            # However the wait ended, nobody is left to take an answer.
            answered = table.update(id, _give_up, open=False) or approval
            if answered.state == pb.APPROVAL_STATE_UNANSWERED:
                self._account.record("unanswered", request=id)
        return answered

    def list_(self, request: pb.ListApprovalsRequest) -> pb.ListApprovalsResponse:
        approvals, token = self._page(self._table, request, open=request.pending or None)
        return pb.ListApprovalsResponse(approvals=approvals, next_page_token=token)

    def get(self, request: pb.GetApprovalRequest) -> pb.GetApprovalResponse:
        approval = self._table.reach(self._caller, request.id).value
        return pb.GetApprovalResponse(approval=approval, held=as_restriction(self._held(approval)))

    def _held(self, approval: pb.Approval) -> Grant:
        known = self._core.store.lineage(approval.requester)
        return effective([read_caveat(link.restriction.encode()) for link in known])

    def approve(self, request: pb.ApproveRequestRequest) -> pb.ApproveRequestResponse:
        item = self._answerable(
            checks.storable(request).id, request.note, pb.APPROVAL_STATE_APPROVED
        )
        approval, asked = item.value, item.value.ttl_seconds
        terms: dict[str, Any] = {f.name: list(names) for f, names in approval.access.ListFields()}
        token = self._core.stored_tokens.token_of(self._caller)
        # The owner can mint anything, and so holds everything.
        if not self._caller.grant.owner and (extra := token._excess(restriction(terms, 0))):
            raise PermissionDenied(
                f"cannot approve: this token does not hold {extra}", missing=extra
            )
        held = self._held(approval)
        self._check_paths(terms, held)
        ceiling.check(restriction({**terms, "volume": held.volume or None}, 0))
        terms["ttl"] = checks.seconds("ttl_seconds", request.ttl_seconds, asked, asked)
        link = restriction({**terms, "label": f"{approval.id} adds"}, time.time())
        token = token.restrict(link)
        approval.alias = Aliases(self._core).give(token, item.row.links, adds=True)
        approval.alias_link = token.id
        approval.expires_at.CopyFrom(link.expires_at)
        try:
            return pb.ApproveRequestResponse(approval=self._answer(item, "approve"))
        except BaseException:
            self._core.store.revoke(token.id, self._account.body("revoke", revoked=token.id))
            raise

    def _check_paths(self, terms: Mapping[str, list[str]], held: Grant) -> None:
        """Only now, and only for one who holds them: the requester must not learn what exists."""
        view = View(volume=self._core.reserved.volume_folder(held.volume) if held.volume else "")
        for path in (*terms.get("read", ()), *terms.get("write", ())):
            if not approvable(path, held, self._caller.grant):
                raise InvalidRequest(f"cannot approve {path}: a volume is in its place")
            if os.path.realpath(real := view.real(path)) != real:
                raise InvalidRequest(f"cannot approve {path}: it leads through a symbolic link")
            if not os.path.exists(real):
                raise NotFound(f"cannot approve {path}: it does not exist")

    def deny(self, request: pb.DenyRequestRequest) -> pb.DenyRequestResponse:
        item = self._answerable(checks.storable(request).id, request.note, pb.APPROVAL_STATE_DENIED)
        return pb.DenyRequestResponse(approval=self._answer(item, "deny"))

    def verify(self, request: pb.VerifyAuditChainRequest) -> pb.VerifyAuditChainResponse:
        """The whole chain, since a part of one proves nothing."""
        core = self._core
        verdict = AuditLog(core.store, self._account, self._work, core.draining).verify()
        problem = AuditIndex(core.store, self._work).checked(verdict).problem
        return pb.VerifyAuditChainResponse(ok=not problem, problem=problem)

    def query(self, request: pb.QueryAuditRequest) -> pb.QueryAuditResponse:
        size, after = pages.size(request.page_size), pages.number(request.page_token)
        found, token = pages.page(
            lambda limit: self._search.matching(request.filter, after or 0),
            size,
            lambda each: each[0].sequence,
            lambda each: len(each[0].body),
        )
        page = pb.QueryAuditResponse(next_page_token=token)
        for record, body in found:
            links = body.pop("links")
            event = page.records.add(
                sequence=record.sequence,
                event=body.pop("event"),
                tool=body.pop("tool", ""),
                link=links[-1] if links else "",
            )
            event.time.FromDatetime(datetime.fromisoformat(body.pop("time")))
            del body["version"]
            event.facts.update(body)
        return page

    def count(self, request: pb.CountAuditRequest) -> pb.CountAuditResponse:
        events: Counter[str] = Counter()
        tools: Counter[str] = Counter()
        for _, body in self._search.matching(request.filter, 0):
            events[body["event"]] += 1
            tools[body.get("tool", "")] += 1
        del tools[""]
        return pb.CountAuditResponse(count=events.total(), by_event=events, by_tool=tools)

    def _asked(self, request: pb.RequestApprovalRequest) -> Access:
        grant = self._caller.grant
        terms = checks.terms(request.access, grant)
        if not terms:
            raise InvalidRequest("access must name something")
        if any(right.endswith(":delegate") for right in terms.get("allow", ())):
            raise InvalidRequest("an approval cannot be passed on, so it cannot hold delegate")
        for kind, patterns in (("read", grant.hide), ("write", grant.hide + grant.protect)):
            for path in terms.get(kind, ()):
                if pattern := next((p for p in patterns if p.covers(path)), None):
                    raise PermissionDenied(
                        f"cannot ask to {kind} {path}: no approval lifts the pattern {pattern}"
                    )
        return Access(**terms)

    def _answerable(
        self, id: str, note: str, state: pb.ApprovalState.ValueType
    ) -> Item[pb.Approval]:
        """Reach goes down the tree only, so an ancestor's request is never found."""
        item = self._table.reach(self._caller, id)
        approval = item.value
        if approval.requester == self._caller.id:
            raise PermissionDenied("a token cannot answer its own request")
        if not item.row.open:
            was = pb.ApprovalState.Name(approval.state).rpartition("_")[2].lower()
            raise Conflict(f"{id} no longer waits for an answer: it was {was}")
        approval.state, approval.decider = state, self._caller.id
        approval.note = _words("note", note)
        return item

    def _answer(self, item: Item[pb.Approval], event: str) -> pb.Approval:
        approval = item.value
        record = self._account.body(
            event,
            request=approval.id,
            requester=approval.requester,
            access=list(checks.flags(approval.access)),
            alias=approval.alias,
        )
        if not self._table.swap(item, record, open=False):
            raise Conflict(f"{approval.id} no longer waits for an answer")
        return approval


def _words(name: str, text: str) -> str:
    if len(text) > _MAX_WORDS:
        raise InvalidRequest(f"the {name} is longer than {_MAX_WORDS} characters")
    return text
