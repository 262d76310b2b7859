"""Git's settings in a sandbox's home. The user's own come after these, and win."""

from __future__ import annotations

import os
import re
from collections.abc import Collection

from oxios_policies.patterns import within
from oxios_sandbox.git import config
from oxios_sandbox.inside.mounts import EMPTY_FILE

_SETTINGS = config.edit(
    b"",
    {
        # With no terminal, an editor would wait for ever. Git then keeps the message that it has.
        "core.editor": [
            'f() { e=${VISUAL:-$EDITOR}; if [ -z "$e" ]; then [ -t 0 ] || return 0;'
            ' for e in "$(git config oxios.editor)" editor nano vi; do'
            ' command -v "${e%% *}" >/dev/null && break; done; fi; eval "$e" \'"$@"\'; }; f'
        ],
        # Loose refs are shared and packed ones are not, so the host would briefly have neither.
        "gc.packRefs": ["false"],
        # These write to objects/info, which is read-only.
        "gc.writeCommitGraph": ["false"],
        "repack.updateServerInfo": ["false"],
        # A hidden file looks empty. To git, it must look as it was committed.
        "filter.hidden.clean": [
            f"if [ %f -ef {EMPTY_FILE} ]; then git cat-file blob :0:%f; else cat; fi"
        ],
        "filter.hidden.smudge": ["cat"],
        "filter.hidden.required": ["true"],
    },
)


def files(hidden: Collection[str], trees: Collection[str]) -> dict[str, bytes]:
    """By path in the home. `trees` are the working trees that git may be run in."""
    names = sorted({p[len(tree) :] for p in hidden for tree in trees if tree and within(p, tree)})
    patterns = [re.sub(r"\s", "?", re.sub(r"[*?[\\]", r"\\\g<0>", name)) for name in names if name]
    found = {".config/git/config": _SETTINGS}
    for name, line in (
        (("ignore", "{}\n"), ("attributes", "{} filter=hidden\n")) if patterns else ()
    ):
        found[f".config/git/{name}"] = os.fsencode("".join(map(line.format, patterns)))
    return found
