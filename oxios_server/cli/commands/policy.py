"""`oxios policy`."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from oxios import InvalidRequest, OxiosError
from oxios._shared.catalog import catalog
from oxios._shared.narrowing import amounts
from oxios._shared.scopes import VOLUME_PATH, normal_path
from oxios.v1.grant_pb2 import Restriction
from oxios_policies import decide
from oxios_policies import policy as policies
from oxios_policies.grant import Grant, as_restriction, ending_at, first
from oxios_policies.origin import with_every_secret
from oxios_policies.patterns import within
from oxios_server.cli import grants
from oxios_server.cli.commands import describe, exposed, run
from oxios_server.cli.output import as_dict, complain, print_json, print_table, safe
from oxios_server.cli.setup.surroundings import with_repository

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    group = commands.add_parser("policy", help="check, compare and learn policy files")
    actions = group.add_subparsers(metavar="ACTION", required=True)
    parser = actions.add_parser("show", help="print a built-in policy", description=show.__doc__)
    parser.add_argument("name", metavar="NAME", help="a template or a profile")
    parser.set_defaults(handler=show)
    for handler, names in ((check, ["FILE"]), (diff, ["A", "B"])):
        text = handler.__doc__ or ""
        parser = actions.add_parser(handler.__name__, help=text.split(".")[0], description=text)
        for name in names:
            parser.add_argument(name.lower(), metavar=name, help="a TOML file or a template")
        parser.add_argument("--workspace", metavar="DIR", default=".", help="default: here")
        parser.add_argument(
            "--volume", metavar="NAME", help="as the workspace, if a policy has none"
        )
        parser.add_argument("--json", action="store_true", help="print JSON")
        parser.set_defaults(handler=handler)
    parser = actions.add_parser(
        "learn",
        help="Run a command, and print a policy that adds what it was refused",
        usage="oxios policy learn [GRANT] -- CMD...",
        description=learn.__doc__,
    )
    run.add_command(parser)
    parser.set_defaults(handler=learn, sandbox="", review=False, dry_run=False)


def learn(arguments: argparse.Namespace) -> None:
    """Run a command under the grant, and print a policy that adds what it was refused.

    It grants nothing. The command's own output goes to standard error."""
    from oxios_server.cli.commands import learning

    learning.learn(arguments)


def show(arguments: argparse.Namespace) -> None:
    """Print the file of a template or a profile, to read or to copy."""
    try:
        print(policies.built_in(arguments.name).read_text(), end="")
    except ValueError as error:
        raise InvalidRequest(str(error)) from None


def check(arguments: argparse.Namespace) -> None:
    """Show what a policy grants. It fails if no token could be minted from it here."""
    from oxios_server.core.minting import exact

    link = _link(arguments.file, arguments)
    try:
        grant = first(exact(link))
    except OxiosError as error:
        raise InvalidRequest(f"{arguments.file}: {error.message}") from None
    whole = as_restriction(ending_at(grant, None))
    whole.budget.MergeFrom(link.budget)
    warnings = [*_idle(grant), *exposed.warnings(exact(link))]
    # The built-in patterns are for files that a project may well not have.
    usual = policies.load("coding-agent").terms["hide"]
    warnings += exposed.unmatched([exact(link)], [text for text in link.hide if text not in usual])
    home, seconds = link.origin.keep_home, grant.default_timeout
    if arguments.json:
        extra = {"ttl": grant.expires_at, "env": dict(grant.env), "warnings": warnings}
        print_json(
            {"grant": as_dict(whole), "keep_home": home, "default_timeout": seconds, **extra}
        )
        return
    facts = [
        *describe.facts(whole),
        ("ttl", [] if grant.expires_at is None else [f"{grant.expires_at:.12g}s"]),
        ("keep_home", [home] if home else []),
        ("home_defaults", sorted(grant.home_defaults)),
        ("default_timeout", [] if seconds is None else [f"{seconds:.12g}s" if seconds else "none"]),
        ("env", [f"{name}={value}" for name, value in sorted(grant.env.items())]),
    ]
    print_table(
        ("" if number else term, value)
        for term, values in facts
        for number, value in enumerate(values or ["none"] * (term in ("commands", "tools")))
    )
    for warning in warnings:
        complain(f"{arguments.file}: {warning}")


def _idle(grant: Grant) -> Iterator[str]:
    """What a policy names to no effect."""
    if grant.commands is not None and "shell" in grant.exec:
        yield "commands rules out the exec mode shell"
    for rpc in catalog().values():
        if rpc.name in (grant.tools or ()) and (refusal := decide.rpc(grant, rpc)):
            yield f"tools names {rpc.name}, but {refusal.held}"


def diff(arguments: argparse.Namespace) -> int:
    """Show what B grants that A does not. Exits 0 if there is nothing, and otherwise 1."""
    from oxios_policies.diff import Gain, gains, raised

    names = (arguments.a, arguments.b)
    # Each token protects its own policy's file, which is no difference between the policies.
    own = [str(file) for name in names for file in policies.load(name).files]
    old, new = (_link(name, arguments, own) for name in names)
    before, after = _as_here(old, arguments.a), _as_here(new, arguments.b)
    spending = raised("budget", amounts(old.budget), amounts(new.budget), after)
    found = list(dict.fromkeys([*gains(before, after), *spending]))
    if new.origin.keep_home not in ("", old.origin.keep_home):
        found.append(Gain("keep_home", "read and write the kept home", new.origin.keep_home))
    if arguments.json:
        print_json([vars(gain) for gain in found])
    elif found:
        print(safe(f"{arguments.b} grants more than {arguments.a}:"))
        print_table(
            (f"  {g.term}", f"it {'can' if g.certain else 'may be able to'} {g.action} {g.example}")
            for g in found
        )
    else:
        print(safe(f"{arguments.b} grants nothing more than {arguments.a}"))
    return 1 if found else 0


def _link(
    name: str, arguments: argparse.Namespace, protect: list[str] | None = None
) -> Restriction:
    terms = {"workspace": arguments.workspace, "protect": protect or []}
    if arguments.volume and "volume" not in policies.load(name).terms:
        terms["volume"] = arguments.volume
    return with_every_secret(with_repository(grants.first_link(name, terms, now=0)))


def _as_here(link: Restriction, name: str) -> Grant:
    """With symbolic links resolved as a kernel would, except that paths need not exist."""
    from oxios_sandbox import linked_masks

    try:
        for path in (".", *link.paths.read, *link.paths.write, *link.toolchains.names):
            spelled = normal_path(path, link.workspace, {})
            if not (link.volume and within(spelled, VOLUME_PATH)):
                link.origin.aliases[spelled] = os.path.realpath(spelled)
        for paths in (link.paths.read, link.paths.write, link.toolchains.names):
            if paths:
                paths[:] = [normal_path(path, link.workspace, {}) for path in paths]
        grant = first(link)
    except ValueError as error:
        raise InvalidRequest(f"{name}: {error}") from None
    return replace(
        grant,
        hide=linked_masks.hidden(grant.hide, grant.read + grant.given_up),
        protect=linked_masks.protected(grant.protect),
    )
