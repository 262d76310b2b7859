"""What a handler gets: handles scoped to its caller, never the kernel.

A domain is imported at its first use, unless every command needs it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from oxios.errors import PermissionDenied
from oxios.v1.grant_pb2 import Restriction
from oxios_sandbox.paths import Files
from oxios_server.authority.account import Account
from oxios_server.authority.caller import Authenticator, Caller
from oxios_server.authority.keys import Keys
from oxios_server.authority.owned import Owned
from oxios_server.authority.peers import Peers
from oxios_server.authority.standing import Standing
from oxios_server.authority.tokens import Tokens
from oxios_server.authority.work import Registry, Work
from oxios_server.browser.pool import Browsers
from oxios_server.runs.box import Yard
from oxios_server.runs.load import Gauge
from oxios_server.runs.persistent import Persistent, Sandboxes
from oxios_server.runs.runner import Runner
from oxios_server.runs.shelf import Shelf
from oxios_server.runs.staged import Stages
from oxios_server.store import Store
from oxios_server.web.cache import Cache

if TYPE_CHECKING:
    from oxios_server.authority.budgets import Budgets
    from oxios_server.authority.census import Census
    from oxios_server.authority.log_book import LogBook
    from oxios_server.browser.handle import Browser
    from oxios_server.delegation.a2a import A2a
    from oxios_server.delegation.agents import Agents
    from oxios_server.delegation.approvals import Approvals
    from oxios_server.delegation.board import Board
    from oxios_server.delegation.cron import Cron
    from oxios_server.delegation.trail import Trail
    from oxios_server.drivers import Drivers, Models
    from oxios_server.knowledge import Knowledge
    from oxios_server.knowledge.memories import Memories
    from oxios_server.knowledge.personas import Personas
    from oxios_server.knowledge.spaces import Spaces
    from oxios_server.mcp.gateway import Gateway, Hub
    from oxios_server.programs.host import Door
    from oxios_server.programs.installer import Installer
    from oxios_server.programs.library import Library
    from oxios_server.programs.programs import Programs
    from oxios_server.runs.background import Background, Processes
    from oxios_server.web.handle import Web


@dataclass(frozen=True)
class Parts:
    """Everything that a kernel has one of."""

    store: Store
    keys: Keys
    authenticator: Authenticator
    registry: Registry
    peers: Peers
    yard: Yard
    shelf: Shelf
    library: Library
    mcp: Hub
    drivers: Drivers
    web_settings: Path
    knowledge: Callable[[], Knowledge]
    board: Board
    processes: Owned[Background] = field(default_factory=lambda: Owned("process"))
    sandboxes: Owned[Persistent] = field(default_factory=lambda: Owned("sandbox"))
    browsers: Browsers = field(default_factory=Browsers)
    web_cache: Cache = field(default_factory=Cache)

    def __post_init__(self) -> None:
        self.peers.holds = self._holds

    def _holds(self, caller: Caller, kind: str, id: str) -> bool:
        if kind == "browser":
            return self.browsers.holds(caller)
        if kind == "stage":
            return self.shelf.holds(caller, id)
        return (self.processes if kind == "process" else self.sandboxes).holds(caller, id)


class Call:
    def __init__(
        self, parts: Parts, account: Account, work: Work, door: Callable[[Restriction], Door]
    ) -> None:
        self._parts = parts
        self._door = door
        self._files: Files | None = None
        # The audit log and the budgets.
        self.account = account
        # Says when the call has been cancelled, or its token has ended.
        self.work = work
        work.about = account.about
        self.caller = account.caller
        self.grant = account.caller.grant

    @property
    def files(self) -> Files:
        self._files = self._files or Files(self._parts.yard.reserved.view(self.grant))
        return self._files

    @property
    def runner(self) -> Runner:
        return Runner(self._parts.yard, self.account, self.work, self.grant)

    @property
    def processes(self) -> Processes:
        from oxios_server.runs.background import Processes

        owned = self._parts.processes.for_call(self.account.about, self._redirect)
        return Processes(owned, self.caller, self.runner)

    @property
    def sandboxes(self) -> Sandboxes:
        owned = self._parts.sandboxes.for_call(self.account.about, self._redirect)
        return Sandboxes(owned, self.account, self.runner)

    @property
    def stages(self) -> Stages:
        return Stages(
            self._parts.shelf, self.account, self.work, lambda: self.files, self._redirect
        )

    @property
    def programs(self) -> Programs:
        from oxios_server.programs.programs import Programs

        return Programs(self._parts.library, self.account, self.runner, self._door)

    @property
    def installer(self) -> Installer:
        from oxios_server.programs.installer import Installer

        return Installer(self._parts.library, self.account, self.runner, self.files)

    @property
    def mcp(self) -> Gateway:
        from oxios_server.mcp.gateway import Gateway

        return Gateway(self._parts.mcp, self.account, self.runner, self.programs)

    @property
    def browser(self) -> Browser:
        from oxios_server.browser.handle import Browser

        parts = self._parts
        return Browser(parts.web_settings, parts.browsers, self.account, self.runner, self.census)

    @property
    def web(self) -> Web:
        from oxios_server.web.handle import Web

        parts = self._parts
        return Web(parts.web_settings, parts.yard.secrets, parts.web_cache, self.runner)

    @property
    def models(self) -> Models:
        from oxios_server.drivers import Models

        return Models(self._parts.drivers, self.account, self.work)

    @property
    def spaces(self) -> Spaces:
        from oxios_server.knowledge.spaces import Spaces

        return Spaces(self._parts.knowledge(), self.caller, self.work)

    @property
    def memories(self) -> Memories:
        from oxios_server.knowledge.memories import Memories

        return Memories(self._parts.knowledge(), self.caller, self.work, self.spaces)

    @property
    def personas(self) -> Personas:
        from oxios_server.knowledge.personas import Personas

        return Personas(self._parts.knowledge().personas, self.caller)

    @property
    def budgets(self) -> Budgets:
        from oxios_server.authority.budgets import Budgets

        return Budgets(self._parts.store, self.caller, self._standing)

    @property
    def gauge(self) -> Gauge:
        return self._parts.yard.gauge

    @property
    def agents(self) -> Agents:
        from oxios_server.delegation.agents import Agents

        return Agents(self._parts.board, self.account, self.work)

    @property
    def a2a(self) -> A2a:
        from oxios_server.delegation.a2a import A2a

        return A2a(self._parts.board, self.account, self.work)

    @property
    def cron(self) -> Cron:
        from oxios_server.delegation.cron import Cron

        return Cron(self._parts.board, self.account, self.work)

    @property
    def approvals(self) -> Approvals:
        from oxios_server.delegation.approvals import Approvals

        return Approvals(self._parts.board, self.account, self.work)

    @property
    def trail(self) -> Trail:
        from oxios_server.delegation.trail import Trail

        return Trail(self._parts.board, self.account, self.work)

    @property
    def tokens(self) -> Tokens:
        parts = self._parts
        return Tokens(
            self.account, parts.keys, parts.authenticator, parts.store, parts.peers, self._standing
        )

    @property
    def _standing(self) -> Standing:
        return Standing(self._parts.store, self._parts.keys, self._parts.peers)

    @property
    def census(self) -> Census:
        from oxios_server.authority.census import Census

        return Census(self._parts.peers, self.caller)

    @property
    def log_book(self) -> LogBook:
        from oxios_server.authority.log_book import LogBook

        if not self.grant.owner:
            raise PermissionDenied("only the owner's credential may read the whole audit log")
        return LogBook(self._parts.store, self.account, self.work)

    def _redirect(self, kind: str, id: str) -> None:
        self.census.redirect(kind, id)
