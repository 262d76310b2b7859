"""`stat`, `ls` and `find`. An entry that cannot be examined is listed with the reason."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from oxios_sandbox.errors import BadInput
from oxios_sandbox.files.globs import Globs
from oxios_sandbox.files.named import named_paths
from oxios_sandbox.files.names import escape, locate, shown
from oxios_sandbox.files.owners import Owners
from oxios_sandbox.files.read import require_counts
from oxios_sandbox.files.recent import Recent, version_of
from oxios_sandbox.files.stop import Stop, check, never
from oxios_sandbox.files.walk import Tree, is_folder, starting_points
from oxios_sandbox.linux import open_exact
from oxios_sandbox.paths import Files, explained, lstat, readlink

DEFAULT_ENTRIES = 1000
# Keeps a reply well inside gRPC's default message size.
MAX_BYTES = 2 << 20
MAX_UNREADABLE = 100
KINDS = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
    stat.S_IFIFO: "pipe",
    stat.S_IFSOCK: "socket",
    stat.S_IFCHR: "device",
    stat.S_IFBLK: "device",
}
_KEPT_NAMES = 250_000
# Without these, each page would list and sort the whole folder.
_listed = Recent[list[str]](_KEPT_NAMES)


@dataclass(frozen=True)
class Entry:
    name: str
    path: str
    kind: str = ""
    size: int = 0
    mode: str = ""
    # In seconds since 1970.
    modified: int = 0
    target: str = ""
    error: str = ""
    owner: str = ""
    group: str = ""


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    truncated: bool = False
    # Folders that could not be entered.
    unreadable: list[str] = field(default_factory=list)


def describe(
    files: Files, path: str, *, follow: bool = False, missing_ok: bool = False
) -> dict[str, object]:
    """An Entry's fields, and the rest of what is known of one path."""
    real = locate(files, path, itself=not (follow or path.endswith("/")))
    real_path = escape(files.view.shown(real))
    with explained(real):
        try:
            status = lstat(real)
        except (FileNotFoundError, NotADirectoryError):
            if missing_ok:
                return {"real_path": real_path}
            raise
    entry = dict(vars(_entry(files, Owners(), real, status, lambda: readlink(real))))
    del entry["error"]
    times = {
        "modified": status.st_mtime_ns,
        "accessed": status.st_atime_ns,
        "changed": status.st_ctime_ns,
    }
    return {
        **entry,
        # Any time can be set, and 64 bits of nanoseconds end in the year 2262.
        **{f"{name}_ns": max(-(1 << 63), min(ns, (1 << 63) - 1)) for name, ns in times.items()},
        "uid": status.st_uid,
        "gid": status.st_gid,
        "real_path": real_path,
    }


def ls(
    files: Files, path: str = "", *, offset: int = 0, limit: int = 0, stopped: Stop = never
) -> Listing:
    """One folder's entries by name, less the first `offset`; or the one file that `path` names."""
    require_counts(offset=offset, limit=limit)
    base, roots = starting_points(files, path)
    owners = Owners()
    if roots != [base] or not is_folder(base):
        return _collect(
            (_describe_path(files, owners, root) for root in roots[offset:]), limit, stopped
        )
    with explained(base):
        fd = open_exact(base, os.O_RDONLY | os.O_DIRECTORY)
    try:
        prefix, version = base.rstrip("/") + "/", version_of(fd)
        key = (version, prefix, files.view.hide)
        # A first page trusts nothing that was kept.
        if not offset or (names := _listed.get(key)) is None:
            with explained(base):
                names = sorted(n for n in os.listdir(fd) if not files.hides_entry(prefix, n))
            if version and len(names) > (limit or DEFAULT_ENTRIES):
                _listed.put(key, names, max(len(names), _KEPT_NAMES // 64))
        rest = map(names.__getitem__, range(offset, len(names)))
        # Asked again, since what a mask covers can change through a link that is elsewhere.
        visible = (name for name in rest if not files.hides_entry(prefix, name))
        return _collect(
            (_describe(files, owners, fd, prefix + name) for name in visible), limit, stopped
        )
    finally:
        os.close(fd)


def find(
    files: Files,
    path: str = "",
    *,
    globs: Sequence[str] = (),
    kind: str = "",
    max_depth: int = 0,
    include_ignored: bool = False,
    limit: int = 0,
    stopped: Stop = never,
) -> Listing:
    require_counts(max_depth=max_depth, limit=limit)
    if kind and kind not in KINDS.values():
        raise BadInput(f"{kind!r} is not one of {', '.join(dict.fromkeys(KINDS.values()))}")
    base, roots = starting_points(files, path)
    owners = Owners()
    chosen = Globs(globs, base)
    trees = []

    def entries() -> Iterator[Entry]:
        for root in roots:
            if not is_folder(root):
                if chooses_file(chosen, base, root):
                    yield _describe_path(files, owners, root)
                continue
            trees.append(Tree(files, root, base, chosen, ignore=not include_ignored))
            for folder in trees[-1].walk(stopped, max_depth):
                for entry in folder.entries:
                    yield _describe(files, owners, folder.fd, folder.prefix + entry.name)

    def with_named() -> Iterator[Entry]:
        named = {shown(files, r): r for r in named_paths(files, base, chosen, max_depth=max_depth)}
        for entry in entries():
            named.pop(entry.path, None)
            yield entry
        yield from (_describe_path(files, owners, real) for real in named.values())
        chosen.require_sense()

    listing = _collect((e for e in with_named() if kind in ("", e.kind)), limit, stopped)
    unreadable = [real for tree in trees for real in tree.unreadable]
    listing.unreadable = [shown(files, real) for real in unreadable[:MAX_UNREADABLE]]
    return listing


def octal(mode: int) -> str:
    return f"{stat.S_IMODE(mode):03o}"


def chooses_file(globs: Globs, base: str, real: str) -> bool:
    """Applies globs to a starting point that is a file."""
    relative = posixpath.basename(real) if real == base else posixpath.relpath(real, base)
    return globs.includes(relative, False) and not globs.excludes(relative, False)


def _collect(entries: Iterator[Entry], limit: int, stopped: Stop) -> Listing:
    listing, room = Listing(), MAX_BYTES
    for entry in entries:
        check(stopped)
        room -= (
            len((entry.name + entry.path + entry.target + entry.owner + entry.group).encode()) + 64
        )
        if room < 0 or len(listing.entries) == (limit or DEFAULT_ENTRIES):
            listing.truncated = True
            break
        listing.entries.append(entry)
    return listing


def _describe_path(files: Files, owners: Owners, real: str) -> Entry:
    with explained(real):
        status = lstat(real)
        return _entry(files, owners, real, status, lambda: readlink(real))


def _describe(files: Files, owners: Owners, parent: int, real: str) -> Entry:
    name = posixpath.basename(real)
    try:
        status = os.lstat(name, dir_fd=parent)
    except OSError as error:
        return Entry(escape(name), shown(files, real), error=error.strerror or "cannot be examined")
    return _entry(files, owners, real, status, lambda: os.readlink(name, dir_fd=parent))


def _entry(
    files: Files, owners: Owners, real: str, status: os.stat_result, read_link: Callable[[], str]
) -> Entry:
    kind, target = KINDS.get(stat.S_IFMT(status.st_mode), ""), ""
    if kind == "link":
        with suppress(OSError):
            target = escape(read_link())
    return Entry(
        escape(posixpath.basename(real)),
        shown(files, real),
        kind,
        status.st_size if kind == "file" else 0,
        octal(status.st_mode),
        status.st_mtime_ns // 10**9,
        target,
        owner=owners.user(status.st_uid),
        group=owners.group(status.st_gid),
    )
