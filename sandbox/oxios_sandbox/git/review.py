"""Decides how much of a guest's change to one of git's control files may stand."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from oxios_policies.patterns import components, within_any
from oxios_sandbox.git import config, disk, index, pointers
from oxios_sandbox.git.disk import MAX_CONTROL_BYTES
from oxios_sandbox.git.entries import Kind
from oxios_sandbox.git.settings import is_harmless

_MAX_NEW_KEYS = 2000
_OBJECT = rb"[0-9a-f]{40}|[0-9a-f]{64}"
# A ref's name that stays among the refs.
_REF = rb"refs/(?>(?:(?!\.\.)[^\x00-\x20\x7f])+)"
_SYMBOLIC_REF = re.compile(rb"ref: (HEAD|%b)\n?" % _REF)
_MAX_REF_BYTES = 8192
_HEAD = re.compile(rb"(ref: %b|%b)\n?" % (_REF, _OBJECT))
_STRATEGY = rb"(ort|recursive|resolve|octopus|ours|subtree)"
_STEP = (
    rb"\s*(#.*|(p|pick|revert|r|reword|e|edit|s|squash|f|fixup|b|break|d|drop|l|label|t|reset"
    rb"|m|merge|noop)(\s.*)?|(u|update-ref)\s+%b\s*)?" % _REF
)
_STRATEGY_OPTION = (
    rb"(ours|theirs|patience|histogram|subtree|(no-)?renormalize|no-renames|ignore-[a-z-]+"
    rb"|(find-renames|rename-threshold|diff-algorithm)(=[\w%]+)?|subtree=[\w./-]+)"
)
# The lines that each file of a paused rebase, cherry-pick, bisection or `git am` may have.
_LINES = {
    "git-rebase-todo": _STEP,
    "todo": _STEP,
    "strategy": _STRATEGY,
    "strategy_opts": rb"(?>([ '\"-]++%b?)*)" % _STRATEGY_OPTION,
    "opts": rb"\[options\]|\t((?!(?i:strategy))[\w-]+ = [\w -]*|strategy = %b|strategy-option = %b)"
    % (_STRATEGY, _STRATEGY_OPTION),
    "apply-opt": rb"( '(-[Cp]\d+|--(whitespace=[\w-]+|ignore-[\w-]+|reject"
    rb"|(exclude|include|directory)=[^']*))')*",
    "head-name": rb"detached HEAD|" + _REF,
    "update-refs": rb"%b|%b" % (_REF, _OBJECT),
    "BISECT_START": rb"(?!-)\S+",
}
# What `git lfs install` writes. Its message differs between versions.
_LFS_HOOK = re.compile(
    rb"#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ (echo >&2|printf >&2 \"\\n%s\\n\\n\")"
    rb" \"(\\n|[\w ',./()-])*\"; exit 2; \}\ngit lfs [a-z-]+ \"\$@\"\n?"
)


@dataclass
class Verdict:
    """`content` is what the file should hold now. None is no file."""

    content: bytes | None
    refusal: str = ""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Reviewer:
    # Where the guest may write.
    roots: tuple[str, ...]
    hooks_are_free: bool = False

    def review(
        self, folder: str, name: str, kind: Kind, old: bytes | None, new: bytes, now: bytes | None
    ) -> Verdict:
        """The guest changed `name` in a git folder from `old` to `new`. The host's holds `now`."""
        try:
            if kind is Kind.CONFIG:
                return self._config(folder, old or b"", new, now or b"")
            if kind is Kind.TODO:
                return _steps(name, old or b"", new)
            if kind is Kind.INDEX:
                return Verdict(_index(new, pointers.hash_bytes(folder)))
            self._check(folder, name, kind, new)
        except ValueError as error:
            return Verdict(now, str(error))
        return Verdict(new)

    def _check(self, folder: str, name: str, kind: Kind, new: bytes) -> None:
        if kind is Kind.HEAD:
            if not _HEAD.fullmatch(new):
                raise ValueError("it names no branch or commit")
        elif kind is Kind.ID:
            if not re.fullmatch(rb"[\w-]{0,128}\n?", new):
                raise ValueError("it is not a project's id")
        elif kind is Kind.HOOK:
            if not (self.hooks_are_free or _LFS_HOOK.fullmatch(new)):
                raise ValueError("git would run it outside the sandbox")
        elif kind in (Kind.POINTER, Kind.CONTROL):
            if kind is Kind.CONTROL or not self._is_worktrees_own(folder, name, new):
                raise ValueError("it would send git somewhere else")
        elif kind is Kind.UNKNOWN:
            raise ValueError("it is not one of git's own files")

    def _is_worktrees_own(self, folder: str, name: str, new: bytes) -> bool:
        above = posixpath.dirname(folder)
        if posixpath.basename(above) != "worktrees":
            return False
        if name == "commondir":
            return new == b"../..\n" and os.path.isfile(f"{posixpath.dirname(above)}/HEAD")
        tree, entry = posixpath.split(pointers.path_in(new, folder))
        return entry == ".git" and self.is_working_tree(tree)

    def is_working_tree(self, path: str) -> bool:
        """Whether git may check a guest's commits out there."""
        return within_any(path, self.roots) and ".git" not in components(path.casefold())

    def _config(self, folder: str, old: bytes, new: bytes, now: bytes) -> Verdict:
        before, after = config.parse(old), config.parse(new)
        current = config.parse(now)
        accepted: dict[str, Sequence[str]] = {}
        refused: list[str] = []
        if len(after) > len(before) + _MAX_NEW_KEYS:
            raise ValueError(f"it has more than {_MAX_NEW_KEYS} new settings")
        for key in {**before, **after}:
            if (values := after.get(key, ())) in (before.get(key, ()), current.get(key, ())):
                continue
            if is_harmless(key, values, new_file=not now) or (
                key == "core.worktree"
                and all(
                    self.is_submodules(folder, pointers.path_in(os.fsencode(value), folder))
                    for value in values
                )
            ):
                accepted[key] = values
            else:
                refused.append(key)
        verdict = Verdict(config.edit(now, accepted) if accepted else now)
        meant = {key: values for key, values in {**current, **accepted}.items() if values}
        if config.parse(verdict.content or b"") != meant:
            raise ValueError("it is laid out so that one setting cannot be changed alone")
        if accepted and len(verdict.content or b"") > max(MAX_CONTROL_BYTES, len(now)):
            raise ValueError(f"it would be larger than {MAX_CONTROL_BYTES >> 20} MiB")
        if refused:
            verdict.refusal = f"a guest cannot change {', '.join(refused[:8])}"
        if now:
            for key, values in accepted.items():
                if values and re.fullmatch(r"remote\..+\.(push)?url", key):
                    verdict.warnings.append(f"git's {key} is now {values[-1]} in {folder}")
        return verdict

    def is_submodules(self, folder: str, tree: str) -> bool:
        """Whether `core.worktree` may name `tree` in this git folder."""
        if "modules" not in components(folder)[:-1] or folder.endswith("/.git"):
            return False
        return self.is_working_tree(tree) and pointers.git_folder(f"{tree}/.git") == folder


def stray_target(path: str, signature: disk.Signature | None) -> str:
    """Where the ref at `path` leads, if that is out of the refs. Otherwise nothing.

    Git follows a symbolic ref to any path, and then writes there and to a log of the same name.
    The answer is remembered by `signature`, if there is one.
    """
    with suppress(OSError):
        return _remembered_target(path, signature) if signature else _stray_target(path)
    return ""


@lru_cache(1 << 14)
def _remembered_target(path: str, _: disk.Signature) -> str:
    return _stray_target(path)


def _stray_target(path: str) -> str:
    content = disk.start_of(path, _MAX_REF_BYTES)
    harmless = len(content) < _MAX_REF_BYTES and _SYMBOLIC_REF.fullmatch(content)
    if harmless or not content.startswith(b"ref:"):
        return ""
    return repr(os.fsdecode(content[4:].strip()[:200]))


def _steps(name: str, old: bytes, new: bytes) -> Verdict:
    if name.upper() == "MERGE_RR":
        # It names files for git to read and write. Without it, a resolution is only not recorded.
        return Verdict(b"")
    allowed, known = _LINES.get(posixpath.basename(name), b""), set(old.split(b"\n"))
    lines = new.split(b"\n")
    kept = [line for line in lines if not line or line in known or re.fullmatch(allowed, line)]
    if len(kept) == len(lines):
        return Verdict(new)
    # Git cannot go on with a rebase that has no list of steps, even an empty one.
    content = b"\n".join(kept) if any(kept) or name.endswith("todo") else None
    return Verdict(content, "git would run some of its lines outside the sandbox")


def _index(content: bytes, hash_bytes: int) -> bytes:
    parsed = index.parse(content, hash_bytes)
    parsed.check()
    if parsed.is_plain:
        return content
    if parsed.is_split:
        raise ValueError("it is split, and has extensions that cannot be checked")
    return parsed.to_bytes()
