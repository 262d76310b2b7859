"""How a command gets its kernel and its token."""

from __future__ import annotations

import argparse
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

import oxios
from oxios._shared import addressing
from oxios.v1.grant_pb2 import Restriction
from oxios_policies import ceiling
from oxios_server.cli import forking, grants
from oxios_server.cli.output import complain
from oxios_server.core import log
from oxios_server.core.home import Home
from oxios_server.core.keys import Keys

if TYPE_CHECKING:
    from oxios_sandbox.engine import Engine
    from oxios_server.app import Kernel


def has_token() -> bool:
    """An empty OXIOS_TOKEN, as a failed mint leaves it, must not fall back to the owner."""
    return "OXIOS_TOKEN" in os.environ


def open_home() -> Home:
    """Refuses where the user means a kernel whose home may not be this one."""
    if addressing.is_remote():
        raise oxios.InvalidRequest(
            "OXIOS_ADDRESS names a remote kernel, and this would use the home on this machine",
            remedy="unset OXIOS_ADDRESS"
            if has_token()
            else "set OXIOS_TOKEN, or unset OXIOS_ADDRESS",
        )
    return _home(None)


def _home(path: str | None) -> Home:
    # Embedded kernels do without that socket, but a home must work for every command.
    addressing.resolve(home_path=path)
    return Home(path)


def start_embedded(home: Home, engine: Engine | None = None) -> Kernel:
    from oxios_server.app import Kernel

    if (level := os.environ.get("OXIOS_LOG")) in log.LEVELS:
        log.configure(level, as_json=False)
    return Kernel(home, engine=engine)


@contextmanager
def embedded(
    policy: str | None,
    terms: Mapping[str, Any],
    unmask: Iterable[str] = (),
    *,
    home: str | None = None,
    program: str | None = None,
    cwd: str = "",
    warm: int = 2,
    dry_run: bool = False,
) -> Iterator[oxios.Kernel]:
    """A kernel in this process, and a handle with a new token."""
    link = grants.first_link(policy, terms, unmask, home=addressing.home(home))

    def whole_link() -> bytes:
        from oxios_server.cli.setup.surroundings import with_surroundings

        whole = with_surroundings(link, program, cwd, terms=terms, home=home, dry_run=dry_run)
        return whole.SerializeToString()

    with ExitStack() as stack:
        # The user's set-up is searched, and the host is probed, while the kernel loads.
        with forking.meanwhile(whole_link) as found:
            from oxios_sandbox.engine import Engine

            engine = stack.enter_context(closing(Engine(warm)))
            engine.start_early()
            kernel = stack.enter_context(start_embedded(_home(home), engine))
            owner = stack.enter_context(oxios.connect(kernel.address, kernel.owner))
            whole = Restriction.FromString(found())
        token = mint(owner, whole)
        kernel.tie(token.link_ids[0])
        yield owner.with_token(token)


def mint(owner: oxios.Kernel, link: Restriction) -> oxios.Token:
    minted = owner.tokens.mint(grant=link)
    if minted.withheld:
        complain(f"warning: the ceiling in {ceiling.PATH} withholds {', '.join(minted.withheld)}")
    token = oxios.Token(minted.token)
    warn_of_open_code(token)
    return token


@contextmanager
def granted(
    arguments: argparse.Namespace,
    terms: Mapping[str, Any],
    forwarded: list[str] | None = None,
    **options: Any,
) -> Iterator[oxios.Kernel]:
    """For a command with GRANT flags. They narrow OXIOS_TOKEN, or else describe a new token."""
    if not has_token():
        if addressing.is_remote():
            raise oxios.InvalidRequest(
                "OXIOS_ADDRESS names a remote kernel, and OXIOS_TOKEN is not set",
                remedy="set it, or unset OXIOS_ADDRESS to run on this machine",
            )
        options["dry_run"] = getattr(arguments, "dry_run", False)
        with embedded(arguments.policy, terms, arguments.unmask, **options) as kernel:
            warn_of_unmatched(kernel.token, terms)
            yield kernel
        return
    with oxios.connect() as kernel:
        if terms or arguments.policy or arguments.unmask:
            kernel = kernel.with_token(grants.narrowed(kernel.token, arguments, terms, forwarded))
            warn_of_open_code(kernel.token)
            warn_of_unmatched(kernel.token, terms)
        yield kernel


def warn_of_open_code(token: oxios.Token) -> None:
    if token._held.programs and not addressing.is_remote():
        from oxios_server.cli.commands import exposed

        if folders := exposed.open_to_the_holder(token._links):
            complain(
                "warning: this token's holder can choose the code that its programs run, since it"
                f" may write {', '.join(folders)}"
            )


def warn_of_unmatched(token: oxios.Token, terms: Mapping[str, Any]) -> None:
    if terms.get("hide") and not addressing.is_remote():
        from oxios_server.cli.commands import exposed

        for warning in exposed.unmatched(token._links, terms["hide"]):
            complain(f"warning: {warning}")


@contextmanager
def operator(token: str | None = None) -> Iterator[oxios.Kernel]:
    """For commands on the home's own state. They work with no kernel running.

    The token is the one given, else OXIOS_TOKEN, else the owner's credential.
    """
    held = token if token is not None else os.environ.get("OXIOS_TOKEN")
    if held is None and addressing.is_remote():
        # Another host must not be handed the credential of this one's home.
        raise oxios.InvalidToken(
            f"no token was given for {addressing.resolve()}", remedy="set OXIOS_TOKEN"
        )
    with kernel_address() as address:
        # Only now, since a node takes up the rotations that it has missed as it starts.
        credential = Keys(open_home()).owner() if held is None else held
        with oxios.connect(address, credential) as kernel:
            yield kernel


@contextmanager
def for_one_command(link: Callable[[], Restriction]) -> Iterator[oxios.Kernel]:
    """OXIOS_TOKEN, or else a token that the owner mints with `link` and revokes afterwards."""
    with operator() as kernel:
        if has_token():
            yield kernel
            return
        token = mint(kernel, link())
        try:
            yield kernel.with_token(token)
        finally:
            kernel.tokens.revoke(id=token.id)


@contextmanager
def kernel_address() -> Iterator[str]:
    """Of the kernel that is named or running, else of one in this process."""
    address = addressing.resolve()
    if os.environ.get("OXIOS_ADDRESS") or _listening(address):
        yield address
        return
    with start_embedded(open_home()) as own:
        yield own.address


def _listening(address: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(addressing.socket_path(address) or "") == 0
