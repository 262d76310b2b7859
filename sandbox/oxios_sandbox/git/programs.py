"""Finds the files outside a git folder that the user's own settings make git read or run."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from oxios_policies.patterns import within
from oxios_sandbox.git import pointers
from oxios_sandbox.git.disk import content_of

_MAX_FILES = 64
_INCLUDE = re.compile(r"include\.path|includeif\..+\.path")
_COMMAND = re.compile(
    r"core\.(fsmonitor|editor|pager|sshcommand|askpass|gitproxy|alternaterefscommand)"
    r"|filter\..+\.(clean|smudge|process)|diff\.(external|.+\.(textconv|command))|merge\..+\.driver"
    r"|hook\..+\.command|credential\.(.+\.)?helper|gpg\.(.+\.)?program|sequence\.editor|pager\..+"
)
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
    def __init__(self) -> None:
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

    def add_repository(self, folder: str, tree: str) -> None:
        """`tree` is where git runs its programs: the working tree, or a bare repository."""
        common = pointers.common_folder(folder)
        own = [f"{common}/config", f"{folder}/config.worktree"]
        self.run |= dict.fromkeys(filter(os.path.islink, (*own, f"{common}/hooks")), tree)
        self._add_hooks(f"{common}/hooks", tree)
        self._add_settings([*self._global, *self._settings(own, tree)], tree)

    def _settings(self, files: list[str], tree: str) -> Iterator[tuple[str, str]]:
        """Follows every include, whatever its condition, since a guest can change the branch."""
        files = [*files]
        for file in files:
            for key, values in pointers.settings_in(file).items():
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
                for number, word in enumerate(_words(value)):
                    for path in _readings(word, tree):
                        if os.path.isfile(path) or (not number and "/" in word):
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
            for name in set(os.listdir(folder)).intersection(_HOOKS):
                if os.path.islink(hook := f"{folder}/{name}"):
                    self.run.setdefault(hook, tree)
                for word in _words(os.fsdecode(content_of(hook)[: 16 << 10])) if tree else ():
                    if (word := _READ_BY.get(word, word)).strip("./") and re.search(
                        "[./A-Z]", word
                    ):
                        self.mentioned |= dict.fromkeys(_readings(word, tree), name)

    def _add(self, value: str, base: str, tree: str) -> list[str]:
        if path := _joined(value, base):
            self.run.setdefault(path, tree)
        return [path] if path else []


def _joined(value: str, base: str) -> str:
    path = posixpath.join(base, os.path.expanduser(value)) if value and "\0" not in value else ""
    return posixpath.normpath(path).replace("//", "/") if path.startswith("/") else ""


def _readings(word: str, tree: str) -> Iterator[str]:
    """What follows `$ROOT` or `$(git rev-parse --show-toplevel)` looks absolute, and is not."""
    return filter(None, dict.fromkeys([_joined(word, tree), _joined(word.lstrip("/"), tree)]))


@lru_cache(256)
def _words(script: str) -> tuple[str, ...]:
    code = re.sub(r"(?m)^\s*#.*|\$\w+", " ", script)
    return tuple(dict.fromkeys(re.findall(r"[\w./~+@-]+", code)))[:256]
