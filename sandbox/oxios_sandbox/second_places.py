"""Plans a spec's mounts, which show granted paths at second places."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Collection, Iterator
from typing import Any

from oxios_policies.patterns import within, within_any
from oxios_sandbox import layout
from oxios_sandbox.errors import BadInput
from oxios_sandbox.spec import Spec


def prepared(spec: Spec, roots: Collection[str]) -> Iterator[tuple[Any, ...]]:
    """The mount points, made while the root can be written. `roots` are as the guest has them."""
    targets = [target for _, target in spec.mounts]
    for source, target in spec.mounts:
        _check(target, roots)
        # Inside another mount, a new one would stay behind on the host.
        if not within_any(posixpath.dirname(target), targets):
            yield "make a place at", target, os.path.isdir(source)


def shown(spec: Spec, roots: Collection[str]) -> Iterator[tuple[Any, ...]]:
    """Outer ones first, so that none covers another."""
    for source, target in sorted(spec.mounts, key=lambda mount: mount[1]):
        first = spec.view.shown(source)
        yield (
            "mount a folder at",
            target,
            first,
            next(root for root in roots if within(first, root)),
        )


def _check(target: str, roots: Collection[str]) -> None:
    if target == "/" or within_any(target, layout.OWN):
        raise BadInput(f"nothing can be mounted at {target}: each sandbox has its own")
    # Masks are kept up at a folder's first place.
    for root in roots:
        if within(root, target) or within(target, root):
            raise BadInput(f"nothing can be mounted at {target}: the granted {root} is there")
