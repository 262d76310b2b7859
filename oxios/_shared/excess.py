"""What a new link asks for beyond what the token holds.

The kernel would intersect the excess away. Saying so at once spares the holder a token that quietly
does less than it seems to.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from oxios._shared.scopes import KINDS, PATHS, normal_path
from oxios._shared.terms import AMOUNTS
from oxios.v1.grant_pb2 import Restriction


def workspace_of(links: Sequence[Restriction]) -> str:
    workspace = ""
    for link in links:
        if link.workspace:
            workspace = normal_path(link.workspace, workspace, links[0].origin.aliases)
    return workspace


def scopes(links: Sequence[Restriction], kind: str) -> list[str] | None:
    """What the last link says of one kind, or None if it leaves the kind as it was."""
    link = links[-1]
    if not link.HasField(kind if kind in KINDS else "paths"):  # type: ignore[arg-type]
        rules = KINDS.get(kind, PATHS)
        return list(rules.default) if len(links) == 1 and not rules.is_filter else None
    if kind in ("read", "write", "toolchains"):
        paths = {
            "read": [*link.paths.read, *link.paths.write],
            "write": list(link.paths.write),
            "toolchains": list(link.toolchains.names),
        }[kind]
        return [normal_path(path, workspace_of(links), links[0].origin.aliases) for path in paths]
    return [KINDS[kind].normal(name) for name in getattr(link, kind).names]


def excess(held: Sequence[Restriction], new: Restriction) -> Iterator[str]:
    """Each part of `new` that some link of `held` does not allow, written as a flag."""
    named = {field.name for field, _ in new.ListFields()}
    for name in ("write", "read", *KINDS):
        if (name if name in KINDS else "paths") not in named:
            continue
        kind, wanted = KINDS.get(name, PATHS), scopes([*held, new], name) or []
        if name == "read":
            wanted = wanted[: len(new.paths.read)]
        bounds = [scopes(held[: n + 1], name) for n in range(len(held))] if wanted else []
        for scope in wanted:
            if not all(bound is None or kind.covers(bound, scope) for bound in bounds):
                yield f"{'--write' if name == 'write' else kind.flag} {scope}"
    for term, (part, field, _) in AMOUNTS.items():
        if part not in named:
            continue
        sections = [getattr(link, part) for link in (*held, new)]
        amounts = [getattr(section, field) for section in sections if section.HasField(field)]
        if sections[-1].HasField(field) and amounts[-1] > min(amounts):
            yield f"--{term.replace('_', '-')} {amounts[-1]} (it holds {min(amounts)})"
    ends = [link.expires_at for link in held if link.HasField("expires_at")]
    if ends and "expires_at" in named:
        first = min(*ends, new.expires_at, key=lambda end: end.ToNanoseconds())
        if first != new.expires_at:
            yield f"--ttl past its expiry at {first.ToJsonString()}"
