"""An Agent Skill as a program: SKILL.md's front matter stands in for the manifest."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from oxios_server.domains.programs.manifest import FOLDER, About, Capabilities, Manifest, Tool

_INTERPRETERS = {".py": "python3", ".sh": "bash", ".js": "node", ".mjs": "node"}


def manifest_of(keys: dict[str, Any], folder: Path) -> Manifest:
    """A skill declares no capabilities, so its scripts get the workspace and nothing else."""
    for key in ("name", "description"):
        if not _text(keys, key):
            raise ValueError(f"the front matter has no {key}")
    about = About(*(_text(keys, key) for key in ("name", "description", "version", "author")))
    tools = _scripts(folder)
    return Manifest(about, tools=tools, capabilities=Capabilities(write=["."] if tools else None))


def _text(keys: dict[str, Any], key: str) -> str:
    value = keys.get(key)
    # YAML's escapes can spell half of a surrogate pair.
    return value.strip().encode(errors="replace").decode() if isinstance(value, str) else ""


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
