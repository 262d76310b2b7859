"""`oxios persona`. With no OXIOS_TOKEN it works on the shared personas."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from oxios import InvalidRequest
from oxios_server.cli import sessions
from oxios_server.cli.commands import domains
from oxios_server.cli.output import print_json, safe

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    action = domains.group(commands, "persona", "manage the prompts and roles that agents take on")
    for parser in (action(create, "name"), action(update, "name")):
        parser.add_argument("--prompt", metavar="TEXT", help="what its agents are told")
        parser.add_argument("--role", metavar="TEMPLATE", help="what its agents are narrowed to")
        parser.add_argument("--description", metavar="TEXT", help="what it is for")
    action(delete, "name")
    action(list_, prints=True)
    action(show, "name", prints=True)
    action(use).add_argument("name", metavar="NAME", nargs="?")


def create(arguments: argparse.Namespace) -> None:
    """make a persona: the token's own, or with no OXIOS_TOKEN a shared one"""
    with domains.session("persona") as kernel:
        kernel.persona.create(**_fields(arguments))


def update(arguments: argparse.Namespace) -> None:
    """change the fields that are given"""
    with domains.session("persona") as kernel:
        kernel.persona.update(**_fields(arguments))


def delete(arguments: argparse.Namespace) -> None:
    """delete a persona"""
    with domains.session("persona") as kernel:
        kernel.persona.delete(name=arguments.name, shared=not sessions.has_token())


def list_(arguments: argparse.Namespace) -> None:
    """list personas; * marks the active one"""
    with domains.session("persona") as kernel:
        personas = list(domains.every(kernel.persona.list, "personas"))
    domains.print_all(
        arguments,
        personas,
        lambda p: (p.name + "*" * p.active, p.role, p.token_id or "shared", p.description),
    )


def show(arguments: argparse.Namespace) -> None:
    """print a persona's prompt"""
    with domains.session("persona") as kernel:
        persona = kernel.persona.get(name=arguments.name).persona
    if arguments.json:
        print_json(persona)
    else:
        print(*map(safe, persona.prompt.splitlines()), sep="\n")


def use(arguments: argparse.Namespace) -> None:
    """make a persona active for OXIOS_TOKEN, or with no name, none"""
    if not sessions.has_token():
        raise InvalidRequest(
            "a persona is active for one token, and OXIOS_TOKEN is not set",
            remedy="for one run, use: oxios agent --persona NAME",
        )
    with domains.session("persona") as kernel:
        kernel.persona.set_active(name=arguments.name)


def _fields(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, name) for name in ("name", "prompt", "role", "description")}
    return {**given, "shared": not sessions.has_token()}
