"""Tokens that are bound to a certificate work only for whoever presents it."""

from __future__ import annotations

from collections.abc import Callable

from oxios.errors import InvalidToken, PermissionDenied
from oxios_server.authority.caller import Caller

# Gives the fingerprint of the connection's client certificate, or nothing.
Presented = Callable[[], str]


def check_holder(caller: Caller, presented: Presented) -> None:
    bound = caller.grant.certificates
    if bound is None or caller.kept or (shown := presented()) in bound:
        return
    if not bound:
        raise InvalidToken("the token's links bind it to different certificates, so none will do")
    raise InvalidToken(
        f"the token is bound to a certificate, and this call came with {shown or 'none'}",
        missing=", ".join(bound),
        remedy="call a tls:// address that asks for client certificates,"
        " with the holder's in OXIOS_TLS_CERT and OXIOS_TLS_KEY",
    )


def check_alias(holder: Caller, under: Caller, presented: Presented) -> None:
    """What a bound token lends stays bound, or lending to oneself would shed the binding."""
    bound = under.grant.certificates
    # If the alias adds no condition, the holder's own check has settled it.
    if bound is not None and bound != holder.grant.certificates and presented() not in bound:
        raise PermissionDenied(
            f"the alias {under.alias} was lent by a token that is bound to a certificate,"
            " and this call did not come with it"
        )
