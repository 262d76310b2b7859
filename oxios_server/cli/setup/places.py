"""Which parts of the host a guest may have written, and the paths that a new token is given.

The rule for everything that is found in the user's set-up: nothing that a guest can write chooses a
grant. So no link is followed, and no file is believed, in a place where a guest may have been.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from oxios_policies.patterns import components, within, within_any
from oxios_sandbox import layout
from oxios_server.core.minting import links_in

# Both leave room in a token for what its holders add.
MAX_PATHS = 160
MAX_CHARACTERS = 11_000
_MAX_FILE_BYTES = 1 << 18
_INSTALLED = ("/opt", "/etc", "/home/linuxbrew", *layout.SYSTEM)
_XDG = {".cache": "XDG_CACHE_HOME", ".config": "XDG_CONFIG_HOME", ".local/share": "XDG_DATA_HOME"}


def pattern_for(path: str) -> str:
    """Matches the path whatever is in its names, and at worst a few like it."""
    return re.sub(r"[^\w./@+=~ -]| (?=/|$)", "?", path)


class Places:
    """`exposed` are the workspace and what the new token may write.

    `was_writable` says whether a folder was ever granted for writing, to any token.
    """

    def __init__(
        self,
        environ: Mapping[str, str],
        exposed: Sequence[str] = (),
        was_writable: Callable[[str], bool] = lambda folder: False,
    ) -> None:
        self.environ = environ
        self.home = os.path.realpath(os.path.expanduser("~"))
        self.exposed = [os.path.realpath(folder) for folder in exposed]
        self._was_writable = was_writable
        self.is_trusted = cache(self._is_trusted)
        self.spellings = cache(self._spellings)
        self.folder = cache(self._folder)
        self._shared = [
            os.path.realpath(self.in_home(name))
            for name in (*_XDG, ".local", ".local/lib", ".cargo", "/tmp", "/var/tmp")
        ]

    def in_home(self, name: str) -> str:
        """A path in the user's home, or where an XDG variable has moved it."""
        for start, variable in _XDG.items():
            if within(name, start) and os.path.isabs(moved := self.environ.get(variable, "")):
                return os.path.normpath(moved + name.removeprefix(start))
        return os.path.normpath(os.path.join(os.path.expanduser("~"), name))

    def _folder(self, variable: str, default: str) -> str:
        named = self.environ.get(variable, "")
        return os.path.normpath(named) if os.path.isabs(named) else self.in_home(default)

    def _is_trusted(self, real: str) -> bool:
        """Whether no guest can have written this path, which has no link in it."""
        if real == "/":
            return True
        if real in self.exposed or not self.is_trusted(os.path.dirname(real)):
            return False
        return not (self._was_writable(real) or self._is_project(real))

    def _is_project(self, real: str) -> bool:
        """A project may have been a workspace of another home's, which this one cannot know."""
        # Many tools are installed by cloning them.
        if within(self.home, real) or real.startswith(f"{self.home}/."):
            return False
        if within_any(real, _INSTALLED):
            return False
        return real.endswith(("/.venv", "/node_modules/.bin")) or os.path.lexists(f"{real}/.git")

    def is_personal(self, real: str) -> bool:
        """Whether it holds the user's own things, or the workspace, beside any programs."""
        return real in self._shared or any(within(p, real) for p in (self.home, *self.exposed))

    def _spellings(self, path: str) -> list[str]:
        """The path as each link rewrites it, ending with the real one.

        Empty if it does not exist, or if a guest could have made one of those links.
        """
        found = ["/" + "/".join(components(os.path.normpath(path)))]
        if not (os.path.isabs(path) and path.isprintable() and os.path.exists(found[0])):
            return []
        for link, spelling in links_in(found[0]):
            if not (self.is_trusted(os.path.dirname(link)) and spelling.isprintable()):
                return []
            found.append(spelling)
        # A .. after a link does not lead where its text says.
        return [path for path in found[:-1] if os.path.realpath(path) == found[-1]] + found[-1:]

    def real(self, path: str) -> str:
        """The last of its spellings, or an empty string."""
        return "".join(self.spellings(path)[-1:])

    def read(self, path: str, most: int = _MAX_FILE_BYTES) -> bytes:
        """The start of a file that no guest can have written. Otherwise nothing."""
        real = self.real(path)
        if not (real and self.is_trusted(real) and os.path.isfile(real)):
            return b""
        try:
            with open(real, "rb") as file:
                return file.read(most)
        except OSError:
            return b""


class Found:
    """What comes along, in the terms of a token's first link."""

    def __init__(self, places: Places) -> None:
        self.places = places
        self.paths: list[str] = []
        self.hidden: list[str] = []
        self.env: dict[str, str] = {}
        self.home_files: dict[str, str] = {}
        self.caches: dict[str, str] = {}
        # (message, remedy) for what could not come.
        self.notes: list[tuple[str, str]] = []
        self.left_out: list[str] = []
        self._shown = [*layout.system_paths(), *places.exposed]
        self.room = MAX_CHARACTERS

    def shows(self, path: str) -> bool:
        return within_any(path, self._shown)

    def grant(self, path: str, hiding: Iterable[str] = ()) -> bool:
        """Shows a path under each of its spellings, less the files named relative to it."""
        spellings = self.places.spellings(path)
        if not spellings or (self.places.is_personal(real := spellings[-1])):
            return False
        if real.startswith(("/proc/", "/dev/", "/sys/")) and not real.startswith("/dev/shm/"):
            return False
        new = [spelling for spelling in spellings if not self.shows(spelling)]
        # The user's own grant decides what is hidden in the workspace.
        names = () if within_any(real, self.places.exposed) else hiding
        hidden = [f"{real}/{n}" for n in names if os.path.isfile(f"{real}/{n}")]
        hidden = [file for file in hidden if file not in self.hidden]
        # Another spelling is stored with the real path beside it.
        size = sum(len(p) + len(real) * (p != real) for p in new) + sum(map(len, hidden))
        entries = sum(map(len, (new, hidden, self.paths, self.hidden)))
        if size > self.room or entries > MAX_PATHS:
            self.left_out.append(path)
            return False
        self.room -= size
        self._shown += new
        self.paths += new
        self.hidden += hidden
        return True
