"""From a guest's path to the one path, free of links, that it leads to for that guest."""

from __future__ import annotations

import errno
import os
import stat
from typing import NamedTuple

from oxios_sandbox import linux
from oxios_sandbox.inside.notification import Declined, failure
from oxios_sandbox.inside.supervisor.call import Call
from oxios_sandbox.inside.supervisor.forms import EMPTY_PATH, as_int
from oxios_sandbox.inside.supervisor.view import Trees, View

_MAX_LINKS = 40
_DELETED = " (deleted)"
_SYSTEM = Trees(("/proc", "/dev", "/sys"))


class Place(NamedTuple):
    path: str
    # It was reached through one of the sandbox's private folders, so Linux would not find it.
    moved: bool = False
    # For a file that the guest holds, a descriptor of it. `path` is then only where it is.
    handle: int | None = None

    def needs_init(self, view: View) -> bool:
        """Whether the guest could not change it for itself."""
        return self.moved or self.path in view.with_masks

    def pin(self, call: Call, flags: int = 0) -> int:
        """A descriptor of what is here, be it a link."""
        if self.handle is not None:
            return self.handle
        return call.hold(linux.open_exact(self.path, os.O_PATH | os.O_NOFOLLOW | flags))


def by_descriptor(fd: int) -> str:
    return f"/proc/self/fd/{fd}"


def _link_to(call: Call, register: int) -> str:
    fd = as_int(register)
    return f"/proc/{call.thread}/cwd" if fd == linux.AT_FDCWD else f"/proc/{call.thread}/fd/{fd}"


def find_or_held(call: Call, fd: int, text: str, flags: int, *, follow: bool) -> Place:
    """With no text and AT_EMPTY_PATH, what the caller's descriptor itself refers to."""
    if text or not flags & EMPTY_PATH:
        return find(call, fd, text, follow=follow)
    try:
        return _behind(call, _link_to(call, fd))
    except FileNotFoundError:
        raise failure(errno.EBADF) from None


def _behind(call: Call, link: str, moved: bool = False) -> Place:
    # The descriptor is named after it is held, since the guest can swap its own at any time.
    handle = call.hold(os.open(link, os.O_PATH))
    path = os.readlink(by_descriptor(handle))
    if path.endswith(_DELETED) and not _is_at(handle, path):
        path = path.removesuffix(_DELETED)
    return Place(path, moved, handle)


def _is_at(handle: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(handle), os.lstat(path))
    except OSError:
        return False


def _start(call: Call, folder: int) -> str:
    try:
        path = os.readlink(_link_to(call, folder))
    except OSError:
        raise Declined from None
    if not path.startswith("/"):
        raise failure(errno.ENOTDIR)
    return path.rstrip("/")


def find(call: Call, folder: int, text: str, *, follow: bool = True) -> Place:
    """Its last name need not exist. `follow` is for a link in that place."""
    if not text:
        raise failure(errno.ENOENT)
    view, here = call.view, "" if text[0] == "/" else _start(call, folder)
    pending, links = text.split("/")[::-1], 0
    # The guest's name for each private folder that the walk has entered.
    entered: dict[str, str] = {}
    while pending:
        name = pending.pop()
        if name in ("", ".", ".."):
            here = entered.get(here, here).rpartition("/")[0] if name == ".." else here
            continue
        if here in view.private and f"{here}/{name}" not in view.not_private:
            entered[view.private[here]] = here
            here = view.private[here]
        step = f"{here}/{name}"
        if step in view.locks:
            here, step = os.path.dirname(view.locks[step]), view.locks[step]
            entered[here] = here
        stay = step in view.private or not (pending or follow)
        stay = stay or (name in view.hidden_names and view.hides(step))
        if stay or (target := _target(call, step, last=not any(pending))) is None:
            here = step
            continue
        if (links := links + 1) > _MAX_LINKS:
            raise failure(errno.ELOOP)
        if not pending and here.startswith("/proc/"):
            # The walk may have begun at a held link such as /proc/self/cwd. `step` would then be
            # the guest's own link, in which init would read /proc/self as itself.
            Place(here).pin(call, os.O_DIRECTORY)
            return _behind(call, step, bool(entered))
        pending += target.split("/")[::-1]
        here = "" if target.startswith("/") else here
    if here in view.private:
        return Place(view.private[here], True)
    return Place(here or "/", bool(entered))


def _target(call: Call, path: str, *, last: bool) -> str | None:
    """What the link at `path` says to the caller, if it is one."""
    if path.startswith("/proc/"):
        owner = path.split("/")[2]
        if owner == "self":
            return str(call.process)
        if owner == "thread-self":
            return f"{call.process}/task/{call.thread}"
        # Init can follow its own links, and those of every guest.
        if owner.isdigit() and int(owner) != call.process:
            raise Declined
    try:
        return os.readlink(path)
    except OSError as error:
        if error.errno == errno.EINVAL or (last and error.errno == errno.ENOENT):
            return None
        # From a descriptor, Linux may get further than a whole path does.
        if error.errno in (errno.ENAMETOOLONG, errno.EACCES):
            raise Declined from None
        raise


def entry(call: Call, folder: int, address: int) -> tuple[Place, str]:
    """A name to make or remove, and the slash after it, if any."""
    text = call.text(address)
    bare = text.rstrip("/") or text
    if bare.rpartition("/")[2] in (".", ".."):
        # No such call succeeds, and Linux knows which error each gives.
        if find(call, folder, bare).moved:
            raise failure(errno.EEXIST)
        raise Declined
    return find(call, folder, bare, follow=False), text[len(bare) :][:1]


def looks_absent(view: View, path: str) -> bool:
    """Programs pass over an optional file that is missing, and stop at one they cannot read.

    Folders and links stay in sight, since they may be on the way to something granted.
    """
    if path in view.readable or path in _SYSTEM or not path.startswith("/"):
        return False
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except OSError:
        return False


def stand_in(call: Call, place: Place) -> Place:
    """The empty file or folder that something hidden looks like."""
    view = call.view
    if view.hides(place.path.rpartition("/")[0]) and not view.leads_to_shown(place.path):
        raise failure(errno.ENOENT)
    is_folder = stat.S_ISDIR(os.fstat(place.pin(call)).st_mode)
    return Place(view.empty_folder if is_folder else view.empty_file, True)
