"""`oxios mcp add`, `list` and `remove`: the gateway's configuration."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from oxios import InvalidRequest, NotFound
from oxios._shared import units
from oxios.v1.grant_pb2 import Names, Restriction
from oxios_server.cli import grants, sessions
from oxios_server.cli.output import complain, print_json, print_table, safe
from oxios_server.cli.setup.places import pattern_for
from oxios_server.cli.setup.surroundings import places_for
from oxios_server.cli.setup.toolchains import Toolchains
from oxios_server.core.minting import exact
from oxios_server.domains import checks

if TYPE_CHECKING:
    from oxios_server.cli import Commands

_SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".jar")
_FETCHERS = ("npx", "uvx", "bunx", "pipx")
_NARROWING = {
    "read": ("PATH", "of the caller's files, only these; . is its workspace"),
    "write": ("PATH", "the same, to read and write"),
    "net": ("HOST[:PORT]", "of the caller's hosts, only these"),
    "secrets": ("NAME@HOST", "of the caller's secrets, only these"),
}
_TIMES = {
    "timeout": "how long a call may take (default: 120 s)",
    "start": "how long it may take to start (default: 30 s)",
    "idle": "stop it after this long unused (default: 5m)",
}


def register(actions: Commands) -> None:
    parser = actions.add_parser(
        "add",
        help="put a server behind the gateway",
        usage="oxios mcp add NAME [FLAGS] (URL | -- CMD...)",
        description="Adds a server. CMD will run in a sandbox with the caller's grant or less.",
    )
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("target", metavar="URL | CMD", nargs="+")
    parser.add_argument("--replace", action="store_true", help="replace a server of that name")
    for name, text in _TIMES.items():
        parser.add_argument(f"--{name}", dest=f"server_{name}", metavar="TIME", help=text)
    for term, (metavar, text) in {
        "header": ("'NAME: VALUE'", "for a URL; ${NAME} in it stands for a stored secret"),
        "env": ("NAME=VALUE", "a variable for CMD, which callers may get to see"),
        "toolchains": ("PATH", "more of the server's own installation, to read"),
        **_NARROWING,
    }.items():
        parser.add_argument(
            grants.flag_of(term), dest=f"server_{term}", metavar=metavar, action="append", help=text
        )
    parser.add_argument("--offline", action="store_true", help="none of the caller's hosts")
    parser.set_defaults(action=_add)

    parser = actions.add_parser("list", help="list the configured servers")
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    parser.set_defaults(action=_list)

    parser = actions.add_parser("remove", help="forget a server")
    parser.add_argument("name", metavar="NAME")
    parser.set_defaults(action=_remove)


def _add(arguments: argparse.Namespace) -> None:
    from oxios_server.domains.mcp.config import Configuration

    given = {
        name.removeprefix("server_"): value
        for name, value in vars(arguments).items()
        if name.startswith("server_") and value is not None
    }
    if arguments.offline:
        if "net" in given:
            raise InvalidRequest("give either --offline or --net")
        given["net"] = []
    with checks.invalid():
        entry = {f"{n}_seconds": units.duration(given.pop(n)) for n in _TIMES if n in given}
    made = (_remote if "://" in arguments.target[0] else _local)(arguments.target, given)
    configuration = Configuration(sessions.open_home())
    configuration.add(arguments.name, {**made, **entry}, replace=arguments.replace)
    print(f"added {arguments.name}; a token needs --mcp {arguments.name} to use it")
    for path in made.get("toolchains", ()):
        print(f"it can read its installation: {safe(path)}")
    if (program := os.path.basename(arguments.target[0])) in _FETCHERS:
        complain(
            f"{program} downloads at every start, which needs a --net grant",
            "better: install the server, and add its own command",
        )


def _remote(target: Sequence[str], given: dict[str, Any]) -> dict[str, Any]:
    if len(target) > 1 or given.keys() - {"header"}:
        raise InvalidRequest("a URL takes no arguments, and no flag that describes a sandbox")
    return {"url": target[0], "headers": _pairs(given.get("header", ()), ":", "--header")}


def _local(argv: Sequence[str], given: dict[str, Any]) -> dict[str, Any]:
    if "header" in given:
        raise InvalidRequest("--header is for a URL")
    if not (command := shutil.which(argv[0])):
        raise NotFound(f"{argv[0]} is not a program that can be run")
    command, args = os.path.abspath(command), list(argv[1:])
    found = Toolchains(places_for())
    found.pass_on_variables()
    found.add_named(command)
    for note in found.notes:
        complain(*note)
    own = [_package(path) for path in found.paths]
    # Only an interpreter's script. Any other argument may be the data that the server works on.
    if args and args[0].endswith(_SCRIPTS) and os.path.isfile(args[0]):
        args[0] = os.path.abspath(args[0])
        own.append(_package(args[0]))
    own += (os.path.abspath(os.path.expanduser(path)) for path in given.get("toolchains", ()))
    link = exact(Restriction(toolchains=Names(names=own)))
    narrow = {term: given[term] for term in _NARROWING if term in given}
    for term in narrow.keys() & {"read", "write"}:
        narrow[term] = [os.path.expanduser(path) for path in narrow[term]]
    if found.hidden:
        narrow["hide"] = [*narrow.get("hide", ()), *map(pattern_for, found.hidden)]
    return {
        "command": command,
        "args": args,
        "env": {**found.env, **_pairs(given.get("env", ()), "=", "--env")},
        "toolchains": list(link.toolchains.names),
        "aliases": dict(link.origin.aliases),
        "narrow": narrow,
    }


def _package(path: str) -> str:
    """A Node program needs the packages that were installed beside it."""
    above, found, _ = path.partition("/node_modules/")
    return f"{above}/node_modules" if found else path


def _pairs(texts: Sequence[str], separator: str, flag: str) -> dict[str, str]:
    parts = [text.partition(separator) for text in texts]
    if not all(name and found for name, found, _ in parts):
        raise InvalidRequest(f"{flag} takes NAME{separator}VALUE")
    return {name: value.strip() if separator == ":" else value for name, _, value in parts}


def _list(arguments: argparse.Namespace) -> None:
    from oxios_server.domains.mcp import config

    rows = []
    for name, entry in sorted(config.Configuration(sessions.open_home()).entries().items()):
        try:
            server = config.parse(name, entry)
        except InvalidRequest as error:
            kind, target = "invalid", error.message
        else:
            if isinstance(server, config.Remote):
                kind, target = "remote", server.url
            else:
                kind, target = "local", shlex.join([server.command, *server.args])
        rows.append({"name": name, "kind": kind, "target": target})
    if arguments.json:
        print_json(rows)
    else:
        print_table([("NAME", "KIND", "TARGET"), *(tuple(row.values()) for row in rows)])


def _remove(arguments: argparse.Namespace) -> None:
    from oxios_server.domains.mcp.config import Configuration

    Configuration(sessions.open_home()).remove(arguments.name)
