"""Finds what the user's shell would run, and follows each program to the code behind it.

Nothing found here is executed. See places.py for what is believed.
"""

from __future__ import annotations

import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress

from oxios_policies.patterns import within, within_any
from oxios_sandbox import layout
from oxios_server.cli.setup import installations, managers
from oxios_server.cli.setup.installations import entries, is_program, is_python, is_venv
from oxios_server.cli.setup.places import Found, Places
from oxios_server.core.minting import links_in
from oxios_server.domains.tokens.first_link import program_folders

# Each names an installation, whose bin need not be on PATH.
_HOMES = ("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT", "MAVEN_HOME", "DOTNET_ROOT")
# These only say where to look, and grant nothing.
_SEARCHED = ("GEM_HOME", "GEM_PATH", "PERL5LIB", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "MANPATH")
# WSL puts Windows's programs on PATH. They cannot run here, and are slow to list.
_WINDOWS = re.compile(r"/mnt/[a-z]/(?:windows|program files|programdata|users)\b", re.IGNORECASE)
_SCRIPT_BYTES = 4096
_MAX_PATH_CHARACTERS = 6000
# A wrapper's last step. pip writes the second form when a #! line would be too long.
_EXEC = re.compile(r"""^\s*(?:exec|'''exec')\s(.*)""", re.MULTILINE)
_WORD = re.compile(r""""([^"]*)"|'([^']*)'|(\S+)""")
_HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\})(?=/)")


class Toolchains(Found):
    def __init__(self, places: Places) -> None:
        super().__init__(places)
        # bash expands a ~ that was left in PATH.
        path = [os.path.expanduser(p) for p in places.environ.get("PATH", "").split(":") if p]
        self.path = list(dict.fromkeys(filter(str.isprintable, path)))
        while len(":".join(self.path)) > _MAX_PATH_CHARACTERS:
            self.left_out.insert(0, self.path.pop())
        self.room -= len(":".join(self.path))
        self._absolute = list(filter(os.path.isabs, self.path))
        self._seen: set[str] = set()
        self._around: dict[str, bool] = {}

    def pass_on_variables(self, *, relative: bool = False) -> None:
        """`relative` keeps the entries of PATH that depend on the working folder."""
        environ = self.places.environ
        self.env |= {name: environ[name] for name in (*_HOMES, *_SEARCHED) if name in environ}
        path = filter(None if relative else os.path.isabs, self.path)
        self.env["PATH"] = ":".join(dict.fromkeys([*path, *layout.PATH.split(":")]))

    def add_from_path(self) -> None:
        """All of it, since make and shell scripts start programs of their own."""
        homes = [f"{self.places.environ.get(name)}/bin" for name in _HOMES]
        for folder in dict.fromkeys([*self._absolute, *filter(os.path.isabs, homes)]):
            if not _WINDOWS.match(folder):
                self._add_folder(os.path.normpath(folder))
            if folder.endswith("/snap/bin") and folder in self.path:
                at = self.path.index(folder)
                self.path[at:at] = installations.add_snaps(self, folder)
        managers.add_pythons(self)

    def add_program(self, name: str, cwd: str) -> None:
        if name.endswith(".wasm"):
            if os.path.isfile(file := os.path.join(cwd, name)):
                self.grant(file)
        elif "/" in name:
            self._follow(os.path.normpath(os.path.join(cwd, name)))
        elif found := shutil.which(name, path=":".join(self._absolute)):
            self._follow(os.path.normpath(found))

    def add_named(self, path: str) -> None:
        """What a toolchain that the user has granted by name needs from outside itself."""
        if os.path.isdir(path):
            self.grant(path, installations.SETTINGS)
            for folder in program_folders(path):
                self._add_folder(folder)
            venv = os.path.dirname(path) if os.path.basename(path) == "bin" else path
        else:
            self._follow(path)
            if is_program(path) and self.shows(os.path.realpath(path)):
                # Whatever the script says, the user's own PATH picks the program.
                with suppress(OSError), open(path, "rb") as script:
                    for name in _started_by(script.readline(_SCRIPT_BYTES)):
                        if "/" not in name:
                            self.add_program(name, "/")
            venv = _prefix(path)
        if is_venv(venv) and (base := base_of(venv)) and not self.shows(f"{base}/bin"):
            self._add_doubtful_base(venv, base)

    def _add_doubtful_base(self, venv: str, base: str) -> None:
        """A guest may have repointed the venv, so it only picks among the user's interpreters."""
        usual = Toolchains(self.places)
        usual.add_from_path()
        if not (is_python(base) and (managers.installed(base) or usual.shows(f"{base}/bin"))):
            self._note_base(venv, base)
            return
        for _, spelling in links_in(f"{venv}/bin/python"):
            # The spelling may lead through a link such as uv's cpython-3.13.
            if self.places.real(prefix := _prefix(spelling)) == base:
                installations.add_parts(self, prefix)
        installations.add_parts(self, base)

    def note_venvs_without_python(self) -> None:
        """A shell would pass over such a venv's python in silence, and run another."""
        for venv in filter(is_venv, map(os.path.dirname, map(os.path.normpath, self._absolute))):
            if (base := base_of(venv)) and not self.shows(f"{base}/bin"):
                self._note_base(venv, base)

    def _note_base(self, venv: str, base: str) -> None:
        message = f"{venv} is built on {base}, which is not granted: a guest can change a venv"
        note = (message, f"if that is its Python, add --toolchain {shlex.quote(base)}")
        if note not in self.notes:
            self.notes.append(note)

    def _add_folder(self, folder: str) -> None:
        real = self.places.real(folder)
        if not (real and os.path.isdir(real)):
            return
        system = within_any(real, layout.SYSTEM)
        if system:
            self.grant(folder)
            managers.add_for(self, folder)
        elif not (self._add_around(folder) or (self.shows(folder) and self.shows(real))):
            installations.add_programs(self, folder)
        if real in self._seen or not self.places.is_trusted(real):
            return
        self._seen.add(real)
        if is_venv(os.path.dirname(real)) or os.path.basename(real) == "shims":
            return
        # A distribution's scripts need only the distribution, and are too many to read.
        scripts = not system or within(real, "/usr/local")
        for entry in entries(real):
            link = entry.is_symlink()
            if installations.is_private(entry):
                continue
            if (link and (scripts or _leaves_the_system(entry.path))) or (scripts and not link):
                self._follow(entry.path)

    def _add_around(self, folder: str) -> bool:
        if folder not in self._around:
            self._around[folder] = False
            managers.add_for(self, folder)
            prefix = os.path.dirname(folder)
            shown = self.shows(prefix) and self.shows(self.places.real(prefix))
            self._around[folder] = shown or installations.add_around(self, folder)
            if is_venv(prefix):
                self._add_base(prefix)
            elif self.places.real(prefix) == f"{self.places.home}/.local":
                self._add_user_site(prefix)
        return self._around[folder]

    def _follow(self, file: str) -> None:
        """Adds each stop on the way from a name to the code that runs."""
        # A file that is no program is not granted just for being named.
        if file in self._seen or not is_program(file):
            return
        self._seen.add(file)
        folder = os.path.dirname(file)
        if not (real := self.places.real(folder)):
            return
        if not self._add_around(folder) and not (self.shows(file) and self.shows(real)):
            self.grant(file)
        if not self.places.is_trusted(real) or is_venv(os.path.dirname(real)):
            return
        if os.path.islink(file):
            self._follow(os.path.normpath(os.path.join(real, os.readlink(file))))
            return
        for program in _started_by(self.places.read(file, _SCRIPT_BYTES)):
            if not program.startswith("/"):
                self.add_program(os.path.basename(program), "/")
            # An argument may be a key that happens to be executable.
            elif is_program(program) and _is_code(program):
                self._follow(os.path.normpath(program))
            elif program.endswith((".jar", ".js", ".mjs", ".cjs", ".py", ".rb", ".pl", ".dll")):
                self._add_around(os.path.dirname(program))
                self.grant(program)

    def _add_base(self, venv: str) -> None:
        """Only ever an interpreter, and never another venv."""
        folder = self.places.real(f"{venv}/bin")
        if not (
            folder and self.places.is_trusted(folder) and self.places.read(f"{venv}/pyvenv.cfg")
        ):
            return
        spellings = self.places.spellings(f"{venv}/bin/python")
        if not (spellings and (base := base_of(venv)) and is_python(base)):
            return
        for spelling in spellings:
            if not is_venv(_prefix(spelling)):
                self._follow(spelling)
        self._add_around(f"{base}/bin")

    def _add_user_site(self, prefix: str) -> None:
        """What pip install --user puts beside its scripts."""
        for folder in glob.glob(f"{glob.escape(prefix)}/lib/python3*"):
            if self.grant(folder):
                self.env["PYTHONUSERBASE"] = prefix


def base_of(venv: str) -> str:
    """The installation that a venv says it is built on, or an empty string."""
    with suppress(OSError, ValueError):
        if os.path.islink(python := f"{venv}/bin/python"):
            base = _prefix(os.path.realpath(python, strict=True))
            if base != os.path.realpath(venv):
                return base
        # One made with --copies has no link to follow.
        with open(os.open(f"{venv}/pyvenv.cfg", os.O_RDONLY | os.O_NONBLOCK), "rb") as config:
            if home := re.search(rb"(?m)^home *= *(/.*?)\s*$", config.read(_SCRIPT_BYTES) or b""):
                return os.path.dirname(os.path.realpath(os.fsdecode(home[1]), strict=True))
    return ""


def _is_code(file: str) -> bool:
    with suppress(OSError), open(file, "rb") as start:
        return start.read(4).startswith((b"#!", b"\x7fELF"))
    return False


def _prefix(program: str) -> str:
    return os.path.dirname(os.path.dirname(program))


def _leaves_the_system(link: str) -> bool:
    """Asks Linux for the real path, since realpath would take ten times as long over /usr/bin."""
    try:
        fd = os.open(link, os.O_PATH)
    except OSError:
        return False
    try:
        return not within_any(os.readlink(f"/proc/self/fd/{fd}"), layout.SYSTEM)
    finally:
        os.close(fd)


def _started_by(start: bytes) -> Iterator[str]:
    """A script's interpreter, and the files that it hands over to with exec."""
    if not start.startswith(b"#!"):
        return
    text = os.fsdecode(start).replace("\0", "")
    words = text[2:].partition("\n")[0].split()
    yield from words[:1]
    if words and os.path.basename(words[0]) == "env":
        yield from [word for word in words[1:] if not word.startswith("-") and "=" not in word][:1]
    for line in _EXEC.findall(text):
        for word in map("".join, _WORD.findall(line)):
            if (path := _HOME.sub(lambda _: os.path.expanduser("~"), word)).startswith("/"):
                yield path
