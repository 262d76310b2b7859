"""`oxios program`: installing, managing and finding programs."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import oxios
from oxios._shared import units
from oxios._shared.narrowing import amounts
from oxios._shared.net_rules import without_rules
from oxios._shared.terms import AMOUNTS, restriction
from oxios._shared.transport import build
from oxios.v1 import programs_pb2 as pb
from oxios.v1.grant_pb2 import Restriction
from oxios_server.cli import grants, sessions
from oxios_server.cli.commands import program_run
from oxios_server.cli.output import as_dict, print_json, print_table, print_text, safe
from oxios_server.cli.setup.surroundings import with_surroundings

if TYPE_CHECKING:
    from oxios_server.cli import Commands

# Longer than a fetch may take.
_MANAGER_SECONDS = 600
_SOURCE = "a folder, a tar or zip archive, or a git URL"


def register(commands: Commands) -> None:
    text = "install, manage and run programs and skills"
    group = commands.add_parser("program", help=text, description=text)
    actions = group.add_subparsers(metavar="ACTION", required=True)

    def action(name: str, handler: Callable[..., Any], text: str) -> argparse.ArgumentParser:
        parser = actions.add_parser(name, help=text, description=text)
        parser.set_defaults(handler=handler, action=name)
        if name not in ("run", "install", "list", "search"):
            parser.add_argument("name", metavar="NAME")
        if handler is not change:
            parser.add_argument("--json", action="store_true", help="print proto JSON")
        return parser

    text = "run a program, with what both its manifest and the grant allow"
    program_run.add_arguments(action("run", program_run.run, text))
    action("list", list_, "list the programs")
    action("search", search, "find programs for a task").add_argument("words", nargs="+")
    parser = action("show", show, "show a program's tools, capabilities and instructions")
    parser.add_argument("file", metavar="FILE", nargs="?", help="print this file of it instead")
    parser = action("install", install, "install a program or a skill; nothing in it is run")
    parser.add_argument("source", metavar="SOURCE", help=_SOURCE)
    _add_source_flags(parser)
    parser = action("upgrade", upgrade, "replace a program, for every token that holds its name")
    parser.add_argument(
        "source", metavar="SOURCE", nargs="?", help=f"{_SOURCE} (default: the last)"
    )
    parser.add_argument(
        "--accept-capabilities", action="store_true", help="even if it asks for more than before"
    )
    _add_source_flags(parser)
    action("enable", change, "let a disabled program run again")
    action("disable", change, "keep a program from being found or run")
    action("remove", change, "remove a program and its files")


def _add_source_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ref", default="", help="a git branch, tag or commit")
    parser.add_argument("--subfolder", metavar="DIR", default="", help="its folder in the source")
    parser.add_argument("--digest", default="", help="accept only the files with this digest")
    parser.add_argument(
        "--net", metavar="HOST", action="append", default=[], help="a host that git is sent on to"
    )


def _manager(source: str = "", hosts: Iterable[str] = ()) -> AbstractContextManager[oxios.Kernel]:
    """OXIOS_TOKEN, or else a token for this one command that reaches only the source."""
    return sessions.for_one_command(lambda: _manager_link(source, hosts))


def _manager_link(source: str, hosts: Iterable[str]) -> Restriction:
    from oxios_server.domains.programs import git

    terms: dict[str, Any] = {"net": list(hosts), "read": []}
    if git.is_url(source):
        term, scope = git.needs(source)
        terms[term] += without_rules([scope], terms["net"]) if term == "net" else [scope]
    elif source:
        # Whoever may run a program may read its files.
        terms |= {"read": [source], "hide": [".env"]}
    terms |= {"label": "oxios program", "ttl": _MANAGER_SECONDS, "workspace": grants.here()}
    terms |= {"programs": ["*"], "allow": ["program:read", "program:write"]}
    link = restriction(terms, time.time())
    return link if source else with_surroundings(link)


def _source(arguments: argparse.Namespace, location: str) -> pb.ProgramSource:
    from oxios_server.domains.programs import git

    if location and not git.is_url(location):
        location = os.path.abspath(os.path.expanduser(location))
    return build(
        pb.ProgramSource, location=location, ref=arguments.ref, subfolder=arguments.subfolder
    )


def install(arguments: argparse.Namespace) -> None:
    source = _source(arguments, arguments.source)
    with _manager(source.location, arguments.net) as kernel:
        reply = kernel.program.install(source=source, digest=arguments.digest)
    _report("installed", reply.installed, arguments.json)


def upgrade(arguments: argparse.Namespace) -> None:
    source = _source(arguments, arguments.source or "")
    location = source.location
    if not location and not sessions.has_token():
        with _manager() as kernel:
            known = {p.program.name: p.source for p in kernel.program.inventory().programs}
        location = known.get(arguments.name, source).location
    with _manager(location, arguments.net) as kernel:
        reply = kernel.program.upgrade(
            name=arguments.name,
            source=source,
            digest=arguments.digest,
            accept_capabilities=arguments.accept_capabilities,
        )
    same = reply.previous_digest == reply.installed.program.digest
    _report("unchanged:" if same else "upgraded to", reply.installed, arguments.json)


def _report(verb: str, installed: pb.InstalledProgram, as_json: bool) -> None:
    if as_json:
        print_json(installed)
        return
    program = installed.program
    print(safe(f"{verb} {program.name} {program.version}".rstrip()))
    print_table([("digest", program.digest), *_capabilities(installed.capabilities)])


def _capabilities(link: Restriction) -> Iterator[tuple[str, str]]:
    asked = {k: v for k, v in as_dict(link).items() if k not in ("label", "limits")}
    limits = amounts(link.limits)
    kinds = {**asked.pop("paths", {}), **asked}
    kinds |= {
        term: _limit(field, limits[field])
        for term, (part, field, _) in AMOUNTS.items()
        if part == "limits" and field in limits
    }
    for kind, value in kinds.items():
        names = value["names"] if isinstance(value, dict) else value
        if names:
            yield kind, ", ".join(names) if isinstance(names, list) else str(names)
    if not link.HasField("tools"):
        yield "inherits", "all else that its caller holds"


def _limit(field: str, value: float) -> str:
    return units.show_size(int(value)) if field.endswith("_bytes") else f"{value:.12g}"


def change(arguments: argparse.Namespace) -> None:
    with _manager() as kernel:
        getattr(kernel.program, arguments.action)(name=arguments.name)


def list_(arguments: argparse.Namespace) -> None:
    with _manager() as kernel:
        try:
            found = list(kernel.program.inventory().programs)
        except oxios.PermissionDenied:
            usable = kernel.programs.list().programs
            found = [pb.InstalledProgram(program=program, enabled=True) for program in usable]
    _print_programs(found, arguments.json)


def search(arguments: argparse.Namespace) -> None:
    with _manager() as kernel:
        found = kernel.programs.search(query=" ".join(arguments.words)).programs
    _print_programs([pb.InstalledProgram(program=p, enabled=True) for p in found], arguments.json)


def _print_programs(found: list[pb.InstalledProgram], as_json: bool) -> None:
    if as_json:
        print_json([{**as_dict(entry.program), **_placement(entry)} for entry in found])
        return
    rows = [("PROGRAM", "VERSION", "STATE", "DOES")]
    for entry in found:
        program = entry.program
        state = "disabled" if not entry.enabled else "unusable" if program.problems else "enabled"
        does = [*program.problems, program.description.partition("\n")[0].split(". ")[0]][0]
        rows.append((program.name, program.version or "-", state, does))
    print_table(rows)


def _placement(entry: pb.InstalledProgram) -> dict[str, Any]:
    return {"enabled": entry.enabled, "source": as_dict(entry.source)}


def show(arguments: argparse.Namespace) -> None:
    with _manager() as kernel:
        reply = kernel.programs.show(name=arguments.name, file=arguments.file)
    if arguments.json:
        print_json(reply)
        return
    if not arguments.file:
        print_table(row for row in _facts(reply) if row[1])
        print()
    print_text(reply.text)


def _facts(reply: pb.ShowProgramResponse) -> Iterator[tuple[str, str]]:
    program = reply.program
    for field in ("name", "version", "author", "description", "digest"):
        yield field, getattr(program, field)
    yield from _capabilities(reply.capabilities)
    yield "MCP servers", ", ".join(reply.mcp_servers)
    yield "does without", ", ".join(reply.missing_optional)
    yield from (("problem", problem) for problem in program.problems)
    for tool in program.tools:
        yield f"tool {tool.name}", tool.description or "-"
        for argument in tool.arguments:
            kind = argument.type + "..." * argument.repeated + ", required" * argument.required
            yield f"  --{argument.name.replace('_', '-')}", f"({kind}) {argument.description}"
