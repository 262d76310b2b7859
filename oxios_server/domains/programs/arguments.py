"""A caller's arguments, checked against a tool's declaration and turned into argv.

A value is always one word, and never one that the program could take for an option of its own.
Everything here raises ValueError.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from oxios._shared.scopes import one_of
from oxios._shared.structs import MAX_EXACT
from oxios_server.domains.programs.manifest import Argument, Scalar, Tool


def check_declaration(name: str, argument: Argument) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise ValueError("a name starts with a letter, and goes on with letters, digits, - and _")
    if argument.positional and (argument.flag or argument.type == "boolean"):
        raise ValueError("a positional argument has no flag, and is not a boolean")
    if argument.flag and not re.fullmatch(r"--?[A-Za-z0-9][\w-]*=?", argument.flag):
        raise ValueError(f"{argument.flag!r} is not a flag, such as -n, --top or --top=")
    if argument.required and argument.default is not None:
        raise ValueError("a required argument cannot have a default")
    for choice in argument.choices:
        _scalar("a choice", argument, choice)
    if argument.default is not None:
        for value in _values("the default", argument, argument.default):
            if argument.positional:
                _operand("the default", value)


def check_together(tool: Tool) -> None:
    positional = [name for name, argument in tool.arguments.items() if argument.positional]
    for name in positional[:-1]:
        if tool.arguments[name].repeated:
            raise ValueError(f"{name} is repeated, so it must be the last positional argument")


def usage(tool: Tool) -> str:
    words = []
    for name, argument in sorted(tool.arguments.items(), key=lambda item: item[1].positional):
        value = "" if argument.type == "boolean" else f" {name.upper()}"
        word = name.upper() if argument.positional else _flag(name, argument).rstrip("=") + value
        word += "..." if argument.repeated else ""
        words.append(word if argument.required else f"[{word}]")
    return " ".join([*words, *(["[ARGS...]"] if tool.passthrough else [])])


def argv(tool: Tool, named: Mapping[str, Any], words: Sequence[str]) -> list[str]:
    """What follows the tool's fixed words."""
    given = {name: value for name, value in named.items() if value is not None}
    for name in given:
        one_of(name, tool.arguments, "argument")
    for name, value in ({} if tool.passthrough else _parsed(tool, words)).items():
        if given.setdefault(name, value) is not value:
            raise ValueError(f"{name} is given twice")
    options: list[str] = []
    positional: list[str] = []
    skipped = ""
    for name, argument in tool.arguments.items():
        value = given.get(name, argument.default)
        values = [] if value is None else _values(name, argument, value)
        if argument.required and not values:
            raise ValueError(f"{name} is required")
        if not argument.positional:
            options += (word for item in values for word in _option(name, argument, item))
        elif values and skipped:
            raise ValueError(f"{name} comes after {skipped}, so that must be given too")
        else:
            skipped = skipped or ("" if values else name)
            positional += (_operand(name, item) for item in values)
    return [*options, *positional, *(words if tool.passthrough else ())]


def _flag(name: str, argument: Argument) -> str:
    return argument.flag or f"--{name.replace('_', '-')}="


def _option(name: str, argument: Argument, value: Scalar) -> list[str]:
    flag = _flag(name, argument)
    if argument.type == "boolean":
        return [flag.rstrip("=")] if value else []
    return [f"{flag}{value}"] if flag.endswith("=") else [flag, str(value)]


def _operand(name: str, value: Scalar) -> str:
    # Numbers too: -9 is an option to kill and gzip.
    if (word := str(value)).startswith("-") and word != "-":
        advice = f"; for a file, write ./{word}" if isinstance(value, str) else ""
        raise ValueError(f"{name} cannot start with -, like an option{advice}")
    return word


def _values(name: str, argument: Argument, value: object) -> list[Scalar]:
    items = value if argument.repeated and isinstance(value, list) else [value]
    values = [_scalar(name, argument, item) for item in items]
    if argument.choices and any(item not in argument.choices for item in values):
        raise ValueError(f"{name} must be one of {', '.join(map(str, argument.choices))}")
    return values


def _scalar(name: str, argument: Argument, value: object) -> Scalar:
    if isinstance(value, bool):
        if argument.type == "boolean":
            return value
    elif isinstance(value, str):
        if argument.type == "string":
            return value
    elif isinstance(value, int | float) and argument.type in ("integer", "number"):
        if abs(value) <= MAX_EXACT and value == int(value):
            return int(value)
        if argument.type == "number" and isinstance(value, float) and math.isfinite(value):
            return value
    kind = "an integer of at most 53 bits" if argument.type == "integer" else f"a {argument.type}"
    raise ValueError(f"{name} must be {kind}, not {str(value)[:40]!r}")


def _parsed(tool: Tool, words: Sequence[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, text in _pairs(tool, iter(words)):
        argument = tool.arguments[name]
        value = _from_text(argument, text)
        if argument.repeated:
            found.setdefault(name, []).append(value)
        elif name in found:
            raise ValueError(f"{name} is given twice")
        else:
            found[name] = value
    return found


def _pairs(tool: Tool, words: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Any argument can be given as --NAME, by its own flag, or if positional by its place."""
    flags = {f"--{name.replace('_', '-')}": name for name in tool.arguments}
    flags |= {a.flag.rstrip("="): name for name, a in tool.arguments.items() if a.flag}
    places = [name for name, argument in tool.arguments.items() if argument.positional]
    for word in words:
        flag, equals, text = word.partition("=")
        if flag in flags or re.match(r"--?[A-Za-z]", word):
            name = flags[one_of(flag, flags, "option")]
            if equals or tool.arguments[name].type == "boolean":
                yield name, text if equals else "true"
            elif (following := next(words, None)) is not None:
                yield name, following
            else:
                raise ValueError(f"{flag} needs a value")
        elif not places:
            raise ValueError(f"{word[:40]!r} is one argument too many")
        else:
            yield places[0] if tool.arguments[places[0]].repeated else places.pop(0), word


def _from_text(argument: Argument, text: str) -> object:
    """Text that does not fit its type is left as it is, to be refused by name."""
    try:
        if argument.type == "boolean":
            return {"true": True, "false": False}[text]
        return {"integer": int, "number": float, "string": str}[argument.type](text)
    except (KeyError, ValueError):
        return text
