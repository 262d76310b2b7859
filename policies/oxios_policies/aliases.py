"""What a call under an alias holds.

This is the one place where a holder gets more than its own links allow. It never sheds what holds
it back: its patterns, limits, expiry and binding apply to the added authority too.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from oxios._shared.narrowing import named, on_host
from oxios._shared.scopes import KINDS, VOLUME_PATH
from oxios.v1.grant_pb2 import Restriction
from oxios_policies import decide
from oxios_policies.exceptions import with_exceptions
from oxios_policies.grant import Grant, as_restriction, first, narrow
from oxios_policies.patterns import Pattern, bind, within, within_any
from oxios_policies.readings import readings

_ADDED = ("read", "write", *(name for name, kind in KINDS.items() if not kind.is_filter))


def widened(held: Grant, approved: Restriction, approver: Grant) -> Grant:
    """`held` plus what an approval names, until the approval expires."""
    both = as_restriction(replace(held, hide=(), protect=()))
    both.MergeFrom(approved)
    if held.volume is not None or approver.volume is not None:
        added = named(held, approved)
        for right in ("read", "write"):
            paths = (path for path in added.get(right, ()) if approvable(path, held, approver))
            getattr(both.paths, right)[:] = (*getattr(held, right), *paths)
    union = first(both)
    # Naming a port allows clear text, unless the approver was minted the secret for any port.
    secrets = KINDS["secrets"]
    minted = held.minted_secrets + tuple(
        scope
        for scope in map(secrets.normal, approved.secrets.names)
        if not secrets.covers(approver.minted_secrets, re.sub(r":\d+$", "", scope))
    )
    grant = replace(held, minted_secrets=minted, **{name: getattr(union, name) for name in _ADDED})
    return narrow(grant, Restriction(expires_at=approved.expires_at))


def approvable(path: str, held: Grant, approver: Grant) -> bool:
    """Whether the path, as the holder means it, is the approver's to give.

    Above a token with a volume, only the owner has none.
    """
    if on_host([path]) or (held.volume is None and approver.volume is None):
        return True
    if not (held.volume and within(path, VOLUME_PATH)):
        return False
    return approver.volume is None or decide.volume(approver, held.volume) is None


def bounded(lent: Grant, held: Grant, links: Sequence[Restriction]) -> Grant:
    """`lent` as the holder of `held`, whose token has these links, may use it."""
    new = [root for root in lent.read if not within_any(root, held.read)]
    hide = floating((each for link in links for each in with_exceptions(link.hide)), new)
    protect = floating(((text, ()) for link in links for text in link.protect), new)
    limits = {
        name: min(grant.limits[name] for grant in (lent, held) if name in grant.limits)
        for name in {*lent.limits, *held.limits}
    }
    ends = [grant.expires_at for grant in (lent, held) if grant.expires_at is not None]
    bindings = [set(grant.certificates) for grant in (lent, held) if grant.certificates is not None]
    return replace(
        lent,
        certificates=tuple(sorted(set.intersection(*bindings))) if bindings else None,
        owner=False,
        record_changes=lent.record_changes or held.record_changes,
        hide=tuple(dict.fromkeys([*lent.hide, *held.hide, *hide])),
        protect=tuple(dict.fromkeys([*lent.protect, *held.protect, *protect])),
        limits=limits,
        expires_at=min(ends, default=None),
    )


def floating(
    texts: Iterable[tuple[str, tuple[str, ...]]], roots: Sequence[str]
) -> Iterator[Pattern]:
    """A pattern that matches at any depth was bound to the holder's folders. These are new."""
    for text, exceptions in ((r, e) for written, e in texts for r in readings(written, "", ())):
        if not bind(text, "/", ()):
            (anywhere,) = bind(text, "/", ["/"], exceptions)
            for root in roots:
                yield Pattern(root) if anywhere.covers(root) else anywhere._replace(base=root)
