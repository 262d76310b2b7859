"""The store of images and snapshots: what a sandbox starts from, and when that is deleted."""

from __future__ import annotations

import hashlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from oxios.errors import InvalidRequest, NotFound, OxiosError, Unenforceable
from oxios_policies import decide
from oxios_sandbox import ids, trees
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.spec import Layers
from oxios_sandbox.staging.disk import remove_tree
from oxios_server.core import log
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.gate.refusals import denied
from oxios_server.core.work import Stop, Work
from oxios_server.runtime import layer_disk
from oxios_server.runtime.context import Runtime
from oxios_server.runtime.disk import walker
from oxios_server.runtime.helpers import HelperPool
from oxios_server.runtime.layer_records import Image, Snapshot, Stack, id_map

# For what other nodes have left, and for their snapshots' tokens.
_SWEEP_SECONDS = 60


@dataclass(frozen=True)
class Base:
    """What a sandbox starts from."""

    layers: Layers
    image: str
    env: Mapping[str, str]
    working_dir: str
    # For a snapshot of that sandbox to build on.
    stack: Stack = field(repr=False)


def image_key(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()


class LayerStore:
    def __init__(self, core: Core) -> None:
        self.disk = layer_disk.LayerDisk(core.reserved.storage)
        self._core = core
        # First, so that it is still there to remove things as this closes.
        core.part(HelperPool)
        self._own_parent = str(core.home.path / "layers")
        self._own = ""
        self._lock = threading.Lock()
        self._held = ExitStack()
        self._cleaner = ThreadPoolExecutor(1, "oxios-layers")
        self._closed, self._sweep_due = threading.Event(), threading.Event()
        # A snapshot's record never changes.
        self._known: dict[str, Snapshot] = {}
        self._watched: dict[str, Work] = {}
        # Once for each sandbox here that starts from it. Its files stay, even if it is deleted.
        self.forked: dict[object, Snapshot] = {}

    @classmethod
    def open(cls, core: Core) -> Self:
        store = core.on_close.enter_context(closing(cls(core)))
        store.sweep_soon()
        if core.serving:
            threading.Thread(target=store._keep_sweeping, daemon=True).start()
        return store

    def close(self) -> None:
        self._closed.set()
        self._cleaner.shutdown()
        self._attempt(self._held.close)

    @contextmanager
    def hold(self, caller: Caller, *, image: str = "", snapshot: str = "") -> Iterator[Base]:
        """No node deletes the layers until the block is left. The gate has checked `image`."""
        find = partial(self._to_start_from, caller, image, snapshot)
        with ExitStack() as held:
            stack = find()
            held.callback(lambda: self._soon(self._released, stack))
            # It may have been replaced or deleted meanwhile.
            while not self.disk.pin(stack.layers[0], held):
                if stack == (stack := find()):
                    raise NotFound(f"the files of {snapshot or image} are missing from the storage")
            if isinstance(stack, Snapshot):
                self.forked[held] = stack
                held.callback(self.forked.pop, held)
            if own := stack.image and self._new_own():
                held.callback(self._soon, self.remove, own)
            layers = Layers(tuple(map(self.disk.root, stack.layers)), own)
            yield Base(layers, stack.image, stack.env, stack.working_dir, stack)

    def image(self, name: str) -> Image | None:
        record = self.disk.read("images", image_key(name))
        return Image(**record) if record else None

    def images(self) -> list[Image]:
        records = (self.disk.read("images", key) for key in self.disk.keys("images"))
        return sorted((Image(**each) for each in records if each), key=lambda each: each.image)

    def snapshot(self, id: str, allowed: Callable[[Snapshot], bool]) -> Snapshot:
        record = re.fullmatch("snapshot-[0-9a-f]{32}", id) and self.disk.read("snapshots", id)
        # The same answer either way, so that an id cannot be probed for.
        if not (record and allowed(found := Snapshot(**record)) and self.live([found])):
            raise NotFound(f"this token has no snapshot {id[:80]!r}")
        return found

    def snapshots(self) -> list[Snapshot]:
        """Every node's, oldest first. Some may be of tokens that have only just ended."""
        known = {}
        for id in self.disk.keys("snapshots"):
            if found := self._known.get(id):
                known[id] = found
            elif record := self.disk.read("snapshots", id):
                known[id] = Snapshot(**record)
        self._known = known
        return sorted(known.values(), key=lambda each: each.created)

    def live(self, snapshots: list[Snapshot]) -> list[Snapshot]:
        links = {link for each in snapshots for link in each.links}
        revoked = self._core.store.revoked_among(links) if links else set()
        return [
            each
            for each in snapshots
            if revoked.isdisjoint(each.links)
            and time.time() < self._core.registry.end_of(each.stand_in())
        ]

    def min_disk(self) -> int:
        return self._core.part(Runtime).load.thresholds().min_disk

    def scratch(self) -> AbstractContextManager[str]:
        """A folder in which to make layers."""
        self.disk.prepare()
        return layer_disk.scratch(self.disk.work, self.remove)

    def remove(self, folder: str) -> None:
        """Removes a tree, whichever of the range's users own its files. It takes its time."""
        try:
            remove_tree(folder)
        except PermissionError:
            if not walker.run(self._core, trees.remove, folder):
                raise

    def watch(self, snapshot: Snapshot) -> None:
        """Counts as work of its token, so that revocation and expiry come to it."""
        link = snapshot.links[-1]
        with self._lock:
            if link in self._watched:
                return
            work = self._watched[link] = self._core.registry.add(snapshot.stand_in())
        work.dormant, work.counted = True, False
        work.on_stop(partial(self._token_ended, link))

    def sweep_soon(self) -> None:
        if not self._sweep_due.is_set():
            self._sweep_due.set()
            self._soon(self._sweep)

    def _to_start_from(self, caller: Caller, image: str, snapshot: str) -> Stack:
        found: Stack | None
        if snapshot:
            found = self.snapshot(snapshot, lambda each: each.usable_by(caller))
            if found.image and (refusal := decide.named(caller.grant, "images", found.image)):
                raise denied(refusal)
            if image not in ("", found.image):
                raise InvalidRequest(f"{snapshot} is not of the image {image}", remedy="name none")
        elif not (found := self.image(image)):
            raise NotFound(
                f"there is no image {image[:128]!r}",
                remedy="the owner can add it with: oxios image import SOURCE --name NAME",
            )
        if found.ids is not None and list(found.ids) != id_map():
            raise Unenforceable(
                f"{snapshot or image} was stored with {_described(found.ids)},"
                f" and this node has {_described(id_map())}",
                remedy="give every node the same range, or import the image again"
                if id_map()
                else ids.REMEDY,
            )
        return found

    def _new_own(self) -> str:
        with self._lock:
            if not self._own:
                made = layer_disk.scratch(self._own_parent, self.remove)
                self._own = self._held.enter_context(made)
        os.mkdir(path := f"{self._own}/{os.urandom(6).hex()}", 0o700)
        return path

    def _released(self, stack: Stack) -> None:
        if isinstance(stack, Snapshot):
            named = bool(self.disk.read("snapshots", stack.id))
        else:
            named = self.image(stack.image) == stack
        if not named:
            self._sweep()

    def _token_ended(self, link: str, why: Stop) -> None:
        self._forget(link)
        if why is not Stop.SHUTDOWN:
            self.sweep_soon()

    def _forget(self, link: str) -> None:
        if work := self._watched.pop(link, None):
            work.finish()

    def _keep_sweeping(self) -> None:
        while not self._closed.wait(_SWEEP_SECONDS):
            self.sweep_soon()

    def _sweep(self) -> None:
        self._sweep_due.clear()
        self._attempt(layer_disk.sweep_scratch, self._own_parent, self.remove)
        if os.path.isdir(self.disk.work):
            self._attempt(self._follow_tokens)
            self.disk.collect(self._named, self.remove)

    def _follow_tokens(self) -> None:
        watched, snapshots = set(self._watched), self.snapshots()
        # Any other key is newer than this node knows, or of a home that has yet to be restored.
        keys = self._core.keys.ring.names
        live = {each.id: each for each in self.live(snapshots)}
        for each in snapshots:
            if each.id not in live and each.key in keys:
                self.disk.delete("snapshots", each.id)
        for link in watched - {each.links[-1] for each in live.values()}:
            self._forget(link)
        # The kernel may be stopping.
        with suppress(OxiosError):
            for each in live.values():
                self.watch(each)

    def _named(self) -> set[str]:
        stacks: list[Stack] = [*self.images(), *self.snapshots()]
        return {layer for each in stacks for layer in each.layers}

    def _soon(self, chore: Callable[..., None], *arguments: object) -> None:
        # Once the kernel has stopped, the next one does it.
        with suppress(RuntimeError):
            self._cleaner.submit(self._attempt, chore, *arguments)

    def _attempt(self, chore: Callable[..., None], *arguments: object) -> None:
        try:
            chore(*arguments)
        except (OxiosError, SandboxError, OSError) as error:
            log.error("layers could not be cleared away", cause=str(error))


def _described(found: object) -> str:
    match found:
        case [group, first_user, first_group]:
            return f"users from {first_user} and groups from {first_group}, in group {group}"
    return "no range of ids"
