"""The kernel's tools, for a script that runs inside the program `python`.

`oxios.files.read(path="a.txt").text` and `oxios.call("files.read", {"path": "a.txt"})["text"]` are
the same call.
"""

import json as _json
import os as _os
import sys as _sys

from componentize_py_types import Err as _Err
from wit_world.imports import tools as _tools


class OxiosError(Exception):
    """A call was refused, or failed. `reason` is stable, such as PERMISSION_DENIED."""

    def __init__(self, reason, message, remedy):
        super().__init__(f"{message}; {remedy}" if remedy else message)
        self.reason, self.message, self.remedy = reason, message, remedy


class Reply(dict):
    """A JSON object, whose keys are also its attributes."""

    def __getattribute__(self, name):
        # Keys first, or a field named items or values would be out of reach.
        return self[name] if name in self else super().__getattribute__(name)


def call(tool, arguments=None, /, **more):
    """Calls a tool by name. Raises OxiosError."""
    request = _json.dumps({**(arguments or {}), **more}, default=_plain)
    # So that what was printed is not lost if the call outlasts the script's time.
    _sys.stdout.flush()
    try:
        return _json.loads(_tools.call(tool, request), object_hook=Reply)
    except _Err as error:
        raise OxiosError(**_json.loads(error.value)) from None


def _plain(value):
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else _os.fspath(value)


class _Service:
    def __init__(self, name):
        self._name = name

    def __getattr__(self, method):
        if method.startswith("_"):
            raise AttributeError(method)
        return lambda **arguments: call(f"{self._name}.{method}", arguments)


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return _Service(name)
