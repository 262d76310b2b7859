"""A copy of the kernel's Python that runs on any root: it brings its own loader and libraries."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from oxios.errors import Unenforceable

# Other packages, the owner's own start-up code, and what nothing here needs.
_LEFT_OUT = re.compile(r"(site|dist)-packages|(site|user)customize\..*|config-.*|test|idlelib")
# Wheels that a guest installs expect these beside the C library.
_USUAL = ("libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1", "libstdc++.so.6")
_START = """#!/bin/sh
unset PYTHONHOME
exec "${0%/*}/loader" --library-path "${0%/*}/../libraries" "${0%/*}/program" "$@"
"""


def copy(folder: Path, packages: Path) -> None:
    program, stdlib = os.path.realpath(sys.executable), sysconfig.get_path("stdlib")
    target = folder / sys.platlibdir / os.path.basename(stdlib)
    for inner, folders, files in os.walk(stdlib):
        folders[:] = [name for name in folders if not _LEFT_OUT.fullmatch(name)]
        for name in files:
            if not _LEFT_OUT.fullmatch(name):
                place(f"{inner}/{name}", f"{target}{inner.removeprefix(stdlib)}/{name}")
    modules = [*Path(stdlib, "lib-dynload").glob("*.so"), *packages.rglob("*.so")]
    loader, libraries = _linked([program, *map(str, modules)])
    beside = os.path.dirname(libraries.get("libc.so.6", loader))
    for name, path in ({name: f"{beside}/{name}" for name in _USUAL} | libraries).items():
        if not path.startswith(f"{packages}/"):
            place(path, f"{folder}/libraries/{name}")
    place(loader, f"{folder}/bin/loader")
    place(program, f"{folder}/bin/program")
    for name in ("python", "python3"):
        write_script(folder / "bin" / name, _START)


def _linked(files: list[str]) -> tuple[str, dict[str, str]]:
    """The loader, and the libraries by name."""
    try:
        listing = subprocess.run(["ldd", *files], capture_output=True, text=True).stdout
    except OSError:
        listing = ""
    if not (loader := re.search(r"^\s+(/.*/ld[^/]*) \(0x", listing, re.MULTILINE)):
        raise Unenforceable(
            "the sandbox has no Python that can run IPython, and ldd cannot list the kernel's",
            remedy="use an image that has Python 3.11 or later as python3",
        )
    return loader[1], dict(re.findall(r"^\s+([^\s/]+) => (/.*) \(0x", listing, re.MULTILINE))


def place(source: str, target: str, *, link: bool = True) -> None:
    """Passes over a file that is listed and not there."""
    if not os.path.isfile(source) or os.path.exists(target):
        return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with suppress(OSError):
        if link:
            os.link(os.path.realpath(source) if os.path.islink(source) else source, target)
            return
    # With its time, by which bytecode is known to be current.
    shutil.copy2(source, target)


def write_script(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
