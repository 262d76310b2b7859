"""What a model gets wrong that an rpc would take at its word, and so do harm without an error.

A program that sends the same means it, so these checks are the toolbox's and not the kernel's.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from oxios._shared.catalog import option
from oxios._toolbox.fields import WELL_KNOWN, map_value
from oxios.errors import InvalidRequest
from oxios.v1 import options_pb2 as options

# Where a path need not exist. Elsewhere, a path with a slip in it is simply not found.
_PATHS = (
    *("WriteRequest.path", "MkdirRequest.path", "MoveRequest.to"),
    *("AddJobRequest.cwd", "Access.read", "Access.write"),
)
_PATTERNS = ("SpawnAgentRequest.hide", "SpawnAgentRequest.protect")
_QUOTES = "\"'`“”‘’<>"
_LITERALLY = "; if that really is its name, put ./ before it"
_SHAPES = {
    r"^~(?:[\w.-]*(?=/)|$)": f"~ is not expanded{_LITERALLY}",
    r"^\$[A-Z_]+(?=/|$)|^\$[{(]|^%\w+%": f"variables are not expanded{_LITERALLY}",
    r"^[A-Za-z][A-Za-z0-9+.-]*:(?=[/\\])": f"it is a URL or a Windows path{_LITERALLY}",
    r"^(?:null|None|undefined)$": f"it looks like a missing value{_LITERALLY}",
    rf"(?<![^/])[{_QUOTES}]|[{_QUOTES}](?![^/])": "it has stray quotes",
    r"(?<![^/])\s|\s(?![^/])": "a name in it starts or ends with a space",
    r"[\x00-\x1f\x7f\u200b\ufeff]": "it has a line break or an invisible character",
    r"\\(?!x[0-9a-f]{2})": "folders are divided by /, and nothing needs a backslash",
    r"%20|%2[Ff]": "it is not percent-decoded",
    r"\.\w+(?::\d+(?:[:-]\d+)?|#L\d+(?:-L?\d+)?)$": "it ends with a line number",
}
_WILDCARD = {r"\*": "wildcards are not expanded"}
# A variable that starts a path, or a well-known one alone. Others, such as awk's $NF, are meant.
_VARIABLE = re.compile(
    r"(?:[\w-]+=)?\$\{?(?:[A-Z_][A-Z0-9_]+\}?/|(?:HOME|TMPDIR|PWD|PATH|USER)\}?$)"
)
# A longer one is the kernel's to refuse.
_MAX_PATH = 4096
_MAX_DOUBTS = 8


class Doubt(NamedTuple):
    """A path that looks like a slip. It is none if `path`, its odd part, exists."""

    path: str
    error: InvalidRequest


def doubts(message: Any, given: Mapping[str, Any], workspace: str) -> list[Doubt]:
    """For arguments of the right types. Raises InvalidRequest for what is certainly a slip."""
    found = list({each.path: each for each in _object(message, given, "", workspace)}.values())
    if len(found) > _MAX_DOUBTS:
        raise found[0].error
    return found


def _object(message: Any, given: Mapping[str, Any], where: str, workspace: str) -> Iterator[Doubt]:
    for field in message.fields:
        at, name = where + field.name, f"{message.name}.{field.name}"
        spellings = (given.get(key) for key in (field.name, field.camelcase_name))
        value = next((each for each in spellings if each is not None), None)
        if value is None:
            if option(field, options.stated):
                raise InvalidRequest(f"bad arguments: {at} is missing or null, so nothing was done")
            continue
        if name == "SignalProcessRequest.signal" and float(value) == 0:
            raise InvalidRequest(
                "bad arguments: signal 0 does not test a process here, and would end it",
                remedy="use processes_list to see whether it runs, or give 15 to end it",
            )
        if option(field, options.resource) == options.RESOURCE_EXEC:
            _check_argv(value, at)
        inner = field.message_type
        for index, item in enumerate(value if field.is_repeated else [value]):
            here = f"{at}[{index}]" if field.is_repeated else at
            if name in _PATHS or name in _PATTERNS:
                yield from _path(item, here, workspace, _WILDCARD if name in _PATHS else {})
            elif inner and inner.full_name not in WELL_KNOWN and not map_value(field):
                yield from _object(inner, item, f"{here}.", workspace)


def _check_argv(argv: Sequence[str], where: str) -> None:
    """With no shell, `rm -r out && ls src` would remove src, and `mkdir -p ~/a` make a folder ~."""
    searches = not {"grep", "rg"}.isdisjoint(argv[:2])
    for at, (before, word) in enumerate(pairwise(argv), 1):
        # As a first argument or an option's value, these are mostly a pattern or a separator.
        redirects = word in ("|", ">", ">>") and at > 1 and not before.startswith("-")
        expands = word.startswith("~/") or (_VARIABLE.match(word) and not searches)
        path = expands and not re.fullmatch("-[a-z]*c", before)
        if word in ("&&", "||", "2>&1") or redirects or path:
            raise InvalidRequest(
                f"bad arguments: no shell reads {where}, so {word[:100]!r} would be passed as is",
                remedy="give the line as shell, with quotes around what is meant as plain text",
            )


def _path(path: str, where: str, workspace: str, more: Mapping[str, str]) -> Iterator[Doubt]:
    shapes = {**_SHAPES, **more}
    if workspace.count("/") > 1:
        shapes[f"^{re.escape(workspace[1:])}(?=/)"] = f"it lacks its first /{_LITERALLY}"
    for shape, cause in shapes.items():
        if found := [*re.finditer(shape, path[:_MAX_PATH])]:
            odd = path[: found[-1].end()] + path[found[-1].end() :].partition("/")[0]
            remedy = "give a plain path, absolute or from the workspace"
            error = InvalidRequest(f"bad arguments: {where} is {path!r}: {cause}", remedy=remedy)
            yield Doubt(odd, error)
