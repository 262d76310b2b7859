"""A trust store for Java, which reads no PEM file.

It is in the JKS format, which every JVM reads with no password. That format is simple enough to
write here, which spares each start the loading of a library and the parsing of every certificate.
"""

from __future__ import annotations

import base64
import binascii
import contextlib
import functools
import hashlib
import struct

from oxios_sandbox.egress.trust import CERTIFICATE

STORE = ".oxios-ca-bundle.jks"
_MAGIC, _VERSION, _TRUSTED = 0xFEEDFEED, 2, 2
# Java's usual password, and a phrase that the format fixes. They key a checksum, and hide nothing.
_CHECKSUM_KEY = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"


def trust_store(*bundles: bytes) -> bytes:
    entries = [entry for pem in bundles for entry in _entries(pem)]
    body = struct.pack(">3I", _MAGIC, _VERSION, len(entries)) + b"".join(entries)
    return body + hashlib.sha1(_CHECKSUM_KEY + body, usedforsecurity=False).digest()


@functools.lru_cache(maxsize=4)
def _entries(pem: bytes) -> list[bytes]:
    entries = []
    for block in CERTIFICATE.findall(pem):
        with contextlib.suppress(binascii.Error):
            der = base64.b64decode(block.split(b"-----")[2])
            alias = hashlib.sha256(der).hexdigest()[:32].encode()
            head = struct.pack(">IH32sQH5sI", _TRUSTED, 32, alias, 0, 5, b"X.509", len(der))
            entries.append(head + der)
    return entries
