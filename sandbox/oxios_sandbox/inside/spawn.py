"""Starting a guest with three descriptors, a session of its own and default signal handling."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import signal
import stat
import struct
import termios
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from oxios_sandbox import linux
from oxios_sandbox.linux import libc
from oxios_sandbox.wire import Message

_SET_SIGDEF, _SET_SIGMASK, _SET_SID = 0x04, 0x08, 0x80
_TIOCSPTLCK, _TIOCGPTN = 0x40045431, 0x80045430
# Read-only descriptors of the launcher that its Wasm workers need. No native guest has any.
INHERITED: set[int] = set()
# Ends a worker with an exit code.
Leave = Callable[[int], NoReturn]


class CannotStart(Exception):
    def __init__(self, exit_code: int, message: str) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def _attributes() -> Any:
    # os.posix_spawn cannot reset the two signals that the C library keeps for itself.
    attributes = ctypes.create_string_buffer(512)
    libc.posix_spawnattr_init(attributes)
    libc.posix_spawnattr_setflags(attributes, _SET_SIGDEF | _SET_SIGMASK | _SET_SID)
    libc.posix_spawnattr_setsigdefault(attributes, b"\xff" * 128)
    libc.posix_spawnattr_setsigmask(attributes, bytes(128))
    return attributes


_ATTRIBUTES = _attributes()


def find(name: str, search_path: str) -> str:
    """The file that a shell would run."""
    unusable = ""
    for folder in [""] if "/" in name else search_path.split(":"):
        path = f"{folder.rstrip('/')}/{name}" if folder else name
        try:
            regular = stat.S_ISREG(os.stat(path).st_mode)
        except OSError:
            continue
        if regular and os.access(path, os.X_OK):
            return path
        unusable = unusable or path
    if unusable:
        raise CannotStart(126, f"{unusable}: not an executable file")
    raise CannotStart(127, f"{name}: command not found in the sandbox")


def explain(code: int, program: str) -> CannotStart:
    if code == errno.ENOENT:
        return CannotStart(127, f"{program}: its interpreter is not in the sandbox")
    return CannotStart(126, f"{program}: {os.strerror(code)}")


def _strings(items: Sequence[str]) -> Any:
    encoded = [item.encode("utf-8", "surrogateescape") for item in items]
    return (ctypes.c_char_p * (len(encoded) + 1))(*encoded)


def open_terminal(rows: int, columns: int) -> tuple[int, int]:
    master, slave = _open_pair()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
    return master, slave


def _open_pair() -> tuple[int, int]:
    """Before glibc 2.33, openpty looks up a group, and would load an image's NSS library."""
    master = os.open("/dev/ptmx", os.O_RDWR | os.O_NOCTTY)
    try:
        fcntl.ioctl(master, _TIOCSPTLCK, bytes(4))
        (number,) = struct.unpack("I", fcntl.ioctl(master, _TIOCGPTN, bytes(4)))
        return master, os.open(f"/dev/pts/{number}", os.O_RDWR | os.O_NOCTTY)
    except OSError:
        os.close(master)
        raise


def input_modes(attributes: list[Any]) -> list[int]:
    """Of what `termios.tcgetattr` gives, the flags that decide what becomes of a key."""
    return [attributes[0], attributes[3]]


def direct(
    program: str,
    request: Message,
    stdio: list[int],
    posix_spawn: Callable[..., int] = libc.posix_spawn,
) -> int:
    """Starts a program from an init that is itself confined. No page of init is copied."""
    pid, argv = ctypes.c_int(), request["argv"]
    variables = _strings([f"{name}={value}" for name, value in request["env"].items()])
    actions = ctypes.create_string_buffer(256)

    def attempt(path: str, arguments: list[str]) -> int:
        file, vector = os.fsencode(path), _strings(arguments)
        return posix_spawn(ctypes.byref(pid), file, actions, _ATTRIBUTES, vector, variables)

    libc.posix_spawn_file_actions_init(actions)
    try:
        for target, fd in enumerate(stdio):
            libc.posix_spawn_file_actions_adddup2(actions, fd, target)
        if request["terminal"]:
            # Opening it by name in the new session makes it the controlling terminal.
            terminal = os.ttyname(stdio[0]).encode()
            libc.posix_spawn_file_actions_addopen(actions, 0, terminal, os.O_RDWR, 0)
        code = attempt(program, argv)
        if code == errno.ENOEXEC and _is_script(program):
            code = attempt("/bin/sh", ["sh", program, *argv[1:]])
    finally:
        libc.posix_spawn_file_actions_destroy(actions)
    if code:
        raise explain(code, program)
    return pid.value


def _is_script(program: str) -> bool:
    """Shells run a text file that has no #! line themselves."""
    with open(program, "rb") as file:
        return b"\0" not in file.read(256)


def replace_with(program: str, argv: list[str], env: dict[str, str]) -> NoReturn:
    try:
        try:
            os.execve(program, argv, env)
        except OSError as error:
            if error.errno != errno.ENOEXEC or not _is_script(program):
                raise
            os.execve("/bin/sh", ["sh", program, *argv[1:]], env)
    except OSError as error:
        raise explain(error.errno or 0, program) from None


def take_stdio(stdio: list[int]) -> None:
    for target, fd in enumerate(stdio):
        os.dup2(fd, target)
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def forked(
    stdio: list[int], keep: Sequence[int], confine: Callable[[], object], run: Callable[[], int]
) -> int:
    """Runs a function as a guest, in a copy of init that holds none of init's descriptors."""
    pid = os.fork()
    if pid:
        return pid
    code = 125
    try:
        os.setsid()
        take_stdio(stdio)
        confine()
        close_except(keep)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        code = run()
    except CannotStart as error:
        code = error.exit_code
        os.write(2, os.fsencode(f"oxios: {error}\n"))
    except BaseException as error:
        os.write(2, os.fsencode(f"oxios: {error}\n"))
    finally:
        os._exit(code)


def close_except(keep: Sequence[int]) -> None:
    start = 3
    for fd in (*sorted({*keep, *INHERITED}), (1 << 31) - 1):
        if start < fd:
            linux.closerange(start, fd)
        start = fd + 1
