"""What a new token takes from the user's own set-up, outside the workspace."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from oxios._shared import addressing
from oxios._shared.narrowing import on_host
from oxios.v1.grant_pb2 import Restriction
from oxios_policies.patterns import within, within_any
from oxios_sandbox import layout
from oxios_server.cli.grants import first_link
from oxios_server.cli.output import complain
from oxios_server.cli.setup import caches, git, hardlinks, installations, managers
from oxios_server.cli.setup.places import Found, Places, pattern_for
from oxios_server.cli.setup.toolchains import Toolchains
from oxios_server.core.minting import WritableFolders

_MAX_SETTINGS_CHARACTERS = 3000


def places_for(exposed: Sequence[str] = (), home: str | None = None) -> Places:
    return Places(os.environ, exposed, WritableFolders(addressing.home(home)).__contains__)


def link_to_mint(
    policy: str | None, terms: Mapping[str, Any], unmask: Sequence[str], home: str
) -> Restriction:
    """For a token of a kernel on this machine, which takes only the set-up that it asks for."""
    link = first_link(policy, terms, unmask, home=home)
    return with_repository(with_toolchains(link, terms, home=home))


def with_surroundings(
    link: Restriction,
    program: str | None = None,
    cwd: str = "",
    *,
    terms: Mapping[str, Any] | None = None,
    home: str | None = None,
    dry_run: bool = False,
) -> Restriction:
    """Adds what the user's own commands rely on: toolchains, caches, and git's set-up."""
    if link.volume:
        # It gets nothing of the host that it does not name.
        return with_toolchains(link, terms or {}, home=home, dry_run=dry_run)
    terms = {"auto_toolchains": True, "caches": True, **(terms or {})}
    with_toolchains(link, terms, program, cwd, home, dry_run=dry_run)
    places = places_for([link.workspace, *_absolute(link, link.paths.write)], home)
    link.origin.home_files.update(git.home_files(link.workspace, places))
    return with_repository(link)


def with_toolchains(
    link: Restriction,
    terms: Mapping[str, Any],
    program: str | None = None,
    cwd: str = "",
    home: str | None = None,
    *,
    dry_run: bool = False,
) -> Restriction:
    """Adds what the named toolchains need, and whichever of `grants.SETUP` the terms ask for.

    `dry_run` is for a token that will change no file.
    """
    workspace = link.workspace
    found = Toolchains(places_for([workspace, *_absolute(link, link.paths.write)], home))
    # Venvs last, since their interpreters may be named too.
    for path in sorted(_absolute(link, link.toolchains.names), key=installations.is_venv):
        found.add_named(path)
    if terms.get("auto_toolchains"):
        if program:
            found.add_program(program, os.path.join(workspace, cwd))
        found.add_from_path()
        found.note_venvs_without_python()
        # With a list of commands, the working folder must not decide what a name means.
        found.pass_on_variables(relative=not link.HasField("commands"))
    managers.add_choices(found, workspace)
    installations.hide_system_settings(found)
    if terms.get("caches"):
        caches.add(found, link.net.names, addressing.home(home))
    _add(link, found)
    if not dry_run:
        _separate_packages(link)
    return link


def _separate_packages(link: Restriction) -> None:
    """Keeps a guest from writing to a cache through the hard links in its workspace."""
    paths = _absolute(link, link.paths.write)
    real = map(os.path.realpath, on_host(paths) if link.volume else paths)
    # Whoever may write the user's home may write the caches themselves.
    writable = [
        path for path in real if not within(os.path.realpath(os.path.expanduser("~")), path)
    ]
    # oxios's own venv is read-only already.
    for folder, reason in hardlinks.separate(writable, [os.path.realpath(sys.prefix)]):
        if not reason:
            complain(f"{folder} was hard-linked to a cache, and now has its own copies")
            continue
        link.protect.append(pattern_for(folder))
        complain(
            f"{folder} is read-only: its files are hard links, and cannot be copied, as {reason}",
            "install it again with UV_LINK_MODE=copy, or pnpm's --package-import-method copy",
        )


def _absolute(link: Restriction, paths: Sequence[str]) -> list[str]:
    return [os.path.normpath(os.path.join(link.workspace, path)) for path in paths]


def _add(link: Restriction, found: Found) -> None:
    if found.paths:
        link.toolchains.names.extend(found.paths)
    readable = list(map(os.path.realpath, _absolute(link, link.paths.read)))
    link.hide.extend(pattern_for(file) for file in found.hidden if not within_any(file, readable))
    origin = link.origin
    if "PATH" in found.env and (named := origin.env.get("PATH", "")).endswith(f":{layout.PATH}"):
        # What was granted by name comes first, then the user's own order.
        origin.env["PATH"] = named.removesuffix(layout.PATH) + found.env["PATH"]
    room = _MAX_SETTINGS_CHARACTERS + len(found.env.get("PATH", ""))
    env = {name: value for name, value in found.env.items() if value.isprintable()}
    settings = [(origin.env, *item) for item in env.items() if item[0] not in origin.env]
    settings += [(origin.home_files, *item) for item in found.home_files.items()]
    for held, name, value in sorted(settings, key=lambda s: (s[1] != "PATH", len(s[2]))):
        if (room := room - len(name) - len(value)) >= 0:
            held[name] = value
        else:
            found.left_out.append(name)
    origin.caches.update(found.caches)
    if found.left_out:
        complain(
            f"a token has no room for all of your set-up; left out: {', '.join(found.left_out[:3])}"
            + (f" and {more} more" if (more := len(found.left_out[3:])) else ""),
            "name the folders that you need with --toolchain, and the variables with --env",
        )
    for note in found.notes:
        complain(*note)


def with_repository(link: Restriction) -> Restriction:
    """A linked worktree or a submodule keeps its history elsewhere. That gets the same access."""
    if link.volume or not (shared := git.linked_repository(link.workspace)):
        return link
    for paths in (link.paths.read, link.paths.write):
        if link.workspace in _absolute(link, paths):
            paths.append(shared)
    # These ask for the git guard there.
    link.protect.extend([f"{shared}/hooks/", f"{shared}/config", f"{shared}/commondir"])
    return link
