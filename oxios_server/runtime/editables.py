"""Why a module that is installed was not found: the install points at a folder outside the grant.

Only what the guest can read itself is looked at, so a hint tells nothing of the rest.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice

from oxios_policies.decide import Refusal
from oxios_policies.patterns import within_any
from oxios_sandbox import layout
from oxios_sandbox.descriptors import opened
from oxios_sandbox.spec import View
from oxios_server.runtime.interpreters import leads_to, start_of

_PYTHON = re.compile(r"No module named '?(\w{1,100})")
_NODE = re.compile(r"Cannot find (?:module|package) '((?:@[\w.-]{1,100}/)?\w[\w.-]{0,100})")
# A line of a .pth file, or an entry in the finder that setuptools writes.
_TARGET = re.compile(r"^/[^\0\r\n]{1,1024}|(?<=': ')/[^\0\r\n']{1,1024}", re.MULTILINE)
_POINTERS = ("*.pth", "__editable__*.py")
_MAX_PREFIXES, _MAX_ENTRIES, _MAX_FILES, _MAX_BYTES, _MAX_HINTS = 32, 5000, 64, 1 << 14, 3


def outside_the_grant(said: str, view: View, cwd: str, program: str) -> list[Refusal]:
    """`program` is argv[0]."""
    if found := _NODE.search(said):
        targets = [*filter(None, [leads_to(f"{cwd}/node_modules/{found[1]}", view)])]
    elif found := _PYTHON.search(said):
        targets = _python_targets(found[1], view, cwd, program)
    else:
        return []
    held = "an editable install or a link points at {!r}, which is not granted"
    return [
        Refusal(f"import {found[1]}", held.format(path), f"--read {shlex.quote(path)}")
        for path in targets[:_MAX_HINTS]
        if path.isprintable()
    ]


def _python_targets(module: str, view: View, cwd: str, program: str) -> list[str]:
    """Those that name the module. A project may have another name, so else the nearest venv's."""
    near = [os.path.normpath(os.path.join(cwd, p)) for p in (f"{program}/../..", ".venv", "venv")]
    others = [path.removesuffix("/lib") for path in view.toolchains if path.endswith("/lib")]
    others += (p for path in view.toolchains for p in _list(f"{path}/versions", view, "*"))
    shown = (*view.read, *view.write, *view.toolchains, *layout.SYSTEM)
    prefixes = [*dict.fromkeys([*near, *others])][:_MAX_PREFIXES]
    pointers = ((prefix, file) for prefix in prefixes for file in _pointers(prefix, view))
    named, nearby = [], []
    for prefix, file in islice(pointers, _MAX_FILES):
        text = start_of(file, _MAX_BYTES).decode(errors="replace")
        for target in map(os.path.normpath, _TARGET.findall(text)):
            if within_any(target, (*shown, *dict(view.aliases))):
                continue
            if module.lower() in f"{os.path.basename(file)} {target}".lower().replace("-", "_"):
                named.append(target)
            elif prefix in near:
                nearby.append(target)
    return [*dict.fromkeys(named or nearby)]


def _pointers(prefix: str, view: View) -> Iterator[str]:
    for library in _list(f"{prefix}/lib", view, "python3*")[:2]:
        yield from _list(f"{library}/site-packages", view, *_POINTERS)


def _list(folder: str, view: View, *globs: str) -> list[str]:
    if not within_any(folder, (*view.read, *view.write, *view.toolchains)):
        return []
    with suppress(OSError, ValueError):
        with opened(folder, os.O_RDONLY | os.O_DIRECTORY) as fd, os.scandir(fd) as entries:
            names = [entry.name for entry in islice(entries, _MAX_ENTRIES)]
        paths = (f"{folder}/{n}" for n in names if any(fnmatchcase(n, glob) for glob in globs))
        first = sorted(paths)[:_MAX_FILES]
        return [path for path in first if not any(each.covers(path) for each in view.hide)]
    return []
