"""One text as a ref, HEAD, packed-refs and a `.git` file. We must know where real git would go."""

import os
import posixpath

from real_git import FOLDER, TOP, git

from oxios_sandbox.git import merging, pointers, review
from oxios_sandbox.git.entries import Kind

_ID = b"1" * 40
SEEDS = [b"ref: refs/heads/a\n", b"ref:\t../config", _ID + b"\n", b"gitdir: ../tree/.git\r\n"]
SEEDS += [b"gitdir: link/../.git", b"# pack-refs\n%b refs/tags/a\n^%b\n" % (_ID, _ID)]
WORDS = [
    "ref:",
    "gitdir: ",
    "refs/",
    "../",
    "HEAD",
    "link/",
    "tree/",
    ".git",
    "\0",
    "\r",
    " ",
    "./",
]

(_other := TOP / "other").mkdir()
(_other / "link").symlink_to(FOLDER)
_REF = FOLDER / "refs/heads/guest"


def _stays_among_the_refs(content):
    _REF.write_bytes(content)
    if target := git("symbolic-ref", "--no-recurse", "refs/heads/guest"):
        target = posixpath.normpath(target.removesuffix(b"\n"))
        assert target in (b"HEAD", b"refs") or target.startswith(b"refs/")


def check(data):
    _REF.write_bytes(data)
    head = review.Reviewer(()).review(str(FOLDER), "HEAD", Kind.HEAD, None, data, None)
    if (head.content or not review.stray_target(str(_REF), None)) and b"ref" in data[:8]:
        _stays_among_the_refs(data)

    own = b"%b refs/heads/the-hosts-own\n" % _ID
    merged = merging.packed_refs(b"", data, own)
    assert set(merged.split(b"\n")) <= {*data.split(b"\n"), *own.split(b"\n")}
    assert own in merged or b"the-hosts-own" in data

    (_other / ".git").write_bytes(data)
    ours = pointers.git_folder(str(_other / ".git"))
    # Git is asked only about paths that stay in this folder.
    if b"gitdir" in data[:8] and b" /" not in data and data.count(b"..") <= 1:
        theirs = git("rev-parse", "--absolute-git-dir", tree="other")
        # One that leads nowhere that we know is set aside.
        assert theirs is None or ours in (os.fsdecode(theirs[:-1]), "")
