"""The shape of a policy file, format version 1."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from oxios._shared.scopes import one_of
from oxios._shared.terms import Terms, restriction
from oxios.errors import InvalidRequest
from oxios_policies.exceptions import with_exceptions
from oxios_policies.origin import origin
from oxios_policies.patterns import bind


class PolicyFile(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    version: Literal[1] = 1
    description: str = ""
    extends: str | None = None
    label: str | None = None
    volume: str | None = None
    read: list[str] = []
    write: list[str] = []
    toolchains: list[str] = []
    hide: list[str] = []
    protect: list[str] = []
    unmask: list[str] = []
    exec: list[str] = []
    commands: list[str] | None = None
    net: list[str] = []
    secrets: list[str] = []
    programs: list[str] = []
    models: list[str] = []
    mcp: list[str] = []
    images: list[str] = []
    image: str | None = None
    root: bool | None = None
    publish: list[str] = []
    devices: list[str] = []
    gpu: bool | None = None
    record_changes: bool | None = None
    allow: list[str] = []
    spaces: list[str] = []
    tools: list[str] | None = None
    certificates: list[str] | None = None
    ttl: float | str | None = None
    memory: int | str | None = None
    timeout: float | str | None = None
    cpu: float | str | None = None
    processes: int | None = None
    output: int | str | None = None
    scratch: int | str | None = None
    disk: int | str | None = None
    fuel: int | None = None
    max_calls: int | None = None
    max_cpu: float | str | None = None
    max_model_tokens: int | None = None
    max_concurrent_runs: int | None = None
    keep_home: str | None = None
    home_defaults: dict[str, str] = {}
    any_secret: list[str] = []
    default_timeout: float | str | None = None
    env: dict[str, str] = {}


def validate(data: dict[str, Any], path: Path) -> dict[str, Any]:
    """Returns the data if it is a sound policy."""
    try:
        for key in data:
            one_of(key, PolicyFile.model_fields, "key")
        PolicyFile.model_validate(data)
        # A key written below [env] belongs to that table, where it would quietly do nothing.
        for table in ("env", "home_defaults"):
            for key in data.get(table, {}).keys() & PolicyFile.model_fields.keys():
                raise ValueError(f"{table}: {key} is a policy key; move it above [{table}]")
        restriction({k: v for k, v in data.items() if k in Terms.__annotations__}, now=0)
        origin(data)
        for kind in ("hide", "protect"):
            _check_patterns(kind, data.get(kind, []), extends="extends" in data)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidRequest(f"{path}: {problem['loc'][0]}: {problem['msg']}") from None
    except (ValueError, InvalidRequest) as error:
        raise InvalidRequest(f"{path}: {error}") from None
    return data


def _check_patterns(kind: str, texts: list[str], *, extends: bool) -> None:
    try:
        if kind == "hide":
            # An exception may be for a pattern of the policy that this one extends.
            texts = [text for text, _ in with_exceptions(["*"] * extends + texts)]
        for text in texts:
            bind(text, "/", ())
    except ValueError as error:
        raise ValueError(f"{kind}: {error}") from None
