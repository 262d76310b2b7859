"""For a guest with root: a chmod that asks for a set-id bit is carried out without it.

Such a file in a granted folder would lend the kernel's user to anyone, so other guests are refused.
But package managers stop if that fails, and no sandbox honours the bits anyway.
"""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Mapping

from oxios_sandbox import linux
from oxios_sandbox.inside.notification import Declined, Notification
from oxios_sandbox.links import resolved

_AT_SYMLINK_NOFOLLOW = 0x100


def answer(listener: int, names: Mapping[int, str], request: bytes) -> None:
    """Init can read only the memory of guests that are root, so it does nothing for any other."""
    call, result = Notification(listener, request), 0
    try:
        _chmod(call, names[call.number])
    except (Declined, OSError) as error:
        result = -(getattr(error, "errno", 0) or errno.EPERM)
    finally:
        call.close()
    call.finish(result)


def _chmod(call: Notification, name: str) -> None:
    first, second, third, fourth = call.arguments[:4]
    if name == "fchmod":
        file, mode = _own(call, f"fd/{first & 0xFFFFFFFF}"), second
    elif name == "chmod":
        file, mode = _named(call, linux.AT_FDCWD, call.text(first), follow=True), second
    else:
        follow = not (name == "fchmodat2" and fourth & _AT_SYMLINK_NOFOLLOW)
        file, mode = _named(call, first, call.text(second), follow=follow), third
    call.check()
    # Also on a folder. Init has the same filter, and with either bit it would wait for itself.
    os.chmod(f"/proc/self/fd/{file}", mode & 0o1777)


def _own(call: Notification, entry: str) -> int:
    return call.hold(os.open(f"/proc/{call.thread}/{entry}", os.O_PATH))


def _named(call: Notification, folder: int, path: str, *, follow: bool) -> int:
    """Links are read as text, or one in /proc could lead to a file that only init has open."""
    if own := re.fullmatch("/proc/(?:thread-)?self/(fd/[0-9]+)", path):
        return _own(call, own[1])
    folder &= 0xFFFFFFFF
    start = "cwd" if folder == linux.AT_FDCWD & 0xFFFFFFFF else f"fd/{folder}"
    if not path.startswith("/"):
        path = os.path.join(os.readlink(f"/proc/{call.thread}/{start}"), path)
    above, last = (path, "") if follow else os.path.split(path)
    file = call.hold(os.open("/", os.O_PATH))
    for name in filter(None, (*_resolved(above).split("/"), last)):
        file = call.hold(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=file))
    if stat.S_ISLNK(os.fstat(file).st_mode):
        raise OSError(errno.EOPNOTSUPP, "")
    return file


def _resolved(path: str) -> str:
    """Past Linux's own limit on links, a guest could keep init busy for hours."""
    if not (real := resolved(path)):
        raise OSError(errno.ELOOP, "")
    return real
