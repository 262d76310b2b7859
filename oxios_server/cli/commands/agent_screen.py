"""What `oxios agent` prints and asks. Nothing of a model's or a guest's reaches a terminal raw."""

from __future__ import annotations

import re
import select
import sys
from contextlib import suppress

from oxios import InvalidRequest
from oxios._shared.token import redact
from oxios.agent import Event, Result
from oxios.agent._run import check_message
from oxios_server.cli.output import complain, safe

# Controls but for tab and newline, and the marks that reorder text. Joiners and spaces are prose.
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LINE = 160
_PROMPT = "you: "


class Screen:
    def __init__(self, *, words: bool) -> None:
        self._words = words
        # The last piece printed, while its line is open.
        self._said = ""
        self._streamed: list[str] = []

    def show(self, event: Event) -> None:
        if event.kind == "text":
            self._streamed.append(event.text)
            self._say(event.text)
            return
        self._end_line()
        text = " ".join(redact(event.text)[: 4 * _LINE].split())
        text = text[:_LINE] + "..." if len(text) > _LINE and event.kind != "notice" else text
        lead = {"call": f"> {event.tool}", "result": "  !" if event.is_error else "  <"}
        print(safe(f"{lead.get(event.kind, 'oxios:')} {text}"), file=sys.stderr)

    def conclude(self, result: Result) -> None:
        self._end_line()
        # A summary given to `finish` has not been printed.
        if result.output not in "".join(self._streamed):
            self._say(result.output)
            self._end_line()
        self._streamed.clear()
        steps = f"{result.steps} step{'s' * (result.steps != 1)}"
        used = f"{result.usage.input_tokens} tokens in, {result.usage.output_tokens} out"
        if result.stop != "error":
            complain(f"{result.stop.replace('_', ' ')}: {steps}, {used}")
        elif result.steps:
            complain(f"stopped after {steps}, {used}")
        if result.error:
            complain(result.error.message, result.error.remedy)

    def _say(self, text: str) -> None:
        if self._words:
            self._said = _CONTROLS.sub(lambda found: safe(found[0]), redact(text))
            print(self._said, end="", flush=True)

    def _end_line(self) -> None:
        if self._said and not self._said.endswith("\n"):
            print(flush=True)
        self._said = ""


def read_message() -> str:
    """The user's next line that says anything. Empty at the end of the input."""
    while line := _read_line():
        try:
            check_message(line)
        except InvalidRequest as error:
            complain(error.message)
            continue
        if message := line.lstrip("\ufeff").strip():
            return message
    return ""


def _read_line() -> str:
    if sys.stdin is None:
        return ""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        print(_PROMPT * sys.stdin.isatty(), end="", file=sys.stderr, flush=True)
        return sys.stdin.buffer.readline().decode(errors="surrogateescape")
    # It gives `input` editing and history, and lines longer than the terminal's own buffer.
    with suppress(ImportError):
        import readline  # noqa: F401
    lines = []
    try:
        lines.append(input(_PROMPT))
        # What is already waiting was pasted with it, and is part of the same message.
        while select.select([sys.stdin], [], [], 0)[0]:
            lines.append(input(" " * len(_PROMPT)))
        return "\n".join(lines) + "\n"
    except UnicodeDecodeError:
        complain("that line is not text in this terminal's encoding")
        return "\n"
    except EOFError:
        print()
        return "\n".join(lines)
