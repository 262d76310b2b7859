"""The kernel's TLS files. They are read at each new connection, so a renewal needs no restart."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from oxios._shared import tls_settings
from oxios.errors import InvalidRequest
from oxios_server.config import Tls
from oxios_server.core import log

_Texts = tuple[bytes, bytes, bytes | None]
# Far longer than the few instructions that _Port waits for.
_SETTLE_SECONDS = 0.5


class Certificates:
    def __init__(self, files: Tls) -> None:
        """Raises InvalidRequest, naming the key of the file that is wrong."""
        self._files = files
        self._lock = threading.Lock()
        self._in_use = self._read()
        self._refused: _Texts | None = None
        self._complaint = ""
        self._expires_at = self._check(self._in_use)

    def credentials(self) -> grpc.ServerCredentials:
        """For one port."""
        first = self._current()
        return grpc.dynamic_ssl_server_credentials(
            _configuration(first), _Port(self._current, first).renewal, bool(self._files.client_ca)
        )

    def current_expiry(self) -> float:
        self._refresh()
        return self._expires_at

    def _refresh(self) -> None:
        """Files that are half replaced, or wrong, leave the last good ones in use."""
        with self._lock:
            try:
                if (texts := self._read()) in (self._in_use, self._refused):
                    return
                self._refused = texts
                self._expires_at = self._check(texts)
                self._in_use, self._refused, self._complaint = texts, None, ""
                log.info("certificates renewed", certificate=tls_settings.fingerprint_of(texts[0]))
            except InvalidRequest as error:
                if error.message != self._complaint:
                    self._complaint = error.message
                    log.warn("the certificates in use are kept", error.message)

    def _current(self) -> _Texts:
        self._refresh()
        return self._in_use

    def _read(self) -> _Texts:
        client_ca = self._text("client_ca") if self._files.client_ca else None
        return self._text("certificate"), self._text("key"), client_ca

    def _text(self, name: str) -> bytes:
        try:
            return tls_settings.read(getattr(self._files, name))
        except InvalidRequest as error:
            raise InvalidRequest(f"tls.{name}: {error}") from None

    def _wrong(self, name: str, cause: str) -> InvalidRequest:
        return InvalidRequest(f"tls.{name}: {getattr(self._files, name)} {cause}")

    def _first(self, name: str, text: bytes) -> x509.Certificate:
        try:
            return x509.load_pem_x509_certificates(text)[0]
        except ValueError:
            raise self._wrong(name, "holds no certificate in PEM form") from None

    def _check(self, texts: _Texts) -> float:
        certificate = self._first("certificate", texts[0])
        if texts[2] is not None:
            self._first("client_ca", texts[2])
        try:
            key = load_pem_private_key(texts[1], None)
        except TypeError:
            raise self._wrong("key", "has a password; give a key that has none") from None
        except (ValueError, UnsupportedAlgorithm):
            raise self._wrong("key", "holds no private key in PEM form") from None
        if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
            raise self._wrong("key", "is of a kind that gRPC cannot use; use RSA or ECDSA")
        if key.public_key() != certificate.public_key():
            raise self._wrong("key", f"is not the key of {self._files.certificate}")
        if (end := certificate.not_valid_after_utc).timestamp() < time.time():
            raise self._wrong("certificate", f"expired at {end:%Y-%m-%d %H:%M} UTC")
        return end.timestamp()


class _Port:
    """Gives a port new certificates only when they change, and no connection is being set up.

    gRPC frees the old ones at once, though the connection before may be about to use them, which
    crashes the process (its issue 36693).
    """

    def __init__(self, current: Callable[[], _Texts], first: _Texts) -> None:
        self._current, self._given = current, first
        self._asked_at = time.monotonic()

    def renewal(self) -> Any:
        """gRPC asks at each new connection, and holds back the port's next until it is answered."""
        renewed = None
        if (texts := self._current()) != self._given:
            time.sleep(max(0, self._asked_at + _SETTLE_SECONDS - time.monotonic()))
            self._given, renewed = texts, _configuration(texts)
        self._asked_at = time.monotonic()
        return renewed


def _configuration(texts: _Texts) -> Any:
    certificate, key, client_ca = texts
    return grpc.ssl_server_certificate_configuration([(key, certificate)], client_ca)
