"""Finds the files outside a git folder that the user's own settings make git read or run."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256

from oxios_policies.patterns import within, within_any
from oxios_sandbox.git import disk, pointers, running
from oxios_sandbox.git.disk import MAX_CONTROL_BYTES, MAX_SETTINGS_BYTES, content_of
from oxios_sandbox.links import resolved

_MAX_FILES = 64
_MAX_SCRIPT = 16 << 10
_REMEMBERED = 128
_INCLUDE = re.compile(r"include\.path|includeif\..+\.path")
_COMMAND = re.compile(
    r"core\.(fsmonitor|editor|pager|sshcommand|askpass|gitproxy|alternaterefscommand)"
    r"|filter\..+\.(clean|smudge|process)|diff\.(external|.+\.(textconv|command))|merge\..+\.driver"
    r"|hook\..+\.command|credential\.(.+\.)?helper|gpg\.(.+\.)?program|sequence\.editor|pager\..+"
    r"|interactive\.difffilter|gpg\.ssh\.defaultkeycommand|trailer\..+\.(cmd|command)"
    r"|(diff|merge)tool\..+\.(cmd|path)|remote\..+\.(upload|receive)pack|submodule\..+\.update"
    r"|lfs\.(customtransfer\..+\.(path|args)|extension\..+\.(clean|smudge))"
)
# A word that would name a script, if there were one.
_SCRIPT = re.compile(r"/|\.(\w*sh|py|pl|rb|php|lua|awk|sed|[cm]?[jt]s|jar)$")
_INTERPRETED = re.compile(r"(?<![\w.-])(?:(?:ba|da|z)?sh|python[\d.]*|perl|ruby|node) +(\w[\w.-]*)")
# These name no file: a placeholder such as %f, and a subcommand, as in `git-lfs clean`.
_PLACEHOLDER = re.compile(r" %[A-Za-z](?!\S)")
_SUBCOMMAND = re.compile(
    r"""(?<![\w.-])((git-[\w-]+|git|gh)["']?)( lfs| auth)? [a-z][\w-]*(?!\S)"""
)
# A program that is looked for on the PATH.
_ON_PATH = re.compile(r"""[!\s]*(["']?)([\w.+-]+)\1(?!\S)""")
_VARIABLE = re.compile(r"\$(\w+|\{[^}]*\}|\([^)]*\))")
_HOOKS = (
    *("applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit"),
    *("prepare-commit-msg", "commit-msg", "post-commit", "pre-rebase", "post-checkout"),
    *("post-merge", "pre-push", "pre-receive", "update", "proc-receive", "post-receive"),
    *("post-update", "reference-transaction", "push-to-checkout", "pre-auto-gc", "post-rewrite"),
    *("sendemail-validate", "post-index-change"),
)
# What the usual runners read, though a hook names only the runner.
_READ_BY = {
    **dict.fromkeys(("npm", "npx", "pnpm", "yarn", "bun"), "package.json"),
    "make": "Makefile",
    "lefthook": "lefthook.yml",
}


class Programs:
    """`repositories` are git folders, each with where git runs its programs for it."""

    def __init__(self, repositories: Iterable[tuple[str, str]], roots: Sequence[str]) -> None:
        self._seen: dict[str, object] = {}
        # The path, limit and digest of each read whose file could change and keep its version.
        self._mapped: set[tuple[str, int, bytes]] = set()
        # Each path that git runs or takes settings from, with its working tree. Some are missing.
        self.run: dict[str, str] = {}
        # Folders of hooks that a package manager writes again at each install.
        self.generated: list[str] = []
        # What a hook seems to use, with the hook. These are the project's own files.
        self.mentioned: dict[str, str] = {}
        home = os.path.expanduser("~")
        settings = os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
        named = (os.environ.get(f"GIT_CONFIG_{scope}", "") for scope in ("SYSTEM", "GLOBAL"))
        files = ["/etc/gitconfig", f"{settings}/git/config", f"{home}/.gitconfig"]
        files += filter(os.path.isabs, named)
        self.run |= dict.fromkeys(files, "")
        self._global = list(self._settings(files, ""))
        self._add_settings(self._global, "")
        for folder, tree in sorted(repositories):
            self._add_repository(folder, tree)
        self.named = self.run
        # Only what a guest could write matters.
        self.run = {path: self.run[path] for path in sorted(self.run) if is_in(path, roots)}
        self.generated = sorted({path for path in self.generated if within_any(path, roots)})
        self.mentioned = {p: hook for p, hook in self.mentioned.items() if within_any(p, roots)}

    def is_current(self) -> bool:
        return all(_version(path) == version for path, version in self._seen.items()) and all(
            sha256(content_of(path, limit)).digest() == was for path, limit, was in self._mapped
        )

    def _see(self, path: str) -> str:
        """For each path, before anything is learned from it."""
        if path not in self._seen:
            self._seen[path] = _version(path)
        return path

    def _read(self, path: str, limit: int = MAX_CONTROL_BYTES) -> bytes:
        try:
            status = os.stat(self._see(path))
        except OSError:
            return b""
        # Asked first, since the guest may end just after the file is read.
        mapped = disk.may_be_mapped(path, status, running.since_ns(running.now()))
        content = content_of(path, limit)
        if mapped:
            self._mapped.add((path, limit, sha256(content).digest()))
        return content

    def _add_repository(self, folder: str, tree: str) -> None:
        common = pointers.path_in(self._read(f"{folder}/commondir"), folder) or folder
        own = [f"{common}/config", f"{folder}/config.worktree"]
        self.run |= dict.fromkeys(
            filter(os.path.islink, map(self._see, (*own, f"{common}/hooks"))), tree
        )
        self._add_hooks(f"{common}/hooks", tree)
        self._add_settings([*self._global, *self._settings(own, tree)], tree)

    def _settings(self, files: list[str], tree: str) -> Iterator[tuple[str, str]]:
        """Follows every include, whatever its condition, since a guest can change the branch."""
        files = [*files]
        for file in files:
            for key, values in pointers.settings_of(self._read(file, MAX_SETTINGS_BYTES)).items():
                for value in values:
                    if not _INCLUDE.fullmatch(key):
                        yield key, value
                    elif len(files) < _MAX_FILES:
                        files += self._add(value, posixpath.dirname(file), tree)

    def _add_settings(self, settings: list[tuple[str, str]], tree: str) -> None:
        for key, value in settings:
            if key == "init.templatedir":
                self._add(value, "", "")
            elif key == "core.hookspath":
                self._add_hooks_path(_joined(value, tree), tree)
            elif _COMMAND.fullmatch(key):
                self._add_command(value[:_MAX_SCRIPT], tree)

    def _add_command(self, command: str, tree: str) -> None:
        command = _SUBCOMMAND.sub(r"\1", _PLACEHOLDER.sub("", command))
        scripts = _INTERPRETED.findall(command)
        if program := _ON_PATH.match(command):
            command = command[program.end() :]
            # The PATH may have the working tree on it.
            for path in _readings(program[2], tree):
                if os.access(self._see(path), os.X_OK) and os.path.isfile(path):
                    self.run.setdefault(path, tree)
        words = {*_words(command)}
        # With quotes, a name can hold any character.
        with suppress(ValueError):
            words.update(shlex.split(_VARIABLE.sub("", command))[:256])
        for word in words:
            for path in _readings(word, tree) if re.search(r"\w", word) else ():
                is_missing = not os.path.exists(self._see(path))
                if (
                    (word in scripts or _SCRIPT.search(word))
                    if is_missing
                    else os.path.isfile(path)
                ):
                    self.run.setdefault(path, tree)

    def _add_hooks_path(self, path: str, tree: str) -> None:
        if not path:
            return
        if tree and within(tree, path):
            self.run |= {f"{path}/{name}": tree for name in _HOOKS}
        elif posixpath.basename(path) == "_":
            # Husky's hooks only call those of the same name in the folder above.
            self.generated.append(path)
            self._add_hooks_path(posixpath.dirname(path), tree)
            return
        else:
            self.run.setdefault(path, tree)
        self._add_hooks(path, tree)

    def _add_hooks(self, folder: str, tree: str) -> None:
        with suppress(OSError):
            for name in set(os.listdir(self._see(folder))).intersection(_HOOKS):
                if os.path.islink(hook := self._see(f"{folder}/{name}")):
                    self.run.setdefault(hook, tree)
                for word in _words(os.fsdecode(self._read(hook)[:_MAX_SCRIPT])) if tree else ():
                    if (word := _READ_BY.get(word, word)).strip("./") and re.search(
                        "[./A-Z]", word
                    ):
                        self.mentioned |= dict.fromkeys(_readings(word, tree), name)

    def _add(self, value: str, base: str, tree: str) -> list[str]:
        if path := _joined(value, base):
            self.run.setdefault(path, tree)
        return [path] if path else []


_known: dict[object, Programs] = {}


def programs_of(repositories: frozenset[tuple[str, str]], roots: tuple[str, ...]) -> Programs:
    """Reading every setting again would double the cost of a short command."""
    key = repositories, roots
    if not ((found := _known.get(key)) and found.is_current()):
        if len(_known) >= _REMEMBERED:
            _known.clear()
        found = _known[key] = Programs(repositories, roots)
    return found


def _version(path: str) -> object:
    """Equal for as long as what is at the path, or behind its link, has not changed."""
    if not os.access(path, os.F_OK, follow_symlinks=False):
        return None
    found = []
    with suppress(OSError):
        found.append(disk.version(status := os.lstat(path)))
        if stat.S_ISLNK(status.st_mode):
            found.append(disk.version(os.stat(path)))
    return found


def is_in(path: str, roots: Sequence[str]) -> bool:
    return within_any(path, roots) or within_any(resolved(path), roots)


def _joined(value: str, base: str) -> str:
    path = posixpath.join(base, os.path.expanduser(value)) if value and "\0" not in value else ""
    return posixpath.normpath(path).replace("//", "/") if path.startswith("/") else ""


def _readings(word: str, tree: str) -> Iterator[str]:
    """What follows `$ROOT` or `$(git rev-parse --show-toplevel)` looks absolute, and is not."""
    return filter(None, dict.fromkeys([_joined(word, tree), _joined(word.lstrip("/"), tree)]))


@lru_cache(256)
def _words(script: str) -> tuple[str, ...]:
    code = re.sub(r"(?m)^[ \t]*+#.*|\$\w+", " ", script)
    return tuple(dict.fromkeys(re.findall(r"[\w./~+@-]+", code)))[:256]
