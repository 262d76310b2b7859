"""Where a mask applies when its literal part leads through a link.

A hidden `.env` that is a link to `config/prod.env` has to hide that file as well. But a guest can
make such a link too. Sandboxes, the file tools and the command's explanations all decide it here.
"""

from __future__ import annotations

import errno
import os
import posixpath
from collections.abc import Iterator, Sequence

from oxios_policies.patterns import Pattern, components, within, within_any
from oxios_sandbox import layout
from oxios_sandbox.errors import Changed
from oxios_sandbox.links import MAX_LINKS
from oxios_sandbox.linux import open_exact
from oxios_sandbox.readset import ReadSet

_NEEDED = (*layout.SYSTEM, "/usr/bin", "/usr/lib", "/etc/alternatives", "/etc/ld.so.cache")
# Every guest sees these, and they hold people's projects and settings.
_NOT_NEEDED = ("/usr/src", "/usr/local/src", "/usr/local/etc")


def hidden(
    patterns: tuple[Pattern, ...], granted: Sequence[str], volume: str = ""
) -> tuple[Pattern, ...]:
    """Adds the real place of each hide pattern."""
    targets = []
    for pattern in _through_links(patterns):
        real, state, links = locate(pattern.base, ReadSet(), volume)
        if state == "file" or len(links) > MAX_LINKS or is_misleading(links, real, granted):
            continue
        targets.append(Pattern(real) if state == "closed" else pattern._replace(base=real))
    return (*patterns, *targets)


def protected(patterns: tuple[Pattern, ...], volume: str = "") -> tuple[Pattern, ...]:
    """Adds the real place of each protect pattern. Whoever made a link, your tools follow it."""
    targets = []
    for pattern in _through_links(patterns):
        real, state, links = locate(pattern.base, ReadSet(), volume)
        if len(links) <= MAX_LINKS:
            reached = state in ("found", "missing")
            targets.append(pattern._replace(base=real) if reached else Pattern(real))
    return (*patterns, *targets)


def is_misleading(links: Sequence[str], target: str, granted: Sequence[str]) -> bool:
    """Whether a guest may have linked a hidden name to what commands need, so as to stop them.

    `granted` is all that any link of the token has held, so that narrowing uncovers nothing.
    """
    if not (planted := [link for link in links if within_any(link, granted)]):
        return False
    if any(within(needed, target) for needed in (*planted, *_NEEDED)):
        return True
    if within_any(target, _NOT_NEEDED):
        return False
    if within_any(target, _NEEDED):
        # A grant of the whole system does not make its programs a guest's to hide.
        granted = [root for root in granted if not any(within(each, root) for each in _NEEDED)]
    return not any(within(target, root) or within(root, target) for root in granted)


def locate(path: str, reads: ReadSet, volume: str = "") -> tuple[str, str, list[str]]:
    """Where a path leads, how the walk ended (found, missing, file, closed), and its links."""
    if (error := reads.error(path)) in (0, errno.ENOENT):
        return path, "missing" if error else "found", []
    here, pending = "/", components(path)[::-1]
    links: list[str] = []
    while pending and len(links) <= MAX_LINKS:
        step = posixpath.normpath(posixpath.join(here, pending.pop()))
        if volume and links and within(links[-1], volume):
            # As the guest that made the link sees it.
            if step == layout.VOLUME:
                step = volume
            elif here == volume and not within(step, volume):
                step = "/"
        status = reads.status(step)
        if status in (errno.ENOENT, errno.ENOTDIR) and ".." in pending:
            # Or a guest could remove a folder on the way, or learn whether any path exists.
            here = step
            continue
        if status == errno.ENOENT:
            return posixpath.normpath(posixpath.join(step, *pending[::-1])), "missing", links
        if isinstance(status, int):
            return here, "file" if status == errno.ENOTDIR else "closed", links
        if reads.is_link(step):
            links.append(step)
            if not (target := reads.read(_target, step)):
                raise Changed(f"{step} was replaced while its mask was being found")
            pending += components(target)[::-1]
            step = "/" if target.startswith("/") else here
        here = step
    return here, "missing" if pending else "found", links


def _through_links(patterns: Sequence[Pattern]) -> Iterator[Pattern]:
    for pattern in patterns:
        try:
            os.close(open_exact(pattern.base, os.O_PATH))
        except OSError as error:
            if error.errno == errno.ELOOP:
                yield pattern


def _target(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""
