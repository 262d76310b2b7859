"""`oxios why`: a decision, and the link that made it. It needs no kernel."""

from __future__ import annotations

import argparse
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import oxios
from oxios._client import _as_token
from oxios._shared import addressing, net_rules
from oxios._shared.catalog import catalog
from oxios._shared.hosts import split_host
from oxios._shared.scopes import KINDS, SWITCHES, normal_volume
from oxios._shared.terms import tool_name
from oxios.v1.grant_pb2 import Restriction
from oxios_policies import ceiling, decide
from oxios_policies.decide import Refusal
from oxios_policies.grant import Grant, effective
from oxios_policies.origin import with_every_secret
from oxios_server.cli import grants, sessions
from oxios_server.cli.output import print_json, safe
from oxios_server.cli.setup.surroundings import with_repository, with_toolchains

if TYPE_CHECKING:
    from oxios_server.cli import Commands

Decision = Callable[[Grant], Refusal | None]
_NAMED = {"image": "images", "publish": "publish", "device": "devices"}


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "why",
        help="explain whether a token may do something",
        description="Decides for OXIOS_TOKEN, or else for the token that the grant flags describe."
        " Exits 0 if it is allowed and 1 if not. Revocation and budgets are not consulted.",
    )
    actions = ("read", "write", "net", "run", "call", "volume", *_NAMED, *SWITCHES)
    parser.add_argument("action", choices=actions)
    parser.add_argument(
        "target",
        metavar="TARGET",
        nargs="?",
        help="a path, [METHOD ]HOST[:PORT][/PATH], command or name; none for root and gpu",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    grants.add_flags(parser)
    parser.set_defaults(handler=why)


def why(arguments: argparse.Namespace) -> int:
    if arguments.target is None and arguments.action not in SWITCHES:
        raise oxios.InvalidRequest(f"oxios why {arguments.action} needs a TARGET")
    links, names = _links(arguments)
    try:
        steps = [effective(links[: n + 1]) for n in range(len(links))]
        asked, decision, by_kernel = _question(arguments.action, arguments.target, steps[-1])
    except ValueError as error:
        raise oxios.InvalidRequest(str(error)) from None
    refusal, link = None, names[0]
    for grant, name in zip(steps, names, strict=True):
        expired = grant.expires_at is not None and grant.expires_at <= time.time()
        if refusal := Refusal(asked, "the token has expired") if expired else decision(grant):
            link = name
            break
    if refusal is None and by_kernel:
        refusal, link = by_kernel, "the kernel"
    if arguments.json:
        reason, flag = (refusal.held, refusal.flag) if refusal else ("", "")
        print_json(
            {"allowed": not refusal, "asked": asked, "link": link, "reason": reason, "flag": flag}
        )
    elif refusal:
        print(safe(f"denied: {refusal}"), safe(f"decided by {link}"), sep="\n")
        if refusal.flag and str(ceiling.PATH) not in link:
            print(safe(f"to allow it, mint a token with {refusal.flag}"))
    else:
        print(safe(f"allowed: {asked}"), safe(f"granted by {link}"), sep="\n")
    return 1 if refusal else 0


def _links(arguments: argparse.Namespace) -> tuple[Sequence[Restriction], Sequence[str]]:
    from oxios_server.core.minting import exact

    terms = grants.terms_of(arguments)
    if not sessions.has_token():
        link = grants.first_link(
            arguments.policy, terms, arguments.unmask, home=addressing.home(), dry_run=True
        )
        with_every_secret(link)
        link = exact(with_repository(with_toolchains(link, terms, dry_run=True)))
        name = f"the policy {link.label} and the flags"
        if bound := ceiling.link_for(link, time.time()):
            return [link, bound], [name, f"the ceiling in {ceiling.PATH}"]
        return [link], [name]
    token = _as_token(None)
    if terms or arguments.policy or arguments.unmask:
        token = grants.narrowed(token, arguments, terms)
    return token._links, token.link_ids


def _question(action: str, target: str, grant: Grant) -> tuple[str, Decision, Refusal | None]:
    """What is asked, how a grant decides it, and what the kernel refuses whatever the grant."""
    if action == "net":
        # A query plays no part in a decision.
        rule = net_rules.parse(net_rules.normal_rule(re.split("[?#]", target)[0]))
        host, port = split_host(rule.place)
        rule = rule._replace(place=f"{host}:{port or 443}")
        if rule.methods or rule.path:
            return f"request {rule}", lambda g: decide.requests(g, str(rule)), None
        return f"connect to {rule}", lambda g: decide.host(g, host, int(port or 443)), None
    if action == "run":
        return f"run {target}", lambda g: decide.command(g, [target]), None
    if action == "root":
        return "be root", decide.root, None
    if action == "gpu":
        return "use a GPU", decide.gpu, None
    if kind := _NAMED.get(action):
        name = KINDS[kind].typed(target)
        return f"use {name}", lambda g: decide.named(g, kind, name), None
    if action == "volume":
        return f"use the volume {target}", lambda g: decide.volume(g, normal_volume(target)), None
    if action == "call":
        rpc = catalog()[tool_name(target)]
        return f"call {rpc.name}", lambda g: decide.rpc(g, rpc), None
    return _path_question(os.path.expanduser(target), action == "write", grant)


def _path_question(path: str, write: bool, grant: Grant) -> tuple[str, Decision, Refusal | None]:
    from oxios_sandbox import linked_masks
    from oxios_sandbox.errors import PathRefused
    from oxios_sandbox.paths import Files
    from oxios_server.app import reserved
    from oxios_server.config import load_for

    home = addressing.home()
    files = Files(reserved(home, load_for(Path(home))).view(grant))
    real, held = path, ""
    try:
        real = files.resolve(path, write=write)
    except PathRefused as error:
        real, held = error.path, str(error).rpartition(": ")[2]
    real = files.view.shown(real)

    def decision(step: Grant) -> Refusal | None:
        masks = {
            "hide": linked_masks.hidden(step.hide, step.read + step.given_up),
            "protect": linked_masks.protected(step.protect),
        }
        return decide.path(replace(step, **masks), real, write=write)  # type: ignore[arg-type]

    asked = f"{'write' if write else 'read'} {real}"
    return asked, decision, Refusal(asked, f"{held}, as the kernel's own") if held else None
