"""The names of images, here and in registries."""

from __future__ import annotations

import re
from typing import NamedTuple

from oxios.errors import InvalidRequest

HOST = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?"
REPOSITORY = r"[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*"
_WORD = r"[A-Za-z0-9][A-Za-z0-9._:-]*"
_MAX_NAME, _MAX_REFERENCE = 128, 512


def check_name(name: str) -> None:
    if len(name) > _MAX_NAME or not re.fullmatch(f"{_WORD}(/{_WORD})*", name):
        raise InvalidRequest(
            f"{name[:_MAX_NAME]!r} is not a name for an image",
            remedy=f"use up to {_MAX_NAME} letters, digits and . _ : - /, as in team/debian:12",
        )


class Reference(NamedTuple):
    host: str
    repository: str
    # A tag or a digest.
    reference: str

    def __str__(self) -> str:
        mark = "@" if ":" in self.reference else ":"
        return f"{self.host}/{self.repository}{mark}{self.reference}"


def has_host(text: str) -> bool:
    first, slash, _ = text.partition("/")
    return bool(slash) and (first == "localhost" or "." in first or ":" in first)


def reference(text: str, default: str = "") -> Reference:
    """`default` is HOST, or HOST/PREFIX if names with no slash are kept under a prefix there."""
    first, slash, rest = text.partition("/")
    if has_host(text):
        host = first
    else:
        host, _, prefix = default.partition("/")
        rest = f"{prefix}/{text}" if prefix and not slash else text
    pattern = rf"({REPOSITORY})(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?"
    found = len(text) <= _MAX_REFERENCE and re.fullmatch(pattern, rest, re.ASCII)
    # It is not quoted, since it may have a password in it.
    if not found or not re.fullmatch(f"({HOST})?", host):
        raise InvalidRequest(
            "the source is neither a file nor a reference, HOST[:PORT]/NAME[:TAG][@DIGEST]"
        )
    if not host:
        raise InvalidRequest(
            f"{text} is no file, and names no registry",
            remedy=f"write HOST/{text}, or set registry in the [images] table of config.toml",
        )
    return Reference(host, found[1], found[3] or found[2] or "latest")
