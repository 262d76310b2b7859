"""Becoming another user, in a guest that has root. It reads the sandbox's own /etc, with no NSS."""

from __future__ import annotations

import os
from contextlib import suppress

from oxios_sandbox.inside import privileges
from oxios_sandbox.inside.spawn import CannotStart
from oxios_sandbox.wire import Message

_MAX_BYTES = 1 << 20


def rows(path: str, width: int) -> list[list[str]]:
    """The well-formed lines of /etc/passwd or /etc/group."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        lines = os.fsdecode(file.read(_MAX_BYTES) or b"").splitlines()
        found = (line.split(":") for line in lines)
        return [row for row in found if len(row) == width and row[2].isdecimal()]
    return []


def become(request: Message) -> None:
    """Also sets the variables that go with the user, unless the caller gave them."""
    if not (wanted := request.get("user")):
        return
    known = (row for row in rows("/etc/passwd", 7) if wanted in (row[0], row[2]))
    if not (row := next(known, None)) and not wanted.isdecimal():
        raise CannotStart(126, f"there is no user {wanted!r} in the sandbox's /etc/passwd")
    name, _, uid, gid, _, home, _ = row or (wanted, "", wanted, wanted, "", "/", "")
    try:
        groups = {int(row[2]) for row in rows("/etc/group", 4) if name in row[3].split(",")}
        for fd in range(3):
            # So that it can open /dev/stdout.
            with suppress(OSError):
                os.fchown(fd, int(uid), -1)
        os.setgroups([int(gid), *groups])
        os.setgid(int(gid))
        (privileges.set_user_keeping_root if request.get("sudo") else os.setuid)(int(uid))
    except (OSError, ValueError, OverflowError) as error:
        raise CannotStart(126, f"cannot become {wanted}: {error}") from None
    own = {"HOME": home, "USER": name, "LOGNAME": name}
    request["env"].update((key, own[key]) for key in request["user_variables"])
