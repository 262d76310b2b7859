"""The settings that a guest may make in a repository. Git runs nothing that any of them names."""

from __future__ import annotations

import re
from collections.abc import Sequence

_WORD = r"[\w.+-]*"
_TEXT = r"[^\x00-\x1f\x7f]*"
# Git LFS, like other tools, reads `git config --list` as lines of KEY=VALUE. It also looks for the
# programs of its custom transfers anywhere in a key.
_MORE_TEXT = r"[^=\x00-\x1f\x7f]*"
_MISREAD_KEY = re.compile("=|customtransfer", re.IGNORECASE)
_NAME = r"\w[\w.+-]*"
_MAX_CHARACTERS = 4096
_HOST = r"(\w[\w.-]*+|\[[0-9a-fA-F:]++\])"
# Not TRANSPORT::ADDRESS or an unknown scheme, which name a program, and nothing that ssh would
# read as an option. A repository at a local path is checked like any other.
_URL = (
    rf"(https?|ssh|git)://(\w[\w.%+:-]*+@)?{_HOST}(:\d+)?(/{_TEXT})?|file:///{_TEXT}"
    rf"|(\w[\w.+-]*+@)?{_HOST}:(?!//|-|:){_TEXT}|(?!-)[^:\x00-\x1f\x7f]+"
)
# Key, and value.
_ALLOWED = (
    (r"remote\.\w.*\.(url|pushurl)|submodule\..+\.url", _URL),
    (r"remote\.\w.*\.fetch|branch\..+\.merge|submodule\..+\.branch", rf"(?!-){_TEXT}"),
    (r"remote\.\w.*\.(tagopt|prune|prunetags|promisor|partialclonefilter)", r"[\w:=+-]*"),
    (r"branch\..+\.(remote|pushremote)|remote\.pushdefault", rf"\.|{_NAME}"),
    (r"branch\..+\.(description|gh-merge-base|vscode-merge-base)", rf"{_TEXT}(\n{_MORE_TEXT})*"),
    (r"branch\.(.+\.rebase|autosetupmerge|autosetuprebase)", _WORD),
    (r"submodule\..+\.update", r"checkout|rebase|merge|none"),
    (r"submodule\.(.+\.(active|ignore|shallow|fetchrecursesubmodules)|recurse)", _WORD),
    (r"submodule\.active|(user|author|committer)\.(name|email)|init\.defaultbranch", _TEXT),
    (r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks)", _WORD),
    (r"core\.(precomposeunicode|autocrlf|eol|safecrlf|quotepath|abbrev|longpaths)", _WORD),
    (r"core\.(sparsecheckout|sparsecheckoutcone|untrackedcache|preloadindex)", _WORD),
    (r"extensions\.(worktreeconfig|relativeworktrees)|index\.(sparse|version)", _WORD),
    (r"pull\.(rebase|ff)|push\.(default|autosetupremote|followtags)|fetch\.prune", _WORD),
    (r"merge\.(ff|conflictstyle)|rebase\.(autostash|autosquash|updaterefs)|rerere\.\w+", _WORD),
    (r"diff\.(algorithm|renames)|(gc|maintenance)\.auto|(commit|tag)\.gpgsign", _WORD),
    (r"(advice|color|status)\..+", r"[\w #-]*"),
    (r"lfs\.(repositoryformatversion|(\w+://.+\.)?(access|locksverify))", _WORD),
    (r"filter\.lfs\.required", _WORD),
    # What `git lfs install` writes.
    (r"filter\.lfs\.(clean|smudge)", r"git-lfs (clean|smudge)( --skip)? -- %f"),
    (r"filter\.lfs\.process", r"git-lfs filter-process( --skip)?"),
)
_ONLY_AT_FIRST = (
    # These say how to read the other files, which are checked on that understanding.
    (r"extensions\.(objectformat|refstorage)", r"sha1|sha256|files|reftable"),
    # This would make the user's next push delete branches.
    (r"remote\.\w.*\.mirror", _WORD),
)


def is_harmless(key: str, values: Sequence[str], *, new_file: bool) -> bool:
    """With no values, whether the key may be removed."""
    if not key.isprintable() or max(map(len, (key, *values))) > _MAX_CHARACTERS:
        return False
    if _MISREAD_KEY.search(key):
        return False
    for keys, allowed in (*_ALLOWED, *_ONLY_AT_FIRST) if new_file else _ALLOWED:
        if re.fullmatch(keys, key):
            return all(re.fullmatch(allowed, value) for value in values)
    return False
