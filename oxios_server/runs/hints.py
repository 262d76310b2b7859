"""Guesses, from a command's error output, at what it was refused.

A guest can print anything, so these are never reported as denials. Only the grant is consulted,
never the host, so a hint tells nothing about what exists there.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator

from oxios._scopes import normal_host, normal_path, split_host
from oxios_policies import decide
from oxios_policies.decide import Refusal
from oxios_policies.grant import Grant
from oxios_policies.patterns import within_any
from oxios_sandbox import layout

_MAX_HINTS = 5
_FAILURE = re.compile(
    r"permission denied|read-only file system|no such file|directory nonexistent"
    r"|operation not permitted|resource busy"
    r"|unsupported file type|can only add regular files|\bE(?:ACCES|ROFS|NOENT|PERM)\b",
    re.IGNORECASE,
)
_WRITING = re.compile(
    r"read-only|EROFS|busy|\b(?:creat|touch|writ|mkdir|remov|move|renam|unlink)", re.IGNORECASE
)
_QUOTED = re.compile(r"""['"‘`]([^'"’`\n]{1,1024})['"’`]""")
_BEFORE_THE_ERROR = re.compile(r"(?:^|\s)([^\s:'\"‘’`]{1,1024}): [^:]*$")
_UNRESOLVED = re.compile(
    r"(?:resolve host(?:name| address)?:? ['‘]?|EAI_AGAIN |ENOTFOUND |Pool\(host=')([\w.-]{1,253})"
)
_EVERYWHERE = (*layout.SYSTEM, layout.PRIVATE, "/proc", "/dev")


def hints(errors: bytes, grant: Grant, cwd: str) -> list[Refusal]:
    found: dict[str, Refusal] = {}
    for line in errors.decode(errors="replace").splitlines():
        for refusal in (*_paths(line, grant, cwd), *_hosts(line, grant), *_repository(line)):
            found.setdefault(refusal.flag, refusal)
    return list(found.values())[-_MAX_HINTS:]


def _paths(line: str, grant: Grant, cwd: str) -> Iterator[Refusal]:
    if not _FAILURE.search(line):
        return
    names = _QUOTED.findall(line) or _BEFORE_THE_ERROR.findall(line)
    # The words of a path say nothing of what was done to it.
    write = bool(_WRITING.search(re.sub(r"\S*/\S*", "", line)))
    for name in names:
        try:
            path = normal_path(name, cwd, grant.aliases)
        except ValueError:
            continue
        if not write and within_any(path, (*_EVERYWHERE, *grant.toolchains)):
            continue
        if refusal := decide.path(grant, path, write=write):
            if write and refusal.flag == f"--write {shlex.quote(path)}":
                # The file may not exist yet, and only what exists can be granted.
                flag = f"--write {shlex.quote(posixpath.dirname(path))}"
                refusal = (
                    Refusal(refusal.asked, refusal.held, flag) if path.count("/") > 1 else refusal
                )
            yield refusal


def _repository(line: str) -> Iterator[Refusal]:
    if "fatal: not a git repository" in line:
        held = "git sees no folder above the workspace"
        yield Refusal("find a repository", held, "--workspace REPOSITORY --cwd FOLDER")


def _hosts(line: str, grant: Grant) -> Iterator[Refusal]:
    for name in _UNRESOLVED.findall(line):
        try:
            host = normal_host(name)
        except ValueError:
            continue
        if not any(split_host(scope)[0] == host for scope in grant.net) and (
            refusal := decide.host(grant, host, 443)
        ):
            yield Refusal(f"reach {host}", refusal.held, f"--net {host}")
