"""Turns a spec into a plan: a plain list of operations and rules for a sandbox's init to apply."""

from __future__ import annotations

import errno
import json
import os
import threading
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

from oxios_policies.patterns import components, within, within_any
from oxios_sandbox import devices, java_stores, layout, masks, second_places
from oxios_sandbox.errors import BadInput, Missing, Unenforceable
from oxios_sandbox.git import copies as git_copies
from oxios_sandbox.git import home as git_home
from oxios_sandbox.git.copies import Copy
from oxios_sandbox.git.tracked import may_be_tracked
from oxios_sandbox.masks import Masks, outermost
from oxios_sandbox.paths import granted_link
from oxios_sandbox.readset import ReadSet
from oxios_sandbox.spec import Overlay, OwnFiles, Spec, View
from oxios_sandbox.spelling import evades_mounts
from oxios_sandbox.wire import Message

FULL_TIER_REMEDY = "allow user namespaces (oxios doctor says how)"
_OURS = ("/proc", "/dev", layout.PRIVATE)
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_NEEDED = ("/bin", "/lib", "/usr", "/usr/bin", "/usr/lib")
_RESOLVER = "/etc/resolv.conf", f"nameserver {layout.RESOLVER}\n"
_MAX_CACHED = 128
# Each pin is held open by the kernel while a sandbox waits. The pool has room for twice this.
MAX_PINS = 256


@dataclass(frozen=True)
class Plan:
    operations: list[tuple[Any, ...]]
    # (path, access) for Landlock.
    rules: list[tuple[str, str]]
    masks: Masks
    # The granted paths that the guest sees, each with whether it is writable.
    roots: dict[str, bool]
    home: str
    tmp: str
    assets: dict[str, str]
    reads: ReadSet
    # Whatever else init is told.
    settings: Message
    # The host's path behind each mount that the guest can see, by the guest's path.
    sources: dict[str, str] = field(default_factory=dict)
    # Operations that cover a granted path with scratch space, after its masks and its rule.
    last: list[tuple[Any, ...]] = field(default_factory=list)
    copies: Sequence[Copy] = ()
    # Sandboxes with the same key can stand in for each other. Empty if none can be sealed ahead.
    key: str = ""
    view: View = field(default_factory=View)
    # For its operations.
    fds: Sequence[int] = ()
    # Files in the home that it leaves empty, for the kernel to fill at the call.
    late_files: tuple[str, ...] = ()
    overlays: tuple[Overlay, ...] = ()
    spares_in: str = ""

    def onto(self, overlays: tuple[Overlay, ...]) -> Plan:
        """The same plan, with other upper and work folders."""
        places = {each.folder: (each.upper, each.work) for each in overlays}
        operations = [
            (*each[:3], *places[each[1]], *each[5:]) if each[0] == "overlay" else each
            for each in self.operations
        ]
        return replace(self, operations=operations, overlays=overlays)

    @property
    def request(self) -> Message:
        """All that init is told."""
        return dict(self.settings, operations=self.operations, rules=self.rules, last=self.last)


class Planner:
    """Plans with namespaces, and plans a spec again only when what was read for it has changed."""

    def __init__(self) -> None:
        self.system = [os.path.realpath(path) for path in layout.system_paths()]
        self._lock = threading.Lock()
        self._cache: dict[Hashable, Plan] = {}

    def plan(self, spec: Spec, *, persistent: bool) -> Plan:
        if persistent or spec.tmp or spec.layers or spec.mounts or _has_own_overlays(spec):
            return with_namespaces(spec, () if spec.has_image else self.system)
        blank = {**spec.home_files, **dict.fromkeys(spec.late_files, b"")}
        nowhere = tuple(Overlay(each.folder, "", "") for each in spec.overlays)
        plan = self._cached(replace(spec, home_files=blank, overlays=nowhere))
        return plan.onto(spec.overlays) if spec.overlays else plan

    def _cached(self, spec: Spec) -> Plan:
        files = (spec.home_defaults, *spec.home_files.items())
        inputs = (spec.view, spec.limits, spec.assets, spec.hosts, spec.root, *files)
        inputs += (spec.devices, spec.writable_proc, spec.late_files, spec.listeners, spec.catch)
        inputs += (spec.java_store, java_stores.installed(spec), spec.overlays, spec.spares_in)
        inputs += (spec.user, spec.writable_root)
        if (plan := self._cache.get(inputs)) and plan.reads.is_valid():
            return plan
        plan = with_namespaces(spec, self.system)
        plan = replace(
            plan, late_files=spec.late_files, overlays=spec.overlays, spares_in=spec.spares_in
        )
        plan = replace(plan, key=_key(plan))
        with self._lock:
            self._cache[inputs] = plan
            if len(self._cache) > _MAX_CACHED:
                del self._cache[next(iter(self._cache))]
        return plan


def _has_own_overlays(spec: Spec) -> bool:
    """Whether they hold something from the start."""
    return bool(spec.overlays) and not spec.spares_in


def _key(plan: Plan) -> str:
    """Names all that init is told, and the very files that it will mount."""
    # Sealing reads and writes a kept home, which any other run may change meanwhile.
    if plan.view.home or len(plan.masks.pinned) > MAX_PINS:
        return ""
    held = (*plan.sources.values(), *plan.masks.pinned, *(last[1] for last in plan.last))
    # A layer never notices that the host has replaced a folder on the way to one of its masks.
    held += tuple(str(p) for op in plan.last if op[0] == "hide" for p in PurePath(op[1]).parents)
    held += tuple(f"{c.folder}/{name}" for c in plan.copies for name, _ in c.shared)
    # A sandbox has its own copy of each submodule's `.git` file.
    pointers = plan.masks.repositories and sorted(plan.masks.repositories.pointers.items())
    return json.dumps([plan.request, [*map(plan.reads.status, held)], pointers, plan.spares_in])


def init_settings(spec: Spec) -> Message:
    """What init is told in either tier."""
    return {
        "listeners": spec.listeners,
        "catch": spec.catch and (spec.catch.port, spec.catch.shared),
        "processes": spec.limits.processes + 1,
        "assets": spec.assets,
        "reserving": spec.limits.reserving,
        "memory_bytes": spec.limits.memory_bytes,
    }


def caches(view: View, reads: ReadSet) -> dict[str, str]:
    """Those that the token still holds, and that have not been cleared away since it was minted."""
    held = ((name, path) for name, path in view.caches if within_any(path, view.toolchains))
    return {name: path for name, path in held if not reads.error(path)}


def _roots(view: View, reads: ReadSet) -> dict[str, bool]:
    """Outer ones first. One is left out if an outer one already gives as much."""
    write = outermost(_spread(view.write, reads))
    # Most were found, not asked for, and one that has been uninstalled should not stop the rest.
    toolchains = [path for path in view.toolchains if reads.error(path) not in _GONE]
    read = outermost(_spread([*view.read, *toolchains], reads))
    roots = dict.fromkeys((p for p in read if not within_any(p, write)), False)
    roots.update(dict.fromkeys(write, True))
    for path, writable in roots.items():
        if within_any(path, _OURS) and not path.startswith("/dev/shm/"):
            raise BadInput(f"{path} cannot be granted: each sandbox has its own")
        if writable and within(path, "/sys"):
            raise BadInput(f"{path} cannot be granted for writing")
        _check_exists(path, reads)
    return dict(sorted(roots.items(), key=lambda root: components(root[0])))


def _spread(paths: Sequence[str], reads: ReadSet) -> list[str]:
    """The root cannot be mounted over the sandbox's own, so its entries stand in for it."""
    if "/" not in paths:
        return list(paths)
    top = (f"/{name}" for name in reads.read(os.listdir, "/"))
    return [path for path in top if path not in (*_OURS, "/sys") and not reads.is_link(path)]


def _check_exists(path: str, reads: ReadSet) -> None:
    error = reads.error(path)
    if error == errno.ELOOP:
        raise granted_link(path)
    if error in (errno.ENOENT, errno.ENOTDIR):
        raise Missing(f"the granted path {path} does not exist")
    if error:
        raise BadInput(f"the granted path {path} cannot be opened: {os.strerror(error)}")


def survey(spec: Spec, system: Sequence[str], reads: ReadSet) -> tuple[dict[str, bool], Masks]:
    roots = _roots(spec.view, reads)
    found = masks.find(spec.view, (*roots, *system), reads)
    found = Masks(
        tuple(p for p in found.hidden if within_any(p, (*roots, *system))),
        tuple(p for p in found.protected if within_any(p, roots)),
        tuple(p for p in found.pinned if within_any(p, roots) and p not in roots),
        # A staged run changes nothing here, and its commit is checked.
        () if spec.overlays else found.absent,
        found.repositories,
        frozenset(path for path in found.hidden if reads.read(may_be_tracked, path)),
    )
    if needed := [path for path in found.hidden if path in _NEEDED]:
        raise BadInput(
            f"a pattern hides {needed[0]}, without which no program starts",
            f"for the folder of that name in the workspace, write ./{os.path.basename(needed[0])}",
        )
    for path in (*found.hidden, *found.protected):
        # The answer goes with the file system, which the status names.
        reads.status(path)
        if path not in roots and evades_mounts(path):
            raise Unenforceable(
                f"cannot mask {path}: its file system also finds it under other spellings",
                f"work on a Linux file system, or give that up with --unmask {path}",
            )
    return roots, found


def home_files(
    spec: Spec, found: Masks, home: str, links: dict[str, str]
) -> Iterator[tuple[str, str, str]]:
    files = {**dict(() if spec.view.home else spec.home_defaults), **spec.home_files}
    trees = {
        spec.view.workspace,
        *(found.repositories.trees.values() if found.repositories else ()),
    }
    for name, content in git_home.files(found.hidden, trees).items():
        files[name] = content + files.get(name, b"")
    for name in (*files, *links):
        if name.startswith("/") or ".." in components(name):
            raise BadInput(f"{name!r} is not a path inside the home")
    for name, content in files.items():
        yield (
            "supply" if spec.layers or spec.carried else "write",
            f"{home}/{name}",
            content.decode("latin-1"),
        )
    # After the files, so that none is written through a link.
    yield from (("link", f"{home}/{name}", path) for name, path in links.items())


def _etc_files(spec: Spec) -> Iterator[tuple[Any, ...]]:
    uid, gid = layout.guest_ids()
    if spec.root and spec.user:
        # The kernel's own ids may lie past the range.
        uid = gid = 1000
    home = spec.view.home or layout.HOME
    # Coding agents run their commands in the user's shell, and write them for bash.
    has_bash = spec.view.home and not spec.has_image and os.path.exists("/bin/bash")
    shell = "/bin/bash" if has_bash else "/bin/sh"
    user = f"{spec.user or layout.USER}:x:{uid}:{gid}::{spec.user_home or home}:{shell}\n"
    group = f"{spec.user or layout.USER}:x:{gid}:\n"
    hosts = "127.0.0.1 localhost oxios\n::1 localhost\n"
    hosts += "".join(f"{address} {name}\n" for name, address in spec.hosts)
    if spec.root:
        yield "write", layout.APT_SETTINGS, 'APT::Sandbox::User "root";\n'
    if spec.catch:
        yield ("cover", *_RESOLVER, False) if spec.has_image else ("write", *_RESOLVER)
    if not spec.has_image:
        yield (
            "write",
            "/etc/passwd",
            f"root:x:0:0::{home if spec.root else '/'}:/bin/sh\n{user}",
        )
        yield "write", "/etc/group", f"root:x:0:\n{group}"
        yield "write", "/etc/hosts", hosts
        sources = "files dns" if spec.catch else "files"
        yield "write", "/etc/nsswitch.conf", f"passwd: files\ngroup: files\nhosts: {sources}\n"
        return
    yield "cover", "/etc/hosts", hosts, False
    # Root may add users, so it gets the image's own files.
    if not spec.root:
        yield "cover", "/etc/passwd", user, True, bool(spec.user)
        yield "cover", "/etc/group", group, True, bool(spec.user)


def _resolver_over_the_hosts() -> Iterator[tuple[str, ...]]:
    """The host's /etc is granted, and names servers that the sandbox cannot reach."""
    path, content = _RESOLVER
    yield "write", layout.PRIVATE + path, content
    yield "stand in for", path, layout.PRIVATE + path


def with_namespaces(spec: Spec, system: Sequence[str]) -> Plan:
    reads = ReadSet()
    roots, found = survey(spec, system, reads)
    view = spec.view
    shown = {view.shown(path): writable for path, writable in roots.items()}
    workspace = view.shown(view.workspace)
    aliases = [
        (spelling, real)
        for spelling, real in view.aliases
        if not within_any(spelling, (*shown, *layout.SYSTEM, *_OURS))
        and not any(other != spelling and within(spelling, other) for other, _ in view.aliases)
    ]
    # The workspace is there to stand in, even when only parts of it are granted.
    bare = [workspace] if workspace and not within_any(workspace, (*shown, *system, *_OURS)) else []
    nodes = devices.nodes(spec, reads)
    # As /dev/serial/by-id names one.
    aliases += (
        (spelling, real)
        for spelling, real in view.aliases
        if within(spelling, "/dev") and any(within(node, real) for node in nodes)
    )
    placed = (*shown, *bare, *nodes, *(spelling for spelling, _ in aliases))
    targets = [target for _, target in spec.mounts]
    if spec.has_image:
        _check_fits_image(roots)
    elif not any(within(path, "/var/tmp") or path == "/var" for path in (*placed, *targets)):
        aliases.append(("/var/tmp", "/tmp"))
    frames = {
        f"{top}/{below[0]}"
        for top in filter(None, ("/tmp", "/dev/shm", spec.user_home))
        for path in placed
        if within(path, top) and len(below := components(path[len(top) :])) > 1
    }
    assets = {name: f"{layout.ASSETS}/{name}" for name, _ in spec.assets}
    linked = caches(view, reads)
    copies = [] if spec.overlays else git_copies.plan(found, reads)
    found = git_copies.masks_left(found, copies)
    thrown_away = [view.home] if view.home and not within_any(view.home, view.write) else []
    last, early = _last(spec, roots, found, [*linked.values(), *thrown_away], copies)
    furnishing = list(home_files(spec, found, layout.HOME, linked))
    found = without_layered(found, last)
    operations: list[tuple[Any, ...]] = [
        ("size the scratch space to", spec.limits.scratch_bytes + sum(c.room for c in copies)),
        *_carrying(spec.carried),
        *([("share", "/tmp", spec.tmp.throwaway)] if spec.tmp else []),
        *([("start from", spec.layers.lower, spec.layers.own)] if spec.layers else []),
        *_etc_files(spec),
        *furnishing,
        *([("make a home for", spec.user, spec.has_image, spec.root)] if spec.user else []),
        *(("frame", path) for path in sorted(frames) if not within_any(path, shown)),
        *(("make", path) for path in bare),
        *(("link", spelling, real) for spelling, real in aliases),
        *(("mount", path, assets[name], False) for name, path in spec.assets),
        *_mounts(spec, roots, reads),
        *(("show the device", path, number) for path, number in nodes.items()),
        *([("let guests write in", "/proc")] if spec.writable_proc else []),
        *(_resolver_over_the_hosts() if spec.catch and within_any(_RESOLVER[0], roots) else ()),
        *java_stores.operations(spec, system, found.hidden),
        *masking(view, roots, early),
        *second_places.prepared(spec, shown),
        *(_pins_in_image(shown, frames) if spec.has_image else ()),
        *([("open", "/", spec.layers.lower if spec.layers else ())] if spec.writable_root else []),
    ]
    rules = [
        (view.shown(path), "write" if writable else "read")
        for path, writable in (*roots.items(), *((path, False) for path in assets.values()))
        if not within_any(path, found.hidden)
    ]
    # Landlock goes up from where a guest is, and a second place has no granted folder above it.
    rules += (
        (view.shown(source), "write" if within_any(source, view.write) else "read")
        for source, _ in spec.mounts
    )
    rules += ((path, "device") for path in nodes)
    if spec.writable_proc:
        rules.append(("/proc", "read, write and truncate files"))
    if spec.layers or spec.tmp:
        rules += ((path, "write") for path in (layout.TMP, layout.HOME))
    if spec.has_image or spec.writable_root:
        # This reaches down into read-only grants, where only their mounts then refuse writes.
        rules.append(("/", "write, but reach no socket"))
    tmp = layout.TMP if "/tmp" in (*roots, *targets) else "/tmp"
    sources = {view.shown(path): path for path in roots if not within_any(path, found.hidden)}
    sources |= {assets[name]: path for name, path in spec.assets}
    sources |= {path: path for path in nodes}
    for path in (*(each[1] for each in last), *(view.shown(each.folder) for each in spec.overlays)):
        sources.pop(path, None)
    if view.home:
        names = [(path.removeprefix(f"{layout.HOME}/"), op == "link") for op, path, _ in furnishing]
        defaults = [(name, content.decode("latin-1")) for name, content in spec.home_defaults]
        (last if thrown_away else operations).append(("furnish", view.home, defaults, names))
    last += second_places.shown(spec, shown)
    plan = Plan(
        operations, rules, found, roots, layout.HOME, tmp, assets, reads, init_settings(spec)
    )
    fds = [spec.carried.folders[op[2]] for op in _carrying(spec.carried) if spec.carried]
    fds += [spec.tmp.tree] if spec.tmp else []
    return replace(plan, sources=sources, last=last, copies=copies, view=view, fds=fds)


def _carrying(old: OwnFiles | None) -> Iterator[tuple[Any, ...]]:
    """The descriptors come with the plan, in this order."""
    for name, path in (("tmp", "tmp"), ("home", layout.HOME[1:])) if old else ():
        yield "carry over", name, path, old and old.left_out


def _pins_in_image(roots: Collection[str], frames: Collection[str]) -> Iterator[tuple[str, str]]:
    """Or a guest could move a granted folder away from where its masks are kept up."""
    held = (root for root in roots if not within_any(root, ("/tmp", *layout.OWN)))
    above = {str(folder) for root in held for folder in PurePath(root).parents[:-1]}
    movable = (path for path in above if not within_any(path, (*roots, *frames)))
    return (("pin", path) for path in sorted(movable, reverse=True))


def _check_fits_image(roots: dict[str, bool]) -> None:
    for path in roots:
        if path in (*layout.SYSTEM, "/etc"):
            raise BadInput(
                f"the host's {path} is granted, and would cover the image's",
                "use a token that grants only the folders that the command needs",
            )


def _last(
    spec: Spec, roots: dict[str, bool], found: Masks, cached: list[str], copies: list[Copy]
) -> tuple[list[tuple[Any, ...]], Masks]:
    """The operations that come after the masks, and the masks that they leave to be done first."""
    writable = [path for path in roots if roots[path]]
    free = (p for p in outermost(cached) if not within_any(p, (*found.hidden, *writable)))
    layered = [folder for folder in free if not any(within(path, folder) for path in writable)]
    # An overlay shows no mount that lies beneath it.
    late = [path for path in found.hidden if within_any(path, layered)]
    last: list[tuple[Any, ...]] = [("put a layer on", path) for path in layered]
    last += (("hide", path) for path in late)
    if (repositories := found.repositories) and not spec.overlays:
        # Git writes these again as they are, and fails if it cannot.
        rewritten = (*repositories.generated, *repositories.entered_by)
        masked = (
            p for p in rewritten if not any(within(h, p) or within(p, h) for h in found.hidden)
        )
        last += (("put a layer on", p) for p in masked if within_any(p, found.protected))
    last += git_copies.operations(copies)
    return last, replace(found, hidden=tuple(path for path in found.hidden if path not in late))


def without_layered(found: Masks, last: Sequence[tuple[Any, ...]]) -> Masks:
    """What has a layer looks writable, which the reconciler must not take for a lost mask."""
    layered = {operation[1] for operation in last if operation[0] == "put a layer on"}
    return replace(found, protected=tuple(p for p in found.protected if p not in layered))


def masking(view: View, roots: dict[str, bool], found: Masks) -> Iterator[tuple[Any, ...]]:
    yield from (("protect", view.shown(path)) for path in found.protected)
    yield from (("hide", view.shown(path), path in found.tracked) for path in found.hidden)
    for root in roots:
        if pins := [path for path in found.pinned if roots[root] and within(path, root)]:
            yield "pin folders in", view.shown(root), [*map(view.shown, pins)]


def _mounts(spec: Spec, roots: dict[str, bool], reads: ReadSet) -> Iterator[tuple[Any, ...]]:
    overlays = {overlay.folder: overlay for overlay in spec.overlays}
    for path, writable in roots.items():
        if not (writable and overlays):
            yield "mount", path, spec.view.shown(path), writable
        elif path in overlays:
            places = overlays[path].upper, overlays[path].work
            yield "overlay", path, spec.view.shown(path), *places, reads.status(path)
        else:
            raise BadInput(f"writes to {path} cannot be staged")
