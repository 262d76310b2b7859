"""The plan for a host with no user namespaces, where nothing can be mounted.

Landlock can only add access, to a whole tree at a time. So a guest gets no right to change a root
that has a mask in it, and init makes the changes that the masks allow: see inside/supervisor.
"""

from __future__ import annotations

import marshal
import os
import posixpath
import stat
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from oxios_policies.patterns import components, within, within_any
from oxios_sandbox import layout, userns
from oxios_sandbox.errors import Unenforceable
from oxios_sandbox.git import pointers
from oxios_sandbox.masks import Masks, outermost
from oxios_sandbox.plan import Plan, caches, home_files, init_settings, survey
from oxios_sandbox.readset import ReadSet
from oxios_sandbox.spec import Spec
from oxios_sandbox.spelling import ignores_case
from oxios_sandbox.wire import Message

_PUBLIC_PROC = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/loadavg", "/proc/uptime")
_PUBLIC_ETC = ("/etc/passwd", "/etc/group", "/etc/nsswitch.conf")
# What a guest calls each folder of its scratch space.
_PRIVATE = {"/tmp": "tmp", "/var/tmp": "tmp", "/dev/shm": "shm"}
_YAMA = "/proc/sys/kernel/yama/ptrace_scope"

Rule = tuple[str, str]


def check(spec: Spec) -> None:
    """Refuses what takes mounts or namespaces."""
    for what, asked in (
        ("grant the network", spec.listeners),
        ("stage changes", spec.overlays),
        ("keep a home", spec.view.home),
        ("show a volume", spec.view.volume),
        ("show a folder at another path", spec.mounts),
        ("start from an image or a snapshot", spec.layers),
        ("give a guest root", spec.root),
        ("grant a device", spec.devices),
        ("make the root writable", spec.writable_root),
        ("give a guest's user another name and home", spec.user),
    ):
        if asked:
            raise needs_full_tier(what)


def without_namespaces(spec: Spec, system: Sequence[str], scratch: str) -> Plan:
    check(spec)
    reads = ReadSet()
    roots, found = survey(spec, system, reads)
    if within_any(scratch, roots):
        raise needs_full_tier(
            f"grant {posixpath.dirname(scratch)}, which holds other sandboxes' files",
            "give oxios a TMPDIR outside the grant",
        )
    home = f"{scratch}/home"
    linked = caches(spec.view, reads)
    # Caches are read-only here, and uv does not start with one that it cannot write.
    linked.pop(".cache/uv", None)
    operations: list[tuple[Any, ...]] = list(home_files(spec, found, home, linked))
    rules, extra = _confinement(spec, system, scratch, roots, found)
    assets, settings = dict(spec.assets), init_settings(spec) | extra
    return Plan(
        operations, rules, found, roots, home, _own(spec, scratch, "tmp"), assets, reads, settings
    )


def _own(spec: Spec, scratch: str, name: str) -> str:
    return spec.tmp.folder if spec.tmp and name == "tmp" else f"{scratch}/{name}"


def amend(
    spec: Spec, system: Sequence[str], scratch: str, roots: dict[str, bool], found: Masks
) -> None:
    """Leaves other masks where a running sandbox's init looks before it starts each command."""
    rules, extra = _confinement(spec, system, scratch, roots, found)
    with open(new := f"{extra['amendment']}.new", "wb") as file:
        marshal.dump({"rules": rules, "view": extra["view"]}, file)
    os.rename(new, extra["amendment"])


def _confinement(
    spec: Spec, system: Sequence[str], scratch: str, roots: dict[str, bool], found: Masks
) -> tuple[list[Rule], Message]:
    """The guests' Landlock rules, and what else init is told."""
    writable = [path for path in roots if roots[path]]
    # What is absent may have been named through a link.
    absent = {*found.absent, *map(os.path.realpath, found.absent)}
    protected = [*found.protected, *sorted(absent)]
    # The user's git writes a config to its lock, and then renames that. A guest gets another.
    locks = [f"{p}.lock" for p in protected if p.endswith(("/config", "/config.worktree"))]
    pinned = {*found.pinned, *(above for path in absent for above in _above(path))}
    public = [os.path.realpath(p) for p in (*_PUBLIC_PROC, *_PUBLIC_ETC) if os.path.exists(p)]
    readable = outermost([*roots, *system, *public])
    indexes = _indexes(found.hidden, readable)
    with_masks = _holding(writable, (*found.hidden, *protected, *found.pinned, *indexes))
    _check_supervisable([*found.hidden, *protected], needed=bool(with_masks))
    # A program can be run only where Landlock allows reading. So that one built beside a hidden
    # file runs, Landlock allows reading that file too, and init opens all that a guest reads.
    # Running a file reads it unseen, so Landlock keeps hiding whatever could be run.
    kept = [p for p in found.hidden if not (within_any(p, writable) and _cannot_be_run(p))]
    assets = [path for _, path in spec.assets]
    own = [_own(spec, scratch, name) for name in ("home", "tmp", "shm", "locks")]
    empty = [f"{scratch}/empty", f"{scratch}/empty-file"]
    devices = list(filter(os.path.exists, layout.DEVICES))
    common = [
        *((path, "write") for path in (*own, *writable) if path not in with_masks),
        *((path, "read") for path in (*assets, *empty)),
        *((path, "device") for path in devices),
    ]
    init_rules = [
        *common,
        *((path, "read") for path in readable),
        *((path, "write") for path in with_masks),
        (f"{scratch}/amended", "read"),
        ("/proc", "read and write files"),
        *((os.path.realpath(p), "device") for p in ("/dev/ptmx", "/dev/pts") if os.path.exists(p)),
    ]
    private = {
        name: _own(spec, scratch, folder)
        for name, folder in _PRIVATE.items()
        if not within_any(name, roots)
    }
    named = (*roots, *assets, *dict(spec.view.aliases), spec.view.workspace, *own)
    view = {
        "readable": [*readable, *assets, *own, *empty, *devices],
        "writable": [*writable, *own],
        "hidden": found.hidden,
        # These are readable even inside a hidden folder.
        "shown": assets,
        "protected": [*protected, *locks],
        "locks": {path: f"{scratch}/locks/{zlib.crc32(os.fsencode(path))}" for path in locks},
        "pinned": sorted(pinned),
        # The trees in which init does a guest's reading, and its writing.
        "with_hidden": _holding(readable, (*found.hidden, *indexes)),
        "with_masks": with_masks,
        "landlock_hides": len(kept) == len(found.hidden),
        "indexes": indexes,
        "private": private,
        # The host's own entries of those folders, which lead to something that the guest needs.
        "not_private": [
            f"{folder}/{components(path[len(folder) :])[0]}"
            for folder in private
            for path in named
            if path.startswith(f"{folder}/")
        ],
        "empty_folder": empty[0],
        "empty_file": empty[1],
    }
    rules = [*common, *(rule for path in readable for rule in _around(path, kept))]
    return rules, {"init_rules": init_rules, "view": view, "amendment": f"{scratch}/amended/plan"}


def _indexes(hidden: Sequence[str], readable: Sequence[str]) -> dict[str, tuple[int, list[bytes]]]:
    """For each git index that may list hidden files: its hash's length, and their paths in it."""
    found: dict[str, tuple[int, list[bytes]]] = {}
    for path in hidden:
        tree = next((top for top in _above(path) if os.path.lexists(f"{top}/.git")), "")
        if tree and within_any(folder := pointers.git_folder(f"{tree}/.git"), readable):
            _, paths = found.setdefault(f"{folder}/index", (pointers.hash_bytes(folder), []))
            paths.append(os.fsencode(path[len(tree) + 1 :]))
    return found


def _holding(trees: Sequence[str], paths: Sequence[str]) -> list[str]:
    return [tree for tree in trees if any(within(p, tree) or within(tree, p) for p in paths)]


def _above(path: str) -> Iterator[str]:
    while (path := posixpath.dirname(path)) != "/":
        yield path


def _cannot_be_run(path: str) -> bool:
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return False
    return stat.S_ISREG(mode) and not mode & 0o111


def _around(path: str, hidden: Sequence[str]) -> Iterator[Rule]:
    """Rules to read everything that is now at `path`, but for what is hidden."""
    pending, top = [path], path
    while pending:
        path = pending.pop()
        if within_any(path, hidden):
            continue
        if not (beneath := [mask for mask in hidden if within(mask, path)]):
            yield path, "read" if path == top else "read, if it is still there"
            continue
        if not any(map(os.path.isdir, beneath)):
            yield path, "list"
        with suppress(OSError), os.scandir(path) as entries:
            pending += (entry.path for entry in entries if not entry.is_symlink())


def _check_supervisable(masks: Sequence[str], *, needed: bool) -> None:
    """Init tells a mask by its name, which it reads from the guest's memory."""
    on_the_way = {path: mask for mask in masks for path in (mask, *_above(mask))}
    for path, mask in on_the_way.items():
        if _has_other_spellings(path):
            raise needs_full_tier(
                f"mask {mask}, since its file system ignores case", _give_up([mask])
            )
    with suppress(OSError), open(_YAMA) as setting:
        if needed and int(setting.read()) > 1:
            raise needs_full_tier(
                f"mask {', '.join(masks[:4])}, since kernel.yama.ptrace_scope is above 1",
                _give_up(masks[:4]),
            )


def _has_other_spellings(path: str) -> bool:
    folder, name = posixpath.split(path)
    if name != name.swapcase() and os.path.lexists(path):
        return ignores_case(path)
    # Its folder has to be judged by another of its names.
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name != entry.name.swapcase():
                return ignores_case(entry.path)
    return False


def _give_up(masks: Iterable[str]) -> str:
    return "give that up with " + " ".join(f"--unmask {path}" for path in masks)


def needs_full_tier(action: str, otherwise: str = "") -> Unenforceable:
    remedy = f"get the full tier: {'; '.join(userns.remedies())}"
    return Unenforceable(
        f"without user namespaces, this host cannot {action}",
        f"{remedy}. Or else {otherwise}" if otherwise else remedy,
    )
