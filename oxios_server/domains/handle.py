"""The base of the handles whose rows are in the ledger: agents, messages, jobs and approvals."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self

from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.pages import Paged
from oxios_server.core.tables import M, Table, until
from oxios_server.core.work import Work


@dataclass(frozen=True)
class LedgerHandle:
    _core: Core
    _account: Account
    _work: Work

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core, call.account, call.work)

    @property
    def _caller(self) -> Caller:
        return self._account.caller

    def _page(self, table: Table[M], request: Paged, **tests: Any) -> tuple[list[M], str]:
        items, token = table.page(self._caller, request, **tests)
        return [item.value for item in items], token

    def _wait(self, table: Table[M], id: str, seconds: float) -> M:
        return table.wait(self._work, table.reach(self._caller, id), seconds)

    def _revoke(self, link: str) -> None:
        """Returns once the link's work has stopped."""
        self._core.link_states().check_reach(self._caller, link)
        self._account.revoke(link)
        self._stop_revoked()

    def _stop_revoked(self) -> None:
        """On every kernel. Returns once that work has stopped."""
        core = self._core
        done: Future[int] = Future()

        def stop() -> None:
            try:
                done.set_result(core.peers.stop_revoked())
            except Exception as error:
                done.set_exception(error)
            core.peers.changes.notify()

        # In a thread: if this call's own token is revoked meanwhile, it would wait for itself.
        threading.Thread(target=stop, name="oxios-revoke", daemon=True).start()
        until(core, self._work, float("inf"), lambda: done.result() if done.done() else None)
