"""The GRANT flags, and the links that they stand for."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable, Mapping
from typing import Any

from oxios import InvalidRequest, Token, fingerprint
from oxios._shared import addressing, narrowing
from oxios._shared.net_rules import hosts_for_any_secret, meet_rules
from oxios._shared.scopes import KINDS, SWITCHES, normal_certificate
from oxios._shared.terms import AT_MINTING, LISTS, MintTerms
from oxios.v1.grant_pb2 import Restriction
from oxios_policies import policy as policies
from oxios_policies.origin import origin
from oxios_policies.patterns import within_any
from oxios_server.domains.tokens.first_link import expanded, link_for, with_inference

_COMMON = {
    "workspace": ("DIR", "the base of relative paths, and the working folder (default: here)"),
    "read": ("PATH", "a file or folder to read"),
    "write": ("PATH", "a file or folder to read and write"),
    "hide": ("PATTERN", "make matching files unreadable"),
    "protect": ("PATTERN", "make matching files read-only"),
    "net": (
        "RULE",
        "a host to reach, such as *.example.com or 127.0.0.1:5432, or only some"
        " requests to it, such as 'GET,HEAD example.com/docs'",
    ),
    "secrets": ("NAME@HOST", "put the secret NAME into requests to HOST, unseen by the guest"),
    "models": ("NAME", "a model to use"),
    "tools": ("NAME", "allow only the tools named"),
    "memory": ("SIZE", "memory for each run, such as 256M (default: 4G)"),
    "ttl": ("TIME", "expire after this long, such as 10m"),
}
_MORE = {
    "toolchains": ("PATH", "an installation that commands may run from; its bin joins PATH"),
    "volume": ("NAME", "a folder that the kernel keeps, as the workspace, with those beneath it"),
    "images": ("NAME", "an image that sandboxes may start from"),
    "publish": ("HOST_PORT:PORT", "a guest's port to show on the host's loopback"),
    "devices": ("PATH", "a device node that commands can open, or a folder of them"),
    "exec": ("MODE", "allow only these modes: argv, shell, wasm"),
    "commands": ("NAME", "start only the commands named (an entry check, not a boundary)"),
    "programs": ("NAME", "an installed program to run"),
    "mcp": ("SERVER[/TOOL]", "an MCP server behind the gateway, or one of its tools"),
    "allow": ("DOMAIN:RIGHT", "a right on a kernel domain, such as memory:read"),
    "spaces": ("NAME", "a space for memories and agents, with those beneath it (default: default)"),
    "certificates": ("FILE|SHA256", "work only for a client that has this TLS certificate"),
    "label": ("TEXT", "a name for the link, shown in the delegation tree"),
    "timeout": ("TIME", "wall time for each run (a run's default: 120 s)"),
    "cpu": ("TIME", "CPU time for each run"),
    "processes": ("N", "processes and threads in each run (default: 1024)"),
    "output": ("SIZE", "the most that one result may carry of a stream (default: 16M)"),
    "scratch": ("SIZE", "/tmp, /dev/shm and the home together (default: 2G)"),
    "disk": ("SIZE", "volumes, sandboxes' own files, snapshots and stages together"),
    "fuel": ("N", "Wasm instructions for each run"),
    "max_calls": ("N", "budget: calls, shared with all derived tokens"),
    "max_cpu": ("TIME", "budget: CPU time"),
    "max_model_tokens": ("N", "budget: model tokens"),
    "max_concurrent_runs": ("N", "budget: sandboxes at once"),
    "keep_home": ("NAME", "keep commands' HOME under this name, for this workspace"),
    "any_secret": ("NAME@HOST", "like --secret, for whichever of these have a value"),
    "default_timeout": ("TIME", "for a command that names no timeout; none turns it off"),
}
_ON_OR_OFF = {
    "root": "let a guest be root in its own sandbox",
    "gpu": "let commands use the host's GPUs",
    "record_changes": "record in the audit log which files each run changes",
}
# What a new token takes from the user's set-up. They are flags, and no part of a policy.
SETUP = {
    "auto_toolchains": "grant the programs on your PATH, and what they need",
    "caches": "show package managers' caches, with writes thrown away",
}


def flag_of(term: str) -> str:
    return KINDS[term].flag if term in KINDS else f"--{term.replace('_', '-')}"


def add_flags(parser: argparse.ArgumentParser) -> None:
    common = parser.add_argument_group("grant (list flags can be repeated)")
    common.add_argument(
        "--policy",
        metavar="NAME|FILE",
        help=f"{', '.join(policies.TEMPLATES + policies.PROFILES)} or a TOML file"
        " (default: worker)",
    )
    more = parser.add_argument_group("more of the grant")
    more.add_argument(
        "--unmask",
        metavar="PATTERN",
        action="append",
        default=[],
        help="drop one of the policy's hide or protect patterns, such as .env",
    )
    for group, flags in ((common, _COMMON), (more, _MORE)):
        for term, (metavar, help) in flags.items():
            action = "append" if term in (*LISTS, "any_secret") else "store"
            group.add_argument(flag_of(term), dest=term, metavar=metavar, action=action, help=help)
    for term, help in _ON_OR_OFF.items():
        more.add_argument(flag_of(term), action=argparse.BooleanOptionalAction, help=help)
    for term, help in SETUP.items():
        more.add_argument(
            flag_of(term),
            action=argparse.BooleanOptionalAction,
            help=f"{help} (default: yes, but no for token mint)",
        )


def terms_of(arguments: argparse.Namespace) -> dict[str, Any]:
    names = (*MintTerms.__annotations__, *SETUP)
    given = {term: getattr(arguments, term, None) for term in names}
    if given["certificates"]:
        given["certificates"] = list(map(_certificate, given["certificates"]))
    return {term: value for term, value in given.items() if value is not None}


def _certificate(text: str) -> str:
    try:
        return normal_certificate(text)
    except ValueError:
        return text if text.startswith("sha256:") else fingerprint(text)


def here() -> str:
    """The current folder as the shell spells it, which may be through a link."""
    try:
        real, spelled = os.getcwd(), os.environ.get("PWD", "")
    except FileNotFoundError:
        raise InvalidRequest("the current folder no longer exists") from None
    return spelled if os.path.isabs(spelled) and os.path.realpath(spelled) == real else real


def first_link(
    policy: str | None,
    terms: Mapping[str, Any],
    unmask: Iterable[str] = (),
    now: float | None = None,
    *,
    remote: bool = False,
    **options: Any,
) -> Restriction:
    """See `link_for`. The current folder means nothing to a `remote` kernel."""
    name, folder = policy or "worker", None if remote else here
    terms = {term: value for term, value in terms.items() if term not in SETUP}
    return link_for(policies.load(name), name, terms, unmask, now, folder=folder, **options)


def _without_setup(token: Token, terms: Mapping[str, Any]) -> dict[str, Any]:
    """Of those flags, only --no-caches can be said of a token that exists."""
    if terms.get("caches") or "auto_toolchains" in terms:
        flag = "--caches" if terms.get("caches") else "--auto-toolchains"
        raise InvalidRequest(
            f"{flag} works only on a new token", remedy="to keep fewer toolchains, use --toolchain"
        )
    rest = {term: value for term, value in terms.items() if term not in SETUP}
    if "caches" in terms:
        caches = token._links[0].origin.caches.values()
        held = expanded(rest).get("toolchains", token._held.toolchains)
        rest["toolchains"] = [path for path in held if not within_any(path, caches)]
    return rest


def _as_minted(token: Token, policy: policies.Policy) -> dict[str, Any]:
    """A policy's terms for a token that exists, which keeps such a home and secrets as it has."""
    asked, minted, held = origin(policy.terms), token._links[0].origin, token._held
    secrets = [scope for scope in asked.any_secret if KINDS["secrets"].covers(held.secrets, scope)]
    if asked.any_secret and not secrets:
        raise InvalidRequest(f"the policy needs {asked.any_secret[0]}, which this token lacks")
    if asked.keep_home and asked.keep_home != minted.keep_home:
        raise InvalidRequest(
            f"the policy keeps the home {asked.keep_home}, which this token lacks",
            remedy="unset OXIOS_TOKEN, or mint a token with that policy",
        )
    whole = hosts_for_any_secret(secrets, policy.terms.get("net", ()))
    hosts = [common for host in whole for rule in held.net if (common := meet_rules(host, rule))]
    home = [minted.home] if asked.keep_home else []
    terms = policy.plus({"secrets": secrets, "net": hosts, "write": home}).terms
    return {term: value for term, value in terms.items() if term not in AT_MINTING}


def narrowed(
    token: Token,
    arguments: argparse.Namespace,
    terms: Mapping[str, Any],
    forwarded: list[str] | None = None,
) -> Token:
    """`token` under one more link. With no flags, that link only gives it an id of its own.

    With `forwarded`, the ports to publish are moved to that list.
    """
    if arguments.unmask:
        raise InvalidRequest("--unmask would widen the token; it works only on a new one")
    if given := [term for term in AT_MINTING if term in terms]:
        raise InvalidRequest(f"{flag_of(given[0])} works only on a new token")
    terms = _without_setup(token, terms)
    if arguments.policy:
        loaded = policies.load(arguments.policy)
        # A policy says all that it grants, so what it leaves out is taken away.
        kept = ("toolchains", "commands", "spaces", "tools", "certificates")
        granting = [t for t in LISTS if t not in kept]
        nothing: dict[str, Any] = dict.fromkeys(SWITCHES, False) | dict.fromkeys(granting, ())
        whole = policies.Policy(nothing).plus(loaded.terms).plus(terms)
        terms = _as_minted(token, whole.plus({"protect": map(str, loaded.files)}))
    if forwarded is not None and terms.get("publish"):
        forwarded += terms["publish"]
        terms = {**terms, "publish": []}
    terms = expanded(with_inference(terms))
    if addressing.is_remote() or token._held.volume is not None:
        # This machine's folders and links say nothing of the kernel's.
        return token.narrow(**terms)
    if "workspace" in terms:
        terms["workspace"] = os.path.join(here(), os.path.expanduser(terms["workspace"]))
    narrower = token.narrow(**terms)
    # The kernel would refuse it at every call. A guest may have planted it, so it is not followed.
    named = narrowing.named(token._held, narrower._links[-1])
    for path in (*named.get("read", ()), *named.get("toolchains", ())):
        if (real := os.path.realpath(path)) != path:
            raise InvalidRequest(f"{path} leads through a link; to grant {real}, name that")
    return narrower
