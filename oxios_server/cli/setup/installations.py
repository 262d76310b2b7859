"""What a program needs beside itself, by the layout of the folder that it was installed in.

A folder is granted whole only if it is known to hold one installation and nothing else. Any other
may be a project, or a tool's home with its credentials, and gives only its usual parts.
"""

from __future__ import annotations

import glob
import os
import re
import stat
from contextlib import suppress

from oxios_policies.patterns import within_any
from oxios_server.cli.setup.places import Found

_BINS = ("bin", "sbin", "condabin")
_RESOURCES = ("lib", "lib64", "libexec", "include", "share", "man", "boot", "conf/logging")
# Node, Go, a JDK, a folder of gems, .NET.
_MARKS = ("include/node/node.h", "pkg/tool", "lib/jvm.cfg", "specifications/*.gemspec", "host/fxr")
# Where an installation keeps settings, which may hold a registry's password.
SETTINGS = (
    *("etc/npmrc", "etc/gemrc", "pip.conf", ".condarc", "condarc", "conda-meta/state"),
    *("etc/conda/activate.d/env_vars.sh", "credentials", "credentials.toml", ".npmrc", ".env"),
)
_GLOBAL_SETTINGS = ("/usr/etc/npmrc", "/usr/local/etc/npmrc")
_STATE = (
    *("envs", "pkgs", "etc", "conf", "config", "var", "data", "log", "logs"),
    *("secrets", "keys", "private", "backup", "backups"),
)
_KEYS = (".env", ".key", ".pem", ".p12", ".pfx", ".jks")
_PUBLIC_STATE = ("conf/logging", "etc/profile.d", "etc/ca-certificates", "etc/fonts")
_MAX_ENTRIES = 2000
_MAX_HIDDEN = 8


def is_python(prefix: str) -> bool:
    """An interpreter with its standard library, which a venv is not."""
    return not is_venv(prefix) and bool(glob.glob(f"{glob.escape(prefix)}/lib/p*[23]*/os.py"))


def is_venv(prefix: str) -> bool:
    return os.path.isfile(f"{prefix}/pyvenv.cfg")


def is_program(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as listing:
        return sorted(listing, key=lambda entry: entry.name)
    return []


def hide_system_settings(found: Found) -> None:
    """npm's global settings are in /usr, which every guest can read."""
    for file in filter(None, map(found.places.real, _GLOBAL_SETTINGS)):
        text = found.places.read(file)
        if found.shows(file) and any(word in text for word in (b"_auth", b"_password")):
            found.hidden.append(file)


def add_around(found: Found, folder: str) -> bool:
    """Grants the installation that a folder of programs is part of, if it is part of one."""
    places = found.places
    above, packages, _ = folder.partition("/node_modules/")
    if packages:
        return found.grant(f"{above}/node_modules")
    prefix = os.path.dirname(folder) if os.path.basename(folder) in _BINS else folder
    if not (real := places.real(prefix)) or places.is_personal(real):
        return False

    def has(name: str) -> bool:
        """A guest may have been given one folder of it, and have left the mark there."""
        marks = (places.real(f"{real}/{mark}") for mark in glob.iglob(name, root_dir=real))
        return any(mark and places.is_trusted(os.path.dirname(mark)) for mark in marks)

    if is_venv(real) or not places.is_trusted(real):
        # A guest may have left any mark here.
        return prefix != folder and add_parts(found, prefix)
    optional = ("/opt", places.in_home("opt"), places.in_home(".local/opt"))
    is_base = any(os.path.exists(f"{real}/{name}") for name in ("envs", "pkgs"))
    if any(map(has, _MARKS)) or (has("conda-meta") and not is_base):
        found.grant(prefix, SETTINGS)
    elif has("conda-meta") or has("Cellar") or within_any(os.path.dirname(real), optional):
        _add_without_state(found, prefix)
    else:
        return prefix != folder and add_parts(found, prefix)
    return True


def add_parts(found: Found, prefix: str) -> bool:
    """False if there is nothing but programs."""
    resources = [name for name in (*_RESOURCES, "pyvenv.cfg") if os.path.exists(f"{prefix}/{name}")]
    for name in (*_BINS, *resources) if resources else ():
        folder = f"{prefix}/{name}"
        beside = entries(found.places.real(folder)) if name in _BINS else []
        found.grant(folder, [entry.name for entry in beside if is_private(entry)])
    return bool(resources)


def is_private(entry: os.DirEntry[str]) -> bool:
    """By its name. Nix and conda keep programs as dotfiles."""
    dotfile = entry.name.startswith(".") and not is_program(entry.path)
    return (dotfile or entry.name.endswith(_KEYS)) and entry.is_file(follow_symlinks=False)


def _add_without_state(found: Found, prefix: str) -> None:
    """An application, conda or Homebrew: all but its settings, its data and what is private."""
    inside = entries(prefix)
    public = [
        entry
        for entry in inside
        if not (entry.name.startswith(".") or entry.name in (*_STATE, *SETTINGS))
        and not is_private(entry)
        and entry.stat(follow_symlinks=False).st_mode & stat.S_IROTH
    ]
    if len(public) == len(inside):
        found.grant(prefix, SETTINGS)
        return
    for name in (*(entry.name for entry in public), *_PUBLIC_STATE):
        found.grant(f"{prefix}/{name}", ["state"] if name == "conda-meta" else ())


def add_programs(found: Found, folder: str) -> None:
    """A folder such as ~/bin, where people also keep notes and keys. Only its programs come."""
    inside = entries(folder)
    if len(inside) > _MAX_ENTRIES:
        found.left_out.append(folder)
        return
    personal = found.places.is_personal(os.path.realpath(folder))
    # A link shows nothing unless what it leads to is granted.
    others = [
        entry
        for entry in inside
        if (is_private(entry) or not (entry.is_symlink() or is_program(entry.path)))
        and not (entry.name in (*_RESOURCES, "__pycache__") and entry.is_dir() and not personal)
    ]
    # One mount and a few masks cost less than a mount for each program.
    few = len(others) <= _MAX_HIDDEN and all(entry.is_file() for entry in others)
    if few and not personal and found.grant(folder, [entry.name for entry in others]):
        return
    for entry in inside:
        if entry not in others and (is_program(entry.path) or not entry.is_symlink()):
            found.grant(entry.path)


def add_snaps(found: Found, launchers: str) -> list[str]:
    """Grants the classic snaps of a folder such as /snap/bin. Returns their folders of programs.

    Their launcher needs snapd and privileges, which no sandbox has. But a classic snap, as Go, Node
    and CMake are, is an ordinary installation that can be run directly.
    """
    top = os.path.dirname(launchers)
    folders = []
    for name in dict.fromkeys(entry.name.partition(".")[0] for entry in entries(launchers)):
        snap = f"{top}/{name}/current"
        about = found.places.read(f"{snap}/meta/snap.yaml").decode(errors="replace")
        bins = [f"{snap}/{sub}" for sub in ("bin", "usr/bin") if is_program(f"{snap}/{sub}/{name}")]
        if bins and re.search(r"(?m)^confinement: classic", about) and found.grant(snap):
            folders.append(bins[0])
            # Its programs may be linked against the libraries of its base.
            for base in re.findall(r"(?m)^base: (\w+)", about):
                found.grant(f"{top}/{base}/current")
    return folders
