"""Grant to view: the token's files, less what the kernel keeps from every guest."""

from __future__ import annotations

import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from oxios_policies.grant import Grant
from oxios_policies.patterns import Pattern, within, within_any
from oxios_sandbox.masks import outermost
from oxios_sandbox.spec import View

_PACKAGES = ("oxios", "oxios_server", "oxios_sandbox", "oxios_policies")


def _own_code() -> list[str]:
    """Whatever the kernel would import or execute at its next start."""
    paths = [
        sys.executable,
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    ]
    paths += site.getsitepackages()
    if site.ENABLE_USER_SITE:
        paths.append(site.getusersitepackages())
    paths += {sys.prefix, sys.base_prefix} - {"/", "/usr", "/usr/local"}
    for spec in map(importlib.util.find_spec, _PACKAGES):
        paths += (spec and spec.submodule_search_locations) or ()
    return outermost([os.path.abspath(path) for path in paths])


@dataclass(frozen=True)
class Reserved:
    hide: tuple[Pattern, ...]
    protect: tuple[Pattern, ...]

    @classmethod
    def for_kernel(cls, private: Iterable[str]) -> Reserved:
        """`private` is the home and the socket."""
        return cls(_spellings(private), _spellings(_own_code()))

    def view(self, grant: Grant, *, toolchains: bool = True) -> View:
        return View(
            workspace=grant.workspace,
            read=grant.read,
            write=grant.write,
            toolchains=grant.toolchains if toolchains else (),
            hide=(*self.hide, *grant.hide),
            # Only what overlaps the grant, since each pattern costs a look-up at every call.
            protect=(*_overlapping(self.protect, grant.write), *grant.protect),
            aliases=tuple(grant.aliases.items()),
            caches=tuple(sorted(grant.caches.items())),
        )


def _spellings(paths: Iterable[str]) -> tuple[Pattern, ...]:
    """As given, so that a link on the way gets pinned, and as resolved."""
    both = [spelling for path in paths for spelling in (path, os.path.realpath(path))]
    return tuple(map(Pattern, outermost(both)))


@lru_cache(256)
def _overlapping(patterns: tuple[Pattern, ...], roots: tuple[str, ...]) -> tuple[Pattern, ...]:
    above = (p for p in patterns if any(within(root, p.base) for root in roots))
    return tuple(dict.fromkeys([*above, *(p for p in patterns if within_any(p.base, roots))]))
