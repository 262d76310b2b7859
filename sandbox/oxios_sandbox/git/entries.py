"""What each path in a git folder is. A guest may change only what is named here."""

from __future__ import annotations

import re
from enum import Enum
from functools import lru_cache


class Kind(Enum):
    # Git reads these, and never runs or follows what they say.
    DATA = "data"
    # Of these, the content decides.
    HEAD = "head"
    INDEX = "index"
    CONFIG = "config"
    TODO = "todo"
    HOOK = "hook"
    POINTER = "pointer"
    ID = "id"
    # This is refused, whatever it holds.
    CONTROL = "control"
    # Not git's own. It is never carried back from a private copy.
    UNKNOWN = "unknown"


# The bulk of a repository. A sandbox works on the real ones.
STORES = ("objects", "refs", "logs", "lfs", "reftable", "rr-cache")
# Where a git folder keeps the git folders of its submodules and worktrees.
NESTED = ("modules", "worktrees")
_STEP = "(rebase-merge|rebase-apply|sequencer)"
# The first that matches the whole path counts. Some file systems ignore case, so only what is
# harmless has to be spelled exactly.
_RULES = (
    (Kind.HEAD, r"(?i)HEAD"),
    (Kind.INDEX, r"(?i)index|sharedindex\.\w+"),
    (Kind.CONFIG, r"(?i)config|config\.worktree"),
    (Kind.POINTER, r"(?i)commondir|gitdir"),
    (Kind.DATA, r"hooks/[^/]+\.sample"),
    (Kind.HOOK, r"(?i)hooks(/.+)?"),
    (Kind.TODO, rf"(?i){_STEP}/(git-rebase-todo|todo|strategy|strategy_opts|opts|apply-opt)"),
    (Kind.TODO, rf"(?i){_STEP}/(head-name|update-refs)|MERGE_RR|BISECT_START"),
    (Kind.CONTROL, r"(?i)objects/info/(http-)?alternates|(remotes|branches)/.+"),
    (Kind.DATA, rf"({'|'.join(STORES)})(/.+)?|lost-found(/(commit|other)(/[0-9a-f]+)?)?"),
    (Kind.DATA, rf"({_STEP}|NOTES_MERGE_WORKTREE)(/[^/]+)?"),
    (Kind.DATA, r"[A-Z_]+_HEAD|(COMMIT|TAG|NOTES)_EDITMSG|MERGE_(MSG|MODE|AUTOSTASH)|SQUASH_MSG"),
    (Kind.DATA, r"AUTO_MERGE|BISECT_[A-Z_]+|NOTES_MERGE_(PARTIAL|REF)|EDIT_DESCRIPTION"),
    (Kind.DATA, r"packed-refs|shallow|description|locked|gc\.log|subtree-cache(/.+)?"),
    (Kind.DATA, r"info(/(exclude|attributes|sparse-checkout|refs))?|remotes|branches"),
    # OpenCode keeps a project's id there, and puts it in the path of a git folder of its own.
    (Kind.ID, r"(?i)opencode"),
)
# What git writes and then renames or removes. A ref may have any name but a lock's.
_TEMPORARY = re.compile(
    r".+\.lock|(?!(.*/)?refs/)(.*/)?"
    r"([^/]+\.new|gc\.pid|index\.stash\.\d+|(tmp|shallow|sharedindex)_\w+)",
    re.DOTALL,
)


@lru_cache(1024)
def kind_of(path: str) -> Kind:
    """`path` is relative to the nearest git folder, which may be a submodule's or a worktree's."""
    return next((k for k, rule in _RULES if re.fullmatch(rule, path, re.DOTALL)), Kind.UNKNOWN)


def is_nested(path: str) -> bool:
    return path.partition("/")[0].casefold() in NESTED


def is_temporary(path: str) -> bool:
    return _TEMPORARY.fullmatch(path) is not None
