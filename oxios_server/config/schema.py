"""The configuration file's format, version 1. No complaint repeats a value that may be secret."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
)

from oxios._shared import addressing, units
from oxios._shared.channel import keepalive_seconds
from oxios.errors import InvalidRequest
from oxios_sandbox.egress.upstream import Hop, check_exception
from oxios_server.cluster.settings import DatabaseSettings
from oxios_server.config.values import Config, Proxy, Tls, Traces
from oxios_server.domains import loading
from oxios_server.settings import files, schema


def _listen_address(text: str, info: ValidationInfo) -> str:
    if text.startswith(("unix:", "/", ".")):
        text = schema.path_from(text.removeprefix("unix://").removeprefix("unix:"), info)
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


def _proxy_url(text: str) -> str:
    # Not every helper could use another kind.
    if "://" in text and not text.strip().lower().startswith("http://"):
        raise ValueError("only a proxy whose URL starts with http:// can be used")
    Hop.parse(text)
    return text.strip() if "://" in text else f"http://{text.strip()}"


def _entries(value: Any) -> Any:
    """A list, or text as NO_PROXY has it."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


_Exception = Annotated[str, AfterValidator(check_exception)]
_Address = Annotated[str, AfterValidator(_listen_address)]
_Seconds = Annotated[float, BeforeValidator(_seconds)]


class _Log(schema.Table):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"


class _Tls(schema.Table):
    certificate: schema.Path
    key: schema.Path
    client_ca: schema.Path | None = None


class _Metrics(schema.Table):
    listen: Annotated[str, AfterValidator(_host_and_port)]


class _Traces(schema.Table):
    endpoint: Annotated[str, AfterValidator(_endpoint)]
    sample: Annotated[float, Field(ge=0, le=1)] = Traces.sample


class _Storage(schema.Table):
    root: schema.Path


class _Proxy(schema.Table):
    url: Annotated[str, Field(max_length=4096), AfterValidator(_proxy_url)]
    no_proxy: Annotated[list[_Exception], Field(max_length=256), BeforeValidator(_entries)] = []


class _File(schema.Table):
    listen: Annotated[list[_Address], Field(min_length=1)] = []
    sync: bool = Config.sync
    drain: _Seconds = Config.drain
    keepalive: Annotated[float, BeforeValidator(keepalive_seconds)] = Config.keepalive
    tls: _Tls | None = None
    log: _Log = _Log()
    metrics: _Metrics | None = None
    traces: _Traces | None = None
    database: DatabaseSettings | None = None
    storage: _Storage | None = None
    proxy: _Proxy | None = None


def read(path: Path) -> Config:
    data = files.read_file(path).data
    groups = [name for name in ("resources", *loading.setting_groups()) if name in data]
    own = {key: value for key, value in data.items() if key not in groups}
    file = schema.load(_File, files.Document(path, own))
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
        storage=file.storage.root if file.storage else None,
        proxy=Proxy(file.proxy.url, tuple(file.proxy.no_proxy)) if file.proxy else None,
        groups=tuple(groups),
    )
