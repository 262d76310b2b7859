"""What an interpreter is given from the kernel's installation, in a folder of the home's cache.

Every persistent sandbox has that folder, read-only, at the price of one mount. It is filled at the
first cell, with hard links or copies of the chosen packages' files, and of nothing else.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Self

from oxios.errors import Unavailable
from oxios_server.core.context import Core
from oxios_server.domains.code import config, own_python
from oxios_server.domains.exec.sandboxes import supplies_folder

_GUEST = Path(__file__).with_name("guest")
_PIP = '#!/bin/sh\nexec "$OXIOS_PYTHON" "$OXIOS_PIP" "$@"\n'
# IPython needs these only to complete what a person types.
_UNUSED = ("jedi", "parso")
_UNUSED_SECONDS = 30 * 86_400
# Guests cannot write bytecode there, and compiling at each start would take seconds.
_WARM = """
import os, sys
os.nice(10)
sys.path += [sys.argv[1] + "/ipython", sys.argv[1] + "/packages"]
for name in ("IPython.core.interactiveshell", "IPython.core.magics", "IPython.core.completerlib",
             "pandas", "pandas.io.formats.html", "matplotlib.pyplot",
             "matplotlib_inline.backend_inline"):
    try:
        __import__(name)
    except Exception:
        pass
open(sys.argv[1] + "/compiled", "w").close()
"""
Packages = dict[str, metadata.Distribution]


class Supplies:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._lock = threading.Lock()
        self._chosen: list[str] | None = None
        self._name = ""
        self._warmed: set[Path] = set()
        self._parts: dict[str, Packages] = {}
        # Whether any of the packages that the settings name is installed.
        self.has_packages = False

    @classmethod
    def open(cls, core: Core) -> Self:
        return cls(core)

    def prepare(self) -> str:
        """Returns the name of this installation's folder."""
        chosen = config.check(self._core.home).packages
        with self._lock:
            if chosen != self._chosen:
                self._choose(chosen)
            folder = Path(supplies_folder(self._core), self._name)
            if _make(folder, self._fill):
                self._forget_unused(folder.parent)
            # An earlier kernel may have stopped before that was done.
            if folder not in self._warmed and not (folder / "compiled").exists():
                self._warmed.add(folder)
                self._warm(folder)
            with suppress(OSError):
                os.utime(folder)
            return self._name

    def prepare_python(self, name: str) -> None:
        folder = Path(supplies_folder(self._core), name)
        with self._lock:
            _make(folder / "python", lambda new: own_python.copy(new, folder / "packages"))

    def _choose(self, chosen: list[str]) -> None:
        shell, asked = _with_needs(["ipython", "matplotlib-inline"]), _with_needs(chosen)
        pure = {name: each for name, each in shell.items() if not _is_native(each)}
        rest = {name: each for name, each in (shell | asked).items() if name not in pure}
        self._parts = {"ipython": pure, "packages": rest, "installer": _with_needs(["pip"])}
        found = (each for part in self._parts.values() for each in part.values())
        facts = [sys.executable, sys.version, *(f"{d.name} {d.version}" for d in found)]
        facts += (file.read_text() for file in sorted(_GUEST.glob("*.py")))
        self._name = hashlib.sha256("\0".join(facts).encode()).hexdigest()[:16]
        self._chosen, self.has_packages = chosen, bool(asked)

    def _fill(self, folder: Path) -> None:
        for part, packages in self._parts.items():
            for package in packages.values():
                top = str(package.locate_file(""))
                for file in _files(package):
                    # Or minting would take the kernel's venv for one that shares a cache's files.
                    link = not file.endswith("/METADATA")
                    own_python.place(f"{top}/{file}", f"{folder}/{part}/{file}", link=link)
        for source in _GUEST.glob("*.py"):
            shutil.copyfile(source, folder / source.name)
            (folder / source.name).chmod(0o644)
        for name in ("pip", "pip3"):
            own_python.write_script(folder / "bin" / name, _PIP)

    def _warm(self, folder: Path) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="oxios-", ignore_cleanup_errors=True)
        process = subprocess.Popen(
            [sys.executable, "-ISc", _WARM, folder],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"HOME": scratch.name},
            umask=0o022,
        )

        def finish() -> None:
            with scratch:
                process.wait()

        (waiting := threading.Thread(target=finish, daemon=True)).start()
        self._core.on_close.callback(waiting.join, 1)
        self._core.on_close.callback(process.kill)

    def _forget_unused(self, top: Path) -> None:
        with suppress(OSError):
            for other in top.iterdir():
                if other.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                    shutil.rmtree(other)


def _make(folder: Path, fill: Callable[[Path], None]) -> bool:
    """Whole or not at all, since other kernels share the home. False if it was there."""
    if folder.exists():
        return False
    new = folder.with_name(f".{os.urandom(6).hex()}")
    try:
        new.mkdir()
        fill(new)
        for inner, _, _ in os.walk(new):
            os.chmod(inner, 0o755)
        new.rename(folder)
    except OSError as error:
        shutil.rmtree(new, ignore_errors=True)
        if not folder.exists():
            raise Unavailable(f"cannot prepare the interpreter's files: {error.strerror}") from None
    return True


def _with_needs(names: Iterable[str]) -> Packages:
    """Those that are installed, with what they require."""
    found: Packages = {}
    wanted = list(names)
    while wanted:
        name = re.sub(r"[-_.]+", "-", wanted.pop()).lower()
        if name not in found and name not in _UNUSED:
            with suppress(metadata.PackageNotFoundError):
                found[name] = package = metadata.distribution(name)
                needs = (line for line in package.requires or () if "extra ==" not in line)
                wanted += (re.split(r"[^\w.-]", line)[0] for line in needs)
    return found


def _files(package: metadata.Distribution) -> list[str]:
    """Without its scripts, or the address that it came from, which may hold a password."""
    names = (file.as_posix() for file in package.files or ())
    return [n for n in names if not (n.startswith(("/", "..")) or n.endswith("direct_url.json"))]


def _is_native(package: metadata.Distribution) -> bool:
    return "-none-any" not in (package.read_text("WHEEL") or "-none-any")
