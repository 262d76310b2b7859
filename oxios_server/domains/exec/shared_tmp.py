"""A /tmp that one token's commands share, each in its own fresh sandbox."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Self

from oxios.errors import NotFound
from oxios_sandbox.shared_tmp import SharedTmp
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.owned import Owned
from oxios_server.domains.sessions import until_over
from oxios_server.runtime.context import Runtime
from oxios_server.runtime.quota import Quota

_LOOK_SECONDS = 1


@dataclass(frozen=True)
class Share:
    tmp: SharedTmp
    links: tuple[str, ...]
    # What is to end with it.
    on_end: ExitStack


class _All(Owned[Share]):
    noun = "tmp"


class _Quota(Quota):
    @classmethod
    def open(cls, core: Core) -> Self:
        return cls("shared /tmp folders", per_tree=16, in_all=128)


@dataclass(frozen=True)
class Shares:
    """One caller's handle on its own."""

    _core: Core
    _call: Call

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core, call)

    def find(self, id: str) -> Share | None:
        """None if the id is of another kind."""
        if not id.startswith(f"{_All.noun}-"):
            return None
        share = self._core.part(_All).get(self._call, id)
        # Not even a token above, whose commands would leave there what this one may not read.
        if share.links != self._call.caller.ids or share.tmp.ended:
            raise NotFound(f"this token has no tmp {id!r}")
        return share

    def hold(self, requests: Iterator[object]) -> Generator[str, None, None]:
        """Gives a new one's id, and keeps it until the requests or the call end."""
        with self._opened() as share:
            over = until_over(requests, self._call.work)
            yield self._core.part(_All).add(self._call, share)
            while not (over.wait(_LOOK_SECONDS) or share.tmp.ended or self._core.draining.is_set()):
                pass
        self._call.work.check()

    @contextmanager
    def _opened(self) -> Iterator[Share]:
        core, caller = self._core, self._call.caller
        # It is in memory, and what a command leaves there no longer counts as that command's.
        size = min(caller.grant.limits[name] for name in ("scratch_bytes", "memory_bytes"))
        with ExitStack() as held:
            held.callback(core.part(_Quota).take(caller))
            held.callback(core.part(_All).trim, None, 1, lambda each: each.tmp.ended)
            tmp = core.part(Runtime).engine.share_tmp(int(size))
            on_end = held.enter_context(ExitStack())
            held.callback(tmp.close)
            yield Share(tmp, caller.ids, on_end)
