"""Links and grants as people read them."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from oxios._shared import units
from oxios._shared.scopes import KINDS, SWITCHES
from oxios._shared.terms import AMOUNTS
from oxios.v1.grant_pb2 import Restriction
from oxios.v1.tokens_pb2 import LINK_STATE_LIVE, Link, LinkState


def facts(link: Restriction) -> Iterator[tuple[str, list[str]]]:
    """Each term that the link sets, with its values. No values means none."""
    if link.origin.owner:
        yield "owner", ["mints, revokes and audits"]
    if link.workspace:
        yield "workspace", [link.workspace]
    if link.HasField("volume"):
        yield "volume", [link.volume] if link.volume else []
    for name in SWITCHES:
        if link.HasField(name):
            yield name, ["yes" if getattr(link, name) else "no"]
    if link.record_changes:
        yield "record_changes", ["yes"]
    if link.paths.read or (link.HasField("paths") and not link.paths.write):
        yield "read", list(link.paths.read)
    for term, values in (
        ("write", link.paths.write),
        ("hide", link.hide),
        ("protect", link.protect),
    ):
        if values:
            yield term, list(values)
    for field, value in link.ListFields():
        if field.name in KINDS:
            yield field.name, list(value.names)
    if link.HasField("expires_at"):
        yield "expires", [link.expires_at.ToJsonString()]
    for term, (part, name, _) in AMOUNTS.items():
        if getattr(link, part).HasField(name):
            yield term, [_amount(name, getattr(getattr(link, part), name))]


def _amount(field: str, value: float) -> str:
    if field.endswith("_bytes"):
        return units.show_size(int(value))
    return f"{value:.4g}s" if field.endswith("_seconds") else str(value)


def spending(link: Link) -> str:
    budgets = {field.name: most for field, most in link.restriction.budget.ListFields()}
    return ", ".join(
        f"{name} {_amount(name, getattr(link.spent, name))} of {_amount(name, most)}"
        for name, most in budgets.items()
    )


def ending(link: Link) -> str:
    """Empty if it is live."""
    if link.state in (0, LINK_STATE_LIVE):
        # An older kernel gives no state.
        return "REVOKED" if link.revoked else ""
    return LinkState.Name(link.state).removeprefix("LINK_STATE_")


def _apart(value: str) -> str:
    """A network rule has commas of its own."""
    return shlex.quote(value) if "," in value else value


def _summary(link: Link) -> str:
    said = list(facts(link.restriction))
    if link.HasField("renewed_until"):
        said.append(("renewed_until", [link.renewed_until.ToJsonString()]))
    if not link.parent_id:
        said = [
            (term, values)
            for term, values in said
            if term in ("workspace", "volume", "net", "certificates", "expires") and values
        ]
    terms = (
        f"{term}={','.join(map(_apart, values)) or 'none'}"
        for term, values in said
        if not term.startswith("max_")
    )
    return "  ".join(
        filter(None, (link.id, ending(link), link.restriction.label, *terms, spending(link)))
    )


def tree(links: Sequence[Link]) -> Iterator[str]:
    known = {link.id for link in links}
    children: dict[str, list[Link]] = {}
    for link in links:
        children.setdefault(link.parent_id if link.parent_id in known else "", []).append(link)

    def draw(link: Link, own: str, below: str) -> Iterator[str]:
        yield own + _summary(link)
        for child in (family := children.get(link.id, [])):
            branch, stem = ("└─ ", "   ") if child is family[-1] else ("├─ ", "│  ")
            yield from draw(child, below + branch, below + stem)

    for root in children.get("", []):
        yield from draw(root, "", "")
