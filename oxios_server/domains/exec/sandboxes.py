"""A kernel's persistent sandboxes, and one caller's handle on them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.directory import Directory
from oxios_server.core.owned import Owned
from oxios_server.domains.exec.persistent import Persistent
from oxios_server.domains.exec.shared_tmp import Shares
from oxios_server.runtime.metered import Extras, MeteredSandbox
from oxios_server.runtime.runner import Runner

_ENDED_IN_ALL = 256
# The asset that the interpreter's files are put in, once a cell needs them.
SUPPLIES = "interpreter"


def supplies_folder(core: Core) -> str:
    folder = os.path.realpath(core.home.path / "cache" / SUPPLIES)
    if not os.path.isdir(folder):
        with suppress(OSError):
            os.makedirs(folder)
            os.chmod(folder, 0o755)
    return folder


class _AllSandboxes(Owned[Persistent]):
    noun = "sandbox"


@dataclass(frozen=True)
class Sandboxes:
    """One caller's handle on the persistent sandboxes in its reach."""

    _all: Owned[Persistent]
    _call: Call
    _runner: Runner
    _core: Core

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(_AllSandboxes), call, call.get(Runner), core)

    def create(
        self, extras: Extras, seconds: float | None, labels: Mapping[str, str], *, staged: bool
    ) -> str:
        if os.path.isdir(supplies := supplies_folder(self._core)):
            extras = replace(extras, assets=(*extras.assets, (SUPPLIES, supplies)))
        arguments = (self._runner.detached(), self._call.account, extras, labels)
        if staged:
            # Most sandboxes are not.
            from oxios_server.domains.exec.staged import Staged

            made: Persistent = Staged(self._core, *arguments)
        else:
            made = Persistent(*arguments)
        made.start(seconds)
        # Ended ones are kept a while, so that the next command can be told why.
        self._all.trim(None, _ENDED_IN_ALL, lambda sandbox: sandbox.ended)
        return self._all.add(self._call, made)

    def get(self, id: str) -> Persistent:
        found = self._all.get(self._call, id)
        self._call.caller.check_alias(id, found.alias)
        return found

    def box(self, id: str) -> MeteredSandbox | None:
        """The sandbox to run in. An empty id means a fresh one."""
        return self.get(id).current() if id else None

    def place(
        self, id: str, extras: Extras, *, throwaway: bool = False
    ) -> tuple[MeteredSandbox | None, Extras]:
        """Like `box`, for a request that may name a shared /tmp, which goes in the extras."""
        if not (id and (share := self._call.get(Shares).find(id))):
            return self.box(id), extras
        mount = self._call.on_end.enter_context(share.tmp.mount(throwaway=throwaway))
        return None, replace(extras, tmp=mount)

    def close(self, id: str) -> None:
        self._all.get(self._call, id).close()

    def list(self, id: str = "") -> list[tuple[str, Caller, Persistent]]:
        """All on this node, or the one with this id. Raises WrongNode if another node has that."""
        rows = [row for row in self._all.reached_by(self._call.caller) if id in ("", row[0])]
        if id and not rows:
            self._call.get(Directory).redirect(self._all.noun, id)
        return [row for row in rows if not row[2].ended]
