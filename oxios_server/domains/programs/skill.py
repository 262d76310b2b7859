"""An Agent Skill as a program: its scripts are its tools, and run as its instructions spell them.

Only the skill's own files can be started, so a token that holds it does not gain `exec`.
"""

from __future__ import annotations

import posixpath
import re
import shlex
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from oxios_server.domains.programs.digest import entries
from oxios_server.domains.programs.manifest import FOLDER, About, Capabilities, Manifest, Tool

_INTERPRETERS = {
    ".py": "python3",
    ".sh": "bash",
    **dict.fromkeys((".js", ".mjs", ".cjs", ".ts", ".mts"), "node"),
    ".rb": "ruby",
    ".pl": "perl",
}
# A skill with one such script runs it when no tool is named.
_PLAIN = re.compile(r"scripts/[A-Za-z0-9][^/]*\.(py|sh|m?js)")
_OTHERS_CODE = re.compile(r"(^|/)(node_modules|site-packages|__pycache__|\.[^/]*)/")
# What instructions put before a script, and how they name the skill's own folder.
_STARTER = re.compile(r"python(3(\.\d+)?)?|bash|sh|node|ruby|perl|uv|run|npx|tsx|-u")
_TOP = re.compile(r"^(\$\{?\w*SKILL_(DIR|ROOT|PATH)\}?|\{baseDir\}|<[\w ./-]*skill[\w ./-]*>)/")
# `python -m` would look in the workspace first, where the caller can leave a module. So would `-c`
# since 3.13, before its first line, but for PYTHONSAFEPATH. Older ones ignore that variable.
_RUN_MODULE = (
    "import sys; sys.path[:] = [sys.argv.pop(1), *filter(None, sys.path)];"
    " import os, runpy; del os.environ['PYTHONSAFEPATH'];"
    " runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)
_MAX_TOOLS = 256


@dataclass(frozen=True)
class Skill(Manifest):
    # Every script by its path, whether or not it is listed among the tools.
    scripts: Mapping[str, Tool] = field(default_factory=dict)
    default: str = ""

    def spelled(self, words: Sequence[str]) -> tuple[str, Tool, list[str]] | None:
        """The script that a line such as `python -m scripts.check x` starts, and its arguments."""
        rest = list(words)
        if rest and _STARTER.fullmatch(rest[0].partition(" ")[0]):
            with suppress(ValueError):
                rest[:1] = shlex.split(rest[0])
        while rest and _STARTER.fullmatch(rest[0]):
            del rest[0]
        if len(rest) > 1 and rest[0] == "-m":
            base = rest[1].replace(".", "/")
            found = (p for p in (f"{base}.py", f"{base}/__main__.py") if p in self.scripts)
            path = next(found, "") if "/" not in rest[1] else ""
            return (path, _as_module(path, rest[1]), rest[2:]) if path else None
        path = posixpath.normpath(_TOP.sub("", rest[0])) if rest else ""
        return (path, self.scripts[path], rest[1:]) if path in self.scripts else None

    def is_plain_word(self, word: str) -> bool:
        """A tool's name or, where a script needs no name, a file of the caller's for it."""
        if not self.default:
            return word in self.tools
        path = posixpath.normpath(word)
        return path in self.scripts and not path.startswith("scripts/")


def read(keys: Mapping[str, object], folder: Path, instructions: str) -> Skill:
    """`keys` is the front matter. A skill declares no capabilities, so it gets the workspace."""
    for key in ("name", "description"):
        if not _text(keys, key):
            raise ValueError(f"the front matter has no {key}")
    about = About(*(_text(keys, key) for key in ("name", "description", "version", "author")))
    # The specification forbids a name such as "PDF Tools", and hosts accept it.
    if re.fullmatch(r"[A-Za-z0-9 _-]+", about.name):
        about = replace(about, name="-".join(about.name.lower().split()))
    scripts = _scripts(folder)
    plain = list(filter(_PLAIN.fullmatch, scripts))
    others = [path for path in scripts if path not in plain and _is_tool(path, instructions)]
    tools: dict[str, Tool] = {}
    for path in (*plain, *others[:_MAX_TOOLS]):
        module = _module(path)
        as_module = path.endswith("/__main__.py") or _names_module(instructions, module)
        tool = _as_module(path, module) if as_module and path.endswith(".py") else scripts[path]
        tools.setdefault(_name(path, tools), tool)
    capabilities = Capabilities(write=["."] if scripts else None)
    default = next(iter(tools)) if len(plain) == 1 else ""
    return Skill(about, tools=tools, capabilities=capabilities, scripts=scripts, default=default)


def _text(keys: Mapping[str, object], key: str) -> str:
    value = keys.get(key)
    # YAML's escapes can spell half of a surrogate pair.
    return value.strip().encode(errors="replace").decode() if isinstance(value, str) else ""


def _scripts(folder: Path) -> dict[str, Tool]:
    found = {}
    listed = dict(entries(folder))
    if (folder / "scripts").is_symlink():
        listed |= {f"scripts/{each.name}": each.lstat() for each in (folder / "scripts").glob("*")}
    for path, status in sorted(listed.items()):
        if _OTHERS_CODE.search(path) or not (folder / path).is_file():
            continue
        if interpreter := _INTERPRETERS.get(PurePosixPath(path).suffix):
            found[path] = _tool(path, [interpreter, f"{FOLDER}/{path}"])
        elif path.startswith(("scripts/", "bin/")) and status.st_mode & stat.S_IXUSR:
            with (folder / path).open("rb") as file:
                if stat.S_ISREG(status.st_mode) and file.read(4).startswith((b"#!", b"\x7fELF")):
                    found[path] = _tool(path, [f"{FOLDER}/{path}"])
    return found


def _tool(path: str, command: list[str], **more: str) -> Tool:
    # For `from scripts.utils import …`, which counts on starting in the skill's folder.
    env = {"CLAUDE_SKILL_DIR": FOLDER, "PYTHONPATH": FOLDER, **more}
    return Tool(description=f"Runs {path}.", command=command, env=env, passthrough=True)


def _as_module(path: str, module: str) -> Tool:
    return _tool(path, ["python3", "-c", _RUN_MODULE, FOLDER, module], PYTHONSAFEPATH="1")


def _module(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__main__").replace("/", ".")


def _names_module(instructions: str, module: str) -> bool:
    return module in instructions and bool(re.search(rf"-m +{re.escape(module)}\b", instructions))


def _is_tool(path: str, instructions: str) -> bool:
    """The rest are libraries and templates, most likely."""
    *folders, name = path.split("/")
    if name == "__main__.py":
        return bool(folders)
    named = path in instructions or _names_module(instructions, _module(path))
    return name[0].isalnum() and (named or not {"scripts", "bin"}.isdisjoint(folders))


def _name(path: str, taken: Mapping[str, Tool]) -> str:
    whole = path.removesuffix("/__main__.py").removeprefix("scripts/")
    short, long = (
        re.sub("[^a-z0-9_]", "-", spelling.lower()).lstrip("-_")[:64] or "script"
        for spelling in (posixpath.splitext(whole)[0], whole)
    )
    return long if short in taken else short
