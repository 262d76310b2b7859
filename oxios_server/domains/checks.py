"""Checks on what is about to be stored or lent. Each raises InvalidRequest."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from oxios._shared.net_rules import hosts_for_secrets
from oxios._shared.scopes import KINDS, normal_path
from oxios._shared.token import HEX_START, PREFIX
from oxios.errors import InvalidRequest
from oxios.v1.access_pb2 import Access
from oxios_policies.grant import Grant

M = TypeVar("M", bound=Message)
MAX_BYTES = 32 << 10
_MAX_ENTRIES = 64
# Nothing of any kind. A token's spaces only say where its other rights apply, so they stay.
NOTHING: dict[str, list[str]] = {f.name: [] for f in Access.DESCRIPTOR.fields if f.name != "spaces"}


@contextmanager
def invalid(what: str = "") -> Iterator[None]:
    """Reports a ValueError as the caller's mistake in `what`."""
    try:
        yield
    except ValueError as error:
        raise InvalidRequest(f"{what}: {error}" if what else str(error)) from None


def storable(request: M) -> M:
    data = request.SerializeToString()
    if len(data) > MAX_BYTES:
        raise InvalidRequest(
            f"the request is larger than {MAX_BYTES >> 10} KiB", remedy="pass long text in a file"
        )
    if re.search(f"(?:{PREFIX}|{HEX_START})[A-Za-z0-9_-]{{32}}".encode(), data):
        raise InvalidRequest(
            "the request holds a token, which is never stored or passed on",
            remedy="lend authority with a2a.delegate",
        )
    return request


def seconds(name: str, value: float, default: float, most: float) -> float:
    if not 0 <= value <= most:
        raise InvalidRequest(f"{name} must be between 0 and {most:g}")
    return value or default


class Waiting(Protocol):
    wait_seconds: float


def wait(request: Waiting, default: float) -> float:
    return seconds("wait_seconds", request.wait_seconds, default, 3600)


def name(text: str) -> str:
    if not re.fullmatch("[A-Za-z0-9._-]{0,64}", text):
        raise InvalidRequest("a name is up to 64 letters, digits, '.', '_' and '-'")
    return text


def moment(at: float) -> Timestamp:
    stamp = Timestamp()
    stamp.FromMilliseconds(int(at * 1000))
    return stamp


def terms(access: Access, grant: Grant) -> dict[str, list[str]]:
    """The kinds that are named, in normal form and with absolute paths."""
    found = {field.name: list(values) for field, values in access.ListFields()}
    if sum(map(len, found.values())) > _MAX_ENTRIES:
        raise InvalidRequest(f"access can name at most {_MAX_ENTRIES} things")
    for kind, values in found.items():
        with invalid(f"access.{kind}"):
            found[kind] = [_normal(kind, value, grant) for value in values]
    if hosts := hosts_for_secrets(found.get("secrets", ()), (*found.get("net", ()), *grant.net)):
        found["net"] = [*found.get("net", ()), *hosts]
    return {kind: list(dict.fromkeys(values)) for kind, values in found.items()}


def flags(access: Access) -> Iterator[str]:
    """Each thing that it names, as the flag that would grant it."""
    for field, values in access.ListFields():
        flag = KINDS[field.name].flag if field.name in KINDS else f"--{field.name}"
        yield from (
            f"{flag} {shlex.quote(value) if field.name == 'net' else value}" for value in values
        )


def _normal(kind: str, value: str, grant: Grant) -> str:
    # What a person is shown must be what is granted, so nothing may need escaping.
    if not value.isprintable() or value != value.strip():
        raise ValueError(f"{value!r} has a character that cannot be shown")
    if kind in KINDS:
        return KINDS[kind].typed(value)
    return normal_path(value, grant.workspace, grant.aliases)
