"""The operator's proxy, for a host whose way out it is: which connections take it, and how.

Its address and its replies are the operator's, and so are trusted like any setting.
"""

from __future__ import annotations

import base64
import re
import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from ipaddress import ip_network
from typing import Self
from urllib.parse import unquote_to_bytes, urlsplit

from oxios_sandbox.egress import socks
from oxios_sandbox.egress.addresses import is_loopback, join_authority, literal, split_authority

Dial = Callable[[str, int], socket.socket]
_MAX_REPLY_BYTES = 32 << 10
_REPLY_SECONDS = 30
_STATUS = re.compile(rb"HTTP/1\.[01] ([0-9]{3})\b")
_INTERNAL = (".internal", ".local", ".localdomain", ".lan", ".home", ".corp", ".arpa")


@dataclass(frozen=True)
class Hop:
    host: str
    port: int
    # A user and a password, or nothing.
    login: tuple[bytes, ...] = field(default=(), repr=False)
    socks: bool = False

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raises ValueError, which repeats nothing of `url`."""
        url = url.strip() if "://" in url else f"http://{url.strip()}"
        if not (is_socks(url) or url.lower().startswith("http://")):
            raise ValueError("only a proxy whose URL starts with http:// or socks5:// can be used")
        try:
            parts = urlsplit(url)
            pair, _, authority = parts.netloc.rpartition("@")
            host, port = split_authority(authority)
            if parts.path.strip("/") or parts.query or parts.fragment:
                raise ValueError
        except ValueError:
            raise ValueError(
                "it must be http://[USER:PASSWORD@]HOST:PORT, with a password's marks as %XX"
            ) from None
        login = tuple(map(unquote_to_bytes, pair.partition(":")[::2])) if pair else ()
        if not is_socks(url):
            return cls(host, port or 80, login)
        if any(len(part) > 255 for part in login):
            raise ValueError("a user or password for SOCKS has at most 255 bytes")
        return cls(host, port or 1080, login, socks=True)

    @property
    def authorization(self) -> str:
        """The value of Proxy-Authorization, or empty."""
        return f"Basic {base64.b64encode(b':'.join(self.login)).decode()}" if self.login else ""

    @property
    def where(self) -> str:
        return join_authority(self.host, self.port)

    def connect(self, dial: Dial, host: str, port: int) -> tuple[socket.socket, bool]:
        """A socket, and whether it is a tunnel or else takes plain HTTP requests for the host.

        Raises ValueError with the reason, for the guest to read.
        """
        where = join_authority(host, port)
        try:
            with ExitStack() as held:
                sock = held.enter_context(dial(self.host, self.port))
                if (status := self._ask_for_tunnel(sock, host, port)) // 100 == 2:
                    held.pop_all()
                    return sock, True
            if status in (403, 405) and port not in (22, 443) and not self.socks:
                return dial(self.host, self.port), False
        except OSError:
            raise ValueError(f"the upstream proxy did not answer when asked for {where}") from None
        if status in (401, 407):
            raise ValueError("the upstream proxy wants a valid user and password from the kernel")
        raise ValueError(f"the upstream proxy answered {status} when asked for {where}")

    def _ask_for_tunnel(self, sock: socket.socket, host: str, port: int) -> int:
        """Returns the status, and reads nothing after the reply's head. Raises OSError."""
        sock.settimeout(_REPLY_SECONDS)
        if self.socks:
            return socks.ask_for_tunnel(sock, host, port, self.login)
        where = join_authority(host, port)
        login = self.authorization and f"Proxy-Authorization: {self.authorization}\r\n"
        sock.sendall(f"CONNECT {where} HTTP/1.1\r\nHost: {where}\r\n{login}\r\n".encode())
        head = bytearray()
        while not head.endswith((b"\n\r\n", b"\n\n")):
            if len(head) > _MAX_REPLY_BYTES or not (byte := sock.recv(1)):
                raise ConnectionError
            head += byte
        if not (status := _STATUS.match(head)):
            raise ConnectionError
        return int(status[1])


@dataclass(frozen=True)
class UpstreamProxy:
    # As curl reads them, under names in either case.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)

    def hop_for(self, host: str, port: int) -> Hop | None:
        """None for a direct connection. Raises ValueError if the setting cannot be used."""
        # What will be spoken is not known yet, so only the port can choose.
        kinds = ("http", "all", "https") if port == 80 else ("https", "all", "http")
        name = next(filter(None, (self._name(f"{kind}_proxy") for kind in kinds)), "")
        if not name or self.exempts(host, port):
            return None
        try:
            return Hop.parse(self.variables[name])
        except ValueError as error:
            # Going round it unasked could show a host what the operator meant to hide.
            way_out = "To connect directly, unset it or set NO_PROXY='*'"
            raise ValueError(f"the kernel's {name} is of no use: {error}. {way_out}") from None

    def exempts(self, host: str, port: int) -> bool:
        # A proxy's loopback is not ours.
        if is_loopback(host) or host.endswith(".localhost"):
            return True
        listed = self.variables.get(self._name("no_proxy"), "")
        return any(_covers(entry, host, port) for entry in listed.replace(",", " ").split())

    def _name(self, name: str) -> str:
        return next((n for n in (name, name.upper()) if self.variables.get(n, "").strip()), "")


def is_socks(url: str) -> bool:
    return url.strip().lower().startswith(("socks://", "socks5://", "socks5h://"))


def check_exception(entry: str) -> str:
    """Raises ValueError for an entry of no_proxy that could match nothing."""
    with suppress(ValueError):
        if entry == "*" or _network(entry) or split_authority(entry.lstrip("*.")):
            return entry
    raise ValueError("each must be a name, an address, or a range such as 10.0.0.0/8")


def _network(entry: str) -> bool:
    with suppress(ValueError):
        return bool(ip_network(entry, strict=False))
    return False


def _covers(entry: str, host: str, port: int) -> bool:
    if _network(entry):
        address = literal(host)
        return address is not None and address in ip_network(entry, strict=False)
    # As in curl and Go, an entry that cannot be read is passed over.
    with suppress(ValueError):
        name, only_port = split_authority(entry.lstrip("*."))
        return only_port in (None, port) and (host == name or host.endswith(f".{name}"))
    return entry == "*"


def looks_internal(name: str) -> bool:
    """Whether it could only be the name of something in a private network."""
    return "." not in name or name.endswith(_INTERNAL)
