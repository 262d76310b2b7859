"""Hosts, and the secrets that are for them: their normal forms, and what two have in common."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable


def split_host(scope: str) -> tuple[str, str]:
    """The host and port of HOST[:PORT]. The port is empty for any."""
    host, colon, port = scope.rpartition(":")
    return (host, port) if colon and not scope.endswith("]") else (scope, "")


def join_host(host: str, port: int | str) -> str:
    host = f"[{host}]" if ":" in host and not host.startswith("[") else host
    return f"{host}:{port}" if port != "" else host


def ascii_name(name: str) -> str:
    """A host's name as browsers spell it, by UTS 46. Raises ValueError."""
    if name.isascii():
        return name
    import idna

    labels = idna.uts46_remap(name, std3_rules=False).split(".")
    for at, label in enumerate(labels):
        if not label.isascii():
            # Not `idna.encode`, which also refuses symbols and _, as UTS 46 does not.
            idna.check_initial_combiner(label)
            idna.check_bidi(label)
            joiners = (place for place, each in enumerate(label) if each in "\u200c\u200d")
            if not all(idna.valid_contextj(label, place) for place in joiners):
                raise ValueError(name)
            labels[at] = "xn--" + label.encode("punycode").decode()
    return ".".join(labels)


def as_first_released(name: str) -> str:
    """IDNA 2003, by which faß.de is fass.de. A caveat cannot change its meaning once made."""
    return name if name.isascii() else name.encode("idna").decode()


def normal_host(text: str, spell: Callable[[str], str] = ascii_name) -> str:
    problem = f"{text!r} is not HOST or HOST:PORT"
    if "/" in text:
        raise ValueError(f"{problem}: leave out the scheme and the path")
    bare_v6 = text.count(":") > 1 and not text.startswith("[")
    host, port = (f"[{text}]", "") if bare_v6 else split_host(text)
    if text.endswith(":") and not bare_v6:
        raise ValueError(problem)
    if port and not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 65536):
        raise ValueError(f"{problem}: a port is 1 to 65535")
    try:
        return join_host(_normal_name(host, spell), int(port) if port else "")
    except ValueError:
        raise ValueError(problem) from None


def _normal_name(host: str, spell: Callable[[str], str]) -> str:
    if host == "*":
        return host
    if host.startswith("[") and host.endswith("]") and "%" not in host:
        return str(ipaddress.IPv6Address(host[1:-1]))
    star, name = ("*.", host[2:]) if host.startswith("*.") else ("", host)
    name = spell(name).removesuffix(".").lower()
    if _is_address(name) and not star:
        return str(ipaddress.IPv4Address(name))
    if _is_address(name) or not re.fullmatch(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*", name):
        raise ValueError(host)
    return star + name


def _is_address(host: str) -> bool:
    return bool(re.fullmatch(r"\[.*|(.*\.)?([0-9]+|0x[0-9a-f]*)", host))


def _host_covers(wide: str, narrow: str) -> bool:
    if wide == narrow:
        return True
    # Naming an address or localhost opens non-public addresses, so no wildcard may lead there.
    if not wide.startswith("*") or _is_address(narrow) or f".{narrow}".endswith(".localhost"):
        return False
    return narrow.endswith(wide[1:])


def meet_hosts(a: str, b: str) -> str | None:
    (host_a, port_a), (host_b, port_b) = split_host(a), split_host(b)
    if port_a and port_b and port_a != port_b:
        return None
    if _host_covers(host_a, host_b):
        return join_host(host_b, port_a or port_b)
    return join_host(host_a, port_a or port_b) if _host_covers(host_b, host_a) else None


def normal_secret(text: str, spell: Callable[[str], str] = ascii_name) -> str:
    name, _, host = text.partition("@")
    if not host or not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
        # The text is not repeated: it may be the secret's value, typed in the wrong place.
        raise ValueError("a secret is written NAME@HOST, where NAME is a variable's name")
    if re.search("[/ ]", host):
        raise ValueError(
            "a secret is written NAME@HOST, with no scheme: its methods and paths go in --net"
        )
    return f"{name}@{normal_host(host, spell)}"


def meet_secrets(a: str, b: str) -> str | None:
    (name_a, _, host_a), (name_b, _, host_b) = a.partition("@"), b.partition("@")
    host = meet_hosts(host_a, host_b) if name_a == name_b else None
    return f"{name_a}@{host}" if host else None
