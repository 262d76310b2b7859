"""Searches files for the lines that match an RE2 pattern."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from oxios_sandbox.errors import BadInput, Missing
from oxios_sandbox.files import lines, ripgrep
from oxios_sandbox.files.expression import Expression
from oxios_sandbox.files.globs import Globs
from oxios_sandbox.files.listing import MAX_BYTES, chooses_file
from oxios_sandbox.files.named import named_paths
from oxios_sandbox.files.names import shown
from oxios_sandbox.files.read import require_counts
from oxios_sandbox.files.stop import Stop, check, checking, never
from oxios_sandbox.files.text import named
from oxios_sandbox.files.walk import Tree, is_folder, starting_points
from oxios_sandbox.linux import open_exact
from oxios_sandbox.paths import Files, open_regular

DEFAULT_MATCHES = 200
MAX_MATCHES = 20_000
MAX_CONTEXT = 50
_GUESSES = 5
# The entry was a regular file a moment ago. Should it be a pipe by now, nothing waits for it.
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


@dataclass
class Found:
    matches: list[lines.Match] = field(default_factory=list)
    truncated: bool = False
    used_ripgrep: bool = False
    # By path, the encodings that were guessed where that bears on the result.
    guessed: dict[str, str] = field(default_factory=dict)

    @property
    def warning(self) -> str:
        if not self.guessed:
            return ""
        some = ", ".join(f"{p} as {name}" for p, name in islice(self.guessed.items(), _GUESSES))
        more = f" and {len(self.guessed) - _GUESSES} more" * (len(self.guessed) > _GUESSES)
        return f"not valid UTF-8, so read by a guess: {some}{more}; if that is wrong, set encoding"


def grep(
    files: Files,
    pattern: str,
    path: str = "",
    *,
    literal: bool = False,
    ignore_case: bool = False,
    context: int = 0,
    globs: Sequence[str] = (),
    include_ignored: bool = False,
    first_only: bool = False,
    limit: int = 0,
    encoding: str = "",
    run: ripgrep.Run | None = None,
    stopped: Stop = never,
) -> Found:
    """The first `limit` matches in the order of a walk. `first_only` gives one for each file."""
    require_counts(context=context, limit=limit)
    if context > MAX_CONTEXT:
        raise BadInput(f"context cannot be over {MAX_CONTEXT} lines")
    limit = min(limit or DEFAULT_MATCHES, MAX_MATCHES)
    expression = Expression(pattern, literal=literal, ignore_case=ignore_case)
    given = named(encoding)
    base, roots = starting_points(files, path)
    chosen = Globs(globs, base)
    found, room = Found(), MAX_BYTES
    matched: set[str] = set()

    def beneath(root: str, globs: Globs) -> Iterator[tuple[str, int]]:
        if is_folder(root):
            tree = Tree(files, root, base, globs, ignore=not include_ignored)
            # ripgrep would not read the files in the named encoding.
            likely = ripgrep.candidates(files, tree, expression, run) if run and not given else None
            found.used_ripgrep |= likely is not None
            yield from _walked(tree, stopped) if likely is None else _named(tree, likely, stopped)
        elif chooses_file(globs, base, root):
            with open_regular(root) as file:
                yield root, os.dup(file.fileno())

    def opened() -> Iterator[tuple[str, int]]:
        more = list(named_paths(files, base, chosen, follow=True))
        for root in roots:
            yield from beneath(root, chosen)
        for root in more:
            with suppress(BadInput, Missing):
                yield from beneath(root, Globs([glob for glob in globs if glob[0] == "!"], base))
        chosen.require_sense()

    for real, fd in opened():
        # One more than is wanted shows whether anything was left out.
        most = 1 if first_only else limit + 1 - len(found.matches)
        try:
            check(stopped)
            if real in matched:
                continue
            matches, read_as = lines.search(fd, expression, given, context, most, stopped)
        except OSError:
            continue
        finally:
            os.close(fd)
        if read_as and read_as.guessed and (matches or not expression.is_ascii):
            found.guessed[shown(files, real)] = read_as.name
        for match in checking(matches, stopped):
            matched.add(real)
            match.path = shown(files, real)
            texts = [match.path, match.text, *match.before, *match.after]
            room -= sum(len(text.encode()) + 8 for text in texts)
            if room < 0 or len(found.matches) == limit:
                found.truncated = True
                return found
            found.matches.append(match)
    return found


def _walked(tree: Tree, stopped: Stop) -> Iterator[tuple[str, int]]:
    for folder in tree.walk(stopped):
        for entry in folder.entries:
            try:
                if entry.is_file(follow_symlinks=False):
                    yield folder.prefix + entry.name, os.open(entry.name, _READ, dir_fd=folder.fd)
            except OSError:
                continue


def _named(tree: Tree, paths: list[str], stopped: Stop) -> Iterator[tuple[str, int]]:
    for real in paths:
        check(stopped)
        if tree.admits(real):
            with suppress(OSError):
                yield real, open_exact(real, _READ)
