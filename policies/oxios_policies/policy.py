"""Policy files and the templates: TOML whose keys are terms."""

from __future__ import annotations

import codecs
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oxios._shared.scopes import one_of
from oxios._shared.terms import LISTS, as_list
from oxios.errors import InvalidRequest
from oxios_policies.exceptions import strays
from oxios_policies.patterns import plain_sets

TEMPLATES = ("readonly", "worker", "standard", "operator", "supervisor")
# One for each coding agent, after what they have in common.
PROFILES = ("coding-agent", "claude-code", "codex", "gemini", "aider", "opencode")
_FOLDER = Path(__file__).parent / "templates"
# These say "only these", so a later list takes the place of an earlier one.
_REPLACED = ("exec", "commands", "tools", "certificates")
_MAX_BYTES = 1 << 20
# tomllib takes memory by the square of the number of parts in a dotted key.
_DEEP_KEY = re.compile(
    r"""(?:\.[ \t]*+(?:[\w-]++|"(?>(?:[^"\\\n]|\\.)*)"|'[^'\n]*+')[ \t]*+){16}"""
)


@dataclass(frozen=True)
class Policy:
    terms: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    # The users' files that it was read from, as named and as resolved. Guests must not change them.
    files: tuple[Path, ...] = ()

    def plus(self, terms: Mapping[str, Any]) -> Policy:
        merged = dict(self.terms)
        for term, value in terms.items():
            term = "images" if term == "image" else term
            if term == "hide":
                # A pattern that is given again after an exception is free of it.
                value = [*merged.get(term, ()), *as_list(value)]
                value = value if any(t.startswith("!") for t in value) else [*dict.fromkeys(value)]
            elif term == "home_defaults":
                value = {**merged.get(term, {}), **value}
            elif term in LISTS and term not in _REPLACED:
                value = list(dict.fromkeys([*merged.get(term, ()), *as_list(value)]))
            merged[term] = value
        return Policy(merged, self.env, self.files)

    def unmasked(self, texts: Iterable[str], workspace: str = "") -> Policy:
        """Drops hide and protect patterns, named in any spelling. Raises ValueError."""

        def plain(text: str) -> str:
            return plain_sets(
                text.removeprefix(f"{workspace}/")
                .removeprefix("./")
                .removeprefix("**/")
                .rstrip("/")
            )

        terms = dict(self.terms)
        held = [plain(text) for kind in ("hide", "protect") for text in terms.get(kind, ())]
        dropped = {one_of(plain(text), held, "pattern") for text in texts}
        for kind in terms.keys() & {"hide", "protect"}:
            terms[kind] = [text for text in terms[kind] if plain(text) not in dropped]
        if "hide" in terms and not strays(self.terms["hide"]):
            for stray in strays(terms["hide"]):
                terms["hide"].remove(stray)
        return Policy(terms, self.env, self.files)

    def guarding_git_in(self, folders: Sequence[str]) -> Policy:
        """Moves the patterns for git out of a volume, where nobody runs git but guests."""
        protect = [
            moved
            for text in self.terms.get("protect", ())
            for moved in ([f"{f}/{text}" for f in folders] if text.startswith(".git/") else [text])
        ]
        return Policy({**self.terms, "protect": protect}, self.env, self.files)


def built_in(name: str) -> Path:
    """The file of a template or a profile. Raises ValueError."""
    return _FOLDER / f"{one_of(name, (*TEMPLATES, *PROFILES), 'policy')}.toml"


def load(name: str, folder: Path = Path(), _seen: tuple[Path, ...] = ()) -> Policy:
    """A template or profile by name, or a file. Raises InvalidRequest with file and key.

    A file's name has a slash or ends in .toml, so no file can stand in for a template.
    """
    if "\0" in name:
        raise InvalidRequest("a policy's name cannot contain NUL")
    if not _is_file(name):
        try:
            path = built_in(name)
        except ValueError as error:
            raise InvalidRequest(
                f"{_seen[-1]}: extends: {error}" if _seen else str(error)
            ) from None
        # The templates are validated by the tests, which spares each start loading pydantic.
        return _extend(read_toml(path), path, _seen)
    from oxios_policies.schema import validate

    path = folder / os.path.expanduser(name)
    if ".." in path.parts:
        # As a pattern reads it. Otherwise a link before the .. would lead past the protected file.
        path = Path(
            os.path.normpath(os.path.join(os.path.realpath(folder), os.path.expanduser(name)))
        )
    if os.path.realpath(path) in map(os.path.realpath, _seen):
        raise InvalidRequest(f"{_seen[-1]}: extends: {name} leads back to itself")
    policy = _extend(validate(read_toml(path), path), path, _seen)
    files = (*policy.files, path.absolute(), Path(os.path.realpath(path)))
    return Policy(policy.terms, policy.env, tuple(dict.fromkeys(files)))


def received(name: str, files: Sequence[tuple[str, bytes]], _seen: tuple[Path, ...] = ()) -> Policy:
    """Like `load`, and opens no file: `files` are the one named and then those that it extends."""
    if not _is_file(name):
        return load(name, _seen=_seen)
    if not files:
        raise InvalidRequest(f"the policy file {name[:200]} was not sent")
    from oxios_policies.schema import validate

    path = Path(files[0][0])
    data = validate(_parse(_limited(files[0][1], path), path), path)
    base = received(data["extends"], files[1:], (path,)) if "extends" in data else Policy()
    policy = _on(base, data, path)
    return Policy(policy.terms, policy.env, (*policy.files, path))


def _is_file(name: str) -> bool:
    return "/" in name or name.lower().endswith(".toml")


def _extend(data: dict[str, Any], path: Path, seen: tuple[Path, ...]) -> Policy:
    base = load(data["extends"], path.parent, (*seen, path)) if "extends" in data else Policy()
    return _on(base, data, path)


def _on(base: Policy, data: dict[str, Any], path: Path) -> Policy:
    try:
        base = base.unmasked(data.get("unmask", ()))
    except ValueError as error:
        raise InvalidRequest(f"{path}: unmask: {error}") from None
    own = ("version", "description", "extends", "unmask", "env")
    policy = base.plus({key: value for key, value in data.items() if key not in own})
    return Policy(policy.terms, {**base.env, **data.get("env", {})}, base.files)


def decode_text(data: bytes) -> str:
    """Text as editors save it: UTF-8, or UTF-16 with a byte order mark, and any line ends."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")


def read_limited(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return _limited(file.read(_MAX_BYTES + 1), path)
    except OSError as error:
        raise InvalidRequest(f"{path}: {error.strerror}") from None


def _limited(data: bytes, path: Path) -> bytes:
    if len(data) > _MAX_BYTES:
        raise InvalidRequest(f"{path}: the file is larger than 1 MiB")
    return data


def read_toml(path: Path) -> dict[str, Any]:
    return _parse(read_limited(path), path)


def _parse(data: bytes, path: Path) -> dict[str, Any]:
    try:
        if _DEEP_KEY.search(text := decode_text(data)):
            raise InvalidRequest(f"{path}: a dotted name is nested too deeply")
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidRequest(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidRequest(f"{path}: {error}") from None
    except ValueError:
        raise InvalidRequest(f"{path}: a number has too many digits") from None
    except RecursionError:
        raise InvalidRequest(f"{path}: it is nested too deeply") from None
