"""Names the files in a workspace that look like secrets, and that a grant leaves readable.

Also the hide patterns that match nothing, since a slip in one leaves its files readable too, and
the folders through which a token's holder could choose a program's code.
"""

from __future__ import annotations

import os
import re
import shlex
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from oxios._shared.narrowing import on_host
from oxios._shared.scopes import normal_path
from oxios.v1.grant_pb2 import Restriction
from oxios_policies import decide
from oxios_policies.grant import Grant, effective, first
from oxios_policies.patterns import bind
from oxios_policies.readings import readings
from oxios_sandbox import layout, masks
from oxios_sandbox.errors import SandboxError

_SECRET = re.compile(
    r"\.env([.-].+)?|.+\.(env|pem|key|p12|pfx|jks|keystore|tfstate|tfvars)|id_(rsa|ecdsa|ed25519)"
    r"|\.(envrc|netrc|pypirc|pgpass|git-credentials|dev\.vars)"
    r"|(credentials|secrets?)\.(json|ya?ml|toml)"
)
_HARMLESS = re.compile(r"example|sample|template|\.dist|cacert")
_NOT_THE_PROJECTS = (".git", "node_modules", "site-packages", "target", "vendor")
_CODE_PATHS = (
    *("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "NODE_PATH"),
    *("PERL5LIB", "RUBYLIB", "GEM_HOME", "GEM_PATH"),
)
_MAX_FOLDERS, _MAX_NAMED = 5000, 10


def warnings(link: Restriction) -> list[str]:
    """`link` is a token's first."""
    grant = first(link)
    found = [os.path.relpath(path, grant.workspace) for path in _readable_secrets(grant)]
    said = [
        f"{name} looks like a secret, and is readable; to hide it, add --hide ./{shlex.quote(name)}"
        for name in found[:_MAX_NAMED]
    ]
    return said + [f"and so do {len(found) - _MAX_NAMED} more files"] * (len(found) > _MAX_NAMED)


def unmatched(links: Sequence[Restriction], texts: Iterable[str]) -> Iterator[str]:
    """`texts` are hide patterns of the token with these links."""
    grant = effective(links)
    granted = grant.read + grant.toolchains
    # A volume's files are the kernel's to look at, and this machine's /workspace is not it.
    for text in () if grant.volume else texts:
        # A run reports these itself.
        with suppress(SandboxError, ValueError):
            path = os.path.expanduser(text)
            path = normal_path(path, "", grant.aliases) if path.startswith("/") else path
            each = readings(path, grant.workspace, granted)
            patterns = (p for reading in each for p in bind(reading, grant.workspace, grant.read))
            if not any(masks.matches_any(p, (*granted, *layout.SYSTEM)) for p in patterns):
                yield f"the hide pattern {text!r} matches nothing that is granted, for now"


def open_to_the_holder(links: Sequence[Restriction]) -> list[str]:
    """Where a token that may run only programs can leave code that they would load."""
    grant = effective(links)
    if not grant.programs or not {"argv", "shell"}.isdisjoint(grant.exec):
        return []
    found = []
    for name in _CODE_PATHS:
        for entry in grant.env[name].split(":") if name in grant.env else ():
            # A program starts in the workspace.
            folder = os.path.realpath(os.path.join(grant.workspace, entry))
            if not decide.path(grant, folder, write=True):
                found.append(f"{folder} (on {name})")
    return list(dict.fromkeys(found))


def _readable_secrets(grant: Grant) -> Iterator[str]:
    pending = deque(on_host([grant.workspace]) if grant.volume else [grant.workspace])
    for _ in range(_MAX_FOLDERS):
        if not pending:
            return
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.is_dir(follow_symlinks=False):
                    pending += [entry.path] * (entry.name not in _NOT_THE_PROJECTS)
                elif _looks_secret(entry.name) and not decide.path(grant, entry.path, write=False):
                    yield entry.path


def _looks_secret(name: str) -> bool:
    return bool(_SECRET.fullmatch(name := name.lower())) and not _HARMLESS.search(name)
