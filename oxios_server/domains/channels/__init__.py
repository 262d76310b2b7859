"""Channels: how the kernel reaches a person. One only tells; answers come through the gate."""

from __future__ import annotations

import threading
from collections import Counter
from contextlib import closing
from typing import Self

from oxios.errors import OxiosError
from oxios_server.core import log
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets
from oxios_server.core.text import safe
from oxios_server.core.work import Registry, Stop
from oxios_server.domains.channels.senders import Notice, Send, terminal
from oxios_server.runtime.helpers import HelperPool, Helpers

__all__ = ["EVENTS", "Channels", "Notice"]
EVENTS = ("approval", "job", "agent")
_MAX_IN_FLIGHT = 32
_FLUSH_SECONDS = 5


class Channels:
    def __init__(self, home: Home, secrets: Secrets, pool: HelperPool, registry: Registry) -> None:
        self._home = home
        self._secrets = secrets
        self._pool = pool
        self._registry = registry
        self._in_flight: Counter[str] = Counter()
        self._changed = threading.Condition()

    @classmethod
    def open(cls, core: Core) -> Self:
        # Opened first, so that it closes after the last notices have gone.
        pool = core.part(HelperPool)
        # Not the kernel's registry, which stops its work before that work has told of its end.
        registry = Registry(core.store, core.keys)
        return core.on_close.enter_context(closing(cls(core.home, core.secrets, pool, registry)))

    def tell(self, notice: Notice) -> None:
        """Never waits for a delivery and never raises: a failure goes to the operator's log."""
        for name, send in self._listeners(notice.event).items():
            with self._changed:
                if self._in_flight[name] >= _MAX_IN_FLIGHT:
                    log.warn(f"the channel {name} is too far behind, and lost {notice.id}")
                    continue
                self._in_flight[name] += 1
            threading.Thread(target=self._try, args=(name, send, notice), daemon=True).start()

    def deliver(self, name: str, send: Send, notice: Notice) -> None:
        """Waits for one channel, and raises if it fails."""
        # A notice is the operator's, and may tell of a token that has ended.
        with self._registry.add(Caller.stand_in([f"channel {name}"], owner=True)) as work:
            # A home that has lost its state is no reason to stay silent.
            work.dormant = True
            if notice.asking:
                notice.asking.on_stop(lambda why: work.stop(why) if why is Stop.REVOKED else None)
            send(notice, Helpers(self._pool, work))

    def close(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._in_flight.total(), _FLUSH_SECONDS)
        self._registry.close()

    def _listeners(self, event: str) -> dict[str, Send]:
        """If no channel takes a request for approval, the terminal does."""
        found: dict[str, Send] = {}
        # Spares a kernel with no channels from loading pydantic.
        if self._home.config_file or (self._home.path / "channels.json").exists():
            from oxios_server.domains.channels.config import usable

            for name, channel in usable(self._home).items():
                if event in channel.events:
                    found[name] = channel.sender(self._secrets)
        return found or ({"terminal": terminal} if event == "approval" else {})

    def _try(self, name: str, send: Send, notice: Notice) -> None:
        try:
            self.deliver(name, send, notice)
        except Exception as error:
            cause = str(error) if isinstance(error, OxiosError) else type(error).__name__
            log.warn(safe(f"the channel {name} lost '{notice.title}': {cause}"))
        finally:
            with self._changed:
                self._in_flight[name] -= 1
                self._changed.notify_all()
