"""The `[database]` table of the configuration file. No message here repeats the URL."""

from __future__ import annotations

import os
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from oxios import _units

_SHORTEST_LEASE, _LONGEST_LEASE = 2, 300


def _url(text: str) -> str:
    if not text.startswith(("postgresql://", "postgres://")) or not text.isprintable():
        raise ValueError("it must look like postgresql://USER@HOST/NAME")
    return text


def _lease(value: Any) -> float:
    if not _SHORTEST_LEASE <= (seconds := _units.duration(value)) <= _LONGEST_LEASE:
        raise ValueError(f"it must be from {_SHORTEST_LEASE}s to {_LONGEST_LEASE}s")
    return seconds


def _file(text: str, info: ValidationInfo) -> str:
    if not text or "\0" in text:
        raise ValueError("it must be a path")
    folder = (info.context or {}).get("folder", "")
    return os.path.abspath(os.path.join(folder, os.path.expanduser(text)))


def _address(text: str) -> str:
    """With variables, one file can serve every node."""
    address = os.path.expandvars(text)
    if "$" in address:
        raise ValueError(f"{text!r} names a variable that is not set")
    host, _, port = address.rpartition(":")
    tcp = host and port.isascii() and port.isdigit() and 0 < int(port) < 1 << 16
    plain = address.isprintable() and " " not in address and len(address) <= 300
    if not (plain and (tcp or address.startswith("unix:/"))):
        raise ValueError(f"{address!r} is not an address, such as node1.example.com:7443")
    return address


class DatabaseSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, hide_input_in_errors=True)

    url: Annotated[str, AfterValidator(_url)] = Field(repr=False)
    # Read at each connection, so that a new password needs no restart.
    password_file: Annotated[str, AfterValidator(_file)] = ""
    # For how many seconds a node that has lost the database goes on with its running work.
    lease: Annotated[float, BeforeValidator(_lease)] = 10
    # Where callers reach this node itself, past any load balancer.
    advertise: Annotated[str, AfterValidator(_address)] = ""
