"""From the settings to libpq's parameters, without ever repeating a password."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from oxios.errors import InvalidRequest
from oxios_server.cluster.postgres.connections import Unusable
from oxios_server.cluster.settings import DatabaseSettings


def parameters(settings: DatabaseSettings) -> dict[str, Any]:
    found = _parsed(settings.url)
    if path := settings.password_file:
        try:
            found["password"] = Path(path).read_text("utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise Unusable(f"the password file {path} cannot be read: {why}") from None
    return found


def _parsed(url: str) -> dict[str, Any]:
    try:
        found: dict[str, Any] = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        found = {"host": "@"}
    # Part of a password with a bare @ or / is taken for one of these, which errors do show.
    misread = any("@" in found.get(name, "") for name in ("host", "dbname"))
    misread = misread or url.partition("?")[0].count("@") > 1
    if misread or not re.fullmatch("[0-9,]*", found.get("port", "")):
        raise InvalidRequest(
            "database.url is not a valid PostgreSQL URL",
            remedy="percent-encode any @, / or % in the password, or use password_file",
        )
    return found
