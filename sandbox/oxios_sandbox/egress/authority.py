"""A certificate authority that one sandbox trusts. Its keys exist only in memory.

This is the one module that loads cryptography, so import it only for a grant with secrets or rules.
"""

from __future__ import annotations

import functools
import secrets
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from oxios_sandbox import linux
from oxios_sandbox.egress.addresses import LOCAL, literal


class Authority:
    def __init__(self, saved: tuple[str, int] | None = None) -> None:
        """The kernel makes one, and the proxy makes the same one from its `saved`."""
        if saved:
            name, self._key = saved[0], ec.derive_private_key(saved[1], ec.SECP256R1())
        else:
            name = f"oxios sandbox CA {secrets.token_hex(4)}"
            self._key = ec.generate_private_key(ec.SECP256R1())
        self.saved = name, self._key.private_numbers().private_value
        self._name = _name(name)
        self.certificate = self._sign(self._name, self._key, None)
        # Bounded, because a wildcard lets the guest choose the names.
        self.server_context = functools.lru_cache(maxsize=32)(self._server_context)

    def _server_context(self, host: str) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        chain = self._sign(_name("oxios sandbox proxy"), key, LOCAL if host in LOCAL else (host,))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # The ssl module loads keys only by path.
        with open(linux.memfd_create("oxios-leaf"), "wb", buffering=0) as file:
            file.write(chain + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, hosts: tuple[str, ...] | None
    ) -> bytes:
        """A server's certificate, or with no hosts the root. Strict verifiers want all of this."""
        root = hosts is None
        now = datetime.now(UTC)
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=root,
            crl_sign=root,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=365))
            .add_extension(x509.BasicConstraints(root, 0 if root else None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(issuer, critical=False)
        )
        if hosts is not None:
            names = [x509.IPAddress(ip) if (ip := literal(h)) else x509.DNSName(h) for h in hosts]
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
            purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
            builder = builder.add_extension(purpose, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
