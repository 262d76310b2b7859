"""Names of resources: their normal forms, and what two of them have in common.

Each `meet` gives the widest scope inside both arguments, or None. narrowing.py is built on these.
"""

from __future__ import annotations

import difflib
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Final

from oxios import v1
from oxios._shared import net_rules
from oxios._shared.hosts import as_first_released, meet_secrets, normal_secret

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
    path = normal_path(text, "", {}) if text.startswith("/") else "/"
    if path in ("/", "/dev"):
        raise ValueError(f"{text[:128]!r} is not a device's whole path, such as /dev/kvm")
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
    # Where several scopes can cover one together: its parts, and how to put parts together again.
    split: Callable[[str], Iterable[str]] = lambda scope: (scope,)
    join: Callable[[Iterable[str]], Iterable[str]] = iter

    def typed(self, text: str) -> str:
        """The normal form of what a person or a model wrote, which is what a new caveat holds."""
        return (self.fresh or self.normal)(text)

    def covers(self, held: Iterable[str], wanted: str) -> bool:
        scopes = tuple(held)
        return all(
            any(self.meet(scope, part) == part for scope in scopes) for part in self.split(wanted)
        )


PATHS = Kind("--read", normal_name, meet_paths)
# Powers that are held or not. These and KINDS go by the name of their field in Restriction.
SWITCHES: Final = ("root", "gpu")
KINDS = {
    "toolchains": Kind("--toolchain", normal_name, meet_paths),
    "exec": Kind("--exec", lambda mode: one_of(mode, EXEC_MODES, "exec mode"), meet_equal),
    "commands": Kind("--command", normal_name, meet_equal, is_filter=True),
    "net": Kind(
        "--net",
        partial(net_rules.read_rule, spell=as_first_released),
        net_rules.meet_rules,
        fresh=net_rules.normal_rule,
        split=net_rules.by_method,
        join=net_rules.merged,
    ),
    "secrets": Kind(
        "--secret",
        partial(normal_secret, spell=as_first_released),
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
