"""Where the home and the kernel are."""

from __future__ import annotations

import os
import re

from oxios.errors import InvalidRequest

# sockaddr_un holds 108 bytes, with the closing NUL.
MAX_SOCKET_PATH = 107


def home(given: str | os.PathLike[str] | None = None) -> str:
    state = os.environ.get("XDG_STATE_HOME", "")
    default = os.path.join(state if os.path.isabs(state) else "~/.local/state", "oxios")
    return os.path.abspath(os.path.expanduser(given or os.environ.get("OXIOS_HOME") or default))


def resolve(given: str | None = None, home_path: str | None = None) -> str:
    """A gRPC target: `unix:PATH`, or HOST:PORT on loopback."""
    address = given or os.environ.get("OXIOS_ADDRESS") or f"unix:{home(home_path)}/kernel.sock"
    if address.startswith(("unix:", "/", ".")):
        path = os.path.abspath(address.removeprefix("unix://").removeprefix("unix:"))
        if len(os.fsencode(path)) > MAX_SOCKET_PATH:
            raise InvalidRequest(
                f"the socket path {path} is too long: the limit is {MAX_SOCKET_PATH} bytes;"
                " choose a shorter OXIOS_HOME or OXIOS_ADDRESS"
            )
        return f"unix:{path}"
    # Tokens are bearer secrets, and this channel is not encrypted.
    if not re.fullmatch(r"(localhost|127(\.[0-9]{1,3}){3}|\[::1\]):[0-9]{1,5}", address):
        raise InvalidRequest(
            f"{address!r} is not a kernel's address: use unix:PATH, or HOST:PORT on loopback"
        )
    return address


def socket_path(address: str) -> str | None:
    return address.removeprefix("unix:") if address.startswith("unix:") else None


def target(address: str) -> str:
    """The address as gRPC reads it, which is as a URI."""
    return re.sub(r"[%?#]", lambda mark: f"%{ord(mark[0]):02X}", address)
