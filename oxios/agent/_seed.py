"""What a run is asked to do, and as whom."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from oxios._shared.scopes import one_of
from oxios.errors import InvalidRequest


@dataclass(frozen=True)
class Entity:
    name: str
    type: str = ""
    description: str = ""


@dataclass(frozen=True)
class Persona:
    name: str
    prompt: str = ""
    # A template's name, for a seed with no hint.
    role: str = ""


@dataclass(frozen=True)
class Seed:
    goal: str
    constraints: Sequence[str] = ()
    acceptance_criteria: Sequence[str] = ()
    ontology: Sequence[Entity] = ()
    # A template's name, "inherit", or terms with an optional `extends`.
    cspace_hint: str | Mapping[str, Any] | None = None
    # Shell lines that must exit with 0, in the run's sandbox, before it counts as finished.
    checks: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not _is_text(self.goal) or not self.goal.strip():
            raise InvalidRequest("a seed needs a goal, as UTF-8 text")
        for name in ("constraints", "acceptance_criteria", "checks"):
            items = getattr(self, name)
            if not isinstance(items, list | tuple) or not all(map(_is_text, items)):
                raise InvalidRequest(f"{name} must be a list of strings")
        if not isinstance(self.ontology, list | tuple) or not all(
            isinstance(entity, Entity) and all(map(_is_text, vars(entity).values()))
            for entity in self.ontology
        ):
            raise InvalidRequest("ontology must be a list of entities, whose fields are strings")
        if not isinstance(self.cspace_hint, str | Mapping | None):
            raise InvalidRequest("cspace_hint must be a template's name or a table of terms")

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Seed:
        """A seed from the keys of a seed file, format version 1."""
        given = {"goal": "", **data}
        if given.pop("version", 1) != 1:
            raise InvalidRequest("version: only 1 is known")
        _check_keys(given, cls)
        if isinstance(ontology := given.get("ontology"), list):
            given["ontology"] = [_entity(entry) for entry in ontology]
        return cls(**given)

    def _as_dict(self) -> dict[str, Any]:
        """What `from_dict` reads, as JSON values."""
        given = {**vars(self), "ontology": [vars(entity) for entity in self.ontology]}
        return {**json.loads(json.dumps(given, default=_plain))}


def _plain(value: Any) -> Any:
    """A hint's terms can hold paths, and any mapping or iterable."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return dict(value) if isinstance(value, Mapping) else list(value)


def _entity(entry: Any) -> Entity:
    if not isinstance(entry, Mapping) or "name" not in entry:
        raise InvalidRequest("each entity of the ontology needs a name")
    _check_keys(entry, Entity)
    return Entity(**entry)


def _check_keys(keys: Iterable[str], kind: Any) -> None:
    try:
        for key in keys:
            one_of(key, (field.name for field in fields(kind)), "key")
    except ValueError as error:
        raise InvalidRequest(str(error)) from None


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value.encode(errors="replace").decode() == value
