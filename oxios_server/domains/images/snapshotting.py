"""Takes a snapshot: a helper copies a sandbox's own files into one more layer."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from typing import Self

from oxios._shared.token import redact
from oxios.errors import Conflict, InvalidRequest
from oxios_sandbox.descriptors import opened
from oxios_sandbox.helper import HelperSpec
from oxios_sandbox.spec import OwnFiles
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains.images import limits, replies
from oxios_server.runtime.disk.room import Room
from oxios_server.runtime.helper_channel import Channel
from oxios_server.runtime.helpers import Helpers
from oxios_server.runtime.layer_records import Snapshot, id_map
from oxios_server.runtime.layers import LayerStore
from oxios_server.runtime.metered import MeteredSandbox


@dataclass(frozen=True)
class Snapshots:
    _store: LayerStore
    _call: Call
    _lifetime: float

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        lifetime = math.inf if core.serving else limits.EMBEDDED_SECONDS
        return cls(core.part(LayerStore), call, lifetime)

    def take(
        self, box: MeteredSandbox, *, label: str, labels: dict[str, str], private: bool
    ) -> Snapshot:
        """Returns once it is on disk."""
        store, caller, base = self._store, self._call.caller, box.base and box.base.stack
        if len(label) > limits.LABEL_CHARS:
            raise InvalidRequest(f"a label can have at most {limits.LABEL_CHARS} characters")
        beneath = []
        if isinstance(base, Snapshot):
            beneath = [(base.layers[0], base.bytes, base.links), *base.beneath]
        if len(beneath) >= limits.SNAPSHOTS_ON_TOP:
            raise Conflict(
                f"this sandbox starts from {limits.SNAPSHOTS_ON_TOP} snapshots, one on another",
                remedy="save the last as an image, and start from that",
            )
        self._check_count()
        layer, lower = os.urandom(16).hex(), base.layers if base else []
        with ExitStack() as held:
            if lower and not store.disk.pin(lower[0], held):
                raise _ended()
            os.mkdir(folder := f"{held.enter_context(store.scratch())}/layer")
            made = self._copy(box, folder)
            store.disk.finish(folder, lower, **made.model_dump())
            deadline = min(caller.deadline, time.time() + self._lifetime)
            snapshot = Snapshot(
                layers=[layer, *lower],
                image=base.image if base else "",
                env=base.env if base else {},
                working_dir=base.working_dir if base else "",
                ids=id_map() if made.owners else base.ids if base else None,
                created=time.time(),
                bytes=made.bytes,
                id=f"snapshot-{os.urandom(16).hex()}",
                label=redact(label),
                labels={redact(key): redact(value) for key, value in labels.items()},
                private=private,
                volume=caller.last_volume,
                beneath=beneath,
                links=caller.ids,
                ends=caller.link_ends,
                deadline=deadline if deadline < math.inf else None,
                key=caller.key,
            )
            self._check_room(made.bytes)
            with store.disk.locked():
                # Again, for what other nodes have stored meanwhile.
                self._check_count()
                self._check_room(made.bytes)
                store.disk.add({layer: folder})
                store.disk.write("snapshots", snapshot.id, asdict(snapshot))
        store.watch(snapshot)
        self._call.account.record("snapshot.take", id=snapshot.id, bytes=made.bytes)
        return snapshot

    def _copy(self, box: MeteredSandbox, folder: str) -> replies.Made:
        with box.sandbox.own_files() as own, replies.about("take a snapshot of this sandbox"):
            helpers, min_disk = self._call.get(Helpers), self._store.min_disk()
            lower, ranged = box.base.layers.lower if box.base else (), bool(id_map())
            with _copying(
                helpers, "taking a snapshot", own, folder, min_disk, lower=lower, ranged=ranged
            ) as channel:
                self._check_room(replies.checked(replies.Step, channel.receive()).done)
                channel.send({"go": True})
                made = replies.checked(replies.Made, channel.result())
        # Its files may have been removed under the helper.
        if box.sandbox.cause:
            raise _ended()
        replies.check_layer(folder)
        return made

    def _check_room(self, size: int) -> None:
        self._call.get(Room).keep("take a snapshot", size)

    def _check_count(self) -> None:
        caller, all_ = self._call.caller, self._store.snapshots()
        for who, most, count in (
            ("token", limits.SNAPSHOTS_PER_LINK, sum(s.links[-1] == caller.id for s in all_)),
            ("tree", limits.SNAPSHOTS_PER_TREE, sum(s.links[0] == caller.ids[0] for s in all_)),
            ("storage", limits.SNAPSHOTS_IN_ALL, len(all_)),
        ):
            if count >= most:
                raise Conflict(f"this {who} has {most} snapshots already", remedy="delete some")


def _ended() -> Conflict:
    return Conflict("the sandbox ended while its snapshot was being taken")


def copy_tree(helpers: Helpers, min_disk: int, source: str, target: str) -> None:
    """Copies a folder that guests may be changing. All of the copy is the kernel's user's."""
    folder = os.path.dirname(target)
    with opened(source, os.O_PATH) as fd, replies.about("copy the staged changes"):
        whole = OwnFiles({"": fd}, {})
        with _copying(
            helpers, "copying changes", whole, folder, min_disk, lasting=False
        ) as channel:
            channel.send({"go": True})
            channel.result()
    replies.check_layer(folder)
    os.rename(f"{folder}/root", target)


@contextmanager
def _copying(
    helpers: Helpers,
    name: str,
    files: OwnFiles,
    folder: str,
    min_disk: int,
    *,
    lower: Sequence[str] = (),
    ranged: bool = False,
    lasting: bool = True,
) -> Iterator[Channel]:
    """Starts the helper that copies `files` to `folder`/root. It waits to be told to go on."""
    fds = tuple(files.folders.values())
    spec = HelperSpec(
        name, f"{__package__}.helper.copy", write=(folder,), as_root=True, folders=fds
    )
    request = {
        "folders": files.folders,
        "left_out": files.left_out,
        "lower": lower,
        "folder": folder,
        "min_disk": min_disk,
        "ranged": ranged,
        "lasting": lasting,
        "entries": limits.ENTRIES,
    }
    with helpers.call(spec, "copy", request) as channel, channel.deadline(limits.SECONDS):
        yield channel
