"""The servers that a home knows, and how each kind is started."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from oxios._shared.narrowing import on_host
from oxios._shared.terms import restriction
from oxios.errors import InvalidRequest, NotFound
from oxios.v1.exec_pb2 import RunRequest
from oxios.v1.grant_pb2 import Restriction
from oxios_policies.grant import Grant, narrow
from oxios_policies.helper import with_installation
from oxios_policies.patterns import within_any
from oxios_sandbox.wire import Message
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets
from oxios_server.domains import checks
from oxios_server.domains.mcp import config
from oxios_server.domains.programs.library import Library
from oxios_server.domains.programs.manifest import McpServer
from oxios_server.domains.programs.program import Program
from oxios_server.runtime.command import command_for
from oxios_server.runtime.helpers import Helpers
from oxios_server.runtime.metered import Extras
from oxios_server.runtime.run import Ended, Run
from oxios_server.runtime.runner import NO_EXTRAS, Runner


@dataclass(frozen=True)
class Configured:
    settings: config.Local

    def start(self, runner: Runner) -> Run:
        server = self.settings
        grant = _narrowed(runner.grant, restriction(server.narrow, 0))
        # All that it gets beyond the caller's grant: its own installation, to read.
        seen = (on_host(grant.read) if grant.volume else grant.read) + grant.toolchains
        own = tuple(path for path in server.toolchains if not within_any(path, seen))
        # A sandbox would start without it, and the server then fail with no word of why.
        for path in own:
            if not os.path.exists(path):
                raise NotFound(f"{path}, a part of the server's installation, does not exist")
        grant = with_installation(grant, own, server.aliases)
        argv = [server.command, *server.args]
        return _start(replace(runner, grant=grant), argv, server.env, NO_EXTRAS)


@dataclass(frozen=True)
class Packaged:
    """A program's `[[mcp]]` server."""

    program: Program
    server: McpServer
    settings: config.Server = field(default_factory=config.Server)

    def start(self, runner: Runner) -> Run:
        program, folder = self.program, self.program.seen_by(runner)
        argv, env = self.server.words(folder), self.server.variables(folder)
        runner = replace(runner, grant=_narrowed(runner.grant, program.manifest.link))
        return _start(runner, argv, env, program.extras)


@dataclass(frozen=True)
class Distant:
    settings: config.Remote
    # By name. Part of the definition, so that a new value makes a new connection.
    secrets: Mapping[str, str] = field(repr=False)

    @property
    def orders(self) -> Message:
        """All that its helper is told of it."""
        headers = {
            name: config.SECRET.sub(lambda found: self.secrets[found[1]], value).encode()
            for name, value in self.settings.headers.items()
        }
        return {
            "url": self.settings.url,
            "headers": headers,
            "secrets": [*self.secrets.values()],
            "connect_seconds": self.settings.start_seconds,
        }


# Equal definitions start the same server.
Definition = Configured | Packaged | Distant


def _narrowed(grant: Grant, link: Restriction) -> Grant:
    with checks.invalid("the server's own limits do not fit this token"):
        return narrow(grant, link)


def _start(runner: Runner, argv: Sequence[str], env: Mapping[str, str], extras: Extras) -> Run:
    command = command_for(RunRequest(argv=argv, env=env), runner.grant, None)
    # The caller did not choose the command, so its command list has no say. Time is limited for
    # each call, and not for the server's life.
    command = replace(command, search_path=None, timeout=None)
    try:
        return runner.start(command, extras=extras)
    except Ended as ended:
        raise InvalidRequest(f"{shlex.join(argv)}: {ended.result.message}") from None


class Servers:
    """A configured server comes first, so that installing a program cannot take over its name."""

    def __init__(self, home: Home, library: Library, helpers: Helpers) -> None:
        self._home = home
        self._entries = config.Configuration(home).serving()
        self._library = library
        self._helpers = helpers

    @cached_property
    def _packaged(self) -> dict[str, Packaged]:
        """Of all enabled programs: a token's `mcp` grant decides which it may use."""
        enabled = [record for record in self._library.records().values() if record.enabled]
        programs = self._library.usable(enabled, self._helpers)
        return {s.name: Packaged(program, s) for program in programs for s in program.manifest.mcp}

    def names(self) -> list[str]:
        return sorted({*self._entries, *self._packaged})

    def outline(self, wanted: Callable[[str], bool]) -> object:
        """Quick to make, and different once a server or a program has been added or changed."""
        return {
            n: entry for n, entry in self._entries.items() if wanted(n)
        }, self._library.records()

    def get(self, name: str) -> Definition | None:
        """Raises InvalidRequest if its entry is not sound."""
        if name not in self._entries:
            return self._packaged.get(name)
        server = config.parse(name, self._entries[name])
        if isinstance(server, config.Remote):
            names = config.SECRET.findall(" ".join(server.headers.values()))
            return Distant(server, {each: Secrets(self._home).value(each) for each in names})
        return Configured(server)
