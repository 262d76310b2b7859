"""The file tools by name, as the kernel and a sandbox's file worker both call them.

Each takes its request's fields, and gives its reply's fields as plain values.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from oxios_sandbox.errors import BadInput
from oxios_sandbox.files import edit, entries, grep, listing, read, watch, write
from oxios_sandbox.files.names import shown
from oxios_sandbox.files.stop import Stop
from oxios_sandbox.paths import Files

Fields = dict[str, Any]
# A tool yields once, unless it streams. Every one is also given `stopped`.
Tool = Callable[..., Iterator[Fields]]


def _read(files: Files, **request: Any) -> Iterator[Fields]:
    page = read.read(files, **request)
    yield dict(vars(page), truncated=page.next_offset > 0, binary=not page.encoding)


def _write(files: Files, text: str = "", **request: Any) -> Iterator[Fields]:
    done = write.write(files, text=text, **request)
    yield dict(_written(done), warning=done.warning)


def _upload(files: Files, mode: str = "", **request: Any) -> Iterator[Fields]:
    if not re.fullmatch("(0?[0-7]{3})?", mode):
        raise BadInput("mode must be three octal digits, such as 644")
    done = write.upload(files, mode=int(mode, 8) if mode else None, **request)
    yield dict(_written(done), sha256=done.sha256)


def _written(done: write.Written) -> Fields:
    return {"size": done.size, "created": done.created, "in_place": not done.atomic}


def _download(files: Files, **request: Any) -> Iterator[Fields]:
    for status, data in read.download(files, **request):
        yield {"data": data, "size": status.st_size, "mode": listing.octal(status.st_mode)}


def _edit(files: Files, **request: Any) -> Iterator[Fields]:
    done = dict(vars(edit.edit(files, **request)))
    done["in_place"] = not done.pop("atomic")
    yield done


def _grep(files: Files, **request: Any) -> Iterator[Fields]:
    found = grep.grep(files, **request)
    yield {
        "matches": [*map(vars, found.matches)],
        "truncated": found.truncated,
        "engine": "ripgrep" if found.used_ripgrep else "re2",
        "warning": found.warning,
    }


def _find(files: Files, **request: Any) -> Iterator[Fields]:
    found = listing.find(files, **request)
    yield dict(vars(found), entries=[*map(vars, found.entries)])


def _ls(files: Files, **request: Any) -> Iterator[Fields]:
    found = listing.ls(files, **request)
    yield {"entries": [*map(vars, found.entries)], "truncated": found.truncated}


def _stat(files: Files, stopped: Stop, **request: Any) -> Iterator[Fields]:
    yield listing.describe(files, **request)


def _mkdir(files: Files, stopped: Stop, **request: Any) -> Iterator[Fields]:
    yield {"created": entries.mkdir(files, **request)}


def _move(files: Files, **request: Any) -> Iterator[Fields]:
    yield {"path": shown(files, entries.move(files, **request))}


def _remove(files: Files, **request: Any) -> Iterator[Fields]:
    yield {"removed": entries.remove(files, **request)}


def _watch(files: Files, **request: Any) -> Iterator[Fields]:
    yield from map(vars, watch.watch(files, **request))


_ALL = (
    _read,
    _write,
    _upload,
    _download,
    _edit,
    _grep,
    _find,
    _ls,
    _stat,
    _mkdir,
    _move,
    _remove,
    _watch,
)
TOOLS: dict[str, Tool] = {tool.__name__[1:]: tool for tool in _ALL}
