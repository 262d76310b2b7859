"""An index as a guest left it. In one that is kept, real git finds only the paths that we found."""

import hashlib

from real_git import FOLDER, git

from oxios_sandbox.git import index
from oxios_sandbox.git.entries import Kind
from oxios_sandbox.git.review import Reviewer

_FILE = FOLDER / "index"
_ENTRIES = b"100644 %b\ta/.gif\n100644 %b\ta/.x/b\n160000 %b\tsub\n" % ((b"1" * 40,) * 3)
git("update-index", "--index-info", content=_ENTRIES)
SEEDS = []
for _change in (["--index-version=2"], ["--skip-worktree", "sub"], ["--index-version=4"]):
    git("update-index", *_change)
    SEEDS.append(_FILE.read_bytes()[:-20])
SEEDS += [SEEDS[0] + name + bytes(4) for name in (b"sdir", b"EOIE")]
WORDS = ["../", ".git/", ".GIT", "//", "link", "TREE", "IEOT", "REUC", "UNTR", "FSMN", "\0\0\0\0"]


def check(data):
    content = data + hashlib.sha1(data).digest()
    kept = Reviewer(()).review(str(FOLDER), "index", Kind.INDEX, None, content, None).content
    if kept is None:
        return
    ours = index.parse(kept, 20)
    assert index.parse(ours.to_bytes(), 20).entries == ours.entries
    _FILE.write_bytes(kept)
    listed = git("ls-files", "--sparse", "-z") or b""
    for path in filter(None, listed.split(b"\0")):
        assert {b"", b".", b"..", b".git"}.isdisjoint(path.lower().removesuffix(b"/").split(b"/"))
        assert path in {name for name, _ in ours.entries}
