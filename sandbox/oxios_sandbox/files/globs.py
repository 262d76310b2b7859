"""Globs and .gitignore rules. pathspec translates them and RE2 runs them, so none can be slow."""

from __future__ import annotations

import math
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product

from oxios_sandbox.errors import BadInput
from oxios_sandbox.files.names import escape

_MAX_ALTERNATIVES = 256
_BRACES = re.compile(r"(?<!\\)\{([^{}]*)\}")
# pathspec's expressions also match whatever lies beneath a match. Ending both the glob and the
# path with a character that no name has makes them match the entry itself and nothing else.
_END = "\0"
# What a name may hold that a glob reads otherwise: brackets; braces too; backslashes too.
_MARKS = tuple(map(re.compile, (r"(?<!\\)[][]", r"(?<!\\)[][{}]", r"[][{}\\]")))
_MAX_READINGS = 32


class _TooMany(ValueError):
    pass


def expand(glob: str) -> list[str]:
    """Spells out `{a,b}`. Raises ValueError if there are too many alternatives."""
    done, pending = [], [glob]
    while pending:
        text = pending.pop()
        found = _BRACES.search(text)
        if found is None:
            done.append(text)
            continue
        pending += [text[: found.start()] + x + text[found.end() :] for x in found[1].split(",")]
        if len(done) + len(pending) > _MAX_ALTERNATIVES:
            raise _TooMany("too many alternatives")
    return done


class _GlobSet:
    """Finds the last of several globs that matches an entry."""

    def __init__(self, encoding: str) -> None:
        import re2

        options = re2.Options()
        options.dot_nl = options.never_capture = True
        options.log_errors = False
        if encoding == "latin-1":
            options.encoding = re2.Options.Encoding.LATIN1
        self._encoding = encoding
        self._set = re2.Set.SearchSet(options)
        self._rules: list[tuple[bool, bool]] = []

    def add(self, glob: str, verdict: bool) -> None:
        """Raises ValueError if the text is not a glob."""
        import re2
        from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

        for text in expand(glob):
            folders_only = text.endswith("/")
            text = text.removesuffix("/")
            if text.rpartition("/")[2] == "**":
                text += "/*"
            if text.startswith(("!", "#")):
                text = "\\" + text
            expression, _ = GitIgnoreSpecPattern.pattern_to_regex(text + _END)
            if expression is None:
                raise ValueError("a bracket is not closed")
            try:
                self._set.Add(expression.encode(self._encoding))
            except re2.error:
                raise ValueError("a range is not valid") from None
            self._rules.append((verdict, folders_only))

    def compile(self) -> None:
        import re2

        try:
            self._set.Compile()
        except re2.error:
            raise BadInput("there are too many globs or ignore rules") from None

    def verdict(self, path: bytes, folder: bool) -> bool | None:
        found: list[int] = self._set.Match(path + b"\0") or []
        for index in sorted(found, reverse=True):
            verdict, folders_only = self._rules[index]
            if folder or not folders_only:
                return verdict
        return None


class IgnoreFile:
    """One .gitignore. Like git, it compares bytes and passes over lines that make no sense."""

    def __init__(self, folder: str, content: bytes) -> None:
        self._prefix = len(folder.rstrip("/")) + 1
        self._globs = _GlobSet("latin-1")
        for raw in content.removeprefix(b"\xef\xbb\xbf").split(b"\n"):
            line = raw.removesuffix(b"\r").decode("latin-1")
            if not line.endswith("\\ "):
                line = line.rstrip(" \t")
            if line.strip("!/") and not line.startswith("#"):
                with suppress(ValueError, re.error):
                    self._globs.add(line.removeprefix("!"), not line.startswith("!"))
        self._globs.compile()

    def verdict(self, real: str, folder: bool) -> bool | None:
        return self._globs.verdict(os.fsencode(real[self._prefix :]), folder)


def ignored(rules: Sequence[IgnoreFile], real: str, folder: bool) -> bool:
    """`rules` run from the innermost folder outwards; the first with an opinion decides."""
    for file in rules:
        verdict = file.verdict(real, folder)
        if verdict is not None:
            return verdict
    return False


class Globs:
    """A caller's choice of paths, relative to the folder `base`. `!` excludes.

    Names such as `[id]` and `{{name}}` are common, so brackets and braces also match themselves.
    """

    def __init__(self, globs: Sequence[str] = (), base: str = "/") -> None:
        if not all(glob.strip("!/") for glob in globs):
            raise BadInput("a glob is empty")
        self.given = globs
        self.wanted = [g + "**" if g.endswith("/") else g for g in globs if g[0] != "!"]
        self.empty = not globs
        self._base = escape(base.rstrip("/"))
        # Those that make sense only as names, each with its complaint, until one is matched.
        self._doubtful: dict[str, tuple[_GlobSet, str]] = {}
        self._wanted = self._compile(self.wanted)
        self._unwanted = self._compile(glob[1:] for glob in globs if glob[0] == "!")

    @property
    def doubtful(self) -> bool:
        return bool(self._doubtful)

    def includes(self, relative: str, folder: bool) -> bool:
        return self._wanted is None or self._matches(self._wanted, relative, folder)

    def excludes(self, relative: str, folder: bool) -> bool:
        return self._unwanted is not None and self._matches(self._unwanted, relative, folder)

    def vouch_for(self, glob: str) -> None:
        """Notes that this text is the name of something."""
        self._doubtful.pop(glob, None)

    def require_sense(self) -> None:
        """After a whole search: refuses a text that was neither a glob nor the name of anything."""
        for _, complaint in self._doubtful.values():
            raise BadInput(complaint)

    def _matches(self, globs: _GlobSet, relative: str, folder: bool) -> bool:
        path = unicodedata.normalize("NFC", escape(relative)).encode()
        if not globs.verdict(path, folder):
            return False
        for glob, (own, _) in list(self._doubtful.items()):
            if own.verdict(path, folder):
                del self._doubtful[glob]
        return True

    def _compile(self, globs: Iterable[str]) -> _GlobSet | None:
        compiled = None
        for glob in globs:
            compiled = compiled or _GlobSet("utf-8")
            text, *others = self._readings(glob)
            try:
                compiled.add(text, True)
            except ValueError as error:
                complaint = f"{glob!r} is not a glob: {error}".replace(r"\x00", "")
                if not others or isinstance(error, _TooMany):
                    raise BadInput(complaint) from None
                own = _GlobSet("utf-8")
                _add_valid(own, others)
                own.compile()
                self._doubtful[glob] = own, complaint
            _add_valid(compiled, others)
        if compiled:
            compiled.compile()
        return compiled

    def _readings(self, glob: str) -> list[str]:
        """The glob as written, and then with some or all of its marks standing for themselves."""
        texts = [glob[1:] if glob.startswith("./") else glob]
        if self._base and glob.startswith(f"{self._base}/"):
            texts.append(glob[len(self._base) :])
        readings: list[str] = []
        for text in texts:
            ways = [
                [part, *(marks.sub(r"\\\g<0>", part) for marks in _MARKS)]
                for part in text.split("/")
            ]
            distinct = [dict.fromkeys(each) for each in ways]
            mixed = math.prod(map(len, distinct)) <= _MAX_READINGS
            readings += map("/".join, product(*distinct) if mixed else zip(*ways, strict=True))
        return list(dict.fromkeys(unicodedata.normalize("NFC", each) for each in readings))


def _add_valid(compiled: _GlobSet, globs: Iterable[str]) -> None:
    for glob in globs:
        with suppress(ValueError):
            compiled.add(glob, True)
