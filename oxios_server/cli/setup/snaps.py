"""Snaps. Their launcher needs snapd and privileges, which no sandbox has.

A classic snap, as Go, Node and CMake are, is an ordinary installation that can be run directly.
"""

from __future__ import annotations

import os
import re

from oxios_server.cli.setup.installations import entries, is_program
from oxios_server.cli.setup.places import Found


def add(found: Found, launchers: str) -> list[str]:
    """Grants the classic snaps of a folder such as /snap/bin. Returns their folders of programs."""
    top = os.path.dirname(launchers)
    folders = []
    for name in dict.fromkeys(entry.name.partition(".")[0] for entry in entries(launchers)):
        snap = f"{top}/{name}/current"
        about = found.places.read(f"{snap}/meta/snap.yaml").decode(errors="replace")
        bins = [f"{snap}/{sub}" for sub in ("bin", "usr/bin") if is_program(f"{snap}/{sub}/{name}")]
        if bins and re.search(r"(?m)^confinement: classic", about) and found.grant(snap):
            folders.append(bins[0])
            # Its programs may be linked against the libraries of its base.
            for base in re.findall(r"(?m)^base: (\w+)", about):
                found.grant(f"{top}/{base}/current")
    return folders
