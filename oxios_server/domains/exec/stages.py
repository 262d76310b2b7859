"""One caller's handle on staged runs and on the stages in its reach."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

from oxios.errors import InvalidRequest
from oxios.v1 import stages_pb2 as pb
from oxios.v1.exec_pb2 import RunRequest, RunResponse
from oxios_sandbox.files.listing import octal
from oxios_sandbox.files.names import escape, shown
from oxios_sandbox.files.stop import Stop
from oxios_sandbox.git.guard import checked
from oxios_sandbox.paths import Files
from oxios_sandbox.staging.changes import Change
from oxios_sandbox.staging.stage import Outcome, Stage, unknown
from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.directory import Directory
from oxios_server.core.work import Work
from oxios_server.domains.exec.stage_registry import Owner, StageRegistry
from oxios_server.runtime.context import Runtime
from oxios_server.runtime.disk.room import Room

_PAGE_CHANGES, _PAGE_BYTES = 1000, 1 << 20
_MAX_LEFT_OUT = 100
_SMALL_BYTES = 256 << 10


@dataclass(frozen=True)
class Stages:
    _registry: StageRegistry
    _account: Account
    _work: Work
    _files: Files
    _directory: Directory
    _call: Call
    _stopped: Stop

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        registry, directory = core.part(StageRegistry), call.get(Directory)
        stopped = core.part(Runtime).scheduler.arrivals.stop_for(call.work)
        return cls(registry, call.account, call.work, call.files, directory, call, stopped)

    @contextmanager
    def around(self, request: RunRequest) -> Iterator[Staging]:
        """For a run that asks to be staged. A stage that is not handed on is discarded."""
        caller = self._account.caller
        if not request.dry_run:
            self._registry.check_count(caller)
        argv = request.argv or [request.shell]
        stage = self._registry.begin(
            caller, self._files.view, argv, self._stopped, dry=request.dry_run
        )
        staging = Staging(self, stage, keep=not request.dry_run)
        try:
            yield staging
        finally:
            if staging.is_small and not staging.kept:
                self._registry.discard_after(self._work, staging.stage)
            elif not staging.kept:
                staging.stage.discard()

    def list(self) -> list[tuple[str, Owner]]:
        self._registry.take_over(self._account)
        found = [
            (stage.id, owner) for stage, owner in self._registry.waiting() if self._mine(stage)
        ]
        return sorted(found, key=lambda entry: entry[1].created)

    def show(self, id: str, offset: int) -> pb.Stage:
        return self.message(id, self._get(id).outcome(), offset)

    def message(self, id: str, outcome: Outcome, offset: int) -> pb.Stage:
        if offset < 0:
            raise InvalidRequest("offset cannot be negative")
        return _message(self._files, id, outcome, offset)

    def commit(self, id: str) -> pb.CommitStageResponse:
        return self.apply(self._get(id))

    def apply(self, stage: Stage) -> pb.CommitStageResponse:
        id, files, owner = stage.id, self._files, Owner(**stage.owner)
        need_room = partial(self._call.get(Room).commit, stage.original)
        with checked(files.view) as notes:
            changes = stage.commit(files, self._stopped, need_room).changes
        self._registry.forget(id)
        paths = [escape(files.view.shown(change.path)) for change in changes[:64]]
        self._account.record("commit", stage=id, changes=len(changes), paths=paths)
        if self._call.grant.record_changes or owner.recorded:
            from oxios_server.runtime.changes.direct import RecordedFiles

            self._call.get(RecordedFiles).committed(changes)
        return pb.CommitStageResponse(changes=len(changes), warnings=map(escape, notes))

    def discard(self, id: str) -> None:
        self._get(id).discard(self._stopped)
        self._registry.forget(id)

    def _copy(self, stage: Stage) -> Stage:
        return self._registry.copy(stage, self._work)

    def _seal(self, stage: Stage, outcome: Outcome, keep: bool) -> pb.Stage:
        keep = keep and bool(outcome.changes)
        if keep:
            stage.keep(outcome)
            self._account.record("stage", stage=stage.id, changes=len(outcome.changes))
            self._registry.watch(stage)
        return _message(self._files, stage.id if keep else "", outcome, 0)

    def _get(self, id: str) -> Stage:
        if not self._registry.holds(self._account.caller, id):
            self._registry.take_over(self._account)
        # The same answer as for an id that does not exist, so that none can be probed for.
        if not self._registry.holds(self._account.caller, id):
            self._directory.redirect("stage", id)
            raise unknown(id)
        stage = Stage(self._registry.root, id)
        if not (self._mine(stage) and self._registry.live(stage)):
            raise unknown(id)
        return stage

    def _mine(self, stage: Stage) -> bool:
        return self._account.caller.reaches(tuple(Owner(**stage.owner).links))


class Staging:
    """Start the command with `stage`, and pass its result through `finish`."""

    def __init__(self, stages: Stages, stage: Stage, *, keep: bool) -> None:
        self.kept = False
        # Whether its changes take so little room that the next call would not miss it.
        self.is_small = False
        self.stage = stage
        self._stages = stages
        self._keep = keep

    def finish(self, result: RunResponse) -> RunResponse:
        """A run that was revoked or cancelled has no changes to show."""
        if not self._stages._stopped():
            if result.isolation.users == "range" and os.geteuid():
                # It may have left files of other users, which the kernel cannot read.
                run, self.stage = self.stage, self._stages._copy(self.stage)
                run.discard()
            outcome = self.stage.review(self._stages._files, self._stages._stopped)
            sizes = (change.after.size + 4096 for change in outcome.changes if change.after)
            self.is_small = sum(sizes) < _SMALL_BYTES
            result.stage.CopyFrom(self._stages._seal(self.stage, outcome, self._keep))
            self.kept = bool(result.stage.id)
        return result


def _message(files: Files, id: str, outcome: Outcome, offset: int) -> pb.Stage:
    message = pb.Stage(id=id, total_changes=len(outcome.changes))
    room = _PAGE_BYTES
    for change in outcome.changes[offset : offset + _PAGE_CHANGES]:
        message.changes.append(_change(files, change))
        if (room := room - message.changes[-1].ByteSize()) < 0:
            break
    if not offset:
        message.diff = outcome.diff.decode(errors="replace")
        message.diff_truncated = outcome.diff_truncated
        if message.diff.encode() != outcome.diff:
            message.diff_bytes = outcome.diff
        message.left_out.extend(_shown(files, path) for path in outcome.left_out[:_MAX_LEFT_OUT])
    return message


def _shown(files: Files, real: str) -> str:
    """The stage may be of a volume beneath the caller's."""
    return files.view.respelled(shown(files, real))


def _change(files: Files, change: Change) -> pb.StagedChange:
    before, after = change.before, change.after
    return pb.StagedChange(
        path=_shown(files, change.path),
        action=change.action,
        kind=change.kind,
        old_mode=octal(before.mode) if before else "",
        new_mode=octal(after.permissions) if after else "",
        size=after.size if after and change.kind == "file" else 0,
        in_diff=change.in_diff,
        problem=escape(files.view.respelled(change.problem)),
    )
