"""Writes a policy file. Its values may come from a guest, and stay values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from oxios_server.cli.output import safe


def policy_text(terms: Mapping[str, object], comments: Iterable[str] = ()) -> str:
    lines = [f"{key} = {_value(value)}" for key, value in {"version": 1, **terms}.items()]
    return "".join(f"{line}\n" for line in (*lines, *(f"# {safe(text)}" for text in comments)))


def _value(value: object) -> str:
    if isinstance(value, list):
        return "[\n" + "".join(f"    {_value(item)},\n" for item in value) + "]"
    if not isinstance(value, str):
        return str(value).lower()
    return '"' + "".join(map(_character, value)) + '"'


def _character(each: str) -> str:
    if each in '"\\':
        return f"\\{each}"
    return each if each.isprintable() else f"\\U{ord(each):08x}"
