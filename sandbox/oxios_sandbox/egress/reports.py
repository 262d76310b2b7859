"""What a sandbox's network tells: audit records, and refusals, hints and traffic for results."""

from __future__ import annotations

import contextlib
import shlex
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence

from oxios_sandbox.egress.addresses import join_authority
from oxios_sandbox.egress.rules import Caps, Event, Failure, Refusal, Rules


class Reports:
    """Any thread may call it."""

    def __init__(
        self,
        rules: Rules,
        record: Callable[[Event], object],
        caps: Caps,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._rules = rules
        self._record = record
        self._caps = caps
        self._clock = clock
        self._lock = threading.RLock()
        self._closed = False
        # The refusals that were recorded in this period, and how many others there were.
        self._period_ends = 0.0
        self._in_period: Counter[Refusal] = Counter()
        self._unrecorded = 0
        # How many refusals there have been, and what that count was when each last came.
        self.refused = 0
        self._latest: dict[Refusal, int] = {}
        # Bytes sent and received. Only the proxy's reader writes it.
        self.traffic = (0, 0)
        self.hints: deque[str] = deque(maxlen=caps.refusals)

    def record(self, event: Event) -> bool:
        """Whether it is in the audit log."""
        with self._lock, contextlib.suppress(Exception):
            if not self._closed:
                self._record(event)
                return True
        return False

    def refusals(self, since: int = 0) -> list[Refusal]:
        """The latest distinct ones since `refused` had that value."""
        with self._lock:
            return [refusal for refusal, number in self._latest.items() if number > since]

    def refuse(
        self, host: str, port: int, reason: str, rule: str = "", method: str = "", path: str = ""
    ) -> Failure:
        """Notes a refusal, and returns the error to raise. `rule` is what `net` lacks."""
        refusal = Refusal(host, port, reason, rule and f"--net {shlex.quote(rule)}", method, path)
        event = Event("refuse", host, port, reason=reason, method=method, path=path, rule=rule)
        with self._lock:
            if not self._closed:
                self.refused += 1
                self._latest[refusal] = self.refused
                if len(self._latest) > self._caps.refusals:
                    del self._latest[min(self._latest, key=self._latest.__getitem__)]
                if self._has_room_for(refusal):
                    self._in_period[refusal] += 1
                    self.record(event)
                else:
                    self._unrecorded += 1
        return Failure(403, str(refusal))

    def _has_room_for(self, refusal: Refusal) -> bool:
        """A client that keeps retrying one host must not keep the others out of the log."""
        if (now := self._clock()) >= self._period_ends:
            self._end_period()
            self._period_ends = now + self._caps.refusal_seconds
        seen = self._in_period
        return seen.total() < self._caps.refusals and seen[refusal] < self._caps.repeats

    def _end_period(self) -> None:
        if self._unrecorded:
            self.record(Event("overflow", reason="further refusals", count=self._unrecorded))
        self._in_period, self._unrecorded = Counter(), 0

    def refuse_request(
        self, host: str, port: int, method: str, path: str, why: str, lacks: Sequence[str]
    ) -> Failure:
        """`lacks` is the method, host and path that a rule must have, or empty to offer none."""
        rule = ""
        if lacks and self._rules.requests:
            rule = self._rules.requests.rule_for(lacks[0], join_authority(lacks[1], port), lacks[2])
        asked = f"{method} {join_authority(host, port)}{path}".lstrip()
        return self.refuse(host, port, f"{asked} {why}", rule, method, path)

    def misplaced(self, host: str, port: int, name: str, part: str) -> None:
        if any(secret.name == name for secret in self._rules.secrets):
            self.hints.append(
                f"the placeholder of {name} went to {join_authority(host, port)} as it is, in the"
                f" request's {part}: a secret is filled in only in headers"
            )

    def close(self) -> None:
        """Afterwards nothing is recorded, and so nothing is dialled."""
        with self._lock:
            self._end_period()
            self._closed = True
