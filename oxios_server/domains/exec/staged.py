"""A persistent sandbox whose changes to the granted folders wait in a stage.

An overlay cannot be emptied while it is mounted. So a commit or a reset ends the sandbox, and opens
another in its place, with the same /tmp, home and changes to its image.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from oxios.errors import Conflict
from oxios_sandbox.errors import Missing
from oxios_sandbox.paths import Files
from oxios_sandbox.process import Outcome as Ending
from oxios_sandbox.staging.stage import Outcome, Stage
from oxios_server.core.account import Account
from oxios_server.core.context import Core
from oxios_server.core.work import Work
from oxios_server.domains.exec.persistent import Persistent
from oxios_server.domains.exec.stage_registry import StageRegistry
from oxios_server.runtime.context import Runtime
from oxios_server.runtime.metered import Extras, hold_base
from oxios_server.runtime.runner import Runner

T = TypeVar("T")


class Staged(Persistent):
    staged = True

    def __init__(
        self,
        core: Core,
        runner: Runner,
        account: Account,
        extras: Extras,
        labels: Mapping[str, str],
    ) -> None:
        super().__init__(runner, account, extras, labels)
        self._core = core
        self._stage: Stage | None = None

    def _begin(self) -> None:
        core = self._core
        self._stages, self._view = core.part(StageRegistry), core.reserved.view(self._runner.grant)
        self._stages.check_count(self._account.caller)
        base = hold_base(core.part(Runtime), self._account.caller, self.asked, self._held)
        self._extras = replace(self._extras, base=base)
        self._held.callback(self._drop_stage)
        self._open(replace(self._extras, stage=self._next_stage()))
        self._held.callback(self._save)

    def diff(self, work: Work) -> tuple[Outcome, str]:
        """The changes so far, and their digest."""
        with self._changing, self._frozen(work) as (stage, outcome):
            return outcome, stage.digest(outcome, lambda: work.stopped is not None)

    def commit(self, work: Work, digest: str, apply: Callable[[Stage], T]) -> T:
        """If that fails, the sandbox goes on with its changes."""
        with self._restarting("committed"), self._frozen(work) as (stage, outcome):
            stage.keep(outcome, private=True)
            if digest and digest != stage.digest(outcome, lambda: work.stopped is not None):
                raise Conflict(
                    "the sandbox's changes are no longer those of that digest",
                    remedy="look at sandboxes.diff again",
                )
            done = apply(stage)
            self._drop_stage()
            return done

    def reset(self) -> None:
        with self._restarting("reset"):
            self._drop_stage()

    def _next_stage(self) -> Stage:
        work = self._runner.work
        self._stage = self._stage or self._stages.begin(
            work.caller, self._view, ["sandboxes.create"], lambda: work.stopped is not None
        )
        return self._stage

    def _drop_stage(self) -> None:
        stage, self._stage = self._stage, None
        if stage:
            stage.discard()

    @contextmanager
    def _frozen(self, work: Work) -> Iterator[tuple[Stage, Outcome]]:
        """A copy of the stage. No other call sees it, and it goes, unless it is made to wait."""
        if not self._stage:
            raise self._gone()
        stage = self._stages.copy(self._stage, work)
        try:
            yield stage, stage.review(Files(self._view), lambda: work.stopped is not None)
        finally:
            if not stage.waiting:
                with suppress(Missing):
                    stage.discard()

    @contextmanager
    def _restarting(self, why: str) -> Iterator[None]:
        with self._changing, ExitStack() as held:
            if (old := self.box.sandbox).cause:
                raise self._gone()
            carried = held.enter_context(old.own_files())
            old.on_kill = lambda: None
            try:
                old.kill(Ending.CANCELLED, f"its sandbox was {why}")
                self.box.close()
                yield
            finally:
                try:
                    self._open(replace(self._extras, stage=self._next_stage(), carried=carried))
                except BaseException:
                    old.cause = (Ending.FAILED, f"it could not start again once it was {why}")
                    self._on_kill()
                    raise

    def _save(self) -> None:
        """An end that nobody asked for, such as a timeout, must not lose the changes."""
        work, cause = self._runner.work, self.box.sandbox.cause
        if self._stage and not work.stopped and cause and cause[0] is not Ending.CANCELLED:
            with self._frozen(work) as (stage, outcome):
                if outcome.changes:
                    stage.keep(outcome)
                    self._stages.watch(stage)
                    self._account.record("stage", stage=stage.id, changes=len(outcome.changes))

    def _gone(self) -> Conflict:
        cause = self.box.sandbox.cause
        return Conflict(
            f"the sandbox has ended: {cause[1] if cause else 'it was closed'}",
            remedy="unless it was closed, stages.list has its changes",
        )
