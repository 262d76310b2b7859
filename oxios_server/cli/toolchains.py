"""Finds what the user's shell would run, and the installation that it needs.

Nothing found here is executed. Links and scripts in the workspace are a guest's to write, so from
there only a path to an unmistakable Python installation is believed.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from oxios_policies.patterns import within, within_any
from oxios_sandbox import layout

_PASSED_ON = ("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT", "RUSTUP_TOOLCHAIN")
_PREFIX_PARTS = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share")
# What shows a folder to be one installation, and nothing else: conda, Node, Go, a JDK.
_MARKS = ("conda-meta", "include/node/node.h", "pkg/tool", "lib/jvm.cfg")
_VERSION_FILES = {"pyenv": ".python-version", "rbenv": ".ruby-version", "nodenv": ".node-version"}
_MAX_HOPS = 16


def _is_python(prefix: str) -> bool:
    return bool(glob.glob(f"{glob.escape(prefix)}/lib/p*3*/os.py"))


def _is_venv(prefix: str) -> bool:
    return os.path.isfile(f"{prefix}/pyvenv.cfg")


class Toolchains:
    """`exposed` are the folders that guests can write: the workspace first."""

    def __init__(self, environ: Mapping[str, str], exposed: Sequence[str]) -> None:
        self._environ = environ
        self._workspace = exposed[0]
        self._exposed = [*exposed, *map(os.path.realpath, exposed)]
        self._home = os.path.realpath(os.path.expanduser("~"))
        self._path = [p for p in environ.get("PATH", "").split(":") if os.path.isabs(p)]
        self._seen: set[tuple[str, bool]] = set()
        self.paths: list[str] = []
        self.env = {name: environ[name] for name in _PASSED_ON if name in environ}
        self.env["PATH"] = ":".join(dict.fromkeys([*self._path, *layout.PATH.split(":")]))

    def add_from_path(self) -> None:
        """The toolchains on PATH, since make and shell scripts start programs of their own."""
        for folder in map(os.path.normpath, self._path):
            if os.path.isdir(folder):
                self._add_known(folder, trusted=True)

    def add_program(self, name: str, cwd: str) -> None:
        if "/" in name or name.endswith(".wasm"):
            file = os.path.normpath(os.path.join(cwd, name))
        else:
            file = shutil.which(name, path=":".join(self._path)) or ""
        self._follow(file, trusted=True, runnable=not name.endswith(".wasm"))

    def _follow(self, file: str, trusted: bool, runnable: bool = True) -> None:
        """Adds each stop on the way from a name to the code that runs. Lost trust never returns."""
        for _ in range(_MAX_HOPS):
            # A file that is no program is not granted just for being named.
            if not os.path.isfile(file) or (runnable and not os.access(file, os.X_OK)):
                return
            if (file, trusted) in self._seen:
                return
            self._seen.add((file, trusted))
            trusted = trusted and not self._is_exposed(file)
            if not self._add_known(os.path.dirname(file), trusted) and trusted:
                self._add_unknown(file)
            if os.path.islink(file):
                folder = os.path.realpath(os.path.dirname(file))
                file = os.path.normpath(os.path.join(folder, os.readlink(file)))
            elif (interpreter := _interpreter(file))[:1] == ["env"]:
                # Whatever the script says, the user's own PATH picks the program.
                self.add_program(os.path.basename(interpreter[-1]), "/")
            else:
                file = interpreter[0] if interpreter else ""

    def _is_exposed(self, path: str) -> bool:
        """Whether a guest could have made any step of the path, however it is spelled."""
        steps = (os.path.realpath(folder) for folder in Path(path).parents)
        return within_any(path, self._exposed) or any(within_any(s, self._exposed) for s in steps)

    def _add_known(self, folder: str, trusted: bool) -> bool:
        prefix = os.path.dirname(folder)
        if within_any(os.path.realpath(folder), layout.SYSTEM):
            return True
        if self._is_exposed(f"{folder}/-"):
            prefix, trusted = os.path.realpath(prefix), False
        if _is_venv(prefix):
            self._add_prefix(prefix, whole=False, also=("pyvenv.cfg",))
            self._add_base_python(prefix)
        elif _is_python(prefix) and not self._is_personal(prefix):
            self._add_prefix(prefix, whole=os.path.isdir(f"{prefix}/conda-meta") and trusted)
        elif not trusted:
            return False
        elif os.path.basename(folder) == "shims" and not self._is_personal(prefix):
            self._add_manager(prefix)
        elif os.path.isfile(f"{folder}/rustup"):
            # Not the rest of .cargo, which holds credentials.
            rustup = self._environ.get("RUSTUP_HOME") or f"{self._home}/.rustup"
            self.env["RUSTUP_HOME"] = rustup
            self._grant(folder, rustup)
        elif any(os.path.exists(f"{prefix}/{m}") for m in _MARKS) and not self._is_personal(prefix):
            self._add_prefix(prefix, whole=True)
        else:
            return False
        return True

    def _add_unknown(self, file: str) -> None:
        folder = os.path.dirname(file)
        prefix = os.path.dirname(folder)
        if os.path.basename(folder) in ("bin", "sbin") and not self._is_personal(prefix):
            self._add_prefix(prefix, whole=False)
            return
        self._grant(file)
        if os.path.realpath(prefix) == f"{self._home}/.local":
            # What pip install --user puts beside its scripts.
            self.env["PYTHONUSERBASE"] = prefix
            self._grant(*glob.glob(f"{glob.escape(prefix)}/lib/python3*"))

    def _add_prefix(self, prefix: str, *, whole: bool, also: Sequence[str] = ()) -> None:
        # Unless it is known to be nothing else, it may be a project with its own secrets.
        parts = [f"{prefix}/{part}" for part in (*_PREFIX_PARTS, *also)]
        real = os.path.realpath(prefix)
        self._grant(
            *([prefix] if whole else (p for p in parts if within(os.path.realpath(p), real)))
        )

    def _add_base_python(self, venv: str) -> None:
        # Any venv may have been some other run's workspace.
        self._follow(f"{venv}/bin/python", trusted=False)
        # A venv made with --copies has no link to follow.
        with suppress(OSError, ValueError), open(f"{venv}/pyvenv.cfg", errors="replace") as config:
            for line in config.read(1 << 16).splitlines():
                key, _, value = (part.strip() for part in line.partition("="))
                if key == "home" and os.path.isabs(value) and not _is_venv(os.path.dirname(value)):
                    self._add_known(os.path.normpath(value), trusted=False)

    def _add_manager(self, root: str) -> None:
        """pyenv and its kin: the shim picks the version inside the sandbox, as it would outside."""
        self._grant(root)
        name = os.path.basename(root).lstrip(".")
        if name not in _VERSION_FILES:
            return
        self.env[f"{name.upper()}_ROOT"] = root
        variable = f"{name.upper()}_VERSION"
        files = [folder / _VERSION_FILES[name] for folder in Path(self._workspace, "-").parents]
        chosen = next((file for file in files if os.path.isfile(file)), files[0])
        if variable in self._environ:
            self.env[variable] = self._environ[variable]
        elif chosen != files[0]:
            # It lies above the workspace, where the shim cannot see it.
            self.env[variable] = ":".join(_versions(chosen))

    def _is_personal(self, folder: str) -> bool:
        """Whether it holds the user's own things, or the workspace, beside any programs."""
        real = os.path.realpath(folder)
        shared = (
            f"{self._home}/{name}" for name in (".local", ".local/share", ".config", ".cargo")
        )
        return real in shared or any(within(p, real) for p in (self._home, *self._exposed))

    def _grant(self, *paths: str) -> None:
        for path in paths:
            covered = within_any(path, (*self.paths, *self._exposed, *layout.SYSTEM))
            covered = covered or within_any(os.path.realpath(path), self._exposed)
            if os.path.exists(path) and not covered and not self._is_personal(path):
                self.paths.append(path)


def _versions(file: Path) -> list[str]:
    """An earlier run may have left a link here, so only what looks like a version is read."""
    with suppress(OSError), open(os.open(file, os.O_RDONLY | os.O_NOFOLLOW), "rb") as text:
        lines = text.read(1024).decode(errors="replace").splitlines()
        return [line.strip() for line in lines if re.fullmatch(r"[\w./+-]{1,64}", line.strip())]
    return []


def _interpreter(file: str) -> list[str]:
    """The program on a script's #! line, or `env` and the name that it looks up."""
    try:
        with open(file, "rb") as script:
            line = script.readline(512)
    except OSError:
        return []
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    if words and os.path.basename(words[0]) == "env":
        names = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
        return ["env", names[0]] if names else []
    return [
        os.path.normpath(word) for word in words[:1] if os.path.isabs(word) and "\0" not in word
    ]
