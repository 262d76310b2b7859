"""What each path in a git folder is. A guest may change only what is named here."""

from __future__ import annotations

import re
from enum import Enum


class Kind(Enum):
    # Git reads these, and never runs or follows what they say.
    DATA = "data"
    # Of these, the content decides.
    HEAD = "head"
    CONFIG = "config"
    TODO = "todo"
    HOOK = "hook"
    POINTER = "pointer"
    # These are refused, whatever they hold.
    CONTROL = "control"
    UNKNOWN = "unknown"


# The bulk of a repository. A sandbox works on the real ones.
STORES = ("objects", "refs", "logs", "lfs", "reftable", "rr-cache")
_STEP = r"(rebase-merge|rebase-apply|sequencer)"
# The first that matches the whole path counts.
_RULES = [
    (kind, re.compile(pattern, re.DOTALL))
    for kind, pattern in (
        (Kind.HEAD, r"HEAD"),
        (Kind.CONFIG, r"config|config\.worktree"),
        (Kind.POINTER, r"commondir|gitdir"),
        (Kind.DATA, r"hooks/[^/]+\.sample"),
        (Kind.HOOK, r"hooks(/.+)?"),
        (Kind.TODO, rf"{_STEP}/(git-rebase-todo|todo|strategy|opts)"),
        (Kind.CONTROL, r"objects/info/(http-)?alternates|(remotes|branches)/.+"),
        (Kind.DATA, rf"({'|'.join(STORES)}|{_STEP}|NOTES_MERGE_WORKTREE|lost-found)(/.+)?"),
        (Kind.DATA, r"[A-Z_]+|index|sharedindex\.[0-9a-f]+|packed-refs|shallow|description"),
        (Kind.DATA, r"locked|gc\.(log|pid)|info/(exclude|attributes|sparse-checkout|refs)"),
        # Files that git writes, and then renames or removes.
        (Kind.DATA, r"(info/)?[^/]+\.(lock|new)|(index\.stash\.|next-index-|shallow_|t)\w+"),
        (Kind.DATA, r"info/refs_\w+|sharedindex_\w+|ADD_EDIT\.patch|addp-hunk-edit\.diff"),
    )
]


def kind_of(path: str) -> Kind:
    """`path` is relative to the nearest git folder, which may be a submodule's or a worktree's."""
    return next((kind for kind, rule in _RULES if rule.fullmatch(path)), Kind.UNKNOWN)


def holds_git_folders(path: str) -> bool:
    """Whether `path` lies where a git folder keeps those of its submodules and worktrees."""
    return path.partition("/")[0] in ("modules", "worktrees")
