"""The policy files that a home has minted from.

A guest that could edit one would choose the grant of the next run that names it. So every new token
protects them, whichever policy it comes from.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path

from oxios import Unavailable
from oxios_policies.patterns import within_any
from oxios_server.core.home import Home

_NAME = "policies.json"
# Leaves room among a token's 256 patterns.
MAX_PATHS = 128


def _read(home: str) -> list[str]:
    try:
        return [os.fspath(path) for path in json.loads(Path(home, _NAME).read_bytes())["files"]]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError, LookupError, TypeError):
        raise Unavailable(
            f"{home}/{_NAME} is damaged or cannot be read",
            remedy="delete it; each policy file is protected again once it has been used",
        ) from None


def within(home: str, folders: Sequence[str]) -> list[str]:
    roots = [*folders, *map(os.path.realpath, folders)]
    return [path for path in _read(home) if within_any(path, roots) and os.path.isfile(path)]


def remember(home: str, files: Sequence[str]) -> None:
    if not files or _read(home)[-len(files) :] == files:
        return
    with (opened := Home(home)).locked():
        kept = [*(path for path in _read(home) if path not in files), *files][-MAX_PATHS:]
        opened.write(_NAME, json.dumps({"version": 1, "files": kept}).encode())
