"""Tokens: `oxios_cap_` and a macaroon in base64url, whose caveats are Restrictions as JSON.

A renewed caveat is a new expiry and then the first caveat's exact bytes. Its link's id is a hash of
those bytes alone, so it is the same link, and two links with one id differ only in their expiry.
"""

from __future__ import annotations

import base64
import hashlib
import json
import math
import os
import re
import time
from functools import cached_property
from itertools import accumulate
from typing import Unpack

from google.protobuf import json_format

from oxios._shared.macaroon import Macaroon
from oxios._shared.narrowing import Holdings, excess, held_by
from oxios._shared.terms import Terms, restriction
from oxios.errors import InvalidRequest, InvalidToken, PermissionDenied
from oxios.v1.grant_pb2 import Restriction

PREFIX = "oxios_cap_"
# For E2B's older SDKs, a token can also be spelled as this and its text in hexadecimal.
HEX_PREFIX = "e2b_"
HEX_START = HEX_PREFIX + PREFIX.encode().hex()
MAX_LENGTH = 32_768
MAX_LINKS = 64
_BASE64URL = re.compile("[A-Za-z0-9_-]*")
# Milliseconds since 1970.
_RENEWED = re.compile(rb"until ([1-9][0-9]{0,13}) ")
_CAVEATS = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, sort_keys=True)


def redact(text: str) -> str:
    if HEX_START in text:
        text = re.sub(HEX_START + "[0-9a-fA-F]+", HEX_PREFIX + "[redacted]", text)
    if PREFIX not in text:
        return text
    return re.sub(PREFIX + r"[A-Za-z0-9_=-]+", PREFIX + "[redacted]", text)


def link_id(parent: str, caveat: bytes) -> str:
    return hashlib.sha256(bytes.fromhex(parent) + _original(caveat)).hexdigest()[:32]


def renewed(caveat: bytes, milliseconds: int) -> bytes:
    """The same link, with another expiry."""
    return b"until %d %s" % (milliseconds, _original(caveat))


def _original(caveat: bytes) -> bytes:
    return caveat[renewal.end() :] if (renewal := _RENEWED.match(caveat)) else caveat


def write_caveat(link: Restriction, nonce: str = "") -> bytes:
    """A link as a caveat, by default with a new nonce."""
    fields = {**json_format.MessageToDict(link), "nonce": nonce or os.urandom(12).hex()}
    return _CAVEATS.encode(fields).encode()


def read_caveat(caveat: bytes) -> Restriction:
    try:
        if not (text := _original(caveat)).lstrip().startswith(b"{"):
            raise ValueError("it is not a JSON object")
        link = json_format.Parse(text.decode(), Restriction())
        if renewal := _RENEWED.match(caveat):
            link.expires_at.FromMilliseconds(int(renewal[1]))
        return link
    except (json_format.ParseError, ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise InvalidToken(f"the token has a caveat that is not understood: {cause}") from None


def expiry_of(link: Restriction) -> float:
    """The link's own, whatever those above it say."""
    return link.expires_at.ToNanoseconds() / 1e9 if link.HasField("expires_at") else math.inf


class Token:
    """A bearer capability. Printing one shows its id; `reveal` gives the secret text."""

    def __init__(self, text: str) -> None:
        """Parses a token. Only a kernel can tell whether it is genuine."""
        self._text = text.strip()
        try:
            self._macaroon = _decode(self._text)
        except ValueError as error:
            raise InvalidToken(f"the token is malformed: {error}") from None

    @classmethod
    def _wrap(cls, macaroon: Macaroon) -> Token:
        text = PREFIX + base64.urlsafe_b64encode(macaroon.encode()).decode().rstrip("=")
        if len(text) > MAX_LENGTH or len(macaroon.caveats) > MAX_LINKS:
            raise InvalidRequest(
                f"a token can have at most {MAX_LINKS} links and {MAX_LENGTH} characters"
            )
        token = cls.__new__(cls)
        token._text, token._macaroon = text, macaroon
        return token

    def reveal(self) -> str:
        return self._text

    @cached_property
    def link_ids(self) -> tuple[str, ...]:
        """The public id of each link, first link first."""
        start = link_id("", self._macaroon.identifier)
        return tuple(accumulate(self._macaroon.caveats, link_id, initial=start))[1:]

    @property
    def id(self) -> str:
        return self.link_ids[-1]

    @cached_property
    def _links(self) -> tuple[Restriction, ...]:
        return tuple(map(read_caveat, self._macaroon.caveats))

    @cached_property
    def _held(self) -> Holdings:
        try:
            return held_by(self._links)
        except ValueError as error:
            raise InvalidToken(f"the token has a caveat that is not valid: {error}") from None

    @property
    def _workspace(self) -> str:
        return self._held.workspace

    def _excess(self, link: Restriction) -> str:
        """Raises ValueError for a malformed link."""
        return ", ".join(excess(self._held, self._links, link))

    def narrow(self, **terms: Unpack[Terms]) -> Token:
        """A token with less authority, made offline.

        Only the kinds of resource that are named change; `read` and `write` are one kind. Asking
        for more than is held raises PermissionDenied.
        """
        link = restriction(terms, time.time())
        try:
            extra = self._excess(link)
        except ValueError as error:
            raise InvalidRequest(str(error)) from None
        if extra:
            raise PermissionDenied(
                f"cannot narrow: this token does not hold {extra}", missing=extra
            )
        return self.restrict(link)

    def restrict(self, link: Restriction) -> Token:
        """Adds a link as it is. The new token holds what both this one and the link allow."""
        return Token._wrap(self._macaroon.add(write_caveat(link)))

    def __repr__(self) -> str:
        return f"<oxios.Token {self.id}>"


def _decode(text: str) -> Macaroon:
    if not text.startswith(PREFIX):
        raise ValueError(f"it does not start with {PREFIX}")
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH} characters")
    body = text.removeprefix(PREFIX).rstrip("=")
    if not _BASE64URL.fullmatch(body) or len(body) % 4 == 1:
        raise ValueError("it is not base64url")
    data = base64.urlsafe_b64decode(body + "=" * (-len(body) % 4))
    macaroon = Macaroon.decode(data)
    if base64.urlsafe_b64encode(data).decode().rstrip("=") != body:
        raise ValueError("its last character is wrong")
    if not 1 <= len(macaroon.caveats) <= MAX_LINKS:
        raise ValueError(f"it must have 1 to {MAX_LINKS} links")
    return macaroon
