"""chmod, chown and utime for a guest that has no mount namespace.

Landlock does not restrict them, and a guest runs as the owner of the user's files. So seccomp hands
each call to init, which opens the file, checks where it really is, and makes the change itself. The
guest's call never continues, so changing the path after the check gains nothing.
"""

from __future__ import annotations

import errno
import fcntl
import os
import select
import stat
import struct

from oxios_sandbox import linux

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_AT_SYMLINK_NOFOLLOW = 0x100
# name: where its (descriptor, path, first value, flags) are among the arguments
_SHAPES = {
    "chmod": (None, 0, 1, None),
    "fchmod": (0, None, 1, None),
    "fchmodat": (0, 1, 2, None),
    "fchmodat2": (0, 1, 2, 3),
    "chown": (None, 0, 1, None),
    "lchown": (None, 0, 1, None),
    "fchown": (0, None, 1, None),
    "fchownat": (0, 1, 2, 4),
    "utimensat": (0, 1, 2, 3),
}


def _int(value: int) -> int:
    return (value & 0xFFFFFFFF ^ 0x80000000) - 0x80000000


def _peek(pid: int, address: int, size: int) -> bytes:
    fd = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(fd, size, address)
    finally:
        os.close(fd)


class MetadataGuard:
    def __init__(self, numbers: dict[str, int], writable: list[str]) -> None:
        self._names = {number: name for name, number in numbers.items()}
        self._writable = tuple(f"{path.rstrip('/')}/" for path in writable)

    def answer(self, listener: int) -> bool:
        """Answers one call. False once no guest uses this filter any more."""
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        events = sum(event for _, event in waiting.poll(0))
        if not events & select.POLLIN:
            return not events & select.POLLHUP
        request = bytearray(80)
        try:
            fcntl.ioctl(listener, _RECEIVE, request)
            cookie, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", request)
            code = self._attempt(pid, self._names[number], arguments)
            fcntl.ioctl(listener, _SEND, struct.pack("QqiI", cookie, 0, -code, 0))
        except OSError:
            pass  # The caller was killed or interrupted meanwhile.
        return True

    def _attempt(self, pid: int, name: str, arguments: list[int]) -> int:
        try:
            fd = self._open(pid, name, arguments)
            try:
                self._change(f"/proc/self/fd/{fd}", pid, name, arguments[_SHAPES[name][2] :])
            finally:
                os.close(fd)
        except OSError as error:
            return error.errno or errno.EPERM
        except (OverflowError, ValueError):
            return errno.EINVAL
        return 0

    def _open(self, pid: int, name: str, arguments: list[int]) -> int:
        fd_at, path_at, _, flags_at = _SHAPES[name]
        fd = linux.AT_FDCWD if fd_at is None else _int(arguments[fd_at])
        start = f"/proc/{pid}/cwd" if fd == linux.AT_FDCWD else f"/proc/{pid}/fd/{fd}"
        address = 0 if path_at is None else arguments[path_at]
        path = os.fsdecode(_peek(pid, address, 4096).partition(b"\0")[0]) if address else ""
        if not path:
            return os.open(start, os.O_PATH)
        if path.startswith("/proc/self/"):
            path = f"/proc/{pid}/{path.removeprefix('/proc/self/')}"
        stay = name == "lchown" or (flags_at and arguments[flags_at] & _AT_SYMLINK_NOFOLLOW)
        return os.open(os.path.join(start, path), os.O_PATH | (os.O_NOFOLLOW if stay else 0))

    def _change(self, handle: str, pid: int, name: str, values: list[int]) -> None:
        if not f"{os.readlink(handle)}/".startswith(self._writable):
            raise PermissionError(errno.EPERM, "")
        if "chmod" in name:
            if values[0] & (stat.S_ISUID | (0 if os.path.isdir(handle) else stat.S_ISGID)):
                raise PermissionError(errno.EPERM, "")
            os.chmod(handle, values[0] & 0o7777)
        elif "chown" in name:
            os.chown(handle, _int(values[0]), _int(values[1]))
        else:
            times = _peek(pid, values[0], 32).ljust(32, b"\0") if values[0] else None
            linux.checked(linux.libc.utimensat(linux.AT_FDCWD, handle.encode(), times, 0))
