"""A home under /home for a user that the caller has named.

Init still has its capabilities here, and an image may hold anything. So no link is followed.
"""

from __future__ import annotations

import errno
import itertools
import os
import stat

from oxios_sandbox import layout, linux
from oxios_sandbox.inside import mounts

_MAX_BYTES = 1 << 20
_FIRST_ID = 1000


def make(user: str, in_image: bool, root: bool) -> None:
    """In an image it is one of the image's folders. Otherwise it shows the private home."""
    path = f"/home/{user}"
    folder = mounts.make(path)
    owner = os.fstat(folder).st_uid
    os.close(folder)
    # Without root there is one id, and a folder of any other could not be written.
    if not in_image or not (root or owner == os.geteuid()):
        mounts.attach(mounts.copy_of(layout.HOME, 0), path)
    if not root:
        return
    uid = gid = _FIRST_ID
    names = [""]
    if in_image:
        gid = int(_entry("/etc/group", user, "")[2])
        uid, gid = map(int, _entry("/etc/passwd", user, f"{gid}::{path}:/bin/sh")[2:4])
    else:
        # What the grant has put there. A snapshot's files lie beneath, and keep their owners.
        top = f"{layout.SCRATCH}/home"
        for above, folders, files in os.walk(top):
            names += (f"{above.removeprefix(top)}/{name}" for name in (*folders, *files))
    try:
        for name in names:
            os.lchown(path + name, uid, gid)
    except OSError as error:
        # The host offers one id, so all is root's.
        if error.errno != errno.EINVAL:
            raise


def _entry(path: str, name: str, rest: str) -> list[str]:
    """The fields of a name's line, which is added with a free id if there is none."""
    flags = os.O_RDWR | os.O_APPEND | os.O_NONBLOCK
    os.close(mounts.make(path, folder=False))
    with open(linux.open_exact(path, flags), "r+b", buffering=0) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError(errno.EINVAL, f"{path} is not a file")
        text = file.read(_MAX_BYTES).decode("latin-1")
        rows = [row for line in text.splitlines() if len(row := line.split(":")) > 3]
        for row in rows:
            if row[0] == name and all(map(_is_id, row[2 : 4 if rest else 3])):
                return row
        taken = {row[2] for row in rows}
        free = next(id for id in map(str, itertools.count(_FIRST_ID)) if id not in taken)
        line = f"{name}:x:{free}:{rest}"
        file.write(b"\n" * bool(text and text[-1] != "\n") + line.encode() + b"\n")
        return line.split(":")


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) <= 5
