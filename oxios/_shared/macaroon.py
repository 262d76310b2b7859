"""Macaroons in the standard v2 binary format, with first-party caveats only.

The Python macaroon libraries bring a native dependency for third-party caveats, which oxios
refuses, and accept trailing bytes. The tests check this module against pymacaroons.
"""

from __future__ import annotations

import hmac
from dataclasses import dataclass

_END, _LOCATION, _IDENTIFIER, _SIGNATURE = 0, 1, 2, 6


@dataclass(frozen=True, repr=False)
class Macaroon:
    identifier: bytes
    caveats: tuple[bytes, ...]
    signature: bytes

    @classmethod
    def issue(cls, key: bytes, identifier: bytes) -> Macaroon:
        derived = hmac.digest(b"macaroons-key-generator", key, "sha256")
        return cls(identifier, (), hmac.digest(derived, identifier, "sha256"))

    def add(self, caveat: bytes) -> Macaroon:
        signature = hmac.digest(self.signature, caveat, "sha256")
        return Macaroon(self.identifier, (*self.caveats, caveat), signature)

    def signed_by(self, key: bytes) -> bool:
        signature = Macaroon.issue(key, self.identifier).signature
        for caveat in self.caveats:
            signature = hmac.digest(signature, caveat, "sha256")
        return hmac.compare_digest(signature, self.signature)

    def encode(self) -> bytes:
        sections = (_field(_IDENTIFIER, part) + b"\0" for part in (self.identifier, *self.caveats))
        return b"\2" + b"".join(sections) + b"\0" + _field(_SIGNATURE, self.signature)

    @classmethod
    def decode(cls, data: bytes) -> Macaroon:
        """Raises ValueError, naming what is wrong."""
        reader = _Reader(data)
        if not reader.skip(2):
            raise ValueError("it is not a version 2 macaroon")
        # The location is a hint that no signature covers, so it is dropped unread.
        if reader.skip(_LOCATION):
            reader.value()
        identifier = reader.section()
        caveats = []
        while not reader.skip(_END):
            caveats.append(reader.section())
        signature = reader.value() if reader.skip(_SIGNATURE) else b""
        if len(signature) != 32 or reader.at != len(data):
            raise ValueError("it does not end with a signature")
        return cls(identifier, tuple(caveats), signature)


def _field(tag: int, value: bytes) -> bytes:
    head, size = bytearray([tag]), len(value)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + value


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def take(self, count: int) -> bytes:
        if self.at + count > len(self.data):
            raise ValueError("it is cut short")
        self.at += count
        return self.data[self.at - count : self.at]

    def skip(self, tag: int) -> bool:
        if self.take(1)[0] == tag:
            return True
        self.at -= 1
        return False

    def value(self) -> bytes:
        size = 0
        for shift in (0, 7, 14):
            byte = self.take(1)[0]
            size |= (byte & 0x7F) << shift
            if byte < 0x80:
                return self.take(size)
        raise ValueError("a field is too long")

    def section(self) -> bytes:
        if self.skip(_IDENTIFIER):
            value = self.value()
            if self.skip(_END):
                return value
        raise ValueError("it has a third-party caveat or an unknown field")
