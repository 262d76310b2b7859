"""Request to command: checks each argument, and applies the grant's limits."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace

from oxios._shared.scopes import normal_path
from oxios.errors import InvalidRequest, PermissionDenied
from oxios.v1.exec_pb2 import RunRequest, ShellJob, Target, Terminal
from oxios_policies.grant import Grant
from oxios_sandbox import layout
from oxios_sandbox.spec import Command, Streams

DEFAULT_TIMEOUT = 120.0
# Linux's own limits for one string, and its usual one for all of them.
_MAX_STRING_BYTES = 128 << 10
_MAX_TOTAL_BYTES = 2 << 20
_TARGETS = {
    "stdin": ("pipe", "terminal", "null"),
    "stdout": ("pipe", "terminal"),
    "stderr": ("pipe", "terminal", "stdout"),
}
_TERMIOS_BYTES = 36


def command_for(request: RunRequest, grant: Grant, default_timeout: float | None) -> Command:
    if bool(request.argv) == bool(request.shell):
        raise InvalidRequest("give either argv or shell")
    argv = tuple(request.argv) or ("/bin/bash", "-c", request.shell)
    if not argv[0]:
        raise InvalidRequest("argv[0] is empty")
    strings = {
        "argv" if request.argv else "shell": argv,
        "cwd": [request.cwd],
        "user": [request.user],
    }
    env = variables(request.env, strings)
    # An image, or a persistent sandbox, may have a folder to start from.
    has_base = grant.workspace or not (request.image or request.sandbox_id)
    relative = not request.cwd.startswith("/")
    fuel = within_limit(request.fuel, grant, "fuel", None)
    return Command(
        argv=argv,
        cwd=_cwd(request.cwd, grant) if has_base or not relative else "",
        relative_cwd=request.cwd or "." if relative else "",
        shell=bool(request.shell),
        clear_env=request.clear_env,
        user=request.user,
        env=env,
        # Otherwise the caller's PATH would decide what a listed name means.
        search_path=None if grant.commands is None else grant.env.get("PATH", layout.PATH),
        timeout=within_limit(request.timeout_seconds, grant, "timeout_seconds", default_timeout),
        terminal=terminal_size(request.terminal) if request.HasField("terminal") else None,
        fuel=None if fuel is None else int(fuel),
    )


def variables(asked: Mapping[str, str], others: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Checks them, and the `others` that share their room."""
    env = dict(asked) if asked else {}
    for name in env:
        if not name or "=" in name:
            raise InvalidRequest(f"{name!r} is not a variable's name")
    _check_strings({**others, "env": list(map("=".join, env.items()))})
    return env


def as_job(command: Command, job: ShellJob | None) -> Command:
    if job is None:
        return command
    names = {number: name.removeprefix("TARGET_").lower() for name, number in Target.items()}
    targets = tuple(names.get(getattr(job, each) or Target.TARGET_PIPE, "") for each in _TARGETS)
    for target, (stream, possible) in zip(targets, _TARGETS.items(), strict=True):
        if target not in possible:
            raise InvalidRequest(f"a job's {stream} is one of: {', '.join(possible)}")
    if command.terminal or ("terminal" in targets and not job.HasField("terminal")):
        raise InvalidRequest("a job's terminal is given in job.terminal")
    if targets[1:] == ("terminal", "stdout"):
        raise InvalidRequest("a job's stderr can join stdout only in a pipe")
    if len(job.terminal_modes) not in (0, _TERMIOS_BYTES):
        raise InvalidRequest(f"terminal_modes takes {_TERMIOS_BYTES} bytes")
    size = terminal_size(job.terminal) if job.HasField("terminal") else None
    return replace(command, terminal=size, streams=Streams(targets, job.terminal_modes))


def within_limit(asked: float, grant: Grant, limit: str, default: float | None) -> float | None:
    """What the caller asked for, where 0 is the default. None is no bound."""
    name = limit.partition("_")[0]
    if not math.isfinite(asked) or asked < 0:
        raise InvalidRequest(f"the {name} cannot be {asked}")
    held = grant.limits.get(limit)
    if held is None:
        return asked or default
    if asked > held:
        raise PermissionDenied(
            f"the {name} cannot be {asked:.12g}: this token's limit is {held:.12g}",
            missing=limit,
            flag=f"--{name} {asked:.12g}",
        )
    return asked or (held if default is None else min(held, default))


def terminal_size(terminal: Terminal) -> tuple[int, int]:
    if not (0 <= terminal.rows < 1 << 16 and 0 <= terminal.columns < 1 << 16):
        raise InvalidRequest("a terminal has 1 to 65535 rows and columns")
    return terminal.rows or 24, terminal.columns or 80


def signal_number(number: int) -> int:
    if not 1 <= number <= 64:
        raise InvalidRequest(f"{number} is not a signal")
    return number


def _check_strings(fields: Mapping[str, Sequence[str]]) -> None:
    total = 0
    for field, strings in fields.items():
        for text in strings:
            total += (size := len(text.encode()) + 1)
            if "\0" in text:
                raise InvalidRequest(f"{field} cannot contain NUL")
            if size > _MAX_STRING_BYTES or total > _MAX_TOTAL_BYTES:
                raise InvalidRequest(f"{field} is too long: 128 KiB a string, and 2 MiB in all")


def _cwd(asked: str, grant: Grant) -> str:
    """The sandbox enters it after confinement, so it can lead nowhere new."""
    if not asked:
        return grant.workspace
    try:
        return posixpath.normpath(normal_path(asked, grant.workspace, grant.aliases))
    except ValueError as error:
        raise InvalidRequest(f"cwd: {error}") from None
