"""Checks JSON against an SDK's TypedDicts. Unlike the SDKs, it refuses a field that they lack."""

import functools
import importlib
import types
import typing
from collections.abc import Iterable, Mapping

import typing_extensions as extensions


@functools.cache
def load(name):
    module, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(module), attribute)


@functools.cache
def _fields(kind):
    """Each field's type, and whether it is required."""
    fields = {}
    for name, hint in extensions.get_type_hints(kind, include_extras=True).items():
        origin = typing.get_origin(hint)
        required = origin is typing.Required or (
            origin is not typing.NotRequired and name in kind.__required_keys__
        )
        # Generated code adds the underscore to a name that Python has a use for.
        fields[name.removesuffix("_")] = (hint, required)
    return fields


def fault(value, kind, at="body"):
    """What is wrong with the value, or nothing."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if kind in (object, typing.Any):
        return ""
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fault(value, inner[0], at)
    if getattr(origin, "__name__", "") == "Nullable":
        return "" if value is None else fault(value, inner[0], at)
    if isinstance(kind, extensions.TypeAliasType):
        return fault(value, kind.__value__, at)
    if origin in (typing.Union, types.UnionType):
        faults = []
        for each in inner:
            faults.append(fault(value, each, at))
            if not faults[-1]:
                return ""
        return max(faults, key=lambda said: ("not one of" not in said, len(said.split()[0])))
    if origin is typing.Literal:
        return "" if value in inner else f"{at} is not one of {inner}"
    if extensions.is_typeddict(kind):
        return _object_fault(value, _fields(kind), at)
    if isinstance(origin, type) and issubclass(origin, Mapping):
        return "" if isinstance(value, dict) else f"{at} is not an object"
    if origin:
        assert issubclass(origin, Iterable), kind
        if not isinstance(value, list):
            return f"{at} is not a list"
        faults = (fault(each, inner[0], f"{at}.{n}") for n, each in enumerate(value))
        return next(filter(None, faults), "")
    right = type(value) is kind or (kind is float and type(value) is int)
    return "" if right else f"{at} is not {kind}"


def _object_fault(value, fields, at):
    if not isinstance(value, dict):
        return f"{at} is not an object"
    # The fields that tell a union's members apart come first, for a fault that makes sense.
    for name in sorted(value, key=lambda name: name not in ("type", "role")):
        if name not in fields:
            return f"{at}.{name} is an unknown field"
        if said := fault(value[name], fields[name][0], f"{at}.{name}"):
            return said
    absent = (name for name, (_, required) in fields.items() if required and name not in value)
    return next((f"{at}.{name} is required" for name in absent), "")
