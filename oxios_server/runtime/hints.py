"""Guesses, from a command's error output, at what it was refused.

A guest can print anything, so these are never reported as denials. Only the grant is consulted,
never the host, so a hint tells nothing about what exists there. A hint names a flag only where
that flag could help.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from oxios._shared.hosts import join_host, normal_host
from oxios._shared.scopes import normal_path
from oxios_policies import decide
from oxios_policies.decide import Refusal
from oxios_policies.grant import Grant
from oxios_policies.patterns import Pattern, components, within, within_any
from oxios_sandbox import layout
from oxios_server.runtime import limit_hints

_MAX_HINTS = 5
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_MISSING = re.compile(r"no such file|directory nonexistent|\bENOENT\b", re.IGNORECASE)
_REFUSED = re.compile(
    r"permission denied|read-only file system|operation not permitted|resource busy"
    r"|unsupported file type|can only add regular files|\bE(?:ACCES|ROFS|PERM)\b",
    re.IGNORECASE,
)
_WRITING = re.compile(
    r"read-only|EROFS|busy|\b(?:creat|touch|writ|mkdir|remov|move|renam|unlink)", re.IGNORECASE
)
_FULL = re.compile(r"No space left on device|Disk quota exceeded|\bE(?:NOSPC|DQUOT)\b", re.I)
# As shells and Python say that they cannot load a script.
_SCRIPT = re.compile(
    r": (?:line )?\d+: (?!cannot create|cd: )|can't open file|:(?:source|\.):\d+: "
)
_DESCRIPTOR = re.compile(
    r"\b(?:[3-9]|[1-9]\d+): Bad file descriptor|\[Errno 9\]"
    r"|/(?:dev|proc/self)/fd/(?:[3-9]|[1-9]\d+)\b"
)
# Not the apostrophe in "can't".
_QUOTED = re.compile(r"""(?<![A-Za-z]{2})['"‘`]([^'"’`\n]{1,1024})['"’`]""")
_BEFORE_THE_ERROR = re.compile(r"(?:^|\s)([^\s:'\"‘’`]{1,1024}): [^:]*$")
# As bash, dash, zsh, env and make say it.
_NO_PROGRAM = re.compile(
    r"(?:^|: )([^\s:]{1,1024}): (?:(?:command|cannot execute: required file) )?not found$"
    r"|command not found: (\S{1,1024})$"
    r"|(?:^|: )([^\s:]{1,1024}): [^\s:]+: bad interpreter"
    r"|(?:^|/)env: ['‘]?([^\s:'‘’]{1,1024})['’]?: No such file"
    r"|^make(?:\[\d+\])?: ([^\s:/]{1,255}): No such file"
)
_NO_NETWORK = re.compile(
    r"(?:could not|couldn't|unable to|cannot|can't) resolve (?:host|proxy|address)"
    r"|name or service not known|failure (?:in name resolution|resolving)|network is unreachable"
    r"|no suitable address found|no such host|unknown ?host|dns error|failed to lookup address"
    r"|failed to resolve (?:host|address|')|no address associated|dial tcp: lookup"
    r"|(?-i:\b(?:ENOTFOUND|EAI_AGAIN|ENETUNREACH)\b)",
    re.IGNORECASE,
)
# The surest first. A port follows only in some.
_HOSTS = [
    re.compile(before + r"(\w[\w.-]{0,252})(?:(?::|', port=| port )(\d{1,5})\b)?")
    for before in (
        r"(?:https?://(?:[^\s/@]{1,256}@)?|Pool\(host=')",
        r"(?:resolve host(?:name| address)?:? ['‘]?|EAI_AGAIN |ENOTFOUND |Unknown host "
        r"|UnknownHostException: |resolving '|dial tcp:? (?:lookup |address )?|connect to host )",
    )
]
_LOOPBACK = re.compile(
    r"(?:connect to (?:host )?|ECONNREFUSED |dial tcp |host='|server at \")"
    r"(localhost|127\.0\.0\.1)(?:[^\n]{0,30}?port[ =]|:)(\d{1,5})\b"
)
_NOBODY_THERE = re.compile(r"refused|Failed to connect", re.IGNORECASE)
_EVERYWHERE = (*layout.SYSTEM, layout.PRIVATE, "/proc", "/dev")
_PRIVATE = {"/tmp": "/tmp", layout.TMP: "/tmp", "/dev/shm": "/dev/shm", layout.HOME: "the home"}
NO_DESCRIPTOR = Refusal(
    "use a descriptor from outside, as <(...) and 3>FILE make",
    "a command gets only stdin, stdout and stderr; put the redirection in a shell line inside",
)


@dataclass(frozen=True)
class Setting:
    """What a command ran under."""

    grant: Grant
    cwd: str
    # Why no token could give it a network, if none could.
    offline: str = ""
    # What the kernel hides from every token, and protects.
    hidden: tuple[Pattern, ...] = ()
    protected: tuple[Pattern, ...] = ()
    shares_tmp: bool = False


def hints(errors: bytes, setting: Setting, output: bytes = b"") -> list[Refusal]:
    """`output` is a failed command's stdout, where some tools complain about the network."""
    lines = _lines(errors)
    found = [*_hosts([*_lines(output), *lines], setting)]
    for line in lines:
        if program := _NO_PROGRAM.search(line):
            found.append(missing_program(program[program.lastindex or 0]))
        elif _DESCRIPTOR.search(line) and ("Bad file" in line or _MISSING.search(line)):
            found.append(NO_DESCRIPTOR)
        else:
            found += (*_paths(line, setting), *_storage(line, setting), *_repository(line))
            found += limit_hints.from_error(line, setting.grant)
    return list({hint.flag or str(hint): hint for hint in found}.values())[-_MAX_HINTS:]


def missing_program(name: str) -> Refusal:
    held = "the sandbox has the system's programs, and others only from the token's toolchains"
    return Refusal(f"find {name}", held)


def _lines(data: bytes) -> list[str]:
    return _COLOURS.sub("", data.decode(errors="replace")).splitlines()


def _named_paths(line: str, setting: Setting) -> Iterator[str]:
    for name in _QUOTED.findall(line) or _BEFORE_THE_ERROR.findall(line):
        try:
            yield normal_path(name, setting.cwd, setting.grant.aliases)
        except ValueError:
            continue


def _paths(line: str, setting: Setting) -> Iterator[Refusal]:
    if not ((missing := _MISSING.search(line)) or _REFUSED.search(line)):
        return
    # The words of a path say nothing of what was done to it.
    write = bool(_WRITING.search(re.sub(r"\S*/\S*", "", line)))
    for path in _named_paths(line, setting):
        loaded = _SCRIPT.search(line) and not write and _script(path, setting)
        if hint := loaded or _path(path, setting, write=write, missing=bool(missing)):
            yield hint


def _script(path: str, setting: Setting) -> Refusal | None:
    """For a file that a wrapper loads from the home, or from beside itself."""
    grant = setting.grant
    if within(path, layout.HOME):
        return Refusal(f"load {path}", "the home is private to each sandbox, and starts empty")
    beside = within_any(path, grant.toolchains) and not within_any(path, grant.read)
    if beside and Pattern(path) in grant.hide:
        held = "of that folder, only the programs are granted"
        return Refusal(f"read {path}", held, f"--read {shlex.quote(path)}")
    return None


def _path(path: str, setting: Setting, *, write: bool, missing: bool) -> Refusal | None:
    grant, asked = setting.grant, f"{'write' if write else 'read'} {path}"
    shown = grant.read + grant.toolchains
    for pattern in (*setting.hidden, *(setting.protected if write and not missing else ())):
        if pattern.covers(path):
            return Refusal(asked, "it is part of oxios itself, which no token may touch")
    if private := _private_folder(path, shown):
        missing &= not (private == "/tmp" and setting.shares_tmp)
        held = f"{private} is private to each sandbox, and starts empty"
        return Refusal(asked, f"{held}; keep files in the workspace") if missing else None
    if within_any(path, (*_EVERYWHERE, *grant.toolchains)) and (missing or not write):
        return None
    if within_any(path, shown):
        # What is missing from a folder that it can see is missing outside too.
        if missing and not any(each.covers(posixpath.dirname(path)) for each in grant.hide):
            return None
    elif within_any(path, (layout.PRIVATE, "/proc", "/dev", "/sys")) and write:
        return None
    refusal = decide.path(grant, path, write=write)
    if refusal and write and refusal.flag == f"--write {shlex.quote(path)}" and path.count("/") > 1:
        # The file may not exist yet, and only what exists can be granted.
        return Refusal(asked, refusal.held, f"--write {shlex.quote(posixpath.dirname(path))}")
    return refusal


def _private_folder(path: str, shown: tuple[str, ...]) -> str:
    """Its name, if the path is in one. What is beside a granted folder there is the host's."""
    for folder, name in _PRIVATE.items():
        if within(path, folder) and not within_any(path, shown):
            top = "/".join([folder, *components(path.removeprefix(folder))[:1]])
            return "" if any(within(root, top) for root in shown) else name
    return ""


def _storage(line: str, setting: Setting) -> Iterator[Refusal]:
    if _FULL.search(line):
        grant, paths = setting.grant, list(_named_paths(line, setting))
        # Only a path says which is full, and messages quote other things too.
        if any(_private_folder(path, grant.read) for path in paths):
            yield limit_hints.more("scratch", grant)
        elif not any(within(path, "/dev") for path in paths):
            held = "a granted folder's disk is full, or else /tmp and the home"
            yield Refusal("write more", f"{held}, which --scratch limits")
    if re.search(r"Value too large for (?:defined )?data type|\bEOVERFLOW\b", line):
        held = "a staged run can change only so many files of another user or group"
        yield Refusal("change a file", f"{held}; grant a smaller folder, or do not stage the run")


def _repository(line: str) -> Iterator[Refusal]:
    if "fatal: not a git repository" in line:
        held = "git sees no folder above the workspace"
        yield Refusal("find a repository", held, "--workspace REPOSITORY --cwd FOLDER")


def _hosts(lines: list[str], setting: Setting) -> Iterator[Refusal]:
    grant = setting.grant
    failures = [line for line in lines if _NO_NETWORK.search(line)]
    places = list(filter(None, map(_place, failures)))
    for line in filter(_NOBODY_THERE.search, lines):
        places += ((host, int(port)) for host, port in _LOOPBACK.findall(line))
    if setting.offline and (failures or places):
        yield Refusal("reach the network", setting.offline)
        return
    for host, port in places:
        if refusal := decide.reach(grant, host, port or 443):
            scope = join_host(host, port) if port else host
            own = "each sandbox has its own loopback, and " * (host in ("localhost", "127.0.0.1"))
            yield Refusal(f"reach {scope}", own + refusal.held, f"--net {scope}")
    if failures and not (places or grant.net):
        held = "this token may reach nothing; once it has a host, each other one needed is named"
        yield Refusal("reach the network", held, "--net HOST")


def _place(line: str) -> tuple[str, int] | None:
    """The host that a failure names, and its port, or 0 for the web's."""
    for found in filter(None, (pattern.search(line) for pattern in _HOSTS)):
        try:
            port = int(found[2] or (22 if line.startswith("ssh:") else 0))
            host = normal_host(found[1].rstrip("."))
        except ValueError:
            continue
        if port < 1 << 16:
            return host, 0 if port in (80, 443) and host != "localhost" else port
    return None
