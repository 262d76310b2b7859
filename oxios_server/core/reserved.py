"""Grant to view: the token's files, less what the kernel keeps from every guest."""

from __future__ import annotations

import importlib.util
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from oxios._shared.narrowing import on_host
from oxios._shared.scopes import VOLUME_PATH, meet_paths
from oxios.errors import DiskFull
from oxios_policies.grant import Grant
from oxios_policies.patterns import Pattern, within, within_any
from oxios_sandbox import layout
from oxios_sandbox.errors import Unenforceable
from oxios_sandbox.masks import outermost
from oxios_sandbox.spec import View

_PACKAGES = ("oxios", "oxios_server", "oxios_sandbox", "oxios_policies")
# Beneath a minted token's volume, one narrowed from that, and each one after. It falls, so that no
# tenant can use up its backend's.
MAX_VOLUMES = (65_536, 1024, 64)
_making = threading.Lock()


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
    # The folder of volumes, images and snapshots. It is among what is hidden.
    storage: str = ""
    kept_homes: str = ""

    @classmethod
    def for_kernel(cls, private: Iterable[str], storage: str = "") -> Reserved:
        """`private` is the home and the socket."""
        return cls(
            _spellings(private), _spellings(_own_code()), storage and os.path.realpath(storage)
        )

    def view(self, grant: Grant, *, toolchains: bool = True) -> View:
        view = View(
            workspace=grant.workspace,
            read=grant.read,
            write=grant.write,
            toolchains=grant.toolchains if toolchains else (),
            hide=(*self.hide, *self._other_homes(grant), *grant.hide),
            # Only what overlaps the grant, since each pattern costs a look-up at every call.
            protect=(*_overlapping(self.protect, grant.write), *grant.protect),
            aliases=tuple(grant.aliases.items()),
            caches=tuple(sorted(grant.caches.items())),
            home=grant.kept_home,
            given_up=grant.given_up,
        )
        return self._with_volume(view, grant, grant.volume) if grant.volume else view

    def _other_homes(self, grant: Grant) -> list[Pattern]:
        """They hold other projects' logins, and hooks that other tokens' runs would start."""
        paths = (p for p in (*grant.read, *grant.toolchains) if p != grant.home)
        if not (self.kept_homes and any(meet_paths(path, self.kept_homes) for path in paths)):
            return []
        folder, own = os.path.split(grant.home)
        if folder != self.kept_homes:
            return [Pattern(self.kept_homes)]
        return [Pattern(folder, ("*",), exceptions=(own,))]

    @property
    def volumes_folder(self) -> str:
        return f"{self.storage}/volumes/v1"

    def volumes(self, top: str) -> list[str]:
        """The names of those at and beneath `top`, or of all if that is empty."""
        try:
            names = [name.replace("+", "/") for name in os.listdir(self.volumes_folder)]
        except FileNotFoundError:
            return []
        return [name for name in names if (within(name, top) if top else name[0] != ".")]

    def make_volume(self, name: str, held: Iterable[str]) -> None:
        """`held` has the volumes that the caller's links held, from the minted one on."""
        if os.path.isdir(folder := self.volume_folder(name)):
            return
        above = [top for top in dict.fromkeys(held) if top and within(name, top)]
        with _making:
            for level, top in enumerate(above):
                if len(self.volumes(top)) >= (most := MAX_VOLUMES[min(level, 2)]):
                    message = f"cannot make the volume {name}: {top} has {most} volumes already"
                    raise DiskFull(message, remedy="delete some")
            os.makedirs(self.storage, 0o700, exist_ok=True)
            os.makedirs(folder, 0o755, exist_ok=True)

    def volume_folder(self, name: str) -> str:
        """Each name has a folder of its own, beside the others."""
        return f"{self.volumes_folder}/{name.replace('/', '+')}"

    def _with_volume(self, view: View, grant: Grant, name: str) -> View:
        """Puts the volume's real folder in place of its path."""
        folder = self.volume_folder(name)
        # A mask on one of these would hide the volume too, so nothing else may show them.
        around = [pattern for pattern in self.hide if within(folder, pattern.base)]
        for path in (*on_host((*view.read, *view.toolchains)), *layout.SYSTEM):
            if any(meet_paths(path, pattern.base) for pattern in around):
                raise Unenforceable(
                    f"a token with a volume cannot also see {path}, which holds the volumes",
                    "grant a smaller folder, or keep them elsewhere with [storage] root",
                )
        # Or a tenant's own files would be run in the place of the operator's server or browser.
        if covered := set(view.toolchains) - set(on_host(view.toolchains)):
            raise Unenforceable(
                f"the volume covers {min(covered)}, which is needed here", "install it elsewhere"
            )
        view = replace(view, volume=folder)
        return replace(
            view,
            workspace=view.real(view.workspace),
            read=tuple(map(view.real, view.read)),
            write=tuple(map(view.real, view.write)),
            given_up=tuple(map(view.real, view.given_up)),
            hide=(
                *(p for p in self.hide if p not in around),
                *self._other_homes(grant),
                *moved(grant.hide, folder),
            ),
            protect=(
                *_overlapping(self.protect, on_host(grant.write)),
                *moved(grant.protect, folder),
            ),
        )


def moved(patterns: Iterable[Pattern], folder: str) -> Iterator[Pattern]:
    for pattern in patterns:
        if within(pattern.base, VOLUME_PATH):
            yield pattern._replace(base=folder + pattern.base.removeprefix(VOLUME_PATH))
            continue
        yield pattern
        for at in pattern.walk(VOLUME_PATH):
            yield pattern._replace(base=folder, parts=pattern.parts[at:])


def _spellings(paths: Iterable[str]) -> tuple[Pattern, ...]:
    """As given, so that a link on the way gets pinned, and as resolved."""
    both = [spelling for path in paths for spelling in (path, os.path.realpath(path))]
    return tuple(map(Pattern, outermost(both)))


@lru_cache(256)
def _overlapping(patterns: tuple[Pattern, ...], roots: tuple[str, ...]) -> tuple[Pattern, ...]:
    above = (p for p in patterns if any(within(root, p.base) for root in roots))
    return tuple(dict.fromkeys([*above, *(p for p in patterns if within_any(p.base, roots))]))
