"""An Agent Skill as a program: SKILL.md's front matter stands in for the manifest."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from oxios_server.domains.programs.manifest import FOLDER, About, Capabilities, Manifest, Tool

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_PLAIN_DESCRIPTION = re.compile(r"""^description: +([^"'|>\s].*)$""", re.MULTILINE)
_MAX_FRONT_MATTER = 32 << 10
_INTERPRETERS = {".py": "python3", ".sh": "bash", ".js": "node", ".mjs": "node"}


def manifest_of(text: str, folder: Path) -> Manifest:
    """A skill declares no capabilities, so its scripts get the workspace and nothing else."""
    keys = _front_matter(text)
    metadata = keys.get("metadata")
    extra = {**keys, **metadata} if isinstance(metadata, dict) else keys
    for key in ("name", "description"):
        if not _text(keys, key):
            raise ValueError(f"the front matter has no {key}")
    about = About(
        name=_text(keys, "name"),
        description=_text(keys, "description"),
        version=_text(extra, "version"),
        author=_text(extra, "author"),
    )
    tools = _scripts(folder)
    return Manifest(about, tools=tools, capabilities=Capabilities(write=["."] if tools else None))


def _text(keys: dict[str, Any], key: str) -> str:
    value = keys.get(key)
    # YAML's escapes can spell half of a surrogate pair.
    return value.strip().encode(errors="replace").decode() if isinstance(value, str) else ""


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


def _scripts(folder: Path) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for path in sorted((folder / "scripts").glob("[A-Za-z0-9]*")):
        if path.suffix in _INTERPRETERS and path.is_file():
            spellings = [re.sub("[^a-z0-9_]", "-", s.lower())[:64] for s in (path.stem, path.name)]
            tools[spellings[spellings[0] in tools]] = Tool(
                description=f"Runs scripts/{path.name}.",
                command=[_INTERPRETERS[path.suffix], f"{FOLDER}/scripts/{path.name}"],
                passthrough=True,
            )
    return tools
