"""A search pattern: what RE2 runs, and a version for ripgrep that matches at least as much."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

from oxios_sandbox.errors import BadInput

MAX_PATTERN_BYTES = 16 << 10
# Splits a pattern that RE2 has accepted.
_TOKEN = re.compile(
    r"""
      (?P<quoted> \\Q .*? (?: \\E | \Z ) )
    | (?P<group> \( \? P? < \w+ > )
    | (?P<syntax> \( \? [imsU-]* [:)] | [()|*+?]
                | \{ (?:0|[1-9][0-9]*) (?:,(?:0|[1-9][0-9]*)?)? \} )
    | (?P<start> \^ | \\A )
    | (?P<end> \$ | \\z )
    | (?P<boundary> \\[bB] )
    | (?P<set> \[ \^? \]? (?: \[:\^?[a-z]+:\] | \\. | [^\]] )* \]
             | \\[pPx] \{ [^}]* \} | \\[pP]. | \\x.. | \\[0-7]{1,3} | \\[A-Za-z] | \. )
    | \\? (?P<character> . )
    """,
    re.VERBOSE | re.DOTALL,
)
# Both kinds of anchor mean a line's, and a line may end in CRLF.
_ANCHORS = {"start": "(?m:^)", "end": r"(?m:\r?$)"}
_BEYOND_ASCII = re.compile(r"[^\0-\x7f]|\^|^\.$|\\[CDPSWpx0-7]")
# One character beyond ASCII in any encoding that is guessed, loosely.
_HIGH_BYTES = r"(?-u:[\x80-\xff][\x30-\xff]{0,3})"


def _compile(pattern: str, *, ignore_case: bool) -> Any:
    import re2

    options = re2.Options()
    options.case_sensitive = not ignore_case
    options.never_nl = options.never_capture = True
    options.log_errors = False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise BadInput(
            f"the pattern is not valid RE2: {reason}", "to search for the text itself, set literal"
        ) from None


class Expression:
    def __init__(self, pattern: str, *, literal: bool = False, ignore_case: bool = False) -> None:
        if not pattern:
            raise BadInput("the pattern is empty")
        if "\n" in pattern:
            raise BadInput("the pattern has a line break, and a match cannot span lines")
        if len(pattern.encode()) > MAX_PATTERN_BYTES:
            raise BadInput(f"the pattern is over {MAX_PATTERN_BYTES} bytes")
        self.ignore_case = ignore_case
        # If so, a wrong guess at a file's encoding cannot hide a match.
        self.is_ascii = pattern.isascii()
        if literal:
            pattern = re.escape(pattern)
        _compile(pattern, ignore_case=ignore_case)
        self._tokens = list(_TOKEN.finditer(pattern))
        by_line = "".join(
            _ANCHORS.get(each.lastgroup or "") or _either(each) for each in self._tokens
        )
        self._search = _compile(by_line, ignore_case=ignore_case).search
        self._text = None
        if not ignore_case and all(
            each["character"] and _either(each) == each[0] for each in self._tokens
        ):
            self._text = "".join(token["character"] for token in self._tokens).encode()

    def find(self, data: bytes, start: int = 0) -> int:
        """Where the next match in UTF-8 `data` begins, or -1."""
        if self._text is not None:
            return data.find(self._text, start)
        found = self._search(data, start)
        return -1 if found is None else int(found.start())

    def for_ripgrep(self) -> str | None:
        """The pattern in ripgrep's dialect, or None if it cannot be put that way.

        The dialects differ in their classes and escapes, so each is spelled out. ripgrep guesses
        no encoding, so whatever may match outside ASCII also matches any such bytes.
        """
        parts = []
        for token in self._tokens:
            match token.lastgroup:
                case "group":
                    parts.append("(?:")
                case "syntax":
                    parts.append(token[0])
                case "start" | "end" as anchor:
                    parts.append(_ANCHORS[anchor])
                case "boundary" if token[0] == r"\b":
                    # A character's last byte may look like a letter, as in Shift-JIS.
                    parts.append("(?:)")
                case "set" if token[0] != r"\C":
                    parts.append(_spell_set(token[0]))
                case "character":
                    parts.append(_spell_character(token["character"]))
                case _:
                    return None
        return "".join(parts) + ("" if self.is_ascii else f"|{_HIGH_BYTES}")


def _either(token: re.Match[str]) -> str:
    """A letter such as é also matches e and a combining accent, which looks the same."""
    letter = token["character"] or ""
    apart = unicodedata.normalize("NFD", letter)
    return token[0] if len(apart) <= 1 else f"(?:{token[0]}|{re.escape(apart)})"


def _spell_character(character: str) -> str:
    if character.isascii():
        return character if character.isalnum() else rf"\x{ord(character):02x}"
    return rf"\x{{{ord(character):x}}}"


def _spell_set(text: str) -> str:
    either_case = _compile(f"{text}|(?i:{text})", ignore_case=False)
    members = [code for code in range(128) if either_case.fullmatch(bytes([code]))]
    choices = ["[" + "".join(rf"\x{code:02x}" for code in members) + "]"] if members else []
    if not members or _BEYOND_ASCII.search(text):
        choices.append(_HIGH_BYTES)
    return "(?:" + "|".join(choices) + ")"
