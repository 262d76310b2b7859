"""What git needs, to work in a repository that has masks.

It would take a hidden file that it tracks for an emptied one. So a guest reads an index in which
those files are flagged skip-worktree, and the flags are taken out of the index that it puts in
place. This guards the user's history against accidents, and no more.
"""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from oxios_sandbox import linux
from oxios_sandbox.git import index
from oxios_sandbox.git.index import Index, Key
from oxios_sandbox.inside.supervisor.call import Call
from oxios_sandbox.inside.supervisor.places import Place, by_descriptor

# Reading one takes ten times its size, out of the sandbox's memory.
_MAX_BYTES = 32 << 20


def to_read(call: Call, place: Place) -> Place:
    """A flagged copy, or `place` itself if that needs no flags."""
    found, keys = _to_flag(call, place)
    if not keys:
        return place
    copy = call.hold(linux.memfd_create("index"))
    _rewrite(copy, found.skipping(keys, True), os.fstat(place.pin(call)))
    return place._replace(handle=copy)


def before_replacing(call: Call, old: Place, new: Place) -> None:
    """`new` is a file that the guest may write, and is about to be renamed over `old`."""
    if keys := _to_flag(call, old)[1]:
        with suppress(ValueError):
            handle = new.pin(call)
            found = index.parse(_content(handle), call.view.indexes[old.path][0])
            if found.is_plain and not found.is_split:
                _rewrite(handle, found.skipping(keys, False), os.fstat(handle))


def changes_nothing(call: Call, old: Place, new: Place) -> bool:
    """Git rewrites its config to delete or rename a branch, even one that is not named there."""
    if new.path != call.view.locks.get(f"{old.path}.lock") or call.view.hides(old.path):
        return False
    try:
        return _content(old.pin(call)) == _content(new.pin(call))
    except (OSError, ValueError):
        return False


def _to_flag(call: Call, place: Place) -> tuple[Index, set[Key]]:
    hash_bytes, hidden = call.view.indexes[place.path]
    with suppress(OSError, ValueError):
        content = _content(place.pin(call))
        # Most hidden files are not tracked. Version 4 abbreviates its paths.
        if content[7:8] == b"\4" or any(path in content for path in hidden):
            found = index.parse(content, hash_bytes)
            if found.is_plain and not found.is_split:
                return found, found.unskipped(hidden)
    return Index(hash_bytes), set()


def _content(handle: int) -> bytes:
    status = os.fstat(handle)
    if not stat.S_ISREG(status.st_mode) or not 0 < status.st_size <= _MAX_BYTES:
        raise ValueError
    with open(by_descriptor(handle), "rb") as file:
        return file.read(_MAX_BYTES)


def _rewrite(handle: int, content: Index, like: os.stat_result) -> None:
    with open(by_descriptor(handle), "wb") as file:
        file.write(content.to_bytes())
    # By this time, git tells which files may have changed since without showing it.
    os.utime(by_descriptor(handle), ns=(like.st_atime_ns, like.st_mtime_ns))
