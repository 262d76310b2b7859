"""Why a program that is there did not start: its link, or its #! line, leads out of the grant.

Only what the guest can read itself is looked at, so a hint tells nothing of the rest.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from oxios_policies.decide import Refusal
from oxios_policies.patterns import within, within_any
from oxios_sandbox import layout
from oxios_sandbox.descriptors import beside
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.paths import open_regular
from oxios_sandbox.spec import View

_NOT_STARTED = re.compile(r"not found|no such file|bad interpreter|ENOENT", re.IGNORECASE)
_NAME = re.compile(r"""[^\s:'"‘’`]{1,1024}""")
_MAX_NAMES = 24
_MAX_HOPS = 8


def outside_the_grant(errors: str, view: View, cwd: str, path: str) -> Iterator[Refusal]:
    """`path` is the command's PATH."""
    lines = filter(_NOT_STARTED.search, reversed(errors.splitlines()))
    names = list(dict.fromkeys(name for line in lines for name in _NAME.findall(line)))
    found = set()
    for name in names[:_MAX_NAMES]:
        for folder in [""] if "/" in name else path.split(":")[:_MAX_NAMES]:
            file = os.path.normpath(os.path.join(cwd, folder, name))
            if (target := leads_to(file, view)) and (flag := _flag(target)) not in found:
                found.add(flag)
                yield Refusal(f"run {name}", f"it needs {target!r}, which is not granted", flag)


def leads_to(file: str, view: View) -> str:
    granted = (*view.read, *view.write, *view.toolchains)
    for hop in range(_MAX_HOPS):
        for spelling, real in view.aliases:
            if within(file, spelling):
                file = real + file.removeprefix(spelling)
                break
        # Linux would read only as far as a NUL, and so open another path than the one judged.
        if "\0" in file or not os.path.isabs(file):
            return ""
        file = view.real(file)
        if any(pattern.covers(file) for pattern in view.hide):
            return ""
        if not within_any(file, granted):
            outside = hop and not within_any(file, (*layout.SYSTEM, "/etc"))
            return view.shown(file) if outside else ""
        file = _next(file, view)
    return ""


def _next(file: str, view: View) -> str:
    with suppress(OSError, ValueError), beside(file) as (folder, name):
        target = os.readlink(name, dir_fd=folder)
        return os.path.normpath(os.path.join(os.path.dirname(view.shown(file)), target))
    line = re.match(rb"#!\s*(/\S+)", start_of(file, 256))
    return os.path.normpath(os.fsdecode(line[1])) if line else ""


def start_of(file: str, size: int) -> bytes:
    """Nothing, unless it is a plain file that no link leads to."""
    with suppress(SandboxError, OSError, ValueError), open_regular(file) as source:
        return source.read(size)
    return b""


def _flag(program: str) -> str:
    prefix, folder = os.path.split(os.path.dirname(program))
    # The rest of ~/.local, or of a home, is no part of an installation.
    personal = prefix.endswith("/.local") or within(os.path.expanduser("~"), prefix)
    whole = folder == "bin" and not personal
    text = (prefix if whole else program).encode(errors="replace").decode()
    return f"--toolchain {shlex.quote(text)}"
