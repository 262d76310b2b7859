"""What the two fuzzers of images share: tars from lines of text, and a fence around a folder."""

import io
import os
import sys
import tarfile
from contextlib import contextmanager

# Which of an audit event's arguments are paths that it changes or reads.
_PATHS = {"open": [0], "os.link": [0, 1], "os.symlink": [1], "os.rename": [0, 1]}
_PATHS |= {f"os.{name}": [0] for name in ["mkdir", "remove", "rmdir", "chmod", "chown", "utime"]}
_PATHS |= {"shutil.rmtree": [0]}
_FOLLOWING = ("open", "os.chmod")
_fence = []


def tar_of(members):
    """Each is a kind, a name, a link's target and a file's content."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for kind, name, link, content in members:
            info = tarfile.TarInfo(os.fsdecode(name))
            info.type, info.linkname, info.mode = kind, os.fsdecode(link), 0o6755
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def with_checksums(data):
    """No mutation would get past them."""
    blocks = [bytearray(data[at : at + 512]) for at in range(0, len(data), 512)]
    for block in blocks:
        if block[257:262] == b"ustar":
            block[148:156] = b"%06o\0 " % (sum(block[:148]) + 256 + sum(block[156:]))
    return b"".join(blocks) + bytes(-len(data) % 512 + 1024)


@contextmanager
def fenced(read, write):
    """A step outside these folders fails before it is taken."""
    _fence[:] = read, write
    try:
        yield
    finally:
        _fence.clear()


def _watch(event, arguments):
    for path in (arguments[n] for n in _PATHS.get(event, ())) if _fence else ():
        # What is not absolute is a descriptor, or is relative to one.
        if not (isinstance(path, str) and path.startswith("/")):
            continue
        folder, name = (path, "") if event in _FOLLOWING else os.path.split(path)
        real = os.path.join(os.path.realpath(folder), name)
        reading = event == "open" and not arguments[2] & os.O_ACCMODE
        allowed = (*_fence, sys.prefix, sys.base_prefix) if reading else _fence[1:]
        assert real.startswith(tuple(f"{each}/" for each in allowed)), (event, path)


sys.addaudithook(_watch)
