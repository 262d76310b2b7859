"""Placeholders, and where each may be exchanged for its value."""

from __future__ import annotations

import base64
import binascii
import re
from collections.abc import Iterable, Mapping, Sequence
from secrets import token_hex
from urllib.parse import quote

from oxios_sandbox.egress.addresses import LOCAL, is_loopback
from oxios_sandbox.egress.rules import Secret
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


class Vault:
    def __init__(self, secrets: Sequence[Secret]) -> None:
        self._secrets = secrets
        self.placeholders: dict[str, str] = {}
        self._patterns: dict[str, re.Pattern[bytes]] = {}
        self._spellings: dict[bytes, bytes] = {}
        self._values: dict[str, str] = {}
        for secret in secrets:
            value = secret.value
            if not value or not value.isprintable() or value != value.strip():
                raise BadInput(
                    f"the secret {secret.name} cannot go in an HTTP header: it is empty, "
                    "starts or ends with a space, or holds a line break or control character"
                )
        for secret in secrets:
            if secret.name not in self.placeholders:
                self._add_placeholder(secret.name)
            self._spellings |= spellings(secret.value, self.placeholders[secret.name])
            self._values[secret.value] = self.placeholders[secret.name]

    def _add_placeholder(self, name: str) -> None:
        # Where percent-encoding would change the value, a "+" shows whether the client applied it.
        plain = all(quote(s.value, safe="") == s.value for s in self._secrets if s.name == name)
        placeholder = f"oxios_secret{'_' if plain else '+'}{token_hex(16)}"
        self.placeholders[name] = placeholder
        either = "".join(f"(?:{re.escape(c)}|(?i:%{ord(c):02x}))" for c in placeholder)
        self._patterns[name] = re.compile(either.encode())

    def secrets_for(self, host: str, port: int, address: str) -> tuple[Secret, ...]:
        names = ("localhost", address) if host in LOCAL else (host,)
        return tuple(s for s in self._secrets if any(s.applies(name, port) for name in names))

    def scrubber(self, sent: Mapping[bytes, bytes] | None = None) -> Scrubber:
        return Scrubber({**self._spellings, **(sent or {})}, self._values)

    def reveal(self, header: bytes, secrets: Iterable[Secret], sent: dict[bytes, bytes]) -> bytes:
        """The header with real values. Adds to `sent` each base64 text made, and its original."""
        for secret in secrets:
            header = self._reveal_one(header, secret, sent)
        return header

    def _reveal_one(self, header: bytes, secret: Secret, sent: dict[bytes, bytes]) -> bytes:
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
