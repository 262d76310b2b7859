"""A client's side of TLS: its files, its fingerprint, and why a handshake failed."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any

import grpc

from oxios.errors import InvalidRequest, Unavailable

_VARIABLES = {
    "ca": "OXIOS_TLS_CA",
    "cert": "OXIOS_TLS_CERT",
    "key": "OXIOS_TLS_KEY",
    "server_name": "OXIOS_TLS_NAME",
}
_MAX_BYTES = 4 << 20
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----")


def fingerprint(path: str | os.PathLike[str]) -> str:
    """The name by which a token is bound to the first certificate in a PEM file."""
    try:
        return fingerprint_of(read(path))
    except ValueError:
        raise InvalidRequest(f"{os.fspath(path)} holds no certificate in PEM form") from None


def fingerprint_of(pem: bytes) -> str:
    if not (found := _CERTIFICATE.search(pem)):
        raise ValueError("there is no certificate")
    return f"sha256:{hashlib.sha256(base64.b64decode(found[1])).hexdigest()}"


def read(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return file.read(_MAX_BYTES).removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise InvalidRequest(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def credentials(given: Mapping[str, Any]) -> tuple[grpc.ChannelCredentials, str | None]:
    """With the name to expect of the kernel. gRPC would only say that it could not connect."""
    import ssl

    ca, cert, key, name = (given.get(k) or os.environ.get(v) or None for k, v in _VARIABLES.items())
    if given.get("cert"):
        # The variable's key belongs to the variable's certificate.
        key = given.get("key")
    if key and not cert:
        raise InvalidRequest("a key needs its certificate: set OXIOS_TLS_CERT, or pass cert=")
    if ca := ca or ssl.get_default_verify_paths().cafile:
        fingerprint(ca)
    if cert:
        fingerprint(cert)
        _check_pair(cert, key := key or cert)
    files = (read(path) if path else None for path in (ca, key, cert))
    return grpc.ssl_channel_credentials(*files), name


def _check_pair(cert: str, key: str) -> None:
    import ssl

    if b"ENCRYPTED" in (text := read(key)):
        raise InvalidRequest(f"the key in {key} has a password; give one that has none")
    if b"PRIVATE KEY-----" not in text:
        raise InvalidRequest(
            f"{key} holds no private key in PEM form", remedy="set OXIOS_TLS_KEY, or pass key="
        )
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(
            os.path.expanduser(cert), os.path.expanduser(key), password=""
        )
    except ssl.SSLError as error:
        if error.reason == "KEY_VALUES_MISMATCH":
            raise InvalidRequest(f"{key} is not the key of {cert}") from None
        raise InvalidRequest(f"cannot use {cert} with {key}: {error.reason or 'bad PEM'}") from None


def refusal(details: str, address: str) -> Unavailable | None:
    """What gRPC's text says of a handshake that will fail again, if it says so."""
    if "Hostname Verification" in details or "not in peer certificate" in details:
        return Unavailable(
            f"the certificate of {address} is for another name",
            remedy="use a name that it lists, or give one in OXIOS_TLS_NAME",
        )
    if "CERTIFICATE_VERIFY_FAILED" in details:
        cause = details.partition("CERTIFICATE_VERIFY_FAILED")[2].removesuffix(": OK").strip(": ")
        return Unavailable(
            f"the certificate of {address} is not trusted: {cause or 'it cannot be verified'}",
            remedy="" if "expired" in cause else "name its authority's certificate in OXIOS_TLS_CA",
        )
    if "WRONG_VERSION_NUMBER" in details:
        return Unavailable(f"{address} does not speak TLS")
    return None
