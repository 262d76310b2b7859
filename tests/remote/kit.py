"""Certificates for the tests, and a TCP relay that can fail as a network does."""

import ipaddress
import json
import socket
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness import Server

_PEM = serialization.Encoding.PEM


class Authority:
    """Writes NAME.pem and NAME.key in `folder`."""

    def __init__(self, folder, name="ca"):
        self.folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN={name}")
        self.file = self._write(name, self._key, x509.BasicConstraints(True, None), 30)["cert"]

    def issue(self, name, days=30):
        """The arguments with which `oxios.connect` trusts this authority and is `name`."""
        loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
        names = x509.SubjectAlternativeName([loopback, x509.DNSName("kernel.test")])
        key = ec.generate_private_key(ec.SECP256R1())
        return {"ca": self.file, **self._write(name, key, names, days)}

    def _write(self, name, key, extension, days):
        now = datetime.now(UTC)
        certificate = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=9),
            not_valid_after=now + timedelta(days=days),
        ).add_extension(extension, critical=False)
        files = {"cert": self.folder / f"{name}.pem", "key": self.folder / f"{name}.key"}
        files["cert"].write_bytes(certificate.sign(self._key, hashes.SHA256()).public_bytes(_PEM))
        form = serialization.PrivateFormat.PKCS8
        files["key"].write_bytes(key.private_bytes(_PEM, form, serialization.NoEncryption()))
        return files


def variables(connection):
    return {f"OXIOS_TLS_{name.upper()}": str(path) for name, path in connection.items()}


def tls_server(home, authority, *, mutual, hosts=("127.0.0.1",)):
    """Its `address` is the Unix socket, and `tls` the first of the others."""
    authority.issue("kernel")
    listen = [f"unix:{home}/kernel.sock", *(f"tls://{host}:0" for host in hosts)]
    (file := authority.folder / "oxios.toml").write_text(
        f"version = 1\nlisten = {json.dumps(listen)}\n"
        '[tls]\ncertificate = "kernel.pem"\nkey = "kernel.key"\n'
        + ('client_ca = "ca.pem"\n' if mutual else "")
    )
    server = Server(home, address=False, flags=["--config", file])
    server.tls = server.serving["addresses"][1]
    return server


class Relay:
    """Passes connections on to a port on loopback."""

    def __init__(self, address):
        self._target = ("127.0.0.1", int(address.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = []
        # So many more connections are hung up on, before anything is passed.
        self.turn_away = 0
        # The next time that the kernel sends these bytes, the connection is dropped instead.
        self.drop_at = None
        # Nothing is passed and nothing is closed, as when a cable is pulled.
        self.silent = False
        threading.Thread(target=self._accept, daemon=True).start()

    def drop(self):
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self.turn_away:
                    self.turn_away -= 1
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                for way in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._pass, args=way, daemon=True).start()

    def _pass(self, source, sink, from_kernel):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if from_kernel and self.drop_at and self.drop_at in data:
                    self.drop_at = None
                    self.drop()
                elif not self.silent:
                    sink.sendall(data)
        if not self.silent:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.drop()
        for each in (self._listener, *self._sockets):
            each.close()
