"""Which file systems cannot hold the changes of a staged run, or those to an image."""

from __future__ import annotations

import os

from oxios_policies.patterns import within
from oxios_sandbox.errors import Unenforceable
from oxios_sandbox.spec import Spec

_UNFIT = ("overlay", "nfs", "fuse", "9p", "virtiofs", "cifs", "smb", "vfat", "exfat", "ecryptfs")


def _file_system(path: str) -> str:
    import psutil

    real = os.path.realpath(path)
    above = [m for m in psutil.disk_partitions(all=True) if within(real, m.mountpoint)]
    # Of two on one folder, the later is on top.
    return max(reversed(above), key=lambda mount: len(mount.mountpoint)).fstype if above else ""


def refusal_of(spec: Spec) -> Unenforceable | None:
    """Why a sandbox could not be made, if the kernel's home is why."""
    if spec.layers and spec.layers.own:
        return refusal(spec.layers.own, "start from an image")
    return refusal(spec.overlays[0].upper) if spec.overlays else None


def refusal(folder: str, what: str = "stage changes") -> Unenforceable | None:
    """`folder` is the kernel's home, or lies in it."""
    if not (kind := _file_system(folder)).startswith(_UNFIT):
        return None
    return Unenforceable(
        f"cannot {what}: the home is on a file system ({kind}) that cannot hold an overlay",
        "put the home on a volume, as with `docker run -v oxios:/var/lib/oxios`, or set OXIOS_HOME"
        if kind == "overlay"
        else "set OXIOS_HOME to a folder on a local file system, such as ext4",
    )
