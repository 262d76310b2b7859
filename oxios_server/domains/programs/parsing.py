"""The helper that parses manifests, TOML and YAML alike, into JSON. It reads only those files."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from oxios.errors import InvalidRequest
from oxios_policies.policy import decode_text, read_toml
from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_PLAIN_DESCRIPTION = re.compile(r"""^description: +([^"'|>\s].*)$""", re.MULTILINE)
_MAX_FRONT_MATTER = 32 << 10


def parse(request: Message, caller: Caller) -> None:
    for path in request["paths"]:
        caller.send(parsed(Path(path)))


def parsed(path: Path) -> Message:
    """Either the file as `json`, or its `mistake`."""
    try:
        data = read_toml(path) if path.suffix.lower() == ".toml" else _about(path)
        return {"json": json.dumps(data, default=str)}
    except InvalidRequest as error:
        return {"mistake": error.message.removeprefix(f"{path}: ")}
    except ValueError as error:
        return {"mistake": str(error)}
    except RecursionError:
        return {"mistake": "it is nested too deeply"}


def _about(path: Path) -> dict[str, str]:
    """Only these four texts, since YAML's aliases can make the whole of any size."""
    keys = _front_matter(decode_text(path.read_bytes()))
    metadata = keys.get("metadata")
    extra = {**keys, **metadata} if isinstance(metadata, dict) else keys
    places = {"name": keys, "description": keys, "version": extra, "author": extra}
    return {key: text for key, place in places.items() if isinstance(text := place.get(key), str)}


def _front_matter(text: str) -> dict[str, Any]:
    import yaml

    if not (found := _FRONT_MATTER.match(text[:_MAX_FRONT_MATTER])):
        raise ValueError("with no program.toml, it must start with front matter between --- lines")
    # Blank lines in front keep the numbers of the file's lines.
    source = "\n" * text.count("\n", 0, found.start(1)) + found[1]
    # People write `description: Use when: ...`, which YAML forbids and skill hosts accept.
    quoted = _PLAIN_DESCRIPTION.sub(
        lambda line: f"description: {json.dumps(line[1], ensure_ascii=False)}", source
    )
    problems = []
    for attempt in (source, quoted):
        try:
            # This loader makes only strings, lists and dicts, so a version 1.10 keeps its 0.
            keys = yaml.load(attempt, yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problems.append(f"line {line}: {error.problem}")
        except (yaml.YAMLError, RecursionError, OverflowError, ValueError):
            problems.append("the front matter is not YAML")
        else:
            return keys if isinstance(keys, dict) else {}
    raise ValueError(problems[0])
