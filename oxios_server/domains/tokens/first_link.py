"""From a policy and terms to a new token's first link. The command and the kernel both use it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from oxios._shared import narrowing
from oxios._shared.net_rules import hosts_for_secrets
from oxios._shared.scopes import VOLUME_PATH
from oxios._shared.terms import AT_MINTING, restriction
from oxios.errors import InvalidRequest
from oxios.v1.grant_pb2 import Restriction
from oxios_policies.origin import origin
from oxios_policies.policy import Policy
from oxios_sandbox import layout
from oxios_server.domains.tokens import policy_files

_PATH_TERMS = ("read", "write", "toolchains", "hide", "protect")


def expanded(terms: Mapping[str, Any]) -> dict[str, Any]:
    paths = {t: [os.path.expanduser(path) for path in terms[t]] for t in _PATH_TERMS if t in terms}
    return {**terms, **paths}


def with_inference(terms: Mapping[str, Any]) -> Mapping[str, Any]:
    """A model that is named beside a list of tools is meant to be used."""
    if terms.get("models") and terms.get("tools") is not None:
        return {**terms, "tools": [*terms["tools"], "model.generate"]}
    return terms


def program_folders(toolchain: str) -> list[str]:
    """The folders of a named toolchain that join PATH."""
    folders = [f"{toolchain}/{name}" for name in ("shims", "bin")]
    return list(filter(os.path.isdir, folders)) or list(filter(os.path.isdir, [toolchain]))


def _host_folders(terms: Mapping[str, Any], workspace: str) -> list[str]:
    """The writable ones, of a token with a volume."""
    paths = (os.path.join(workspace, path) for path in expanded(terms).get("write", ()))
    return list(filter(os.path.isdir, narrowing.on_host(map(os.path.normpath, paths))))


def link_for(
    loaded: Policy,
    name: str,
    terms: Mapping[str, Any],
    unmask: Iterable[str] = (),
    now: float | None = None,
    *,
    folder: Callable[[], str] | None,
    home: str = "",
    dry_run: bool = False,
) -> Restriction:
    """A new token's grant: the policy, with the terms added.

    `folder` gives the current folder, if that means anything to the kernel.
    It also protects the policy files that `home` knows, which gains this one unless `dry_run`.
    """
    volume = terms.get("volume", loaded.terms.get("volume"))
    given = os.path.expanduser(terms.get("workspace", "."))
    if volume:
        given = os.path.join(VOLUME_PATH, given)
    elif not os.path.isabs(given):
        if folder is None:
            raise InvalidRequest(
                "the current folder means nothing to a remote kernel",
                remedy="give --workspace an absolute path on the kernel's host, or name a --volume",
            )
        given = os.path.join(folder(), given)
    workspace = os.path.normpath(given)
    files = list(map(str, loaded.files))
    if home:
        if not dry_run:
            policy_files.remember(home, files)
        writable = expanded(loaded.plus(terms).terms).get("write", ())
        files += policy_files.within(
            home, [os.path.normpath(os.path.join(workspace, path)) for path in writable]
        )
    # A policy file can be unmasked by any of its names.
    named = {text: os.path.realpath(os.path.join(workspace, text)) for text in unmask}
    unmask = [text for text, real in named.items() if real not in files]
    files = [file for file in files if os.path.realpath(file) not in named.values()]
    try:
        loaded = loaded.unmasked(unmask, workspace)
    except ValueError as error:
        raise InvalidRequest(f"--unmask: {error}") from None
    if volume:
        loaded = loaded.guarding_git_in(_host_folders(loaded.plus(terms).terms, workspace))
    loaded = loaded.plus({**terms, "workspace": workspace})
    hosts = hosts_for_secrets(loaded.terms.get("secrets", ()), loaded.terms.get("net", ()))
    loaded = loaded.plus({"net": hosts, "protect": files})
    held = {term: value for term, value in loaded.terms.items() if term not in AT_MINTING}
    link = restriction(
        {"label": Path(name).stem, **expanded(with_inference(held))},
        time.time() if now is None else now,
    )
    if len(held) < len(loaded.terms):
        link.origin.MergeFrom(origin(loaded.terms))
    toolchains = [os.path.join(workspace, path) for path in link.toolchains.names]
    if bins := [found for each in toolchains for found in program_folders(each)]:
        link.origin.env["PATH"] = ":".join([*bins, layout.PATH])
    link.origin.env.update(loaded.env)
    return link
