"""Where the home and the kernel are."""

from __future__ import annotations

import ipaddress
import os
import re

from oxios.errors import InvalidRequest

# sockaddr_un holds 108 bytes, with the closing NUL.
MAX_SOCKET_PATH = 107
_TLS = "tls://"


def home(given: str | os.PathLike[str] | None = None) -> str:
    state = os.environ.get("XDG_STATE_HOME", "")
    default = os.path.join(state if os.path.isabs(state) else "~/.local/state", "oxios")
    return os.path.abspath(os.path.expanduser(given or os.environ.get("OXIOS_HOME") or default))


def resolve(given: str | None = None, home_path: str | None = None) -> str:
    """`unix:PATH`, `tls://HOST:PORT`, or HOST:PORT on loopback."""
    address = given or os.environ.get("OXIOS_ADDRESS") or f"unix:{home(home_path)}/kernel.sock"
    if address.startswith(("unix:", "/", ".")):
        path = os.path.abspath(address.removeprefix("unix://").removeprefix("unix:"))
        if len(os.fsencode(path)) > MAX_SOCKET_PATH:
            raise InvalidRequest(
                f"the socket path {path} is too long: the limit is {MAX_SOCKET_PATH} bytes;"
                " choose a shorter OXIOS_HOME or OXIOS_ADDRESS"
            )
        return f"unix:{path}"
    try:
        host = host_of(address.removeprefix(_TLS))
    except ValueError:
        raise InvalidRequest(
            f"{address!r} is not a kernel's address:"
            " use unix:PATH, tls://HOST:PORT, or HOST:PORT on loopback"
        ) from None
    # Tokens are bearer secrets, and this channel is not encrypted.
    if not (is_tls(address) or is_loopback(host)):
        raise InvalidRequest(
            f"{address!r} is plain TCP, which is allowed only on loopback",
            remedy=f"use {_TLS}{address}",
        )
    return address


def host_of(address: str) -> str:
    """The host of HOST:PORT. Raises ValueError."""
    found = re.fullmatch(r"([A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})", address)
    if not found or int(found[2]) > 65535:
        raise ValueError(f"{address!r} is not HOST:PORT")
    return found[1]


def is_loopback(host: str) -> bool:
    """Strict, since what is not quite an IP address would be looked up as a name."""
    try:
        return ipaddress.ip_address(host.removeprefix("[").removesuffix("]")).is_loopback
    except ValueError:
        return host == "localhost"


def is_tls(address: str) -> bool:
    return address.startswith(_TLS)


def is_remote() -> bool:
    """Whether OXIOS_ADDRESS names a kernel that may not share this machine's files."""
    return is_tls(os.environ.get("OXIOS_ADDRESS", ""))


def socket_path(address: str) -> str | None:
    return address.removeprefix("unix:") if address.startswith("unix:") else None


def target(address: str) -> str:
    """The address as gRPC reads it, which is as a URI."""
    return re.sub(r"[%?#]", lambda mark: f"%{ord(mark[0]):02X}", address.removeprefix(_TLS))
