"""Layers, one on another: each is unpacked within its own folder, or is InvalidRequest.

An input is a tar, or else a line of kind, name and target for each entry. A blank line ends one.
"""

import gzip
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from tars import fenced, tar_of, with_checksums

from oxios.errors import InvalidRequest
from oxios_sandbox.staging.disk import remove_tree
from oxios_server.domains.images.helper.unpack import unpack

_small = tar_of([(b"0", b"d/" + b"n" * 120, b"", b"text"), (b"2", b"l", b"d", b"")]).rstrip(b"\0")
SEEDS = [
    b"5 a\n0 a/f\n2 l a\n2 out $OUT\n\n0 l/g\n1 h l/f\n0 out/canary\n0 a/.wh.f\n\n0 a/.wh..wh..opq",
    b"2 up ../../../outside\n1 h up/canary\n0 up/x",
    b"2 s $OUT/canary\n\n1 h s\n0 s\n3 c\n6 p\n5 s/\n0 .wh.h",
    b"\0" + _small,
    b"\0" + gzip.compress(_small + bytes(2048)),
]
WORDS = ["$OUT", "../", "/canary", ".wh.", ".wh..wh..opq", "\n\n", "\n1 ", "\n2 ", "\n5 ", "\n0 "]
WORDS += [
    "GNU.sparse.map=",
    "GNU.sparse.size=",
    " size=",
    " mtime=",
    " uid=",
    " path=",
    "nan",
    "-1",
]

_folder = tempfile.TemporaryDirectory()
_top = Path(_folder.name).resolve()
_canary = _top / "outside/canary"
_canary.parent.mkdir()
_canary.write_text("canary")


def _layers(data):
    if data.startswith(b"\0"):
        return [data[1:] if data[1:3] == b"\x1f\x8b" else with_checksums(data[1:])]
    texts = data.replace(b"$OUT", bytes(_canary.parent)).split(b"\n\n")[:4]
    return [tar_of(map(_member, text.split(b"\n"))) for text in texts]


def _member(line):
    name, _, link = line[2:].partition(b" ")
    return line[:1] or b"0", name, link, b"text" * (line[:1] == b"0")


def _state(folders):
    walks = (step for folder in folders for step in os.walk(folder))
    paths = (f"{at}/{name}" for at, inner, files in walks for name in inner + files)
    return {path: os.lstat(path) for path in paths}


def _versions(folders):
    return {path: (s.st_ino, s.st_ctime_ns, s.st_nlink) for path, s in _state(folders).items()}


def check(data):
    work, lower = _top / "work", []
    remove_tree(str(work))
    with suppress(InvalidRequest):
        for number, layer in enumerate(_layers(data)):
            (folder := work / str(number)).mkdir(parents=True)
            (blob := work / "blob").write_bytes(layer)
            request = {"blob": str(blob), "diff_id": "", "folder": str(folder), "lower": lower}
            request |= {"min_disk": 0, "ranged": False, "lasting": False}
            before = _versions(others := [_canary.parent, *lower])
            try:
                with fenced(work, folder):
                    made = unpack({**request, "bytes": 4 << 20, "entries": 200}, None)
            finally:
                assert _versions(others) == before
            found = _state([folder / "root"])
            assert len(found) <= made["entries"]
            for each in found.values():
                plain = stat.S_ISDIR(each.st_mode) or stat.S_ISLNK(each.st_mode)
                plain |= stat.S_ISREG(each.st_mode) and not each.st_mode & 0o6000
                assert plain or (stat.S_ISCHR(each.st_mode) and each.st_rdev == 0)
            lower = [f"{folder}/root", *lower]
