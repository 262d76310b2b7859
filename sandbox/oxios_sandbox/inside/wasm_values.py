"""JSON to the values of the component model, and back. A bad value raises ValueError."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from typing import Any

from wasmtime import component as wit
from wasmtime.component._types import VariantLikeType

# Left to itself, the binding drops a case's tag when Python's types seem to tell the cases apart,
# and then cannot tell `ok` from `err` for us. With the tag always there, nothing is guessed.
VariantLikeType._tagged = lambda self: True  # type: ignore[method-assign]

_INTEGERS: dict[type, range] = {
    **{getattr(wit, f"U{n}"): range(2**n) for n in (8, 16, 32, 64)},
    **{getattr(wit, f"S{n}"): range(-(2 ** (n - 1)), 2 ** (n - 1)) for n in (8, 16, 32, 64)},
}
# Past this a JSON number is not exact, so it is written as a string.
_EXACT = 2**53
_F32_MAX = 3.4028235e38
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_HANDLES = (wit.OwnType, wit.BorrowType, wit.StreamType, wit.FutureType, wit.ErrorContext)


def signature(function: wit.FuncType) -> str:
    result = "" if function.result is None else f" -> {spelling(function.result)}"
    return f"func({_members(function.params)}){result}"


def _members(members: list[tuple[str, Any]]) -> str:
    return ", ".join(f"{name}: {spelling(kind)}" for name, kind in members)


def spelling(kind: Any) -> str:
    """The type as WIT writes it, with named types written out."""
    match kind:
        case None:
            return "_"
        case wit.ListType():
            return f"list<{spelling(kind.element)}>"
        case wit.TupleType():
            return f"tuple<{', '.join(map(spelling, kind.elements))}>"
        case wit.OptionType():
            return f"option<{spelling(kind.payload)}>"
        case wit.ResultType():
            return f"result<{spelling(kind.ok)}, {spelling(kind.err)}>"
        case wit.RecordType():
            return f"record {{{_members(kind.fields)}}}"
        case wit.VariantType():
            cases = (name if of is None else f"{name}({spelling(of)})" for name, of in kind.cases)
            return f"variant {{{', '.join(cases)}}}"
    word = type(kind).__name__.removesuffix("Type").lower()
    named = isinstance(kind, wit.EnumType | wit.FlagsType)
    return f"{word} {{{', '.join(kind.names)}}}" if named else word


def _cases(kind: Any) -> dict[str, Any]:
    return dict(kind._cases())


def _has_handle(kind: Any) -> bool:
    match kind:
        case wit.ListType():
            return _has_handle(kind.element)
        case wit.TupleType():
            return any(map(_has_handle, kind.elements))
        case wit.RecordType():
            return any(_has_handle(field) for _, field in kind.fields)
        case VariantLikeType():
            return any(map(_has_handle, _cases(kind).values()))
    return isinstance(kind, _HANDLES)


def lower_all(function: wit.FuncType, arguments: Any) -> list[Any]:
    if any(map(_has_handle, [function.result, *dict(function.params).values()])):
        raise ValueError("resources, streams and futures have no JSON form")
    return list(_lower_members(function.params, arguments, "").values())


def _lower_members(
    members: list[tuple[str, Any]], given: dict[str, Any], at: str
) -> dict[str, Any]:
    for name in given.keys() - dict(members).keys():
        raise ValueError(f"there is no {at}{name}")
    for name, kind in members:
        if name not in given and not isinstance(kind, wit.OptionType):
            raise ValueError(f"{at}{name} is missing")
    return {name: _lower(kind, given.get(name), at + name) for name, kind in members}


def _lower(kind: Any, value: Any, at: str) -> Any:
    match kind, value:
        case (None, None) | (wit.Bool(), bool()) | (wit.String(), str()):
            return value
        case wit.Char(), str() if len(value) == 1:
            return value
        case wit.EnumType(), str() if value in kind.names:
            return value
        case wit.FlagsType(), list() if all(item in kind.names for item in value):
            return set(value)
        case wit.F32() | wit.F64(), str() if value in _NOT_FINITE.values():
            return float(value)
        case wit.F32() | wit.F64(), int() | float() if not isinstance(value, bool):
            if isinstance(kind, wit.F64) or abs(value) <= _F32_MAX:
                return float(value)
        case wit.ListType(), str() if isinstance(kind.element, wit.U8):
            return value.encode()
        case wit.ListType(), list():
            element = kind.element
            items = [_lower(element, item, f"{at}[{n}]") for n, item in enumerate(value)]
            return bytes(items) if isinstance(element, wit.U8) else items
        case wit.TupleType(), list() if len(value) == len(kind.elements):
            return tuple(_lower(of, value[n], f"{at}[{n}]") for n, of in enumerate(kind.elements))
        case wit.RecordType(), dict():
            record = wit.Record()
            vars(record).update(_lower_members(kind.fields, value, f"{at}."))
            return record
        case wit.OptionType(), None:
            return wit.Variant("none")
        case wit.OptionType(), _ if not isinstance(kind.payload, wit.OptionType):
            return wit.Variant("some", _lower(kind.payload, value, at))
        case VariantLikeType(), str() if _cases(kind).get(value, kind) is None:
            return wit.Variant(value)
        case VariantLikeType(), dict() if len(value) == 1 and value.keys() <= _cases(kind).keys():
            ((tag, payload),) = value.items()
            return wit.Variant(tag, _lower(_cases(kind)[tag], payload, f"{at}.{tag}"))
        case _ if type(kind) in _INTEGERS:
            with suppress(ValueError):
                if (number := _integer(value)) in _INTEGERS[type(kind)]:
                    return number
    raise ValueError(f"{at} cannot be {str(value)[:40]!r}: its type is {spelling(kind)}")


def _integer(value: Any) -> int:
    if isinstance(value, str) and re.fullmatch("-?[0-9]{1,20}", value):
        return int(value)
    if type(value) in (int, float) and abs(value) < _EXACT and value == int(value):
        return int(value)
    raise ValueError(value)


def lift(kind: Any, value: Any) -> Any:
    match kind:
        case wit.ListType():
            element = kind.element
            return [lift(element, item) for item in value]
        case wit.TupleType():
            return list(map(lift, kind.elements, value))
        case wit.RecordType():
            return {name: lift(field, getattr(value, name)) for name, field in kind.fields}
        case wit.FlagsType():
            return [name for name in kind.names if name in value]
        case wit.OptionType() if value.tag == "none":
            return None
        case wit.OptionType() if not isinstance(kind.payload, wit.OptionType):
            return lift(kind.payload, value.payload)
        case VariantLikeType():
            return {value.tag: lift(_cases(kind)[value.tag], value.payload)}
        case wit.F32() | wit.F64() if not math.isfinite(value):
            return _NOT_FINITE[str(value)]
        case wit.U64() | wit.S64() if abs(value) >= _EXACT:
            return str(value)
    return value
