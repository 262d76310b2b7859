"""Version managers. A shim picks its version inside the sandbox, as it would outside.

They are granted whatever the workspace asks for, so that its version files and its venv work
without choosing anything.
"""

from __future__ import annotations

import glob
import json
import os
import re
import sys
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from oxios_policies.patterns import within, within_any
from oxios_server.cli.setup import installations
from oxios_server.cli.setup.places import Found, Places

# The variable that moves each one, and its usual place in the home.
_ROOTS = (
    *((f"{name.upper()}ENV_ROOT", f".{name}env") for name in ("py", "rb", "nod", "go", "j", "pl")),
    ("ASDF_DATA_DIR", ".asdf"),
    ("ASDF_DIR", ".asdf"),
    ("MISE_DATA_DIR", ".local/share/mise"),
    ("NVM_DIR", ".nvm"),
    ("FNM_DIR", ".local/share/fnm"),
    ("FNM_DIR", ".fnm"),
    ("VOLTA_HOME", ".volta"),
    ("ELAN_HOME", ".elan"),
)
_VERSIONS = (
    *("versions/*", "versions/node/*", "installs/*/*", "toolchains/*"),
    *("node-versions/*/installation", "tools/image/*/*"),
)
# Folders of interpreters that a venv may be built on: the variable, its default, the folder in it.
_PYTHONS = (
    ("PYENV_ROOT", ".pyenv", "/versions"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", ""),
    ("ASDF_DATA_DIR", ".asdf", "/installs/python"),
    ("MISE_DATA_DIR", ".local/share/mise", "/installs/python"),
    ("RYE_HOME", ".rye", "/py"),
    ("PDM_PYTHON_INSTALL_ROOT", ".local/share/pdm/python", ""),
)
# Where people unpack or build a Python themselves, and how they name its folder.
_OPTIONAL = ("/opt", "opt", ".local/opt")
_PYTHON_NAME = re.compile(r"\.?(?:c?python|pypy|py-?\d)", re.IGNORECASE)
_VERSION_FILES = {
    "PYENV": ".python-version",
    "RBENV": ".ruby-version",
    "NODENV": ".node-version",
    "GOENV": ".go-version",
    "JENV": ".java-version",
    "PLENV": ".perl-version",
}
_CHOICE = re.compile(r"(?:(?:PY|RB|NOD|GO|J|PL)ENV|(?:ASDF|MISE)_\w+)_VERSION|RUSTUP_TOOLCHAIN")
_VERSION_LINE = re.compile(r"[\w./+:@-]{1,64}(?: [\w./+:@-]{1,64}){0,4}")


def add_for(found: Found, folder: str) -> None:
    """Grants the manager, if any, that a folder of programs belongs to."""
    places = found.places
    real = places.real(folder)
    roots = [(variable, places.folder(variable, default)) for variable, default in _ROOTS]
    roots = [(v, root) for v, root in roots if within(real, places.real(root) or "-")]
    if real == places.real(pnpm := places.folder("PNPM_HOME", ".local/share/pnpm")):
        # Not its store, which is a cache.
        for name in ("global", ".tools", "nodejs"):
            found.grant(f"{pnpm}/{name}")
    cargo = places.real(places.folder("CARGO_HOME", ".cargo"))
    if os.path.isfile(f"{real}/rustup") and (places.is_trusted(real) or real == f"{cargo}/bin"):
        # Not the rest of .cargo, which holds credentials.
        roots.append(("RUSTUP_HOME", places.folder("RUSTUP_HOME", ".rustup")))
    elif not roots and os.path.basename(folder) == "shims" and places.is_trusted(real):
        root = os.path.dirname(folder)
        name = os.path.basename(root).lstrip(".").upper()
        roots.append((f"{name}_ROOT" if name in _VERSION_FILES else "", root))
    for variable, root in roots:
        if variable not in found.env:
            _add_root(found, variable, root)


def _add_root(found: Found, variable: str, root: str) -> None:
    versions = [name for pattern in _VERSIONS for name in glob.glob(pattern, root_dir=root)]
    linked = [name for name in versions if os.path.islink(f"{root}/{name}")]
    own = ["", *(f"{name}/" for name in versions if name not in linked)]
    if not found.grant(root, (name + file for name in own for file in installations.SETTINGS)):
        return
    for name in linked:
        # A version that was installed elsewhere, and then registered.
        real = found.places.real(programs := f"{root}/{name}/bin")
        if real and not found.shows(real) and not installations.add_around(found, programs):
            found.grant(programs)
    if variable:
        found.env[variable] = root
    shims = found.places.real(f"{root}/shims")
    if variable and shims and not within_any(shims, found.places.exposed):
        # After an install, the manager writes its shims again, and fails if it cannot.
        found.caches[f".shims/{variable}"] = shims
    environ = found.places.environ
    found.env |= {name: environ[name] for name in environ if _CHOICE.fullmatch(name)}


def add_pythons(found: Found) -> None:
    """Every interpreter in a usual place, and none of the venvs kept beside them."""
    for variable, default, inside in _PYTHONS:
        store = found.places.folder(variable, default) + inside
        versions = [entry.path for entry in installations.entries(store)]
        if not versions:
            continue
        if variable == "UV_PYTHON_INSTALL_DIR":
            found.env[variable] = store
        if found.shows(store):
            continue
        if any(installations.is_venv(path) or os.path.isdir(f"{path}/envs") for path in versions):
            for path in filter(installations.is_python, versions):
                installations.add_parts(found, path)
        else:
            names = [os.path.basename(path) for path in versions if not os.path.islink(path)]
            found.grant(store, (f"{n}/{file}" for n in names for file in installations.SETTINGS))
    for prefix in _unmanaged_pythons(found.places):
        if not found.shows(f"{prefix}/bin"):
            installations.add_around(found, f"{prefix}/bin")
    # oxios may be in the workspace's venv, whose links are not followed.
    if not found.shows(sys.base_prefix):
        installations.add_around(found, f"{sys.base_prefix}/bin")


def _unmanaged_pythons(places: Places) -> Iterator[str]:
    """Such as /opt/python, /opt/python/3.12 and ~/python3.12."""
    for top in (*_OPTIONAL, ".", ".local"):
        for entry in installations.entries(places.in_home(top)):
            if not _PYTHON_NAME.match(entry.name):
                continue
            # What is in ~/python is more likely to be projects.
            inside = installations.entries(entry.path) if top in _OPTIONAL else []
            for prefix in (entry.path, *(version.path for version in inside)):
                real = installations.is_python(prefix) and places.real(prefix)
                if real and places.is_trusted(real):
                    yield prefix


def installed(prefix: str) -> bool:
    """Whether it is an interpreter in the usual folder of a manager."""
    stores = tuple(f"/{default}{inside}" for _, default, inside in _PYTHONS)
    return os.path.dirname(prefix).endswith(stores) and installations.is_python(prefix)


def add_choices(found: Found, workspace: str) -> None:
    """The versions chosen above the workspace or in the home, where a shim cannot see them."""
    above = [str(folder) for folder in Path(workspace).parents]
    for name, file in _VERSION_FILES.items():
        chosen_here = os.path.isfile(f"{workspace}/{file}") or f"{name}_VERSION" in found.env
        if f"{name}_ROOT" in found.env and not chosen_here:
            nearest = next(filter(None, (_lines([f"{folder}/{file}"]) for folder in above)), None)
            if nearest:
                found.env[f"{name}_VERSION"] = ":".join(nearest)
    if not found.env.keys() & {"ASDF_DATA_DIR", "ASDF_DIR", "MISE_DATA_DIR"}:
        return
    # Of two lines for one tool, the nearer is kept.
    files = [f"{folder}/.tool-versions" for folder in (found.places.home, *reversed(above))]
    if tools := {line.split()[0]: line for line in _lines(files)}:
        found.home_files[".tool-versions"] = "".join(f"{line}\n" for line in tools.values())
    if "MISE_DATA_DIR" in found.env:
        _add_mise(found)


def _add_mise(found: Found) -> None:
    """Its tools, and not its [env], where people keep keys."""
    file = found.places.folder("MISE_GLOBAL_CONFIG_FILE", ".config/mise/config.toml")
    with suppress(ValueError, AttributeError):
        tools = tomllib.loads(found.places.read(file).decode("utf-8-sig")).get("tools", {})
        lines = ["[tools]"]
        for tool, asked in tools.items():
            each = asked if isinstance(asked, list) else [asked]
            versions = [v.get("version") if isinstance(v, dict) else v for v in each]
            if _VERSION_LINE.fullmatch(" ".join(map(str, (tool, *versions)))):
                lines.append(f"{json.dumps(tool)} = {json.dumps(list(map(str, versions)))}")
        found.home_files[".config/mise/config.toml"] = "\n".join([*lines, ""])
    # The sandbox is what makes a project's mise.toml safe to read.
    found.env["MISE_TRUSTED_CONFIG_PATHS"] = "/"


def _lines(files: Sequence[str]) -> list[str]:
    """A guest may have left these. So no link is followed, and only versions are taken."""
    lines: list[str] = []
    for file in filter(os.path.isfile, files):
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), open(os.open(file, flags), "rb") as text:
            lines += text.read(1024).decode("utf-8-sig", "replace").splitlines()
    plain = (" ".join(line.partition("#")[0].split()) for line in lines)
    return list(filter(_VERSION_LINE.fullmatch, plain))
