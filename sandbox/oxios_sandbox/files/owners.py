"""The names of users and groups. Not from NSS, which would load an image's libraries."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from oxios_sandbox.errors import SandboxError
from oxios_sandbox.links import resolved
from oxios_sandbox.paths import open_regular

_MAX_FILE_BYTES, _MAX_NAME = 1 << 20, 64


class Owners:
    """An id that has no name is given as its number."""

    def user(self, uid: int) -> str:
        return self._users.get(str(uid), str(uid))

    def group(self, gid: int) -> str:
        return self._groups.get(str(gid), str(gid))

    @cached_property
    def _users(self) -> dict[str, str]:
        return _names("/etc/passwd")

    @cached_property
    def _groups(self) -> dict[str, str]:
        return _names("/etc/group")


def _names(path: str) -> dict[str, str]:
    with suppress(SandboxError, OSError), open_regular(resolved(path)) as file:
        lines = file.read(_MAX_FILE_BYTES).decode(errors="replace").splitlines()
        rows = (line.split(":") for line in reversed(lines))
        return {row[2]: row[0][:_MAX_NAME] for row in rows if len(row) > 2}
    return {}
