"""Asks ripgrep which files may match.

Its answer only saves work: every file it names is checked and searched again by `grep`. So the
results are the same without it, and nothing that it prints reaches the caller.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oxios_sandbox.files.expression import Expression
from oxios_sandbox.files.globs import expand
from oxios_sandbox.files.walk import Tree
from oxios_sandbox.linux import open_exact
from oxios_sandbox.paths import Files

_OPTIONS = (
    "--no-config",
    "--files-with-matches",
    "--null",
    "--hidden",
    "--no-require-git",
    "--no-ignore-dot",
    "--no-ignore-exclude",
    "--no-ignore-global",
    "--no-ignore-messages",
)
_PLAIN_GLOB = re.compile(r"(?:\*\*/)?\*?[\w.-]+\*?", re.ASCII)
_REFUSED = re.compile(rb"(?:rg: )?(/.*): Permission denied \(os error 13\)")


@dataclass(frozen=True)
class Output:
    exit_code: int
    stdout: bytes
    stderr: bytes


# Runs a command in a sandbox that shows the caller's files. None if it could not start, ran out of
# time (ripgrep waits for ever on a .gitignore that is a pipe) or had its output cut.
Run = Callable[[Sequence[str]], Output | None]


def candidates(files: Files, tree: Tree, expression: Expression, run: Run) -> list[str] | None:
    """The files that may match, in the order of a walk; None if ripgrep cannot tell."""
    pattern = expression.for_ripgrep()
    if pattern is None or tree.odd_ignore_file or tree.globs.doubtful:
        return None
    argv = ["rg", *_OPTIONS, "--ignore-case" if expression.ignore_case else "--case-sensitive"]
    wanted = [text for glob in tree.globs.wanted for text in expand(glob)]
    if all(_PLAIN_GLOB.fullmatch(glob) for glob in wanted):
        # A name may have the very braces in it.
        wanted += ["*[{]*"] if any("{" in glob for glob in tree.globs.wanted) else []
        argv += [f"--glob={glob}" for glob in wanted]
    argv.append("--glob=!.git" if tree.ignore else "--no-ignore")
    if tree.rules_beyond_repository or not tree.inherited:
        argv.append("--no-ignore-parent")
    output = run([*argv, "--regexp", pattern, "--", tree.root])
    if output is None or output.exit_code not in (0, 1, 2):
        return None
    complaints = output.stderr.splitlines()
    if output.exit_code == 2 and not complaints:
        return None
    if not all(_closed_to_us_too(files, line) for line in complaints):
        return None
    paths = os.fsdecode(output.stdout).split("\0")[:-1]
    # NUL sorts before any character of a name, and two of them before any folder.
    return sorted(paths, key=lambda path: "\0\0".join(path.rsplit("/", 1)).replace("/", "\0"))


def _closed_to_us_too(files: Files, complaint: bytes) -> bool:
    refused = _REFUSED.fullmatch(complaint)
    if refused is None:
        return False
    real = os.fsdecode(refused[1])
    if files.hidden(real):
        return True
    if not files.readable(real):
        return False
    try:
        os.close(open_exact(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
