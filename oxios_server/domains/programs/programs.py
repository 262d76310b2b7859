"""One caller's handle on the programs that its token names."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from oxios._shared.narrowing import amounts
from oxios._shared.scopes import PATHS, meet_hosts, one_of
from oxios._shared.structs import from_struct
from oxios._shared.terms import AMOUNTS
from oxios.errors import Conflict, InvalidRequest, NotFound
from oxios.v1.exec_pb2 import RunRequest, RunResponse, ShellJob
from oxios.v1.grant_pb2 import Restriction
from oxios.v1.programs_pb2 import RunProgramRequest
from oxios_policies import decide
from oxios_policies.grant import Grant, narrow
from oxios_sandbox.spec import Command
from oxios_sandbox.wasm import GuestOptions
from oxios_server.core.account import Account
from oxios_server.core.call import Call, CallTool
from oxios_server.core.context import Core
from oxios_server.core.gate.refusals import denied
from oxios_server.domains import checks
from oxios_server.domains.programs import arguments, host, needs
from oxios_server.domains.programs.library import Library
from oxios_server.domains.programs.manifest import Tool
from oxios_server.domains.programs.program import Program
from oxios_server.domains.programs.reading import own_file
from oxios_server.domains.programs.store import Installed
from oxios_server.runtime.command import DEFAULT_TIMEOUT, as_job, command_for
from oxios_server.runtime.helpers import Helpers
from oxios_server.runtime.metered import Extras
from oxios_server.runtime.run import Run
from oxios_server.runtime.runner import Runner

_ASSET = "program"


@dataclass(frozen=True)
class ProgramServer:
    """A program's `[[mcp]]` server. Start it with `extras`, under a grant narrowed by `link`."""

    name: str
    description: str
    program: str
    digest: str
    folder: Path
    argv: tuple[str, ...]
    env: Mapping[str, str]
    link: Restriction
    extras: Extras


def narrowed(grant: Grant, program: Program) -> Grant:
    with checks.invalid(program.name):
        return narrow(grant, program.manifest.link)


def check_holds(grant: Grant, name: str) -> None:
    if refusal := decide.named(grant, "programs", name):
        raise denied(refusal)


def held_records(library: Library, grant: Grant) -> dict[str, Installed]:
    return {n: r for n, r in library.records().items() if not decide.named(grant, "programs", n)}


def record_of(library: Library, grant: Grant, name: str) -> Installed:
    check_holds(grant, name)
    records = held_records(library, grant)
    try:
        return records[one_of(name, records, "program")]
    except ValueError as error:
        raise NotFound(str(error)) from None


@dataclass(frozen=True)
class Programs:
    _library: Library
    _account: Account
    _runner: Runner
    _helpers: Helpers
    _for_guest: Callable[[Restriction], CallTool]

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(
            core.part(Library), call.account, call.get(Runner), call.get(Helpers), call.for_guest
        )

    def available(self) -> list[Program]:
        records = held_records(self._library, self._runner.grant).values()
        return self._library.usable((each for each in records if each.enabled), self._helpers)

    def get(self, name: str) -> Program:
        """Also a disabled one, so that it can be read before it is enabled."""
        return self._library.load(record_of(self._library, self._runner.grant, name), self._helpers)

    def search(self, query: str, limit: int) -> list[Program]:
        """Only the caller's own programs are indexed, so a ranking tells nothing of the others."""
        from oxios.agent.retrieval import Index

        programs = {program.name: program for program in self.available()}
        index = Index({name: program.manifest.summary for name, program in programs.items()})
        return [programs[hit.key] for hit in index.search(query, limit)]

    def mcp_servers(self) -> list[ProgramServer]:
        """Of all enabled programs: a token's `mcp` grant decides which it may use."""
        records = [record for record in self._library.records().values() if record.enabled]
        return [
            ProgramServer(
                name=server.name,
                description=server.description or program.manifest.program.description,
                program=program.name,
                digest=program.digest,
                folder=program.folder,
                argv=tuple(server.words(self._seen_at(program))),
                env=server.variables(self._seen_at(program)),
                link=program.manifest.link,
                extras=_extras(program),
            )
            for program in self._library.usable(records, self._helpers)
            for server in program.manifest.mcp
        ]

    @contextmanager
    def start(
        self, request: RunProgramRequest, tell: Callable[[str], None], job: ShellJob | None = None
    ) -> Iterator[Run]:
        """Raises Ended."""
        if job and job.HasField("terminal"):
            # On one, a tool might start a pager or an editor, and so a shell.
            raise InvalidRequest("a program gets no terminal")
        grant = self._runner.grant
        record = record_of(self._library, grant, request.name)
        if not record.enabled:
            raise Conflict(
                f"the program {record.name} is disabled",
                remedy=f"run: oxios program enable {record.name}",
            )
        with self._library.holding(record, self._helpers) as program:
            if request.digest not in ("", program.digest):
                raise Conflict(f"the program {program.name} now has the digest {program.digest}")
            runner = replace(self._runner, grant=narrowed(grant, program), tell=tell)
            for error in needs.unmet(program, grant, runner.grant):
                raise error
            with self._launch(runner, program, request, job) as run:
                run.finish = partial(_blame, program, grant, run.process.command.timeout)
                yield run

    def _launch(
        self, runner: Runner, program: Program, request: RunProgramRequest, job: ShellJob | None
    ) -> AbstractContextManager[Run]:
        name, tool, words = _chosen(program, request)
        try:
            words = arguments.argv(tool, from_struct(request.arguments), words)
        except ValueError as error:
            raise InvalidRequest(
                f"{program.name}: {error}",
                remedy=f"the tool {name} takes {arguments.usage(tool) or 'no arguments'}",
            ) from None
        folder = self._seen_at(program)
        # The caller sets no variables: with LD_PRELOAD or PYTHONPATH, a program would be exec.
        asked = RunRequest(
            argv=[*([program.name] if tool.wasm else []), *tool.words(folder), *words],
            env=tool.env if program.bundled else tool.variables(folder),
            timeout_seconds=request.timeout_seconds,
        )
        command = as_job(command_for(asked, runner.grant, DEFAULT_TIMEOUT), job)
        self._account.record("program.run", program=program.name, tool=name, digest=program.digest)
        if tool.wasm:
            return self._launch_wasm(runner, program, tool, command)
        return runner.start(command, extras=_extras(program))

    @contextmanager
    def _launch_wasm(
        self, runner: Runner, program: Program, tool: Tool, command: Command
    ) -> Iterator[Run]:
        if recipe := program.recipe:
            artifact, extras = (
                runner.build(command, recipe.key, partial(recipe.build, runner)),
                Extras(),
            )
        else:
            artifact = runner.compile(command, own_file(program.folder, tool.wasm).open("rb"))
            extras = _extras(program)
        call_tool = self._for_guest(program.manifest.link)
        with (
            host.ToolServer(call_tool) if artifact.component else nullcontext() as server,
            runner.start_wasm(
                command,
                artifact,
                extras,
                GuestOptions(
                    tools=server.fd if server else None, system=recipe.system if recipe else ()
                ),
            ) as run,
        ):
            if server:
                server.open()
            yield run

    def _seen_at(self, program: Program) -> str:
        return self._runner.asset_path(_ASSET, str(program.folder))


def _blame(
    program: Program, caller: Grant, timeout: float | None, result: RunResponse
) -> RunResponse:
    """Where the manifest is what falls short, no flag on the token would help."""
    everything = replace(caller, read=("/",), write=("/",))
    link = program.manifest.link
    limits = amounts(link.limits)
    for denial in (*result.denials, *result.hints):
        match shlex.split(denial.flag):
            case ["--read" | "--write" as flag, path]:
                asked = getattr(narrowed(everything, program), flag[2:])
                # The flag may name a folder above or below the one that the manifest does.
                allowed = any(PATHS.meet(scope, path) for scope in asked)
            case ["--net", host] if link.HasField("net"):
                allowed = any(host == "HOST" or meet_hosts(scope, host) for scope in link.net.names)
            case [flag, _] if (field := AMOUNTS.get(flag[2:], ("", ""))[1]) in limits:
                had = timeout if flag == "--timeout" else caller.limits.get(field)
                allowed = had is not None and had < limits[field]
            case _:
                continue
        if not allowed:
            what = denial.message.partition(": ")[0]
            denial.message = f"{what}: the manifest of {program.name} does not ask for it"
            denial.flag = ""
    return result


def _extras(program: Program) -> Extras:
    return Extras(assets=((_ASSET, str(program.folder)),))


def _chosen(program: Program, request: RunProgramRequest) -> tuple[str, Tool, list[str]]:
    tools, name, words = program.manifest.tools, request.tool, list(request.args)
    if not tools:
        raise InvalidRequest(
            f"{program.name} is instructions, with nothing to run",
            remedy="read them with programs.show",
        )
    if not name and len(tools) == 1:
        (name,) = tools
    elif not name and not words:
        raise InvalidRequest(f"name one of the tools of {program.name}: {', '.join(tools)}")
    name = name or words.pop(0)
    with checks.invalid(program.name):
        return name, tools[one_of(name, tools, "tool")], words
