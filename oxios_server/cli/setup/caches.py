"""Package managers' caches, so that what was fetched outside can be built on inside."""

from __future__ import annotations

import glob
import hashlib
import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from oxios._shared import net_rules
from oxios._shared.scopes import KINDS
from oxios_policies.patterns import within_any
from oxios_server.cli.setup import registries
from oxios_server.cli.setup.places import Found

# A user in a web address, or a header's value. Maven writes a colon as \:.
_CREDENTIAL = rb"https?\\?://(?!git@)[^/\s\"@\0]{1,512}@|(?:Basic|Bearer) [\w+/=.~-]{8}"
_MAX_RECORD_BYTES = 8 << 20
_MAX_HIDDEN = 32
_DAY = 24 * 3600


class Cache(NamedTuple):
    """`parent`/`name` is where the tool looks in a home, unless `moved_by` names another parent."""

    parent: str
    name: str = ""
    # A variable, or a key of `Settings.moved`.
    moved_by: str = ""
    # Something in it that shows it to be this cache.
    mark: str = ""
    # The files in which the tool notes where it fetched from, which can hold a credential.
    records: tuple[str, ...] = ()
    # Folders that change when the tool adds such a file.
    stamps: tuple[str, ...] = ()
    # The tool needs to write nothing there, so that such a file can be masked.
    maskable: bool = False
    # The part that is still of use if one has to be left out.
    otherwise: str = ""
    # How the names of more records end, at any depth.
    endings: tuple[str, ...] = ()


_GIT = ("*/FETCH_HEAD", "*/config")
_CACHES = (
    # Not pip's HTTP cache: pip asks the index before it uses anything there.
    Cache(".cache/pip", "wheels", "pip"),
    Cache(
        ".cache/uv",
        moved_by="uv",
        mark="CACHEDIR.TAG",
        records=(
            *("simple-*/index/*/*", "flat-index-*/*/*", "wheels-*/[iu]*/*/*/*.[hm][ts]*"),
            *("sdists-*/index/*/*/*/*.http", "sdists-*/url/*/*.http"),
            *(f"git-*/db/*/.git/{name}" for name in ("FETCH_HEAD", "config")),
        ),
        stamps=(".", "simple-*/index/*", "*s-v*/url", "git-*/db"),
    ),
    Cache(".npm", "_cacache", "npm", "", ("index-v5/*/*/*",), ("tmp",), otherwise="content-v2"),
    Cache(".npm", "_npx", "npm", records=("*/package-lock.json",), stamps=("*",)),
    Cache(".local/share/pnpm/store", moved_by="pnpm"),
    Cache(".cache/pnpm"),
    Cache(".cache/node/corepack", moved_by="COREPACK_HOME"),
    Cache(".cache/node-gyp"),
    Cache(".cargo", "registry", "CARGO_HOME", "", tuple(f"index/*/.git/{n[2:]}" for n in _GIT)),
    Cache(".cargo", "git/db", "CARGO_HOME", records=_GIT, maskable=True),
    Cache(".cargo", "git/checkouts", "CARGO_HOME"),
    Cache(
        "go/pkg/mod",
        moved_by="go",
        mark="cache",
        records=tuple(f"cache/vcs/{name}" for name in (*_GIT, "*.info")),
        stamps=("cache/vcs",),
        maskable=True,
    ),
    Cache(
        ".m2/repository",
        moved_by="maven",
        endings=(".lastUpdated", "resolver-status.properties"),
        stamps=(".", "*"),
        maskable=True,
    ),
    Cache(".m2", "wrapper"),
)
# Where one of these leads into the workspace, the tool is told, and uses that folder itself.
_VARIABLES = ("PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache", "CARGO_HOME", "GOMODCACHE")


def add(found: Found, net: Sequence[str], state: str) -> None:
    """`net` are the hosts that the token may reach, and `state` is the kernel's home."""
    places = found.places
    tools = {tool.__name__: tool(places) for tool in registries.TOOLS}
    for settings in tools.values():
        _add_settings(found, settings, net)
    moved = {name: path for settings in tools.values() for name, path in settings.moved.items()}
    if os.path.isabs(pnpm := places.environ.get("PNPM_HOME", "")):
        moved.setdefault("pnpm", f"{pnpm}/store")
    for cache in _CACHES:
        parent = moved.get(cache.moved_by) or places.folder(cache.moved_by, cache.parent)
        folder = os.path.normpath(f"{parent}/{cache.name}")
        real = places.real(folder)
        if real and os.path.exists(f"{real}/{cache.mark}") and not within_any(real, places.exposed):
            secrets = tools[cache.moved_by].secrets if cache.moved_by in tools else []
            _add_cache(found, cache, folder, _with_credentials(cache, real, secrets, state))
    for name in _VARIABLES:
        if within_any(value := places.environ.get(name, "-"), places.exposed):
            found.env[name] = value


def _add_settings(found: Found, settings: registries.Settings, net: Sequence[str]) -> None:
    hosts = net_rules.places(net)

    def reaches(host: str) -> bool:
        with suppress(ValueError):
            return KINDS["net"].covers(hosts, KINDS["net"].normal(host))
        return False

    # Whoever grants the public registry, and not their mirror, means it to be used.
    public = any(settings.public in host.split(".") for host in hosts)
    if settings.hosts and public and not any(map(reaches, settings.hosts)):
        return
    found.env |= settings.env
    found.home_files |= settings.home_files
    for folder in settings.folders:
        found.grant(os.path.expanduser(folder))


def _add_cache(found: Found, cache: Cache, folder: str, tainted: list[str]) -> None:
    name = os.path.normpath(f"{cache.parent}/{cache.name}")
    if tainted and not (cache.maskable and len(tainted) <= _MAX_HIDDEN):
        found.notes.append(
            (
                f"{folder} is left out, since {len(tainted)} of its files hold a credential",
                f"to use it, delete those; the first is {folder}/{tainted[0]}",
            )
        )
        if not cache.otherwise:
            return
        name, folder, tainted = f"{name}/{cache.otherwise}", f"{folder}/{cache.otherwise}", []
    if not found.grant(folder, tainted):
        return
    real = found.caches[name] = found.places.real(folder)
    if not within_any(real, found.paths):
        found.paths.append(real)
    if cache.moved_by == "uv":
        # No hard link can cross from the cache to the workspace, and uv would warn of it.
        found.env["UV_LINK_MODE"] = "copy"
    elif cache.moved_by == "go":
        found.env["GOMODCACHE"] = folder
    elif cache.moved_by == "pnpm":
        # node_modules names its store, and pnpm will not go on with one at another path.
        found.home_files[".config/pnpm/rc"] = f"store-dir={folder}\n"
        found.env["pnpm_config_store_dir"] = folder


def _with_credentials(cache: Cache, real: str, secrets: Sequence[str], state: str) -> list[str]:
    """The records that hold one. A large cache is slow to search, so the answer is kept."""
    if not (cache.records or cache.endings):
        return []
    if not cache.stamps:
        return _search(cache, real, secrets)
    times = [time.time() // _DAY]
    for name in sorted(n for pattern in cache.stamps for n in glob.glob(pattern, root_dir=real)):
        with suppress(OSError):
            times.append(os.stat(f"{real}/{name}").st_ctime_ns)
    stamp = _digest([cache, secrets, times])
    kept = Path(state, "cache", "credentials", "v1", _digest(real))
    # Such a file can appear with no change at the top.
    if not (secrets and cache.endings):
        with suppress(OSError, ValueError, KeyError):
            return [
                n for n in json.loads(kept.read_bytes())[stamp] if os.path.exists(f"{real}/{n}")
            ]
    tainted = _search(cache, real, secrets)
    with suppress(OSError):
        os.makedirs(state, 0o700, exist_ok=True)
        kept.parent.mkdir(0o700, parents=True, exist_ok=True)
        kept.write_text(json.dumps({stamp: tainted}))
    return tainted


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _search(cache: Cache, real: str, secrets: Sequence[str]) -> list[str]:
    names = [name for pattern in cache.records for name in glob.iglob(pattern, root_dir=real)]
    for folder, _, files in os.walk(real) if cache.endings else ():
        names += (
            os.path.relpath(f"{folder}/{f}", real) for f in files if f.endswith(cache.endings)
        )
    if not names:
        return []
    wanted = re.compile(b"|".join([_CREDENTIAL, *(re.escape(s.encode()) for s in secrets)]))
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    tainted = []
    for name in names:
        with suppress(OSError), open(os.open(f"{real}/{name}", flags), "rb", 0) as record:
            size = min(os.fstat(record.fileno()).st_size, _MAX_RECORD_BYTES)
            if wanted.search(record.read(size) or b""):
                tainted.append(name)
    return sorted(tainted)
