"""The home's stages, which outlive a kernel but not their token."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from oxios._shared.scopes import meet_paths
from oxios._shared.token import read_caveat
from oxios.errors import Conflict
from oxios.v1.grant_pb2 import Restriction
from oxios.v1.tokens_pb2 import LINK_STATE_CLOSED
from oxios_policies import ceiling
from oxios_policies.grant import effective
from oxios_policies.patterns import within_any
from oxios_sandbox.errors import Missing, SandboxError
from oxios_sandbox.files.stop import Stop as Stopped
from oxios_sandbox.spec import View
from oxios_sandbox.staging.disk import remove_tree
from oxios_sandbox.staging.stage import Stage, stages
from oxios_server.core import log
from oxios_server.core.account import Account
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.store import KnownLink, Link
from oxios_server.core.work import Stop, Work
from oxios_server.domains.exec import MCP_LABEL
from oxios_server.runtime.helpers import HelperPool, Helpers

# The token of an embedded kernel may never expire, and nobody holds it once that kernel is gone.
_MAX_SECONDS = 7 * 86_400
_MAX_UNWANTED = 8
# For one minted token and all that is narrowed from it.
MAX_WAITING = 64


@dataclass(frozen=True)
class Owner:
    links: Sequence[str]
    argv: Sequence[str]
    created: float
    expires: float
    key: str = ""
    # Each link's own expiry, which a renewal moves.
    ends: Sequence[float | None] = ()
    # What its size is charged to.
    volume: str = ""
    # Whether its token has `record_changes`, which holds whoever commits it.
    recorded: bool = False

    @classmethod
    def of(cls, caller: Caller, argv: Sequence[str]) -> Owner:
        now, argv = time.time(), [argument[:256] for argument in argv[:32]]
        expires = min(caller.deadline, now + _MAX_SECONDS)
        more = caller.link_ends, caller.last_volume, caller.grant.record_changes
        return cls(caller.ids, argv, now, expires, caller.key, *more)

    def stand_in(self) -> Caller:
        return Caller.stand_in(self.links, expires=self.expires, key=self.key, ends=self.ends)


class StageRegistry:
    """A waiting stage counts as work of its token, so revocation and expiry come to it."""

    def __init__(self, core: Core) -> None:
        self.root = str(core.home.path / "stages")
        self._core = core
        self._store = core.store
        self._registry = core.registry
        self._watched: dict[str, Work] = {}
        # Those of calls that have their reply, and have yet to be removed.
        self._unwanted: set[Stage] = set()
        self._remover = ThreadPoolExecutor(1, "oxios-stages")
        core.on_close.callback(self._close)

    @classmethod
    def open(cls, core: Core) -> Self:
        return cls(core)

    def recover(self) -> None:
        """At start-up: settles what a crash interrupted, and takes over the waiting stages."""
        for stage in stages(self.root, self._remove_tree):
            try:
                stage.recover()
                if self.live(stage):
                    if stage.waiting:
                        self.watch(stage)
                else:
                    stage.discard(stopped=lambda: True)
            except Missing:
                continue
            except (SandboxError, OSError):
                if stage.sealed:
                    log.failure("a stage could not be recovered", stage=stage.id)

    def check_count(self, caller: Caller) -> None:
        """Before work that may leave a stage. What is under way keeps its changes regardless."""
        waiting = sum(owner.links[0] == caller.ids[0] for _, owner in self.waiting())
        if waiting >= MAX_WAITING:
            raise Conflict(f"{waiting} stages are waiting", remedy="commit or discard some")

    def begin(
        self,
        caller: Caller,
        view: View,
        argv: Sequence[str],
        stopped: Stopped,
        *,
        dry: bool = False,
    ) -> Stage:
        owner = vars(Owner.of(caller, argv))
        return Stage.create(self.root, view, owner, stopped, self._remove_tree, dry=dry)

    def discard_after(self, work: Work, stage: Stage) -> None:
        """Removing a stage takes longer than a short command, so the reply goes first."""

        def submit() -> None:
            # Once the kernel is stopping, `_close` sees to it.
            with suppress(RuntimeError):
                self._remover.submit(self._discard, stage)

        if len(self._unwanted) >= _MAX_UNWANTED:
            stage.discard()
        else:
            self._unwanted.add(stage)
            work.afterwards(submit)

    def _close(self) -> None:
        self._remover.shutdown()
        for stage in self._unwanted.copy():
            self._discard(stage)

    def copy(self, stage: Stage, work: Work) -> Stage:
        """Guests may be changing the stage, and as other users. The copy has neither trouble."""
        from oxios_server.domains.images.snapshotting import copy_tree
        from oxios_server.runtime.layers import LayerStore

        helpers = Helpers(self._core.part(HelperPool), work)
        copy = partial(copy_tree, helpers, self._core.part(LayerStore).min_disk())
        return stage.copy(copy, lambda: work.stopped is not None)

    def _remove_tree(self, folder: str) -> None:
        try:
            remove_tree(folder)
        except PermissionError:
            from oxios_server.runtime.layers import LayerStore

            self._core.part(LayerStore).remove(folder)

    def live(self, stage: Stage) -> bool:
        owner = Owner(**stage.owner)
        end = self._registry.end_of(owner.stand_in())
        return time.time() < end and not self._store.revoked_among(owner.links)

    def waiting(self) -> Iterator[tuple[Stage, Owner]]:
        for stage in stages(self.root):
            if stage.waiting and self.live(stage):
                yield stage, Owner(**stage.owner)

    def watch(self, stage: Stage) -> None:
        owner = Owner(**stage.owner)
        work = self._registry.add(owner.stand_in())
        work.started, work.dormant = owner.created, True
        work.about = {"tool": "exec.run", "id": stage.id, "request": {"argv": owner.argv}}
        self._watched[stage.id] = work
        work.on_stop(partial(self._token_ended, stage))

    def holds(self, caller: Caller, id: str) -> bool:
        try:
            stage = Stage(self.root, id)
        except Missing:
            return False
        return caller.reaches(tuple(Owner(**stage.owner).links)) and stage.waiting

    def take_over(self, account: Account) -> None:
        """Gives the token of an `oxios mcp` the stages of earlier ones, whose kernels are gone."""
        caller = account.caller
        if self._core.serving or not ceiling.as_minted(_restrictions(caller.links)):
            return
        for stage, owner in list(self.waiting()):
            if self._follows(caller, owner.links[-1]):
                heir = Owner.of(caller, owner.argv)
                heir = replace(
                    heir, created=owner.created, expires=min(heir.expires, owner.expires)
                )
                with suppress(Missing):
                    stage.hand_over(vars(heir))
                    self.forget(stage.id)
                    self.watch(stage)
                    account.record("stage.take_over", stage=stage.id, earlier=owner.links[0])

    def _follows(self, caller: Caller, id: str) -> bool:
        """It has the same label and workspace, and may read all that the other could."""
        own, links = self._store.lineage(caller.id)[0], self._store.lineage(id)
        if not own.kernel or self._core.link_states().states(links).get(id) != LINK_STATE_CLOSED:
            return False
        if not ceiling.as_minted(earlier := _restrictions(links)):
            return False
        link, before = read_caveat(own.restriction.encode()), earlier[0]
        new, old = caller.grant, effective(earlier)
        return (
            link.label == before.label
            and link.label.endswith(MCP_LABEL)
            and (new.workspace, new.volume) == (old.workspace, old.volume)
            and all(within_any(path, new.read) for path in old.read)
            and not any(meet_paths(p.base, r) for p in {*new.hide} - {*old.hide} for r in old.read)
        )

    def forget(self, id: str) -> None:
        if work := self._watched.pop(id, None):
            work.finish()

    def _token_ended(self, stage: Stage, why: Stop) -> None:
        if why is Stop.SHUTDOWN:
            self.forget(stage.id)
        else:
            threading.Thread(target=self._discard, args=(stage,), daemon=True).start()

    def _discard(self, stage: Stage) -> None:
        try:
            with suppress(Missing):
                stage.discard()
        except (SandboxError, OSError):
            log.failure("a stage could not be discarded", stage=stage.id)
        finally:
            self.forget(stage.id)
            self._unwanted.discard(stage)


def _restrictions(links: Sequence[Link | KnownLink]) -> list[Restriction]:
    return [read_caveat(link.restriction.encode()) for link in links]
