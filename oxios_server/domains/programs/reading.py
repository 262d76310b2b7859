"""Reads a program's folder into a manifest. Every mistake is named with its file and key.

A helper parses the file, and all that it gives back is checked here.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oxios._shared.scopes import one_of
from oxios._shared.terms import tool_name
from oxios.errors import InvalidRequest
from oxios_policies.grant import check_link
from oxios_policies.policy import decode_text
from oxios_sandbox.helper import HelperSpec
from oxios_sandbox.wire import Message
from oxios_server.core.text import clipped
from oxios_server.domains.programs import arguments, skill
from oxios_server.domains.programs import manifest as shape
from oxios_server.domains.programs.manifest import Argument, Manifest, McpServer, Tool
from oxios_server.runtime.helpers import Helpers

if TYPE_CHECKING:
    from pydantic import TypeAdapter

MANIFEST, INSTRUCTIONS = "program.toml", "SKILL.md"
MAX_TEXT_BYTES = 1 << 20
# ASCII, so that no name can pass for another.
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_MAX_DESCRIPTION = 4096
_MAX_LISTED = 256
_PARSE_SECONDS = 60
# Each table by the key that leads to it, for the nearest name to a misspelled one.
_TABLES: dict[str, Any] = {
    "program": shape.About,
    "tools": Tool,
    "arguments": Argument,
    "requires_tools": shape.RequiredTools,
    "host_requirements": shape.HostRequirements,
    "mcp": McpServer,
    "capabilities": shape.Capabilities,
}


def read_text(folder: Path, name: str) -> str:
    """A file of a program, with plain line ends and no byte order mark."""
    path = own_file(folder, name)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InvalidRequest(f"{name} is larger than 1 MiB")
    data = path.read_bytes()
    try:
        text = decode_text(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidRequest(f"{name}: line {line} is not UTF-8; save the file as UTF-8") from None
    if "\0" in text:
        raise InvalidRequest(f"{name} is not UTF-8 text")
    return text


def own_file(folder: Path, name: str) -> Path:
    """No guest can change an installed folder, so a path may be checked and then opened."""
    path = os.path.realpath(folder / name) if "\0" not in name else ""
    if not (path.startswith(f"{os.path.realpath(folder)}/") and os.path.isfile(path)):
        raise InvalidRequest(f"the program has no file {name}")
    return Path(path)


def spelled(folder: Path, name: str) -> str | None:
    """The folder's own spelling of a name. On many people's disks, skill.md is the same file."""
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return next((n for n in (name, *names) if n in names and n.lower() == name.lower()), None)


def instructions(folder: Path) -> str:
    if not (name := spelled(folder, INSTRUCTIONS)):
        raise InvalidRequest(f"there is no {INSTRUCTIONS}, so this is not a program or a skill")
    return read_text(folder, name)


def source(folder: Path) -> Path:
    """The file that stands for the program's manifest."""
    instructions(folder)
    return folder / (spelled(folder, MANIFEST) or spelled(folder, INSTRUCTIONS) or "")


def parse(helpers: Helpers, sources: Sequence[Path]) -> list[Message]:
    """What a helper makes of each. One process serves them all."""
    if not sources:
        return []
    paths = tuple(map(str, sources))
    # Escaped twice, a manifest can be several times the size of its file.
    most = 16 * MAX_TEXT_BYTES
    spec = HelperSpec("reading manifests", f"{__package__}.parsing", read=paths, message_bytes=most)
    with helpers.call(spec, "parse", {"paths": paths}) as channel, channel.deadline(_PARSE_SECONDS):
        return [channel.receive() or {} for _ in paths]


def manifest_of(source: Path, parsed: Message) -> Manifest:
    is_skill = source.name.lower() != MANIFEST
    with _at(INSTRUCTIONS if is_skill else MANIFEST):
        if not isinstance(text := parsed.get("json"), str):
            raise ValueError(clipped(str(parsed.get("mistake")), 4000))
        if not isinstance(data := json.loads(text), dict):
            raise ValueError("it is not a table")
        folder = source.parent
        found = skill.read(data, folder, instructions(folder)) if is_skill else _shaped(data)
        return _checked(found, folder)


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, InvalidRequest) as error:
        raise InvalidRequest(f"{place}: {error}") from None
    except RecursionError:
        raise InvalidRequest(f"{place}: it is nested too deeply") from None


@cache
def _adapter() -> TypeAdapter[Manifest]:
    from pydantic import TypeAdapter

    return TypeAdapter(Manifest)


def _shaped(data: dict[str, Any]) -> Manifest:
    from pydantic import ValidationError

    if data.get("format", 1) != 1:
        raise ValueError(f"this oxios reads format 1, not format {data['format']!r}")
    try:
        return _adapter().validate_json(json.dumps(data))
    except ValidationError as error:
        problems = error.errors()
    # A misspelled key also shows as a missing one, and explains more.
    unknown = [p for p in problems if p["type"] == "unexpected_keyword_argument"]
    route = _route(data, (unknown or problems)[0]["loc"])
    if not unknown:
        raise ValueError(f"{'.'.join(route) or 'the file'}: {problems[0]['msg']}")
    *above, key = route
    table = _TABLES[above[0 if len(above) < 3 else 2]] if above else Manifest
    with _at(".".join(above) or "the top level"):
        one_of(key, [field.name for field in fields(table)], "key")
    raise ValueError(f"{key} is not allowed")


def _route(data: Any, location: tuple[int | str, ...]) -> list[str]:
    """Pydantic's location, less the names that it gives the members of a union."""
    route = []
    for step in location:
        if isinstance(data, dict):
            data = data.get(step)
        elif isinstance(data, list) and isinstance(step, int):
            data = data[step]
        else:
            break
        route.append(str(step))
    return route


def _checked(manifest: Manifest, folder: Path) -> Manifest:
    _check_name("the name", manifest.program.name)
    if not 0 < len(manifest.program.description.strip()) <= _MAX_DESCRIPTION:
        raise ValueError(f"the description must have 1 to {_MAX_DESCRIPTION} characters")
    for name, tool in manifest.tools.items():
        with _at(f"tools.{name}"):
            _check_name("the name", name)
            _check_tool(tool, folder)
    names = [server.name for server in manifest.mcp]
    binaries = [*manifest.host_requirements.required, *manifest.host_requirements.optional]
    for key, listed in (("mcp", names), ("host_requirements", binaries)):
        if len(listed) > _MAX_LISTED:
            raise ValueError(f"{key}: it can have at most {_MAX_LISTED} entries")
    for server in manifest.mcp:
        with _at("mcp"):
            _check_name("a server's name", server.name)
            if names.count(server.name) > 1:
                raise ValueError(f"two servers are named {server.name}")
            _check_command(server, folder)
    with _at("requires_tools"):
        for name in manifest.requires_tools.names:
            tool_name(name)
    for name in binaries:
        if not re.fullmatch(r"[\w.+\[-]+", name):
            raise ValueError(f"host_requirements: {name!r} is not the bare name of a binary")
    with _at("capabilities"):
        link = manifest.link
        check_link(link)
        for path in (*link.paths.read, *link.paths.write):
            if path.startswith("~"):
                raise ValueError(
                    f"{path}: a manifest does not expand ~; / is all that a caller has"
                )
    return manifest


def _check_name(what: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{what} {name[:80]!r} must be 1 to 64 of a-z, 0-9, - and _")


def _check_tool(tool: Tool, folder: Path) -> None:
    if bool(tool.command) == bool(tool.wasm):
        raise ValueError("give either command or wasm")
    if tool.command:
        _check_command(tool, folder)
    else:
        with own_file(folder, tool.wasm).open("rb") as file:
            if file.read(4) != b"\0asm":
                raise ValueError(f"{tool.wasm} is not a WebAssembly file")
    for name, argument in tool.arguments.items():
        with _at(f"arguments.{name}"):
            arguments.check_declaration(name, argument)
    arguments.check_together(tool)


def _check_command(launch: Tool | McpServer, folder: Path) -> None:
    if not launch.command or not (first := launch.words(shape.FOLDER)[0]):
        raise ValueError("the command is empty")
    if isinstance(launch.command, str) and " " in first:
        raise ValueError('no shell splits the command: write it as a list, such as ["wc", "-l"]')
    if first.endswith(".wasm"):
        raise ValueError(f"{first} is not a native command; a tool names it with wasm")
    if first.startswith(f"{shape.FOLDER}/"):
        name = first.removeprefix(f"{shape.FOLDER}/")
        if not own_file(folder, name).stat().st_mode & 0o100:
            raise ValueError(f"{name} is not executable; chmod +x it, or name its interpreter")
    elif "/" in first and not first.startswith("/"):
        raise ValueError(f"{first} would be found in the workspace; write ./{first}")
