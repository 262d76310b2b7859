"""An `Egress` on plain loopback listeners, which stand in for a sandbox's."""

import contextlib
import http.client
import os
import socket
import ssl
import subprocess
from dataclasses import replace
from fnmatch import fnmatch

from helpers.test_mechanism import Rig as KernelRig
from oxios._shared.terms import restriction
from oxios_policies.grant import first
from oxios_sandbox.egress import Egress, Rules, Secret
from oxios_sandbox.egress.addresses import literal, split_authority
from oxios_server.runtime.network import PROXY, rules_of

VALUE = "dummy-value-5c1f9e7a3b"


def matcher(*patterns):
    def matches(host, port):
        for pattern in patterns:
            wanted, wanted_port = split_authority(pattern.replace("*", "star"))
            if wanted_port in (None, port) and (
                fnmatch(host, wanted.replace("star", "*"))
                if "*" in pattern and host != "localhost" and not literal(host)
                else host == wanted
            ):
                return True
        return False

    return matches


def secret(pattern, value=VALUE, name="KEY"):
    return Secret(name, value, matcher(pattern))


def rules(*hosts, secrets=()):
    if any("/" in host or " " in host for host in hosts):
        granted = rules_of(first(restriction({"net": hosts}, now=0)), str)
        return replace(granted, secrets=tuple(secrets))
    return Rules(hosts, matcher(*hosts), tuple(secrets))


def grant(mock, name="api.test"):
    """A name that resolves to loopback needs its address granted too."""
    return f"{name}:{mock.port}", f"127.0.0.1:{mock.port}"


def read_all(sock):
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


def read_until(sock, end):
    data = b""
    while not data.endswith(end):
        byte = sock.recv(1)
        assert byte, data
        data += byte
    return data


class ProxyHelper:
    """The helper of one minted token, as a real kernel starts it."""

    def __init__(self, stack, folder):
        (workspace := folder / "work").mkdir()
        self._helpers = KernelRig(stack, folder / "home", workspace).helpers()

    def open(self, spec=PROXY):
        return self._helpers.pool.call(spec, "serve", self._helpers.work, "tree")

    @property
    def pid(self):
        (process,) = (each for key, each in self._helpers.pool._live.items() if key[0] == PROXY)
        return process._process.pid


class Rig:
    """Every name resolves to 127.0.0.1 unless `resolve` is given, so nothing leaves loopback."""

    def __init__(self, stack, home, helper, hosts, secrets=(), ca=None, record=None, **options):
        self.stack, self.events, self.lookups = stack, [], []
        options.setdefault("resolve", lambda host, _: self.lookups.append(host) or ["127.0.0.1"])
        self.egress = Egress(
            rules(*hosts, secrets=secrets),
            record or self.events.append,
            helper.open,
            upstream_trust=ca.pem if ca else None,
            **options,
        )
        sockets = [socket.create_server(("127.0.0.1", 0)) for _ in self.egress.listeners]
        self.inside = dict(
            zip(self.egress.listeners, (s.getsockname() for s in sockets), strict=True)
        )
        self.proxy = sockets[0].getsockname()
        self.egress.serve(sockets)
        stack.callback(self.egress.close)

        self.home = home
        for path, content in self.egress.home_files.items():
            (home / path).write_bytes(content)
        planned, actual = (f"127.0.0.1:{at[1]}" for at in (self.egress.listeners[0], self.proxy))
        self.env = {k: v.replace(planned, actual) for k, v in self.egress.env(str(home)).items()}
        self.key = self.env.get("KEY")

    def run(self, *argv):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.home), **self.env}
        return subprocess.run(
            argv, env=env, cwd=self.home, capture_output=True, text=True, timeout=60, check=False
        )

    def curl(self, *args):
        return self.run("curl", "-q", "-sS", *args)

    def connect(self, listener=None):
        address = self.inside[listener] if listener else self.proxy
        return self.stack.enter_context(socket.create_connection(address, timeout=10))

    def ask(self, request):
        """Sends raw bytes to the proxy, and returns all that comes back."""
        sock = self.connect()
        sock.sendall(request.encode())
        sock.shutdown(socket.SHUT_WR)
        return read_all(sock).decode()

    def trust(self):
        context = ssl.create_default_context(cafile=self.env["SSL_CERT_FILE"])
        # The default from Python 3.13 on.
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def http(self):
        client = http.client.HTTPConnection(*self.proxy, timeout=10)
        return self.stack.enter_context(contextlib.closing(client))

    def https(self, mock, name="api.test"):
        client = http.client.HTTPSConnection(*self.proxy, timeout=10, context=self.trust())
        client.set_tunnel(name, mock.port)
        return self.stack.enter_context(contextlib.closing(client))


def fetch(client, url="/", headers=None, method="GET", body=None):
    client.request(method, url, body, headers or {})
    response = client.getresponse()
    return response, response.read()
