"""Placeholders, and where each may be exchanged for its value."""

from __future__ import annotations

import base64
import binascii
import hmac
import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import quote

from oxios_sandbox.egress.addresses import is_loopback
from oxios_sandbox.egress.rules import Carried, Secret
from oxios_sandbox.egress.scrub import Scrubber, spellings
from oxios_sandbox.errors import BadInput

_BASE64 = re.compile(rb"[A-Za-z0-9+/]{40,}={0,2}")
_PLAIN_HTTP_PORTS = (80, 8080)


def may_send_in_clear(secret: Secret, host: str, port: int, address: str) -> bool:
    """On loopback, or where the grant singles out a port that is meant for plain HTTP.

    The guest picks the protocol, so a grant for port 8443 must not let it pick clear text.
    """
    if is_loopback(address):
        return True
    # A grant that also covers port 1 named no port, and narrowing it to one must not add anything.
    minted = secret.minted or secret.applies
    singled_out = minted(host, port) and not minted(host, 1)
    return port in _PLAIN_HTTP_PORTS and secret.applies(host, port) and singled_out


def placeholders_for(secrets: Sequence[Secret], key: bytes) -> dict[str, str]:
    placeholders = {}
    for secret in secrets:
        value = secret.value
        if not value or not value.isprintable() or value != value.strip():
            raise BadInput(
                f"the secret {secret.name} cannot go in an HTTP header: it is empty, "
                "starts or ends with a space, or holds a line break or control character"
            )
        # Where percent-encoding would change the value, a "+" shows whether the client applied it.
        plain = all(quote(s.value, safe="") == s.value for s in secrets if s.name == secret.name)
        digits = hmac.digest(key, secret.name.encode(), "sha256")[:16].hex()
        placeholders[secret.name] = f"oxios_secret{'_' if plain else '+'}{digits}"
    return placeholders


def _pattern(placeholder: str) -> re.Pattern[bytes]:
    either = "".join(f"(?:{re.escape(c)}|(?i:%{ord(c):02x}))" for c in placeholder)
    return re.compile(either.encode())


class Vault:
    def __init__(self, secrets: Iterable[tuple[str, str]], placeholders: Mapping[str, str]) -> None:
        """`secrets` are names and values."""
        self._patterns = {name: _pattern(text) for name, text in placeholders.items()}
        self._spellings: dict[bytes, bytes] = {}
        self._values: dict[str, str] = {}
        for name, value in secrets:
            self._spellings |= spellings(value, placeholders[name])
            self._values[value] = placeholders[name]

    def scrubber(self, sent: Mapping[bytes, bytes] | None = None) -> Scrubber:
        return Scrubber({**self._spellings, **(sent or {})}, self._values)

    def named_in(self, data: bytes) -> list[str]:
        """The secrets whose placeholders are in `data`."""
        found = self._patterns.items() if b"oxios_secret" in data else ()
        return [name for name, pattern in found if pattern.search(data)]

    def reveal(self, header: bytes, secrets: Iterable[Carried], sent: dict[bytes, bytes]) -> bytes:
        """The header with real values. Adds to `sent` each base64 text made, and its original."""
        for secret in secrets:
            header = self._reveal_one(header, secret, sent)
        return header

    def _reveal_one(self, header: bytes, secret: Carried, sent: dict[bytes, bytes]) -> bytes:
        pattern = self._patterns[secret.name]

        def value(match: re.Match[bytes]) -> bytes:
            return (quote(secret.value, safe="") if b"%" in match[0] else secret.value).encode()

        def inside_base64(match: re.Match[bytes]) -> bytes:
            try:
                text, found = pattern.subn(value, base64.b64decode(match[0] + b"=="))
            except binascii.Error:
                return match[0]
            if not found:
                return match[0]
            real = base64.b64encode(text)
            sent[real] = sent.get(match[0], match[0])
            return real

        return pattern.sub(value, _BASE64.sub(inside_base64, header))
