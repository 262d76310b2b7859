"""A home's note of the database that it has joined.

From then on its own files lack the newer revocations, so no kernel may fall back on them.
"""

from __future__ import annotations

import json

from oxios.errors import Conflict, Unavailable
from oxios_server.core.home import Home, write_private

NAME = "database.json"


def read(home: Home) -> str | None:
    """The deployment's id."""
    path = home.path / NAME
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] != 1:
            raise Unavailable(f"{path} has a newer format", remedy="upgrade oxios")
        return str(stored["deployment"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise Unavailable(f"{path} is damaged", remedy="restore it from a backup") from None


def write(home: Home, deployment: str) -> None:
    write_private(home.path / NAME, json.dumps({"version": 1, "deployment": deployment}).encode())


def _leaving(home: Home) -> str:
    return f"to leave that database, delete {home.path / NAME} and run: oxios key rotate --grace 0"


def check_same(home: Home, known: str | None, deployment: str) -> None:
    if known not in (None, deployment):
        raise Conflict(
            "cannot join: this is not the database that the home has used, so it lacks the "
            "revocations made there",
            remedy=f"check database.url; {_leaving(home)}",
        )


def check_absent(home: Home) -> None:
    if read(home):
        raise Unavailable(
            "this home's state is in a database, and the configuration in use names none",
            remedy=f"set OXIOS_CONFIG to the file that does; {_leaving(home)}",
        )
