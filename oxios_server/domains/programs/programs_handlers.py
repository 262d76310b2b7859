"""One caller's handle on the programs that its token names."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Self

from oxios._shared.narrowing import amounts
from oxios._shared.net_rules import meet_rules
from oxios._shared.scopes import PATHS, one_of
from oxios._shared.structs import from_struct
from oxios._shared.terms import AMOUNTS
from oxios.errors import Conflict, InvalidRequest
from oxios.v1 import programs_pb2 as pb
from oxios.v1.exec_pb2 import RunRequest, RunResponse, ShellJob, StreamResponse
from oxios.v1.grant_pb2 import Restriction
from oxios_policies.grant import Grant
from oxios_sandbox.spec import Command
from oxios_sandbox.wasm import GuestOptions
from oxios_server.core.account import Account
from oxios_server.core.call import Call, CallTool
from oxios_server.core.context import Core
from oxios_server.domains import checks
from oxios_server.domains.exec.sandboxes import Sandboxes
from oxios_server.domains.programs import arguments, host, reading
from oxios_server.domains.programs.digest import entries
from oxios_server.domains.programs.library import Library
from oxios_server.domains.programs.manifest import Tool
from oxios_server.domains.programs.program import (
    Program,
    describe,
    missing_binaries,
    narrowed,
    unmet,
)
from oxios_server.domains.programs.skill import Skill
from oxios_server.runtime.capture import captured, output_cap
from oxios_server.runtime.command import DEFAULT_TIMEOUT, as_job, command_for
from oxios_server.runtime.helpers import Helpers
from oxios_server.runtime.run import Ended, Run
from oxios_server.runtime.runner import NO_EXTRAS, Runner, unheard
from oxios_server.runtime.streaming import streamed

_DEFAULT_HITS = 5
_MAX_QUERY = 4096
_MAX_FILES = 200


@dataclass(frozen=True)
class Handlers:
    _library: Library
    _account: Account
    _runner: Runner
    _helpers: Helpers
    _for_guest: Callable[[Restriction], CallTool]
    _sandboxes: Sandboxes

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(
            core.part(Library),
            call.account,
            call.get(Runner),
            call.get(Helpers),
            call.for_guest,
            call.get(Sandboxes),
        )

    def list_(self, request: pb.ListProgramsRequest) -> pb.ListProgramsResponse:
        found = [describe(program, self._runner.grant) for program in self._available()]
        return pb.ListProgramsResponse(programs=found)

    def search(self, request: pb.SearchProgramsRequest) -> pb.SearchProgramsResponse:
        """Only the caller's own programs are indexed, so a ranking tells nothing of the others."""
        from oxios.agent.retrieval import Index

        if request.limit < 0:
            raise InvalidRequest(f"the limit cannot be {request.limit}")
        programs = {program.name: program for program in self._available()}
        index = Index({name: program.manifest.summary for name, program in programs.items()})
        hits = index.search(request.query[:_MAX_QUERY], request.limit or _DEFAULT_HITS)
        found = [describe(programs[hit.key], self._runner.grant) for hit in hits]
        return pb.SearchProgramsResponse(programs=found)

    def show(self, request: pb.ShowProgramRequest) -> pb.ShowProgramResponse:
        """Also a disabled one, so that it can be read before it is enabled."""
        grant = self._runner.grant
        program = self._library.load(self._library.record(grant, request.name), self._helpers)
        manifest = program.manifest
        if request.file:
            return pb.ShowProgramResponse(text=reading.read_text(program.folder, request.file))
        return pb.ShowProgramResponse(
            program=describe(program, grant),
            text=reading.instructions(program.folder),
            capabilities=manifest.link,
            files=[name for name, _ in islice(entries(program.folder), _MAX_FILES)],
            mcp_servers=[server.name for server in manifest.mcp],
            missing_optional=missing_binaries(manifest.host_requirements.optional, grant),
        )

    def run(self, request: pb.RunProgramRequest) -> RunResponse:
        cap = output_cap(request.max_output_bytes, self._runner.grant)
        try:
            with self._start(request, unheard) as running:
                cap = min(cap, int(running.grant.limits["output_bytes"]))
                return running.finish(captured(running, request.stdin, cap))
        except Ended as ended:
            return ended.result

    def stream(self, requests: Iterator[pb.StreamProgramRequest]) -> Iterator[StreamResponse]:
        first = next(requests)
        start, job = first.start, first.job if first.HasField("job") else None
        yield from streamed(partial(self._start, start, job=job), start.stdin, requests)

    def _available(self) -> list[Program]:
        records = self._library.held(self._runner.grant).values()
        return self._library.usable((each for each in records if each.enabled), self._helpers)

    @contextmanager
    def _start(
        self,
        request: pb.RunProgramRequest,
        tell: Callable[[str], None],
        job: ShellJob | None = None,
    ) -> Iterator[Run]:
        """Raises Ended."""
        if job and job.HasField("terminal"):
            # On one, a tool might start a pager or an editor, and so a shell.
            raise InvalidRequest("a program gets no terminal")
        grant = self._runner.grant
        record = self._library.record(grant, request.name)
        if not record.enabled:
            raise Conflict(
                f"the program {record.name} is disabled",
                remedy=f"run: oxios program enable {record.name}",
            )
        with self._library.holding(record, self._helpers) as program:
            if request.digest not in ("", program.digest):
                raise Conflict(f"the program {program.name} now has the digest {program.digest}")
            runner = replace(self._runner, grant=narrowed(grant, program), tell=tell)
            for error in unmet(program, grant, runner.grant):
                raise error
            with self._launch(runner, program, request, job) as run:
                run.finish = partial(_blame, program, grant, run.process.command.timeout)
                yield run

    def _launch(
        self, runner: Runner, program: Program, request: pb.RunProgramRequest, job: ShellJob | None
    ) -> AbstractContextManager[Run]:
        name, tool, words = _chosen(program, request)
        try:
            words = arguments.argv(tool, from_struct(request.arguments), words)
        except ValueError as error:
            raise InvalidRequest(
                f"{program.name}: {error}",
                remedy=f"the tool {name} takes {arguments.usage(tool) or 'no arguments'}",
            ) from None
        folder = program.seen_by(runner)
        env = tool.env if program.bundled else tool.variables(folder)
        if isinstance(program.manifest, Skill) and (own := runner.grant.env.get("PYTHONPATH")):
            env["PYTHONPATH"] = f"{own}:{folder}"
        # The caller sets no variables: with LD_PRELOAD or PYTHONPATH, a program would be exec.
        asked = RunRequest(
            argv=[*([program.name] if tool.wasm else []), *tool.words(folder), *words],
            env=env,
            timeout_seconds=request.timeout_seconds,
        )
        command = as_job(command_for(asked, runner.grant, DEFAULT_TIMEOUT), job)
        self._account.record("program.run", program=program.name, tool=name, digest=program.digest)
        if tool.wasm:
            return self._launch_wasm(runner, program, tool, command, request.sandbox_id)
        return runner.start(command, extras=program.extras)

    @contextmanager
    def _launch_wasm(
        self, runner: Runner, program: Program, tool: Tool, command: Command, tmp: str
    ) -> Iterator[Run]:
        if recipe := program.recipe:
            artifact = runner.build(command, recipe.key, partial(recipe.build, runner))
            inside, extras = self._sandboxes.place(tmp, NO_EXTRAS)
            if inside:
                raise InvalidRequest("a program always gets a fresh sandbox")
        else:
            artifact = runner.compile(
                command, reading.own_file(program.folder, tool.wasm).open("rb")
            )
            extras = program.extras
        call_tool = self._for_guest(program.manifest.link)
        with host.ToolServer(call_tool) if artifact.component else nullcontext() as server:
            system = recipe.system if recipe else ()
            options = GuestOptions(tools=server.fd if server else None, system=system)
            with runner.start_wasm(command, artifact, extras, options) as run:
                if server:
                    server.open()
                yield run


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
                allowed = any(host == "HOST" or meet_rules(scope, host) for scope in link.net.names)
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


def _chosen(program: Program, request: pb.RunProgramRequest) -> tuple[str, Tool, list[str]]:
    manifest, name, words = program.manifest, request.tool, list(request.args)
    tools = manifest.tools
    if isinstance(manifest, Skill) and name not in tools:
        plain = not name and words and manifest.is_plain_word(words[0])
        if not plain and (found := manifest.spelled([*filter(None, [name]), *words])):
            return found
        name = name or manifest.default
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
