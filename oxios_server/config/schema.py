"""The configuration file's format, version 1. No complaint repeats a value that may be secret."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
)

from oxios._shared import addressing, units
from oxios._shared.channel import keepalive_seconds
from oxios._shared.scopes import one_of
from oxios.errors import InvalidRequest
from oxios_policies.policy import read_toml
from oxios_server.cluster.settings import DatabaseSettings
from oxios_server.config import Config, Tls, Traces
from oxios_server.core import validation


def _path(text: str, info: ValidationInfo) -> str:
    if not text or "\0" in text:
        raise ValueError("it must be a path")
    assert info.context
    return os.path.normpath(os.path.join(info.context["folder"], os.path.expanduser(text)))


def _listen_address(text: str, info: ValidationInfo) -> str:
    if text.startswith(("unix:", "/", ".")):
        text = _path(text.removeprefix("unix://").removeprefix("unix:"), info)
    if not text:
        raise ValueError("an address cannot be empty")
    try:
        return addressing.resolve(text)
    except InvalidRequest as error:
        raise ValueError(str(error)) from None


def _seconds(value: Any) -> float:
    return 0 if value == 0 and value is not False else units.duration(value)


def _host_and_port(text: str) -> str:
    addressing.host_of(text)
    return text


def _endpoint(text: str) -> str:
    scheme, _, rest = text.removesuffix("/").partition("://")
    with suppress(ValueError):
        if scheme in ("http", "https") and addressing.host_of(rest):
            return f"{scheme}://{rest}"
    raise ValueError("it must be http://HOST:PORT or https://HOST:PORT, for OTLP over gRPC")


_Path = Annotated[str, AfterValidator(_path)]
_Address = Annotated[str, AfterValidator(_listen_address)]
_Seconds = Annotated[float, BeforeValidator(_seconds)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Log(_Table):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"


class _Tls(_Table):
    certificate: _Path
    key: _Path
    client_ca: _Path | None = None


class _Metrics(_Table):
    listen: Annotated[str, AfterValidator(_host_and_port)]


class _Traces(_Table):
    endpoint: Annotated[str, AfterValidator(_endpoint)]
    sample: Annotated[float, Field(ge=0, le=1)] = Traces.sample


class _File(_Table):
    version: Literal[1]
    listen: Annotated[list[_Address], Field(min_length=1)] = []
    sync: bool = Config.sync
    drain: _Seconds = Config.drain
    keepalive: Annotated[float, BeforeValidator(keepalive_seconds)] = Config.keepalive
    tls: _Tls | None = None
    log: _Log = _Log()
    metrics: _Metrics | None = None
    traces: _Traces | None = None
    database: DatabaseSettings | None = None


def read(path: Path) -> Config:
    data = read_toml(path)
    # First, since a later version's keys would only be reported as unknown.
    if type(version := data.get("version", 1)) is not int or version != 1:
        raise InvalidRequest(f"{path}: version: this oxios reads version 1, not {version!r}")
    try:
        file = _File.model_validate(data, context={"folder": path.parent})
    except ValidationError as error:
        raise InvalidRequest(f"{path}: {_complaint(error)}") from None
    return Config(
        file=path,
        listen=tuple(file.listen),
        sync=file.sync,
        drain=file.drain,
        keepalive=file.keepalive,
        tls=Tls(**dict(file.tls)) if file.tls else None,
        log_level=file.log.level,
        log_json=file.log.format == "json",
        metrics=file.metrics.listen if file.metrics else None,
        traces=Traces(**dict(file.traces)) if file.traces else None,
        database=file.database,
    )


def _complaint(error: ValidationError) -> str:
    # A misspelled key also shows as a missing one, and explains more.
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    route = [step for step in problem["loc"] if isinstance(step, str)]
    cause = validation.cause(problem)
    if problem["type"] == "extra_forbidden":
        try:
            one_of(route[-1], _keys(route[:-1]), "key")
        except ValueError as unknown:
            cause = str(unknown)
    elif problem["type"] == "missing":
        cause = "start the file with: version = 1" if route == ["version"] else "it is missing"
    elif problem["type"] == "model_type":
        cause = f"it must be a table, [{'.'.join(route)}]"
    return f"{'.'.join(route)}: {cause}" if route else cause


def _keys(route: list[str]) -> list[str]:
    table: Any = _File
    for name in route:
        kind = table.model_fields[name].annotation
        table = (get_args(kind) or [kind])[0]
    return list(table.model_fields)
