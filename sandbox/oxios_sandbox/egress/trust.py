"""The roots that the kernel trusts, for the guest's bundle and for verifying upstream."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import ssl
from pathlib import Path

BUNDLE = ".oxios-ca-bundle.pem"
BUNDLE_VARIABLES = (
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
)
# Wget reads none of those where it is built on GnuTLS. The user's own .wgetrc still applies.
WGET_SETTINGS, WGET_VARIABLE = ".oxios-wgetrc", "SYSTEM_WGETRC"

CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_HASHED_NAME = re.compile(r"[0-9a-f]{8}\.[0-9]+")


def certificates_in(pem: bytes) -> bytes:
    """Each certificate once, and nothing else: a PEM file may hold a private key too."""
    return b"".join(block + b"\n" for block in dict.fromkeys(CERTIFICATE.findall(pem)))


def has_own_roots() -> bool:
    """Whether the kernel was told to trust other roots than the system's."""
    paths = ssl.get_default_verify_paths()
    pairs = (paths.cafile, paths.openssl_cafile), (paths.capath, paths.openssl_capath)
    return any(used and os.path.realpath(used) != os.path.realpath(usual) for used, usual in pairs)


def kernel_roots() -> bytes:
    """OpenSSL's default file and folder, which SSL_CERT_FILE and SSL_CERT_DIR replace."""
    paths = ssl.get_default_verify_paths()
    changed = tuple(os.stat(path).st_mtime_ns for path in (paths.cafile, paths.capath) if path)
    return _read_roots(paths.cafile, paths.capath, changed)


@functools.lru_cache(maxsize=1)
def _read_roots(file: str | None, folder: str | None, _changed: tuple[int, ...]) -> bytes:
    sources = [Path(file)] if file else []
    if folder:
        with contextlib.suppress(OSError):
            sources += sorted(p for p in Path(folder).iterdir() if _HASHED_NAME.fullmatch(p.name))
    found = []
    for source in sources:
        # As in OpenSSL, what cannot be read is not trusted.
        with contextlib.suppress(OSError):
            found.append(source.read_bytes())
    return certificates_in(b"\n".join(found))


@functools.lru_cache(maxsize=4)
def verifying_context(roots: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    if roots:
        context.load_verify_locations(cadata=roots.decode("ascii", "ignore"))
    return context
