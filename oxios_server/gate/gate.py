"""Authenticate, authorize, validate, reserve, audit, run. Any error on the way denies."""

from __future__ import annotations

import itertools
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, Protocol

from google.protobuf.message import DecodeError, Message

from oxios._catalog import Rpc
from oxios.errors import InvalidRequest, InvalidToken, OxiosError, TokenExpired
from oxios.v1 import options_pb2 as options
from oxios.v1.grant_pb2 import Restriction
from oxios_policies import decide
from oxios_server import log
from oxios_server.authority.account import Account, record_body
from oxios_server.authority.caller import Caller
from oxios_server.authority.quota import Quota
from oxios_server.authority.work import Stop, Work
from oxios_server.delegation import aliases
from oxios_server.gate import binding, fields
from oxios_server.gate.call import Call, Parts
from oxios_server.gate.rationing import Rationing
from oxios_server.gate.refusals import denied, translate
from oxios_server.gate.table import Entry
from oxios_server.gate.watching import Ending, Watcher
from oxios_server.programs.host import Door
from oxios_server.undo import Steps, unwind

# Each call holds a thread. The quotas add up to fewer, so that the owner can always be heard.
THREADS = 1024
CALLS_PER_TREE = 256


class Peer(Protocol):
    """The other end of a call's connection. Most calls ask nothing of it."""

    # It has been sent its stream's last reply, so by hanging up it cancels nothing.
    answered: bool

    def certificate(self) -> str: ...

    def address(self) -> str: ...


class Gate:
    def __init__(
        self, parts: Parts, table: Mapping[str, Entry], watchers: Sequence[Watcher] = ()
    ) -> None:
        self._watchers = watchers
        self._parts = parts
        self._table = table
        self.calls = Quota("calls in progress", per_tree=CALLS_PER_TREE, in_all=768)
        # Apart, so that a token that has used up its calls can still be revoked by its parent.
        self._free_calls = Quota("calls on tokens in progress", per_tree=64, in_all=192)
        self._rationing = Rationing()
        self._aliases = aliases.Aliases(parts.board)

    @contextmanager
    def enter(
        self,
        entry: Entry,
        token: str | Caller | None,
        data: bytes | Iterator[bytes],
        bind: Callable[[Work], None],
        alias: str = "",
        peer: Peer | None = None,
        traceparent: str = "",
    ) -> Iterator[tuple[Call, Any]]:
        """Yields the handler's arguments once the call is allowed and audited.

        `bind` ties the call's work to its connection. Only OxiosError comes out.
        """
        rpc, id, started = entry.rpc, os.urandom(8).hex(), time.monotonic()
        holder: Caller | None = None
        caller: Caller | None = None
        work: Work | None = None
        held: Steps = []
        facts: dict[str, object] = {"tool": rpc.name}
        event, status, logged = "refusal", "OK", True
        watches = [watch(rpc.name, traceparent) for watch in self._watchers]
        span = watches[0].traceparent if watches else ""
        # Without a peer, that is no certificate.
        presented = peer.certificate if peer else str
        try:
            if isinstance(token, Caller):
                # A guest's call from within a call that has passed the gate.
                caller = token
            else:
                caller = self._authenticate(token)
                binding.check_holder(caller, presented)
            holder = caller
            if alias:
                caller = self._aliases.resolve(holder, alias)
                binding.check_alias(holder, caller, presented)
            if caller.alias:
                facts["under_alias"] = caller.alias
            retired = caller.grant.owner and self._parts.keys.end_of(caller.key) < math.inf
            account = Account(self._parts.store, self._parts.peers, caller, id, retired=retired)
            # Calls on one's own token are free and never stopped, so that a token can always
            # revoke itself, and a revocation never waits for another.
            free = rpc.resource == options.RESOURCE_SELF
            held.append((self._free_calls if free else self.calls).take(caller))
            work = Work(self._parts.registry, caller) if free else self._parts.registry.add(caller)
            held.append(work.finish)
            bind(work)
            call = Call(self._parts, account, work, partial(self._door, caller, span))
            try:
                request = self._check(entry, call, data, facts)
            except Exception:
                # A revoked token learns that, and nothing about the rest.
                account.check_live()
                raise
            account.admit(counted=not free, urgency=entry.urgency, **facts)
            event = "failure"
            work.check()
            yield call, request
            if work.stopped and not (peer and peer.answered):
                status = work.stopped.error.reason
        except GeneratorExit:
            if work and not (peer and peer.answered):
                status = (work.stopped or Stop.CANCELLED).error.reason
            raise
        except Exception as cause:
            stopped = work.stopped.error if work and work.stopped and event == "failure" else None
            error = translate(stopped or cause, caller.grant if caller else None, id)
            if alias and holder:
                error = self._aliases.explain(holder, alias, error)
            status, logged = error.reason, self._record(event, id, caller, error, facts)
            raise error from None
        finally:
            unwind(held)
            seconds = time.monotonic() - started
            for watch in watches:
                watch.end(Ending(id, caller.id if caller else "", status, seconds))
            if logged and log.hears_info():
                line = partial(_log, rpc, id, caller, status, seconds, peer, span)
                work.afterwards(line) if work and status == "OK" else line()

    def close(self) -> None:
        for tree, count in self._rationing.unreported().items():
            with suppress(OxiosError):
                links = (tree,) if tree else ()
                self._parts.store.append(record_body("refusal", "", links, unrecorded=count))

    def _door(self, caller: Caller, span: str, link: Restriction) -> Door:
        """A way back in for a guest, as a token of its own that it never sees.

        A narrower grant alone would not do: under the caller's own link, the guest would reach the
        caller's processes and sandboxes, which hold more.
        """
        narrowed = cache(lambda: caller.under(link))

        def call(rpc: Rpc, request: Message, bind: Callable[[Work], None]) -> Message:
            entry = self._table[rpc.path]
            data = request.SerializeToString()
            with self.enter(entry, narrowed(), data, bind, traceparent=span) as arguments:
                reply: Message = entry.handler(*arguments)
                return reply

        return call

    def _authenticate(self, token: str | None) -> Caller:
        if not token:
            raise InvalidToken("no token was given", remedy="send authorization: Bearer TOKEN")
        return self._parts.authenticator.caller(token)

    def _check(
        self, entry: Entry, call: Call, data: bytes | Iterator[bytes], facts: dict[str, object]
    ) -> Message | Iterator[Message]:
        rpc, end = entry.rpc, call.grant.expires_at
        if end is not None and time.time() >= end:
            raise TokenExpired(f"the token expired {time.time() - end:.0f} s ago")
        # Again, now that the work is registered: a rotation either shows here or finds the work.
        self._parts.keys.check(call.caller.key)
        if refusal := decide.rpc(call.grant, rpc):
            raise denied(refusal)
        if call.caller.alias:
            aliases.check_allowed(rpc)
        if rpc.resource == options.RESOURCE_SELF:
            # Such a call is never stopped, so a revoked token must not get to wait in it.
            call.account.check_live()
        first = _parse(rpc, data if isinstance(data, bytes) else next(data, b""))
        given = fields.values(entry.fields, first)
        facts["request"] = fields.summary(given)
        fields.check(rpc, given, call)
        if isinstance(data, bytes) or not rpc.method.client_streaming:
            return first
        return itertools.chain([first], _rest(entry, data))

    def _record(
        self,
        event: str,
        id: str,
        caller: Caller | None,
        error: OxiosError,
        facts: dict[str, object],
    ) -> bool:
        """False if the call was only counted."""
        links = caller.ids if caller else ()
        if isinstance(error, InvalidToken) and event == "refusal":
            count = self._rationing.allow(links[0] if links else "", time.monotonic())
            if count is None:
                return False
            facts = {**facts, "unrecorded": count} if count else facts
        body = record_body(
            event, id, links, reason=error.reason, message=error.message[:1024], **facts
        )
        try:
            self._parts.store.append(body)
        except OxiosError as failure:
            log.error("a refusal could not be audited", call=id, cause=failure.message)
        return True


def _log(
    rpc: Rpc,
    id: str,
    caller: Caller | None,
    status: str,
    seconds: float,
    peer: Peer | None,
    span: str,
) -> None:
    more = {"peer": peer and peer.address(), "trace": span and span.split("-")[1]}
    log.info(
        "call",
        call=id,
        tool=rpc.name,
        link=caller and caller.id,
        status=status,
        seconds=round(seconds, 4),
        **{name: value for name, value in more.items() if value},
    )


def _parse(rpc: Rpc, data: bytes) -> Message:
    try:
        return rpc.request.FromString(data)
    except DecodeError:
        raise InvalidRequest(f"the request is not a valid {rpc.method.input_type.name}") from None


def _rest(entry: Entry, data: Iterator[bytes]) -> Iterator[Message]:
    """Only a stream's first message is checked, so no later one may name a resource."""
    naming = [field for field in entry.fields if field.resource]
    for item in data:
        message = _parse(entry.rpc, item)
        if fields.summary(fields.values(naming, message)):
            raise InvalidRequest("only a stream's first message may name a resource")
        yield message
