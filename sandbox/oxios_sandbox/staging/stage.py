"""A stage and its folder.

stage.json     the granted folders and the owner; without it the folder is rubbish
baseline       what those folders held when the run started; it goes once the stage waits
N/upper, work  the overlay of the Nth folder
changes.json   written when the run has ended, as is `diff`
journal.json   only while a commit is under way

A crash ends a run, whose stage is then dropped. So nothing is flushed to disk before the seal.
"""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oxios_policies.patterns import within, within_any
from oxios_sandbox.errors import BadInput, Missing, SandboxError, Unenforceable
from oxios_sandbox.files.stop import Stop, Stopped, check, never
from oxios_sandbox.files.walk import is_folder
from oxios_sandbox.paths import Files, explained, open_regular
from oxios_sandbox.spec import Overlay, Spec, View
from oxios_sandbox.staging import baseline, disk, foreign, patch
from oxios_sandbox.staging.changes import Change, Reader, overlay_of, read_link, staged_path
from oxios_sandbox.staging.commit import Commit
from oxios_sandbox.staging.prepare import pieces

_ID = re.compile(r"stage_[0-9a-f]{24}")
# See spare_overlays.py.
_SPARE = re.compile(r"oxios-\d+-\d+-[0-9a-f]+")
# An empty folder may be one that another kernel has only just made, and is about to lock.
_RUBBISH_SECONDS = 60
# Removes a tree. A guest with root can leave one that the kernel's own user cannot.
Remove = Callable[[str], None]


@dataclass(frozen=True)
class Outcome:
    changes: list[Change]
    left_out: list[str]
    diff: bytes
    diff_truncated: bool
    # The run saw no folder but the staged ones, so had no socket to pass an open file out by.
    enclosed: bool = False


class Stage:
    def __init__(self, root: str, stage_id: str, remove: Remove = disk.remove_tree) -> None:
        """An existing stage. `root` holds the stages, and no guest may be able to reach it."""
        self.id = stage_id
        self._root = root
        self._remove_tree = remove
        self._home = os.path.join(root, stage_id)
        record = disk.load(self._file("stage.json")) if _ID.fullmatch(stage_id) else None
        if record is None:
            raise unknown(stage_id)
        self.owner: Mapping[str, Any] = record["owner"]
        self.overlays = Overlay.all_in(self._home, record["folders"])
        self._copy_of: str = record.get("copy_of", "")
        # The lock, while its maker has it.
        self._running: ExitStack | None = None
        self._copies: list[foreign.Copies] = []
        self._dry = False

    @classmethod
    def create(
        cls,
        root: str,
        view: View,
        owner: Mapping[str, Any],
        stopped: Stop = never,
        remove: Remove = disk.remove_tree,
        *,
        dry: bool = False,
    ) -> Stage:
        """Call just before the run, and `seal` or `discard` after it. `owner` is kept as is.

        A `dry` one can be reviewed, and never kept.
        """
        files = Files(_without_home(view))
        folders = _folders(files)
        os.makedirs(root, 0o700, exist_ok=True)
        root = os.path.realpath(root)
        home = os.path.join(root, f"stage_{secrets.token_hex(12)}")
        if files.readable(home):
            raise Unenforceable(f"cannot stage in {root}: the run could reach it")
        os.mkdir(home, 0o700)
        copies = []
        with ExitStack() as running:
            running.enter_context(disk.exclusive(home, stopped))
            try:
                _require_attributes(home)
                if dry:
                    others = foreign.find(files, folders, stopped)
                else:
                    others = baseline.record(f"{home}/baseline", files, folders, stopped)
                for overlay in Overlay.all_in(home, folders):
                    os.makedirs(overlay.upper)
                    os.mkdir(overlay.work)
                    copies.append(foreign.Copies(overlay, others, stopped))
                    # The top of an overlay shows the upper folder's mode.
                    with explained(overlay.folder):
                        os.chmod(overlay.upper, stat.S_IMODE(os.lstat(overlay.folder).st_mode))
                record = {"folders": folders, "owner": owner}
                disk.save(os.path.join(home, "stage.json"), record, durable=False)
            except BaseException:
                disk.remove_tree(home)
                raise
            stage = cls(root, os.path.basename(home), remove)
            # Held until the seal, so that `recover` can tell a running stage from an abandoned one.
            stage._running = running.pop_all()
            stage._copies, stage._dry = copies, dry
        return stage

    @property
    def exists(self) -> bool:
        return os.path.exists(self._file("stage.json"))

    @property
    def sealed(self) -> bool:
        return os.path.exists(self._file("changes.json"))

    @property
    def waiting(self) -> bool:
        """Whether it is there for others than its maker to see and commit."""
        return self.sealed and not os.path.exists(self._file("baseline"))

    @property
    def original(self) -> str:
        """The id of the stage that this is a copy of, for as long as that lasts. Else its own."""
        lasts = self._copy_of and os.path.exists(f"{self._root}/{self._copy_of}/stage.json")
        return self._copy_of if lasts else self.id

    def hand_over(self, owner: Mapping[str, Any]) -> None:
        """Gives a sealed stage another owner. Raises Missing, also if another has taken it."""
        with self._held(never):
            folders = [overlay.folder for overlay in self.overlays]
            disk.save(self._file("stage.json"), {"folders": folders, "owner": owner})
            self.owner = Stage(self._root, self.id).owner

    def confine(self, spec: Spec) -> Spec:
        """The spec of the staged run."""
        folders = [overlay.folder for overlay in self.overlays]
        view = _without_home(spec.view)
        if not all(within_any(path, folders) for path in view.write):
            raise SandboxError("the stage was made for another grant")
        # A sandbox would make a missing protected folder, in the real one. Here there is no need:
        # whatever the run puts in its place cannot be committed.
        protect = tuple(pattern._replace(folder=False) for pattern in spec.view.protect)
        view, empty = replace(view, protect=protect), not any(self._copies)
        return replace(
            spec, view=view, overlays=self.overlays, spares_in=self._root if empty else ""
        )

    def copy(self, copy_tree: Callable[[str, str], None], stopped: Stop = never) -> Stage:
        """Another stage with the changes so far, to seal or discard. The run may be going on."""
        home = os.path.join(self._root, f"stage_{secrets.token_hex(12)}")
        folders = [overlay.folder for overlay in self.overlays]
        os.mkdir(home, 0o700)
        with ExitStack() as running:
            running.enter_context(disk.exclusive(home, stopped))
            try:
                if not self._dry:
                    os.link(self._file("baseline"), os.path.join(home, "baseline"))
                for old, new in zip(self.overlays, Overlay.all_in(home, folders), strict=True):
                    os.mkdir(os.path.dirname(new.upper))
                    copy_tree(old.upper, new.upper)
                record = {"folders": folders, "owner": self.owner, "copy_of": self.id}
                disk.save(os.path.join(home, "stage.json"), record)
            except BaseException:
                disk.remove_tree(home)
                raise
            stage = Stage(self._root, os.path.basename(home))
            stage._running, stage._copies = running.pop_all(), self._copies
            stage._dry = self._dry
        return stage

    def digest(self, outcome: Outcome, stopped: Stop = never) -> str:
        """Of a sealed stage's changes, with every byte of them."""
        whole = hashlib.sha256()
        for change in outcome.changes:
            check(stopped)
            content, after = b"", change.after
            staged = staged_path(overlay_of(self.overlays, change), change.path)
            if after and change.kind == "link":
                content = read_link(staged)
            elif after and change.kind == "file":
                with open_regular(staged) as file:
                    content = _digest_of_data(file.fileno(), stopped)
            facts = (change.path, after and (after.mode, after.folder or after.size), content)
            whole.update(ascii(facts).encode())
        return whole.hexdigest()

    def seal(
        self, files: Files, stopped: Stop = never, max_diff_bytes: int = patch.MAX_BYTES
    ) -> Outcome:
        """Works out the changes, and keeps them."""
        return self.keep(self.review(files, stopped, max_diff_bytes))

    def review(
        self, files: Files, stopped: Stop = never, max_diff_bytes: int = patch.MAX_BYTES
    ) -> Outcome:
        """Works out the changes, once nothing of the run is alive. `files` is the run's view.

        Call it once, and then `keep` or `discard`.
        """
        with nullcontext() if self._dry else open(self._file("baseline"), "rb") as file:
            for copies, overlay in zip(self._copies, self.overlays, strict=False):
                copies.drop_untouched(overlay.upper)
            before = baseline.Baseline(file) if file else baseline.Present(files)
            reader = Reader(files, before, stopped)
            for overlay in self.overlays:
                reader.read(overlay)
            maker = patch.Patch(files, self.overlays, max_diff_bytes)
            diff = maker.of(reader.changes, stopped)
        view = _without_home(files.view)
        enclosed = all(within_any(path, view.write) for path in view.read)
        return Outcome(reader.changes, reader.left_out, diff, maker.truncated, enclosed)

    def keep(self, outcome: Outcome, *, private: bool = False) -> Outcome:
        """A `private` one does not wait: it stays locked, for its maker to commit or discard."""
        assert not self._dry
        with nullcontext() if private else self._held(never):
            disk.flush(self._home, [self._file("stage.json")])
            Path(self._file("diff")).write_bytes(outcome.diff)
            self._save(outcome)
            if not private:
                os.unlink(self._file("baseline"))
        return outcome

    def outcome(self) -> Outcome:
        record = disk.load(self._file("changes.json"))
        try:
            diff = Path(self._file("diff")).read_bytes()
        except FileNotFoundError:
            record = None
        if record is None:
            # Another call may just have committed or discarded it.
            ended = not self.exists
            raise unknown(self.id) if ended else BadInput(f"the run of {self.id} has not ended")
        changes = [Change.from_record(change) for change in record["changes"]]
        enclosed = record.get("enclosed", False)
        return Outcome(changes, record["left_out"], diff, record["diff_truncated"], enclosed)

    def commit(
        self,
        files: Files,
        stopped: Stop = never,
        need_room: Callable[[list[Change]], None] = lambda changes: None,
    ) -> Outcome:
        """Applies every change and ends the stage; or raises, and leaves all as it was."""
        # So that two stages cannot both pass the check for one file, or for the same room.
        with self._held(stopped), no_commit(self._root, stopped):
            if self._settle():
                raise BadInput(f"{self.id} has been committed already")
            outcome = self.outcome()
            commit = Commit(self._home, self.overlays, outcome.changes)
            need_room(outcome.changes)
            commit.check(files, stopped)
            try:
                commit.apply(files, stopped, link=outcome.enclosed)
            finally:
                self._settle()
        return outcome

    def discard(self, stopped: Stop = never) -> None:
        with self._held(stopped):
            if not self._settle():
                self._remove()

    def recover(self) -> None:
        """Undoes or finishes an interrupted commit, and drops a stage whose run never ended."""
        with suppress(Stopped), self._held(stopped=lambda: True):
            if self._settle():
                return
            if self.sealed:
                Path(self._file("baseline")).unlink(missing_ok=True)
            else:
                self._remove()

    def _settle(self) -> bool:
        """Brings a commit that has begun to its end. True if it took effect."""
        if not os.path.exists(self._file("journal.json")):
            return False
        outcome = self.outcome()
        commit = Commit(self._home, self.overlays, outcome.changes)
        if commit.journal.state == "applying":
            commit.undo()
            self._save(outcome)
        commit.clear()
        if commit.journal.state == "done":
            self._remove()
        return commit.journal.state == "done"

    @contextmanager
    def _held(self, stopped: Stop) -> Iterator[None]:
        running, self._running = self._running, None
        with running or ExitStack() as held:
            if not running:
                with suppress(FileNotFoundError):
                    held.enter_context(disk.exclusive(self._home, stopped))
            # Whatever was decided about it held for the owner that it had then.
            if Stage(self._root, self.id).owner != self.owner:
                raise unknown(self.id)
            yield

    def _save(self, outcome: Outcome) -> None:
        record = {"left_out": outcome.left_out, "diff_truncated": outcome.diff_truncated}
        record["enclosed"] = outcome.enclosed
        disk.save(self._file("changes.json"), {**record, "changes": [*map(vars, outcome.changes)]})

    def _remove(self) -> None:
        os.unlink(self._file("stage.json"))
        self._remove_tree(self._home)

    def _file(self, name: str) -> str:
        return os.path.join(self._home, name)


def _digest_of_data(fd: int, stopped: Stop) -> bytes:
    found = hashlib.sha256()
    for at, data in pieces(fd, stopped):
        found.update(b"%d:%d:" % (at, len(data)) + data)
    return found.digest()


@contextmanager
def no_commit(root: str, stopped: Stop) -> Iterator[None]:
    """Waits for a commit that is under way in any kernel, and lets no other begin."""
    with ExitStack() as held:
        # A full disk may have no room for it, and must still let things be deleted.
        with suppress(OSError):
            os.makedirs(root, 0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            held.enter_context(disk.exclusive(root, stopped))
        yield


def unknown(stage_id: str) -> Missing:
    return Missing(f"there is no stage {stage_id[:80]!r}")


def stages(root: str, remove: Remove = disk.remove_tree) -> Iterator[Stage]:
    """The stages that this version can read. Clears away what a crash left of others."""
    with suppress(FileNotFoundError):
        for name in sorted(os.listdir(root)):
            try:
                stage = Stage(root, name, remove)
            except (Missing, disk.Damaged):
                if _ID.fullmatch(name) or _SPARE.fullmatch(name):
                    _remove_if_rubbish(os.path.join(root, name), remove)
            except SandboxError:
                continue
            else:
                yield stage


def _remove_if_rubbish(home: str, remove: Remove) -> None:
    with suppress(Stopped, OSError), disk.exclusive(home, stopped=lambda: True):
        old = time.time() - os.stat(home).st_mtime > _RUBBISH_SECONDS
        names = set(os.listdir(home))
        if (old or names) and not {"stage.json", "changes.json"} <= names:
            remove(home)


def _require_attributes(home: str) -> None:
    """Overlayfs would mount without them, and then have no way to mark a replaced folder."""
    try:
        os.setxattr(home, "user.oxios.probe", b"")
    except OSError as error:
        raise Unenforceable(
            f"cannot stage in {home}: it takes no extended attributes ({error.strerror})",
            "set OXIOS_HOME to a folder on a local file system, such as ext4",
        ) from None


def _without_home(view: View) -> View:
    """What a staged run writes to a kept home is thrown away, and is no change to review."""
    if view.home not in view.write:
        return view
    write = tuple(path for path in view.write if path != view.home)
    return replace(view, read=(*view.read, view.home), write=write)


def _folders(files: Files) -> list[str]:
    """The outermost writable paths. One overlay covers whatever else is granted inside it."""
    folders: list[str] = []
    mounts = _mount_points()
    for path in sorted(files.view.write, key=lambda path: path.split("/")):
        if within_any(path, folders):
            continue
        if not is_folder(files.resolve(path)):
            raise Unenforceable(
                f"cannot stage writes to the single file {path}",
                f"grant its folder with --write {os.path.dirname(path)}",
            )
        for mount in mounts:
            if mount != path and within(mount, path):
                raise Unenforceable(
                    f"cannot stage writes to {path}: {mount} is another mount inside it",
                    "grant folders to write that have no mount inside",
                )
        folders.append(path)
    return folders


def _mount_points() -> list[str]:
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    escaped = (line.split(b" ")[4] for line in lines)
    return [
        os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point))
        for point in escaped
    ]
