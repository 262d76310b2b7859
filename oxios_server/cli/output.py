"""Printing. Names and labels can come from guests and holders, so none reaches a terminal raw."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from google.protobuf import json_format
from google.protobuf.message import Message

from oxios_server.core.text import safe as safe


def complain(message: str, remedy: str = "") -> None:
    print(f"oxios: {safe(message)}", file=sys.stderr)
    if remedy:
        print(f"       {safe(remedy)}", file=sys.stderr)


def as_dict(message: Message) -> dict[str, Any]:
    """Proto JSON. Zeros are kept, so that an exit code of 0 is there to be read."""
    return json_format.MessageToDict(message, always_print_fields_with_no_presence=True)


def print_json(value: object) -> None:
    print(json.dumps(as_dict(value) if isinstance(value, Message) else value, indent=2))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[safe(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def print_text(text: str, file: TextIO | None = None) -> None:
    for line in text.splitlines():
        print(safe(line.expandtabs()), file=file)
