"""Names of resources: their normal forms, and what two of them have in common.

Each `meet` gives the widest scope inside both arguments, or None. narrowing.py is built on these.
"""

from __future__ import annotations

import difflib
import ipaddress
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Final

from oxios import v1

EXEC_MODES = ("argv", "shell", "wasm")
RIGHTS = ("read", "write", "execute", "delegate")
# The templates of version 0.1.0 name mcp, so tokens do too.
DOMAINS = tuple(sorted({*v1.DOMAINS, "mcp"}))
DEFAULT_SPACE = "default"
# In a token that was minted with a volume, this path means the volume, and never a host folder.
VOLUME_PATH = "/workspace"
_FORBIDDING = re.compile(
    r"(?i:deny|denied|block|forbid|dis(?:allow|able)|exclu|except|ignore|blacklist|without)"
    r"|^not?[-_A-Z]|^no(?:net|read|write|exec)|^mask"
)


def one_of(name: str, known: Iterable[str], what: str) -> str:
    """Returns `name`, or raises ValueError with the nearest known name."""
    names = sorted(known)
    if name in names:
        return name
    # `net` is the nearest to `deny_net`, and does the opposite.
    if {"net", "read"} <= {*names} and _FORBIDDING.search(name):
        raise ValueError(
            f"unknown {what} {name!r}; whatever is not granted is denied, and hide and protect"
            " take files out of a granted folder"
        )
    nearest = difflib.get_close_matches(name, names, 1, 0)
    raise ValueError(
        f"unknown {what} {name!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else "")
    )


def normal_path(path: str, workspace: str, aliases: Mapping[str, str]) -> str:
    if not path or "\0" in path:
        raise ValueError(f"{path!r} is not a path")
    if not path.startswith("/") and not workspace:
        raise ValueError(f"{path!r} is relative, and there is no workspace")
    path = "/" + posixpath.normpath(posixpath.join(workspace, path)).lstrip("/")
    for spelling in sorted(aliases, key=len, reverse=True):
        if meet_paths(path, spelling) == path:
            return posixpath.normpath(f"{aliases[spelling]}/{path[len(spelling) :]}").replace(
                "//", "/"
            )
    return path


def meet_paths(a: str, b: str) -> str | None:
    short, long = (a, b) if len(a) <= len(b) else (b, a)
    return long if long == short or long.startswith(short.rstrip("/") + "/") else None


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


def _as_first_released(name: str) -> str:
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
    return f"{name}@{normal_host(host, spell)}"


def meet_secrets(a: str, b: str) -> str | None:
    (name_a, _, host_a), (name_b, _, host_b) = a.partition("@"), b.partition("@")
    host = meet_hosts(host_a, host_b) if name_a == name_b else None
    return f"{name_a}@{host}" if host else None


def normal_name(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a name")
    return text


def normal_family(text: str) -> str:
    if "*" in text.removesuffix("/*") and text != "*":
        raise ValueError(f"{text!r}: * may only stand alone or after a last /")
    return normal_name(text)


def normal_mcp(text: str) -> str:
    """A server's bare name stands for all its tools."""
    name = normal_family(text)
    return name if "/" in name or name == "*" else f"{name}/*"


def meet_families(a: str, b: str) -> str | None:
    for wide, narrow in ((a, b), (b, a)):
        if wide == narrow or (wide.endswith("*") and narrow.startswith(wide[:-1])):
            return narrow
    return None


def _nested_name(text: str, what: str) -> str:
    part = "[a-z0-9][a-z0-9._-]*"
    if not (len(text) <= 128 and re.fullmatch(f"{part}(/{part})*", text)):
        raise ValueError(
            f"{text[:128]!r} is not a {what}: use up to 128 of a-z, 0-9, '.', '_' and '-', "
            "with / between levels"
        )
    return text


def normal_space(text: str) -> str:
    return text if text == "*" else _nested_name(text, "space")


def normal_volume(text: str) -> str:
    """The empty name is no volume."""
    return text and _nested_name(text, "volume's name")


def meet_spaces(a: str, b: str) -> str | None:
    return b if a == "*" else a if b == "*" else meet_paths(a, b)


def meet_equal(a: str, b: str) -> str | None:
    return a if a == b else None


def normal_domain_right(text: str) -> str:
    domain, colon, right = text.partition(":")
    if not colon:
        raise ValueError(f"{text!r} is not DOMAIN:RIGHT, such as memory:read")
    return f"{one_of(domain, DOMAINS, 'domain')}:{one_of(right, RIGHTS, 'right')}"


def normal_certificate(text: str) -> str:
    """Also as openssl prints a fingerprint, in capitals and with colons."""
    digits = text.lower().removeprefix("sha256:").replace(":", "")
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise ValueError(
            f"{text[:128]!r} is not a certificate's fingerprint: sha256: and 64 hexadecimal digits"
        )
    return f"sha256:{digits}"


def normal_ports(text: str) -> str:
    """One number stands for the same port on both sides."""
    found = re.fullmatch(
        r"(?:(?:127\.0\.0\.1|localhost):(?=.*:))?([0-9]{1,5})(?::([0-9]{1,5}))?", text
    )
    ports = [int(port or found[1]) for port in found.groups()] if found else [0]
    if not all(0 < port < 65536 for port in ports):
        raise ValueError(
            f"{text[:128]!r} is not HOST_PORT:PORT, such as 8080:3000: a port is 1 to 65535, and"
            " only TCP on the host's loopback can be published"
        )
    return "{}:{}".format(*ports)


def normal_device(text: str) -> str:
    path = posixpath.normpath(normal_name(text))
    if not path.startswith("/dev/") or len(path) > 256:
        raise ValueError(f"{text[:128]!r} is not a path beneath /dev of up to 256 characters")
    return path


@dataclass(frozen=True)
class Kind:
    flag: str
    # Reads a name in a caveat.
    normal: Callable[[str], str]
    meet: Callable[[str, str], str | None]
    # A filter that no link sets lets everything through. Other kinds start with `default`.
    is_filter: bool = False
    # What a first link holds if it leaves the kind out.
    default: tuple[str, ...] = ()
    # Reads a name that is not in a caveat yet, where that differs.
    fresh: Callable[[str], str] | None = None

    def typed(self, text: str) -> str:
        """The normal form of what a person or a model wrote, which is what a new caveat holds."""
        return (self.fresh or self.normal)(text)

    def covers(self, held: Iterable[str], wanted: str) -> bool:
        return any(self.meet(scope, wanted) == wanted for scope in held)


PATHS = Kind("--read", normal_name, meet_paths)
# Powers that are held or not. These and KINDS go by the name of their field in Restriction.
SWITCHES: Final = ("root", "gpu")
KINDS = {
    "toolchains": Kind("--toolchain", normal_name, meet_paths),
    "exec": Kind("--exec", lambda mode: one_of(mode, EXEC_MODES, "exec mode"), meet_equal),
    "commands": Kind("--command", normal_name, meet_equal, is_filter=True),
    "net": Kind(
        "--net", partial(normal_host, spell=_as_first_released), meet_hosts, fresh=normal_host
    ),
    "secrets": Kind(
        "--secret",
        partial(normal_secret, spell=_as_first_released),
        meet_secrets,
        fresh=normal_secret,
    ),
    "programs": Kind("--program", normal_family, meet_families),
    "models": Kind("--model", normal_family, meet_families),
    "mcp": Kind("--mcp", normal_mcp, meet_families),
    "images": Kind("--image", normal_family, meet_families),
    "publish": Kind("--publish", normal_ports, meet_equal),
    "devices": Kind("--device", normal_device, meet_paths),
    "allow": Kind("--allow", normal_domain_right, meet_equal),
    "spaces": Kind("--space", normal_space, meet_spaces, default=(DEFAULT_SPACE,)),
    "tools": Kind("--tool", normal_name, meet_equal, is_filter=True),
    "certificates": Kind("--certificate", normal_certificate, meet_equal, is_filter=True),
}
