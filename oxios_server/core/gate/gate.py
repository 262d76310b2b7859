"""The six steps of a call. Any error on the way denies it."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol

from google.protobuf.message import DecodeError, Message

from oxios._shared.catalog import Rpc
from oxios.errors import InvalidRequest, InvalidToken, TokenExpired
from oxios.v1 import options_pb2 as options
from oxios.v1.grant_pb2 import Restriction
from oxios_policies import decide
from oxios_server.core import aliases
from oxios_server.core.account import Account
from oxios_server.core.call import Call, CallTool
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.gate import table
from oxios_server.core.gate.record import Record, Recorder, Watcher
from oxios_server.core.gate.refusals import denied, translate
from oxios_server.core.gate.table import Entry
from oxios_server.core.work import Stop, Work


class Scheduler(Protocol):
    """Shares the kernel out. It can delay a call or refuse it, and never allow one."""

    def count(self, tool: str, caller: Caller, *, free: bool) -> Callable[[], None]:
        """Counts one more call in progress. Returns what counts it out again."""

    def turn(self, tool: str, work: Work) -> AbstractContextManager[None]:
        """Waits until the call may go on, or is stopped."""

    def busy(self) -> AbstractContextManager[None]:
        """The call keeps its turn meanwhile, even if its thread waits."""

    def pace_refusal(self) -> None: ...


@dataclass
class Client:
    """The other end of one call. This one is a guest, which has no connection of its own."""

    # A Caller comes only from within a call that has passed the gate.
    token: str | Caller | None
    # Ties the call's work to the client, so that either can end the other.
    bind: Callable[[Work], None]
    alias: str = ""
    traceparent: str = ""
    # It has been sent its stream's last reply, so by hanging up it cancels nothing.
    answered: bool = False

    def certificate(self) -> str:
        """The fingerprint of the one that it has shown."""
        return ""

    def address(self) -> str:
        return ""


class Gate:
    def __init__(
        self,
        core: Core,
        entries: Mapping[str, Entry],
        scheduler: Scheduler,
        watchers: Sequence[Watcher],
    ) -> None:
        self._core = core
        self._entries = entries
        self._aliases = aliases.Aliases(core)
        self._recorder = Recorder(core.store, watchers)
        self._scheduler = scheduler

    @contextmanager
    def enter(
        self, entry: Entry, client: Client, data: bytes | Iterator[bytes]
    ) -> Iterator[tuple[Call, Any]]:
        """Yields the handler's arguments once the call is allowed and audited.

        Only OxiosError comes out.
        """
        with self._recorder.call(entry.rpc.name, client) as record, ExitStack() as held:
            try:
                caller = self._authenticate(client, record)
                call = self._register(entry, client, caller, record, held)
                held.enter_context(call.on_end)
                request = self._authorize(entry, client, call, data, record)
                held.enter_context(self._scheduler.turn(entry.rpc.name, call.work))
                with self._scheduler.busy():
                    self._admit(entry, call, record)
                yield call, request
                self._settle(client, record, call.work.stopped)
            except GeneratorExit:
                self._settle(client, record, call.work.stopped or Stop.CANCELLED)
                raise
            except Exception as cause:
                raise self._failure(client, record, cause) from None

    def close(self) -> None:
        self._recorder.close()

    def _authenticate(self, client: Client, record: Record) -> Caller:
        """Who is calling: a genuine token, shown by its holder, or an alias of that token."""
        if not client.token:
            raise InvalidToken("no token was given", remedy="send authorization: Bearer TOKEN")
        if isinstance(client.token, Caller):
            record.caller = client.token
        else:
            record.caller = self._core.authenticator.caller(client.token)
            record.caller.check_certificate(client.certificate)
        holder = record.holder = record.caller
        if client.alias:
            record.caller = self._aliases.resolve(holder, client.alias)
            record.caller.check_lender(holder, client.certificate)
        if record.caller.alias:
            record.facts["under_alias"] = record.caller.alias
        return record.caller

    def _register(
        self, entry: Entry, client: Client, caller: Caller, record: Record, held: ExitStack
    ) -> Call:
        """Before the revocation check, so that a revocation is either seen or finds the work."""
        core = self._core
        retired = caller.grant.owner and core.keys.end_of(caller.key) < math.inf
        account = Account(core.store, core.peers, caller, record.id, retired=retired)
        # Or a revoked token could keep the quotas full, with calls that never send their request.
        if not core.registry.seen_revoked.isdisjoint(caller.ids):
            account.check_live()
        free = _is_free(entry.rpc)
        held.callback(self._scheduler.count(entry.rpc.name, caller, free=free))
        work = record.work = held.enter_context(core.registry.add(caller))
        work.about, work.counted = account.about, not free
        # Not yet, or a text could open a call, and send its request once it has expired.
        work.renewable = isinstance(client.token, Caller)
        client.bind(work)
        return Call(core, account, work, partial(self._for_guest, caller, record.traceparent))

    def _authorize(
        self,
        entry: Entry,
        client: Client,
        call: Call,
        data: bytes | Iterator[bytes],
        record: Record,
    ) -> Message | Iterator[Message]:
        """The rpc's declared right, and then each field that names a resource."""
        try:
            self._check_expiry(client, call)
            outside = self._check_right(entry.rpc, call)
            first = _parse(entry.rpc, data if isinstance(data, bytes) else next(data, b""))
            self._check_expiry(client, call)
            given = table.values(entry.fields, first)
            if outside and not table.sandbox_of(given):
                raise denied(outside)
            record.facts["request"] = table.summary(given)
            table.check(entry.rpc, given, call)
        except Exception:
            # A revoked token learns that, and nothing about the rest.
            call.account.check_live()
            raise
        if isinstance(data, bytes) or not entry.rpc.method.client_streaming:
            return first
        return itertools.chain([first], _rest(entry, data, call.work))

    def _check_expiry(self, client: Client, call: Call) -> None:
        # A guest shows no text. It is part of some work, and lasts as long.
        guest = isinstance(client.token, Caller)
        end = self._core.registry.end_of(call.caller) if guest else call.grant.expires_at
        if end is not None and time.time() >= end:
            raise TokenExpired(f"the token expired {time.time() - end:.0f} s ago")

    def _check_right(self, rpc: Rpc, call: Call) -> decide.Refusal | None:
        """Returns a refusal that stands unless the request names a sandbox."""
        # Again, now that the work is registered: a rotation either shows here or finds the work.
        self._core.keys.check(call.caller.key)
        if (refusal := decide.rpc(call.grant, rpc)) and not decide.in_sandbox(call.grant, rpc):
            raise denied(refusal)
        if call.caller.alias:
            aliases.check_allowed(rpc)
        return refusal

    def _admit(self, entry: Entry, call: Call, record: Record) -> None:
        """One transaction checks revocations, charges the budgets and writes the audit record."""
        call.work.renewable = _outlasts_its_text(entry.rpc)
        free = _is_free(entry.rpc)
        if free and not entry.rpc.method.server_streaming:
            self._core.registry.remove(call.work)
        call.account.admit(counted=not free, urgency=entry.urgency, **record.facts)
        record.admitted = True
        call.work.check()
        idle = free or entry.urgency or entry.rpc.resource == options.RESOURCE_VOLUME
        if call.grant.volume and not idle:
            self._core.reserved.make_volume(call.grant.volume, call.caller.volumes.values())

    def _settle(self, client: Client, record: Record, stopped: Stop | None) -> None:
        if stopped and not client.answered:
            record.status = stopped.error.reason

    def _failure(self, client: Client, record: Record, cause: Exception) -> Exception:
        """Audits what went wrong, and returns the error that the client gets."""
        if record.admitted and record.work and record.work.stopped:
            cause = record.work.stopped.error
        if not record.admitted:
            # It has started nothing, so no revocation need wait for its pause and its record.
            if record.work:
                record.work.finish()
            self._scheduler.pace_refusal()
        grant = record.caller.grant if record.caller else None
        error = translate(cause, grant, record.id, self._core.reserved)
        if client.alias and record.holder:
            error = self._aliases.explain(record.holder, client.alias, error)
        self._recorder.failed(record, error)
        return error

    def _for_guest(self, caller: Caller, traceparent: str, link: Restriction) -> CallTool:
        """A way back in for a guest, as a token of its own that it never sees.

        A narrower grant alone would not do: under the caller's own link, the guest would reach the
        caller's processes and sandboxes, which hold more.
        """
        narrowed = cache(lambda: caller.under(link))

        def call(rpc: Rpc, request: Message, bind: Callable[[Work], None]) -> Message:
            entry, guest = (
                self._entries[rpc.path],
                Client(narrowed(), bind, traceparent=traceparent),
            )
            with self.enter(entry, guest, request.SerializeToString()) as arguments:
                reply: Message = entry.handler(*arguments)
                return reply

        return call


def _is_free(rpc: Rpc) -> bool:
    """Calls on one's own token are not charged, nor stopped once their request has come.

    So a token can always revoke itself, and a revocation never waits for another. A stream is
    stopped all the same, since it lasts as long as its client likes.
    """
    return rpc.resource == options.RESOURCE_SELF


def _outlasts_its_text(rpc: Rpc) -> bool:
    """Only a stream of its own command or reply does, or a leaked text could watch for ever."""
    own = rpc.effect == options.EFFECT_DESTRUCTIVE or rpc.name == "model.generate"
    # These two wait for what is yet to be written, and so watch as a stream does.
    return own or not (rpc.method.server_streaming or rpc.name in ("processes.read", "a2a.receive"))


def _parse(rpc: Rpc, data: bytes) -> Message:
    try:
        return rpc.request.FromString(data)
    except DecodeError:
        raise InvalidRequest(f"the request is not a valid {rpc.method.input_type.name}") from None


def _rest(entry: Entry, data: Iterator[bytes], work: Work) -> Iterator[Message]:
    """Only a stream's first message is checked, so no later one may name a resource."""
    naming = [field for field in entry.fields if field.resource]
    expiry = work.caller.end({})
    for item in data:
        # Its link may have been renewed, but the text that opened it gives no more instructions.
        if time.time() >= expiry:
            work.stop(Stop.EXPIRED)
            raise Stop.EXPIRED.error
        message = _parse(entry.rpc, item)
        if table.summary(table.values(naming, message)):
            raise InvalidRequest("only a stream's first message may name a resource")
        yield message
