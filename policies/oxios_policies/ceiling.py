"""The administrator's ceiling: a last link on every token that is minted on this machine.

As a link it follows the laws of narrowing, so it never grants, and no holder can take it off.
"""

from __future__ import annotations

import os
import pwd
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from oxios._shared import narrowing
from oxios._shared.narrowing import MAX_ENTRIES, Holdings
from oxios._shared.scopes import VOLUME_PATH
from oxios._shared.terms import Terms, restriction
from oxios.errors import InvalidRequest, PermissionDenied, Unavailable
from oxios.v1.grant_pb2 import Restriction
from oxios_policies.aliases import floating
from oxios_policies.exceptions import with_exceptions
from oxios_policies.grant import check_link
from oxios_policies.patterns import components, within_any
from oxios_policies.policy import read_toml

# No setting or variable moves it, since those are the user's.
PATH = Path("/etc/oxios/ceiling.toml")
_DAMAGED = "no token can be minted, because of the administrator's ceiling"
_PATHS = ("read", "write", "toolchains")
_NO_BOUNDS = ("label", "volume")
# Every template names these, so saying that they were cut would be noise at every run.
_UNSAID = ("toolchains", "exec", "allow", "programs", "mcp", "tools")


def link_for(minted: Restriction, now: float) -> Restriction | None:
    """`minted` is an exact first link. Raises Unavailable if the ceiling cannot be trusted."""
    if (terms := _read()) is None:
        return None
    held = narrowing.held_by([minted])
    # The kernel makes these two, and they hold only what guests have put there.
    kept = [path for path in (held.volume and VOLUME_PATH, minted.origin.home) if path]
    vouched = "toolchains" in terms
    if "write" in terms:
        terms.setdefault("read", ["/"])
    if "read" in terms:
        terms.setdefault("write", terms["read"])
        # Or a toolchain would be a way to read anything.
        terms.setdefault("toolchains", [*terms["read"], *terms["write"]])
        terms["write"] = [*terms["write"], *kept]
    if "devices" in terms:
        terms.setdefault("gpu", False)
    terms["protect"] = [*terms.get("protect", ()), str(PATH)]
    # A list of tokens shows each one's last label.
    link = restriction({**terms, "label": f"{minted.label} (ceiling)".strip()}, now)
    # Met here, without the token's other spellings, by which a user's link could redirect these.
    plain = Holdings(**{name: getattr(held, name) for name in (*_PATHS, "devices")})
    common = _unmatched(narrowing.narrow(plain, link), link, kept)
    if not vouched:
        unsearched = [path for path in common.toolchains if not within_any(path, held.read)]
        link.hide[:] = list(_also_in(unsearched, link.hide))
        if unsearched and (count := len(set(link.hide))) > MAX_ENTRIES:
            raise Unavailable(
                f"with these toolchains, the ceiling in {PATH} hides {count} patterns,"
                f" and a token can hold {MAX_ENTRIES}",
                remedy="ask the administrator to list toolchains there, or grant fewer",
            )
    if link.HasField("paths") or (common.read, common.write) != (held.read, held.write):
        link.paths.SetInParent()
        link.paths.read[:] = (path for path in common.read if path not in common.write)
        link.paths.write[:] = common.write
    for name in ("toolchains", "devices"):
        if link.HasField(name) or getattr(common, name) != getattr(held, name):
            getattr(link, name).SetInParent()
            getattr(link, name).names[:] = getattr(common, name)
    return link


def _unmatched(held: Holdings, link: Restriction, kept: list[str]) -> Holdings:
    """A pattern such as *.pem is looked for beneath a grant, so granting a match would evade it."""
    hide = with_exceptions(link.hide)

    def left(paths: Sequence[str], texts: list[tuple[str, tuple[str, ...]]]) -> tuple[str, ...]:
        matches = {found.base for found in floating(texts, paths) if not found.parts}
        return tuple(path for path in paths if path not in matches or within_any(path, kept))

    return replace(
        held,
        read=left(held.read, hide),
        write=left(held.write, [*hide, *((text, ()) for text in link.protect)]),
        toolchains=left(held.toolchains, hide),
    )


def _also_in(toolchains: Sequence[str], hide: Sequence[str]) -> Iterator[str]:
    """A floating pattern is not looked for in toolchains, and any folder can be granted as one."""
    # A token has no room for each pattern in each toolchain. Only what is granted gets searched.
    groups: dict[str, list[str]] = {}
    for path in toolchains:
        # Every guest reads /usr, with no grant.
        if not within_any(path, ["/usr"]):
            groups.setdefault("".join(components(path)[:1]), []).append(path)
    tops = [os.path.commonpath(paths) for paths in groups.values()]
    exceptions = dict(with_exceptions(hide))
    for text in hide:
        yield text
        if text in exceptions:
            yield from map(str, floating([(text, exceptions[text])], tops))


def as_minted(links: Sequence[Restriction]) -> bool:
    """Whether no holder has narrowed the token. One who holds it whole could make it seem so."""
    return len(links) == 1 or (len(links) == 2 and str(PATH) in links[1].protect)


def withheld(asked: Restriction, minted: Restriction, ceiling: Restriction) -> Iterator[str]:
    """What the first link names and the ceiling takes away, as flags. `asked` became `minted`."""
    named = Restriction()
    named.CopyFrom(minted)
    for name in (*_UNSAID, "expires_at"):
        named.ClearField(name)  # type: ignore[arg-type]
    # Without the default limits.
    named.limits.CopyFrom(asked.limits)
    links = [minted, ceiling]
    return narrowing.excess(narrowing.held_by(links), links, named)


def check(added: Restriction) -> None:
    """For what the owner gives in another way than by minting. Raises PermissionDenied."""
    if link := link_for(added, 0):
        links = [added, link]
        if extra := ", ".join(narrowing.excess(narrowing.held_by(links), links, added)):
            raise PermissionDenied(f"the ceiling in {PATH} does not allow {extra}")


def problem() -> str:
    """Why no token can be minted, or nothing."""
    try:
        if link := link_for(Restriction(), 0):
            check_link(link)
    except Unavailable as error:
        return error.message
    except (InvalidRequest, ValueError) as error:
        return f"{_DAMAGED}: {PATH}: {error}"
    return ""


def _read() -> dict[str, Any] | None:
    try:
        try:
            PATH.lstat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        for path in (PATH, PATH.resolve(strict=True)):
            for each in (path, *path.parents):
                _check_owner(each)
        return _terms(read_toml(PATH))
    except (OSError, InvalidRequest) as error:
        cause = f"{PATH}: {error.strerror}" if isinstance(error, OSError) else error.message
        raise Unavailable(
            f"{_DAMAGED}: {cause}",
            remedy="ask the administrator to mend it",
        ) from None


def _check_owner(path: Path) -> None:
    status = path.stat()
    if status.st_mode & 0o022 or status.st_uid == os.geteuid() != 0:
        raise InvalidRequest(f"{path} must be root's, and writable by nobody else")


def _terms(data: dict[str, Any]) -> dict[str, Any]:
    from oxios_policies.schema import validate

    terms = {k: v for k, v in validate(data, PATH).items() if k not in ("version", "description")}
    for key in terms:
        if key in _NO_BOUNDS or key not in Terms.__annotations__:
            raise InvalidRequest(f"{PATH}: {key} bounds nothing, so a ceiling cannot have it")
    for key in terms.keys() & {*_PATHS, "hide", "protect"}:
        terms[key] = list(map(_at_home, terms[key]))
        if key in _PATHS and (odd := [p for p in terms[key] if not p.startswith("/")]):
            raise InvalidRequest(f"{PATH}: {key}: {odd[0]} must start with / or ~/")
    return terms


def _at_home(path: str) -> str:
    """The account's home, since $HOME is the user's to set."""
    if path != "~" and not path.startswith("~/"):
        return path
    try:
        return os.path.realpath(pwd.getpwuid(os.geteuid()).pw_dir) + path[1:]
    except KeyError:
        raise InvalidRequest(f"{PATH}: {path}: this user has no home") from None
