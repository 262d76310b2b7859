"""Checks settings against their tables. It loads pydantic, so import it once there are some.

No complaint repeats a value that may be a misplaced credential.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, get_args
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo

from oxios._shared.addressing import is_loopback
from oxios._shared.scopes import one_of
from oxios.errors import InvalidRequest
from oxios_server.settings.files import Document


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, hide_input_in_errors=True)


T = TypeVar("T", bound=Table)


def load(kind: type[T], document: Document) -> T:
    """Raises InvalidRequest with the file, the key and the cause."""
    context = {"folder": document.path.parent}
    return check(kind, document.data, str(document.path), document.route, context)


def check(
    kind: type[T], data: Any, where: str, route: tuple[str, ...] = (), context: Any = None
) -> T:
    try:
        return kind.model_validate(data, context=context)
    except ValidationError as error:
        # A misspelled key also shows as a missing one, and explains more.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    keys = [step for step in problem["loc"] if isinstance(step, str)]
    key, cause = ".".join([*route, *keys]), problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        try:
            one_of(keys[-1], _table_at(kind, keys[:-1]).model_fields, "key")
        except ValueError as unknown:
            cause = str(unknown)
    elif problem["type"] == "missing":
        cause = "it is missing"
    elif problem["type"] == "model_type":
        cause = "it must be a table"
    raise InvalidRequest(": ".join(filter(None, (where, key, cause))))


def _table_at(kind: type[Table], keys: list[str]) -> type[Table]:
    for key in keys:
        # Any other key is an entry's name.
        if field := kind.model_fields.get(key):
            kind = next(_tables_in(field.annotation), kind)
    return kind


def _tables_in(annotation: Any) -> Iterator[type[Table]]:
    if not (parts := get_args(annotation)) and isinstance(annotation, type):
        yield from [annotation] * issubclass(annotation, Table)
    for part in parts:
        yield from _tables_in(part)


def path_from(text: str, info: ValidationInfo) -> str:
    """A relative path starts at the folder of the file that it is in."""
    if not text or "\0" in text:
        raise ValueError("it must be a path")
    folder = (info.context or {}).get("folder", "")
    return os.path.abspath(os.path.join(folder, os.path.expanduser(text)))


def http_url(url: str, *, with_secret: bool = False, may_log_in: bool = False) -> SplitResult:
    """Raises ValueError. `with_secret` says that one will be sent there."""
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not url.isprintable():
        raise ValueError("it must be an http:// or https:// address, with a host")
    if "@" in parts.netloc and not may_log_in:
        raise ValueError("a credential goes in a header or a secret, not in the address")
    if with_secret and parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise ValueError("it must be https: a secret may go only over https, or to this machine")
    return parts


Path = Annotated[str, AfterValidator(path_from)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
