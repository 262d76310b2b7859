"""Which device nodes a sandbox is shown, and which no grant can give it."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator

from oxios_policies.patterns import within_any
from oxios_sandbox import layout
from oxios_sandbox.errors import BadInput, Missing
from oxios_sandbox.paths import granted_link
from oxios_sandbox.readset import ReadSet
from oxios_sandbox.spec import Spec

MAX_ENTRIES = 256
_EACH_HAS_ITS_OWN = ("/dev/pts", "/dev/ptmx", "/dev/shm", "/proc", "/sys", layout.PRIVATE)
# By their class in /sys. Each reads a disk or a screen past every mask.
_RAW = ("bsg", "mtd", "nvme", "nvme-generic", "scsi_generic", "ubi", "vc")


def nodes(spec: Spec, reads: ReadSet) -> dict[str, int]:
    """Each node's path and number."""
    found = {}
    for granted in spec.devices:
        if within_any(granted, _EACH_HAS_ITS_OWN):
            raise BadInput(f"{granted} cannot be granted: each sandbox has its own")
        for path in _beneath(granted, reads):
            found[path] = number = reads.read(_number, path)
            if what := _too_much(number):
                raise BadInput(f"{path} cannot be granted: it is {what}")
            if pattern := next((p for p in spec.view.hide if p.covers(path)), None):
                raise BadInput(f"the granted device {path} is hidden by the pattern {pattern}")
    return {path: number for path, number in found.items() if path not in layout.DEVICES}


def _beneath(granted: str, reads: ReadSet) -> Iterator[str]:
    if (error := reads.error(granted)) == errno.ELOOP:
        raise granted_link(granted)
    if error:
        raise Missing(f"the granted device {granted} cannot be found: {os.strerror(error)}")
    paths, found = [granted], False
    for path in paths:
        mode = 0 if isinstance(status := reads.status(path), int) else status[0]
        if stat.S_ISBLK(mode):
            raise BadInput(f"{path} cannot be granted: it is a disk, which shows hidden files too")
        if stat.S_ISDIR(mode):
            paths += (f"{path}/{name}" for name in reads.read(_names, path))
        elif stat.S_ISCHR(mode) and os.access(path, os.R_OK) | os.access(path, os.W_OK):
            found = True
            yield path
        elif stat.S_ISCHR(mode) and path == granted:
            raise BadInput(
                f"the kernel's user may not open the device {path}",
                "add that user to the device's group, and start the kernel again",
            )
        if len(paths) > MAX_ENTRIES:
            raise BadInput(f"{granted} has over {MAX_ENTRIES} entries", "name the devices in it")
    if not found:
        raise BadInput(f"{granted} is no device, and holds none that the kernel's user may open")


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _number(path: str) -> int:
    try:
        return os.lstat(path).st_rdev
    except OSError:
        return 0


def _too_much(number: int) -> str:
    major, minor = os.major(number), os.minor(number)
    if major == 1 and minor in (1, 2, 4):
        return "the machine's memory"
    if (major == 4 and minor < 64) or (major == 5 and minor) or 128 <= major < 144:
        return "one of the host's terminals"
    kind = os.path.basename(os.path.realpath(f"/sys/dev/char/{major}:{minor}/subsystem"))
    return "a raw way to a disk or a screen" if kind in _RAW else ""
