"""Says what a command's own output cannot: why it was stopped, and what it was refused.

The kernel guesses from the grant alone. Here the user's own files and PATH can be looked at too,
which sharpens some hints and shows that others would not help.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import oxios
from oxios._shared import addressing
from oxios._shared.narrowing import held_by
from oxios._shared.scopes import VOLUME_PATH
from oxios._shared.terms import AMOUNTS, restriction
from oxios.v1.exec_pb2 import Denial, RunResponse
from oxios.v1.grant_pb2 import Restriction
from oxios_policies import ceiling
from oxios_policies.patterns import within, within_any
from oxios_sandbox import layout
from oxios_server.cli import sessions
from oxios_server.cli.output import complain


def explain(result: RunResponse, kernel: oxios.Kernel, cwd: str = "", sandbox: str = "") -> None:
    if result.message and result.outcome != oxios.Outcome.OUTCOME_SIGNALLED:
        complain(result.message)
    for denial in result.denials:
        complain(f"denied: {denial.message}", _remedy("to allow it", denial.flag, sandbox))
    for warning in result.warnings:
        complain(f"warning: {warning}")
    for guess in result.hints:
        # A guess at what could not be done means nothing after a success.
        if not result.exit_code and guess.message.startswith("cannot "):
            continue
        if hint := guess if addressing.is_remote() else checked(guess, kernel, cwd):
            complain(f"hint: {hint.message}", _remedy("if that is the cause", hint.flag, sandbox))


def _remedy(lead: str, flag: str, sandbox: str) -> str:
    if not flag:
        return ""
    name, _, value = flag.removeprefix("--").partition(" ")
    if _past_the_ceiling(name, value):
        return f"that needs {flag}, which the ceiling in {ceiling.PATH} does not allow"
    if sandbox and name not in ("timeout", "env"):
        return f"{lead}, add {flag} to the token that creates the sandbox"
    if not sessions.has_token() or name in ("env", "workspace") or _held(name, value):
        return f"{lead}, add {flag}"
    return f"{lead}, add {flag} to a new token: flags only narrow OXIOS_TOKEN"


def _past_the_ceiling(name: str, value: str) -> bool:
    if name in ("read", "write", "toolchain", "net") and not addressing.is_remote():
        term = "toolchains" if name == "toolchain" else name
        try:
            ceiling.check(restriction({term: shlex.split(value)[:1]}, 0))
        except (ValueError, oxios.OxiosError) as error:
            return isinstance(error, oxios.PermissionDenied)
    return False


def _held(term: str, value: str) -> bool:
    """Whether OXIOS_TOKEN has it, and only this run's flags left it out."""
    with suppress(ValueError, oxios.OxiosError):
        if term in ("read", "write", "net", *AMOUNTS):
            asked = {term: value if term in AMOUNTS else shlex.split(value)}
            return not oxios.Token(os.environ["OXIOS_TOKEN"])._excess(restriction(asked, 0))
    return False


def checked(hint: Denial, kernel: oxios.Kernel, cwd: str) -> Denial | None:
    """None if the command would have failed outside as well."""
    links = kernel.token._links
    workspace = next((link.workspace for link in reversed(links) if link.workspace), ".")
    name, _, value = hint.flag.partition(" ")
    if links[0].volume and (name == "--workspace" or within(value.strip("'"), VOLUME_PATH)):
        # This machine's folder of that name says nothing of the volume.
        return None if name == "--workspace" else hint
    if name in ("--read", "--write", "--toolchain"):
        return hint if os.path.exists(shlex.split(value)[0]) else None
    if name == "--workspace":
        above = Path(workspace).absolute().parents
        return hint if any(os.path.exists(folder / ".git") for folder in above) else None
    found = re.match(rf"cannot (?:find|load) {layout.HOME}/(.+?): the ", hint.message)
    if found and os.path.isfile(own := os.path.expanduser(f"~/{found[1]}")):
        message = f"$HOME is private to each sandbox, so a script does not find your {own}"
        return Denial(message=message, flag=f"--read {shlex.quote(own)} --env HOME")
    if found := re.match(r"cannot find (\S+): ", hint.message):
        return _program(found[1], os.path.join(workspace, cwd), links)
    if found := re.match(r"cannot (read|write) (/tmp/.*): /tmp is private", hint.message):
        # The user's own /tmp may have it.
        path = found[2] if found[1] == "read" else os.path.dirname(found[2])
        if path != "/tmp" and os.path.exists(path):
            return Denial(message=hint.message, flag=f"--{found[1]} {shlex.quote(path)}")
    return hint


def _program(name: str, cwd: str, links: Sequence[Restriction]) -> Denial | None:
    """For a program that the sandbox lacks, and the user's own shell may have."""
    if not (found := shutil.which(os.path.join(cwd, name) if "/" in name else name)):
        return None
    held = held_by(links)
    shown = [*layout.SYSTEM, *held.read, *held.toolchains]
    message = f"your shell finds {(found := os.path.abspath(found))}"
    for folder in (
        os.path.realpath(os.path.dirname(found)),
        os.path.dirname(os.path.realpath(found)),
    ):
        if not within_any(folder, shown):
            if os.path.exists(f"{os.path.dirname(folder)}/pyvenv.cfg"):
                folder = os.path.dirname(folder)
            return Denial(message=message, flag=f"--toolchain {shlex.quote(folder)}")
    searched = links[0].origin.env.get("PATH", layout.PATH).split(":")
    if "/" in name or os.path.dirname(found) in searched:
        return None
    return Denial(message=f"{message}, which is not on the token's PATH", flag="--env PATH")


def name_the_descriptor(result: RunResponse, argv: Sequence[str]) -> None:
    """For a command that was given one by name, and failed in words that the kernel missed."""
    from oxios_server.runtime.hints import NO_DESCRIPTOR

    named = any(re.fullmatch(r"(.*[=@])?/(dev|proc/self)/fd/([3-9]|\d\d+)", word) for word in argv)
    if named and all(hint.message != str(NO_DESCRIPTOR) for hint in result.hints):
        complain(f"hint: {NO_DESCRIPTOR}")


def name_the_owner(workspace: str) -> None:
    if os.geteuid() == 0 and (owner := os.stat(os.path.expanduser(workspace)).st_uid) != 0:
        complain(
            f"hint: the workspace belongs to user {owner}, and commands have none of root's powers",
            "if that is the cause, run oxios as that user",
        )
