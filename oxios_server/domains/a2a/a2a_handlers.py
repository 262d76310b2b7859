"""Cards, inboxes and tasks.

These alone go sideways in the tree. The boundary is the minted token: links that derive from the
same one can find and address each other, and no others. An inbox is its own link's alone.
"""

from __future__ import annotations

import math
import re
import time
from dataclasses import dataclass
from typing import Any

from oxios._shared.terms import restriction
from oxios.errors import BudgetExceeded, Conflict, InvalidRequest, NotFound, PermissionDenied
from oxios.v1 import a2a_pb2 as pb
from oxios.v1.access_pb2 import Access
from oxios_server.core import pages
from oxios_server.core.aliases import Aliases
from oxios_server.core.store.ledger import Bounds, Where
from oxios_server.core.tables import Item, Table, until
from oxios_server.domains import checks
from oxios_server.domains.handle import LedgerHandle

_LINK = re.compile("[0-9a-f]{32}")
_MAX_CARD_BYTES = 4096


class Cards(Table[pb.AgentCard]):
    """By link, with the name as the key."""

    kind = "card"
    message = pb.AgentCard
    bounds = Bounds(live=256, kept=0, live_per_key=1)
    full = "256 cards are already published under this minted token"
    full_key = "another agent has a card of that name"


class Messages(Table[pb.AgentMessage]):
    """Open until received. One outlives its sender, which may say its last word and end."""

    kind = "message"
    message = pb.AgentMessage
    bounds = Bounds(live=1000, kept=500, live_per_key=100)
    full = "1000 messages under this minted token are unread"
    full_key = "that inbox is full: 100 messages are unread"


class Tasks(Table[pb.AgentTask]):
    kind = "task"
    message = pb.AgentTask
    bounds = Bounds(live=256, kept=256, live_per_key=64)
    full = "256 tasks under this minted token are unfinished"
    full_key = "that agent already has 64 unfinished tasks"

    def wind_up(self, item: Item[pb.AgentTask]) -> None:
        item.value.state = pb.TASK_STATE_VOID


@dataclass(frozen=True)
class _Recipient:
    links: tuple[str, ...]
    expires: float | None


class Handlers(LedgerHandle):
    def publish(self, request: pb.PublishCardRequest) -> pb.PublishCardResponse:
        checks.storable(request)
        caller, cards = self._caller, Cards(self._core)
        if _LINK.fullmatch(checks.name(request.name)):
            raise InvalidRequest("a card's name cannot look like a link id")
        if request.ByteSize() > _MAX_CARD_BYTES:
            raise InvalidRequest(f"a card can hold at most {_MAX_CARD_BYTES} bytes")
        card = pb.AgentCard(
            name=request.name,
            description=request.description,
            skills=request.skills,
            link=caller.id,
        )
        try:
            cards.put(caller.id, caller.ids, card, key=card.name, expires=caller.grant.expires_at)
        except BudgetExceeded as error:
            raise (Conflict(error.message) if error.message == cards.full_key else error) from None
        return pb.PublishCardResponse(card=card)

    def withdraw(self, request: pb.WithdrawCardRequest) -> pb.WithdrawCardResponse:
        Cards(self._core).delete(self._caller.id)
        return pb.WithdrawCardResponse()

    def query(self, request: pb.QueryCardsRequest) -> pb.QueryCardsResponse:
        size, before = pages.size(request.page_size), pages.number(request.page_token)
        tree = None if self._caller.grant.owner else self._caller.ids[0]
        skill = request.skill.casefold()
        found = [
            item
            for item in Cards(self._core).find(Where(tree=tree, before=before, lapsed=False), -1)
            if not skill or skill in map(str.casefold, item.value.skills)
        ]
        items, token = pages.page(lambda limit: found, size, lambda item: item.row.position)
        return pb.QueryCardsResponse(cards=[item.value for item in items], next_page_token=token)

    def send(self, request: pb.SendMessageRequest) -> pb.SendMessageResponse:
        checks.storable(request)
        to, messages = self._recipient(request.to), Messages(self._core)
        message = pb.AgentMessage(
            id=messages.new_id(),
            sent_at=checks.moment(time.time()),
            **self._envelope(to, request.text),
        )
        messages.put(message.id, to.links, message, key=to.links[-1], expires=to.expires)
        return pb.SendMessageResponse(id=message.id)

    def receive(self, request: pb.ReceiveMessagesRequest) -> pb.ReceiveMessagesResponse:
        wait = checks.wait(request, 0)
        if request.limit < 0:
            raise InvalidRequest("limit cannot be negative")
        limit = min(request.limit or 10, 100)
        core, nothing = self._core, pb.ReceiveMessagesResponse()

        def look() -> pb.ReceiveMessagesResponse | None:
            # An idle wait must not hold up a kernel that is stopping. Messages keep.
            return nothing if core.draining.is_set() else self._take(limit)

        return until(core, self._work, wait, look) or nothing

    def messages(self, request: pb.ListMessagesRequest) -> pb.ListMessagesResponse:
        found, token = self._page(Messages(self._core), request)
        return pb.ListMessagesResponse(messages=found, next_page_token=token)

    def delegate(self, request: pb.DelegateTaskRequest) -> pb.DelegateTaskResponse:
        checks.storable(request)
        wait = checks.wait(request, 0)
        ttl = checks.seconds("ttl_seconds", request.ttl_seconds, 600, 86_400)
        if abs(request.priority) > 100:
            raise InvalidRequest("priority must be between -100 and 100")
        caller, to, tasks = self._caller, self._recipient(request.to), Tasks(self._core)
        end = min(filter(None, (time.time() + ttl, caller.grant.expires_at, to.expires)))
        task = pb.AgentTask(
            id=tasks.new_id(),
            state=pb.TASK_STATE_QUEUED,
            priority=request.priority,
            expires_at=checks.moment(end),
            **self._envelope(to, request.text),
        )
        if terms := checks.terms(request.access, caller.grant):
            self._lend(task, terms, to)
        links = tuple(dict.fromkeys([*caller.ids, *to.links]))
        try:
            tasks.put(task.id, links, task, key=task.recipient, rank=-task.priority, expires=end)
        except BaseException:
            self._take_back(task)
            raise
        self._account.record("delegate", task=task.id, recipient=task.recipient, alias=task.alias)
        return pb.DelegateTaskResponse(task=self._wait(tasks, task.id, wait))

    def wait(self, request: pb.WaitTaskRequest) -> pb.WaitTaskResponse:
        task = self._wait(Tasks(self._core), request.id, checks.wait(request, 300))
        return pb.WaitTaskResponse(task=task)

    def complete(self, request: pb.CompleteTaskRequest) -> pb.CompleteTaskResponse:
        checks.storable(request)
        item = Tasks(self._core).reach(self._caller, request.id)
        if item.value.recipient != self._caller.id:
            raise PermissionDenied(f"only the token that was given {request.id} can complete it")
        state = pb.TASK_STATE_FAILED if request.failed else pb.TASK_STATE_DONE
        self._close(item, pb.AgentTask(state=state, result=request.result))
        return pb.CompleteTaskResponse(state=state)

    def cancel(self, request: pb.CancelTaskRequest) -> pb.CancelTaskResponse:
        item = Tasks(self._core).reach(self._caller, request.id)
        links = item.row.links
        if not self._caller.reaches(links[: links.index(item.value.sender) + 1]):
            raise PermissionDenied(
                f"only the token that delegated {request.id} can cancel it",
                remedy="complete it as failed",
            )
        self._close(item, pb.AgentTask(state=pb.TASK_STATE_CANCELLED))
        return pb.CancelTaskResponse(state=pb.TASK_STATE_CANCELLED)

    def tasks(self, request: pb.ListTasksRequest) -> pb.ListTasksResponse:
        found, token = self._page(Tasks(self._core), request)
        return pb.ListTasksResponse(tasks=found, next_page_token=token)

    def _recipient(self, to: str) -> _Recipient:
        caller, link = self._caller, to
        if not _LINK.fullmatch(to):
            named = Cards(self._core).find(Where(tree=caller.ids[0], key=to, lapsed=False), 1)
            link = named[0].value.link if named else ""
        known = self._core.store.lineage(link)
        ends = [each.expires for each in known if each.expires < math.inf]
        if (
            not known
            or not (caller.grant.owner or known[0].id == caller.ids[0])
            or any(each.revoked for each in known)
            or any(end <= time.time() for end in ends)
        ):
            raise NotFound(f"no agent {to[:64]!r} can be reached", remedy="find one with a2a.query")
        return _Recipient(tuple(each.id for each in known), min(ends, default=None))

    def _envelope(self, to: _Recipient, text: str) -> dict[str, Any]:
        card = Cards(self._core).get(self._caller.id)
        name = card.value.name if card else ""
        return {
            "sender": self._caller.id,
            "sender_name": name,
            "recipient": to.links[-1],
            "text": text,
        }

    def _take(self, limit: int) -> pb.ReceiveMessagesResponse | None:
        """Each goes to one receiver, since only one swap can succeed."""
        tasks, messages = Tasks(self._core), Messages(self._core)
        inbox = Where(key=self._caller.id, open=True, ranked=True)
        taken = pb.ReceiveMessagesResponse()
        for item in tasks.find(inbox, -1):
            if item.value.state == pb.TASK_STATE_QUEUED and len(taken.tasks) < limit:
                item.value.state = pb.TASK_STATE_WORKING
                if tasks.swap(item):
                    taken.tasks.append(item.value)
        unread = messages.find(inbox, limit - len(taken.tasks))
        taken.messages.extend(item.value for item in unread if messages.swap(item, open=False))
        return taken if taken.tasks or taken.messages else None

    def _lend(self, task: pb.AgentTask, terms: dict[str, Any], to: _Recipient) -> None:
        spaces = self._caller.grant.spaces
        if "allow" in terms and "spaces" not in terms and (len(spaces) > 1 or "*" in spaces):
            raise InvalidRequest("name access.spaces: this token holds more than one space")
        token = self._core.stored_tokens.token_of(self._caller)
        # For its refusal, which names the excess.
        token.narrow(**terms)
        link = restriction({**checks.NOTHING, **terms, "label": f"{task.id} lends"}, 0)
        link.expires_at.CopyFrom(task.expires_at)
        token = token.restrict(link)
        task.alias = Aliases(self._core).give(token, to.links, adds=False)
        task.alias_link = token.id
        task.access.CopyFrom(Access(**terms))

    def _take_back(self, task: pb.AgentTask) -> None:
        if task.alias_link:
            self._revoke(task.alias_link)

    def _close(self, item: Item[pb.AgentTask], ending: pb.AgentTask) -> None:
        task: pb.AgentTask | None = item.value
        if item.row.open:
            # First, so that whoever sees the task ended knows that its access has, too.
            self._take_back(item.value)
            task = Tasks(self._core).update(item.row.id, lambda t: t.MergeFrom(ending), open=False)
            if task and (task.state, task.result) == (ending.state, ending.result):
                return
        was = pb.TaskState.Name((task or item.value).state).rpartition("_")[2].lower()
        raise Conflict(f"{item.row.id} has already ended: it is {was}")
