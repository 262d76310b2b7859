"""`oxios run --dry-run` and `--review`: shows what a staged command changed, and asks about it."""

from __future__ import annotations

import codecs
import os
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

import oxios
from oxios.v1.stages_pb2 import Stage, StagedChange
from oxios_server.cli.output import complain, safe
from oxios_server.cli.terminal.attach import write_all


def harmless(text: str) -> str:
    """Lines of a guest's text, with whatever a terminal would act on spelled out."""
    return "\n".join("\t".join(map(safe, line.split("\t"))) for line in text.split("\n"))


def preview(stage: Stage) -> None:
    """The diff goes to standard output, exact unless that is a terminal, and the list to error."""
    exact = stage.diff_bytes or stage.diff.encode()
    write_all(1, harmless(stage.diff).encode() if os.isatty(1) else exact)
    _summarize(stage, sys.stderr)
    if stage.total_changes:
        complain("this was a dry run, so nothing was changed")


class Reviewer:
    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self._decoders = {fd: codecs.getincrementaldecoder("utf-8")("replace") for fd in (1, 2)}

    def relay(self, fd: int, data: bytes) -> None:
        """The command's own output could otherwise hide the diff, or have the terminal answer."""
        write_all(fd, harmless(self._decoders[fd].decode(data)).encode())

    def decide(self, kernel: oxios.Kernel, stage: Stage) -> None:
        if not stage.id:
            _summarize(stage, self._terminal)
            return
        committed = False
        try:
            while len(stage.changes) < stage.total_changes:
                page = kernel.stages.get(id=stage.id, offset=len(stage.changes))
                stage.changes.extend(page.stage.changes)
            self._terminal.write(f"\n{harmless(stage.diff)}")
            _summarize(stage, self._terminal)
            if any(change.problem for change in stage.changes):
                raise oxios.PermissionDenied("these changes cannot be committed")
            if self._agrees():
                for warning in kernel.stages.commit(id=stage.id).warnings:
                    complain(f"warning: {warning}")
                committed = True
        finally:
            if not committed:
                with suppress(oxios.OxiosError):
                    kernel.stages.discard(id=stage.id)
        print("Committed." if committed else "Discarded.", file=self._terminal)

    def _agrees(self) -> bool:
        # What was typed before the question is no answer to it.
        termios.tcflush(self._terminal, termios.TCIFLUSH)
        print("Commit these changes? [y/N] ", end="", file=self._terminal, flush=True)
        return os.read(self._terminal.fileno(), 1024).strip().lower() in (b"y", b"yes")


@contextmanager
def reviewer(wanted: bool) -> Iterator[Reviewer | None]:
    """Opens the terminal before the command runs, since there may be none."""
    if not wanted:
        yield None
        return
    with open_terminal("--review", "use --dry-run to see the changes") as terminal:
        yield Reviewer(terminal)


def open_terminal(flag: str, otherwise: str) -> TextIO:
    try:
        # After su, the device still belongs to the first user.
        named = os.isatty(0) and os.access(os.ttyname(0), os.R_OK | os.W_OK)
        fd = os.open(os.ttyname(0) if named else "/dev/tty", os.O_RDWR | os.O_NOCTTY)
    except OSError:
        raise oxios.InvalidRequest(f"{flag} needs a terminal to ask on", remedy=otherwise) from None
    return open(fd, "w", errors="backslashreplace")


def _summarize(stage: Stage, out: TextIO) -> None:
    count = stage.total_changes
    print(f"oxios: {count or 'no'} change{'' if count == 1 else 's'}", file=out)
    for change in stage.changes:
        print(f"  {change.action:8}  {safe(_described(change))}", file=out)
    if count > len(stage.changes):
        print(f"  and {count - len(stage.changes)} more", file=out)
    for path in stage.left_out:
        print(f"  left out  {safe(path)}  (a pipe or socket)", file=out)


def _described(change: StagedChange) -> str:
    notes = []
    if change.action == "mode" or (change.action == "modified" and change.kind == "file"):
        notes += [f"{change.old_mode} to {change.new_mode}"] * (change.old_mode != change.new_mode)
    if change.problem:
        notes.append(change.problem)
    elif not change.in_diff and change.kind != "folder" and change.action != "mode":
        notes.append("not in the diff")
    name = change.path + "/" * (change.kind == "folder")
    return f"{name}  ({'; '.join(notes)})" if notes else name
