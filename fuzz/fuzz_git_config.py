"""A repository's config as a guest left it. Real git reads what is kept, and finds nothing to run.

Before a form feed may come the config as it was, since a user's own can be of any shape too.
"""

import os
import re
from functools import lru_cache

from real_git import FOLDER, git

from oxios_sandbox.git.entries import Kind
from oxios_sandbox.git.review import Reviewer
from oxios_sandbox.git.settings import is_harmless

_USUAL = b'[core]\n\tbare = false\n\tpager = less\n[remote "origin"]\n\turl = /srv/a\n'
SEEDS = [
    _USUAL + b'[branch "a.\\"b"]\n\tdescription = "a\\nb" \\\n c ; d\n[user]name=a\r\n',
    b'[remote "o"]\nurl=ssh://git@a.test:1/b\npushurl=a.test:b\n[core]\nfsmonitor=x\n[color.a]b',
    b'[alias]\na = b\\\n\n[user] name = "x" # c\f[alias]\na = b\\\n\n[user]\nemail=y\n',
    b'[submodule "a"]\nupdate=merge\nurl=../b\n[filter "lfs"]\nclean=git-lfs clean -- %f\n',
]
WORDS = ["[core]", "[include]", "path=", "sshCommand=", "hooksPath=", "ext::", "!", "\\\n", "\\n"]
WORDS += ["\r", "\f", '"', "\\t", "\\b", "\ufeff", "[user]", "name=", "-oProxyCommand=", "\0"]
# From git's manual, and not from the product's list.
_RUNS = re.compile(
    r"(alias|include|includeif|credential|pager|gpg|url|protocol|hook|\w+tool|sendemail)\..*"
    r"|core\.(fsmonitor|sshcommand|hookspath|pager|editor|askpass|gitproxy|worktree)"
    r"|.*\.(command|cmd|driver|textconv|external|uploadpack|receivepack|vcs|proxy|helper)"
)


@lru_cache(4096)
def _as_git_reads(content):
    if (listed := git("config", "--file", "-", "--list", "-z", content=content)) is None:
        return None
    found = {}
    for entry in os.fsdecode(listed).split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        found.setdefault(key, []).append(value if has_value else "true")
    return found


def check(data):
    old, given, new = data.rpartition(b"\f")
    old = old if given else _USUAL
    kept = Reviewer(()).review(str(FOLDER), "config", Kind.CONFIG, old, new, old).content
    if kept == old or (before := _as_git_reads(old)) is None:
        return
    after = _as_git_reads(kept)
    assert after is not None
    for key in {*before, *after}:
        if (values := after.get(key, [])) != before.get(key, []):
            assert is_harmless(key, values, new_file=not old)
            assert key.startswith(("color.", "advice.", "status.")) or not _RUNS.fullmatch(key)
            for value in values if key.endswith("url") and key.startswith(("rem", "sub")) else ():
                assert not re.match(r"-|\w[\w+.-]*::", value)
