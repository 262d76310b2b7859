"""One sandbox's way out: what to set up before it starts, and its life afterwards."""

from __future__ import annotations

import posixpath
import socket
import threading
from collections.abc import Callable, Sequence

from oxios_sandbox.egress.dialer import Dialer, Resolve, system_resolve
from oxios_sandbox.egress.plan import plan
from oxios_sandbox.egress.rules import Caps, Event, Refusal, Rules
from oxios_sandbox.egress.scrub import Scrubber
from oxios_sandbox.egress.server import Server
from oxios_sandbox.egress.session import Shared
from oxios_sandbox.egress.trust import BUNDLE, BUNDLE_VARIABLES, certificates_in, kernel_roots
from oxios_sandbox.egress.vault import Vault
from oxios_sandbox.errors import BadInput, SandboxError

_DEFAULT_CAPS = Caps()


class Egress:
    """Give the sandbox `listeners`, `hosts`, `env` and `home_files`; then `serve`, then `close`.

    `record` runs on this object's own thread, and `close` waits for it. `resolve` turns a name and
    port into addresses. `upstream_trust` holds PEM roots to use in place of the kernel's.
    """

    def __init__(
        self,
        rules: Rules,
        record: Callable[[Event], object],
        resolve: Resolve = system_resolve,
        upstream_trust: bytes | None = None,
        caps: Caps = _DEFAULT_CAPS,
    ) -> None:
        self._plan = plan(rules.hosts)
        self.listeners = tuple(self._plan.routes)
        self.hosts = self._plan.hosts
        self.home_files: dict[str, bytes] = {}
        vault = Vault(rules.secrets)
        if clash := vault.placeholders.keys() & {*self._plan.env, *BUNDLE_VARIABLES}:
            raise BadInput(f"a secret cannot be named {min(clash)}: the proxy sets that variable")

        roots, server_context = b"", None
        if rules.hosts:
            roots = kernel_roots() if upstream_trust is None else certificates_in(upstream_trust)
            self.home_files[BUNDLE] = roots
        if rules.hosts and rules.secrets:
            from oxios_sandbox.egress.authority import Authority

            authority = Authority()
            self.home_files[BUNDLE] += authority.certificate
            server_context = authority.server_context

        dialer = Dialer(rules, vault, record, resolve, caps)
        self._shared = Shared(dialer, vault, caps, roots, server_context)
        self._lock = threading.Lock()
        self._server: Server | None = None
        self._closed = False

    def env(self, home: str) -> dict[str, str]:
        """The guest's variables, given where its home is."""
        names = BUNDLE_VARIABLES if self.home_files else ()
        bundle = dict.fromkeys(names, posixpath.join(home, BUNDLE))
        return {**self._plan.env, **bundle, **self._shared.vault.placeholders}

    def serve(self, sockets: Sequence[socket.socket]) -> None:
        """Takes over the listening sockets, in the order of `listeners`, and returns at once."""
        with self._lock:
            fits = not self._server and len(sockets) == len(self.listeners)
            if fits and sockets and not self._closed:
                routes = list(zip(sockets, self._plan.routes.values(), strict=True))
                self._server = Server(self._shared, routes)
                return
        # A revocation may close this object while the sandbox is still starting.
        for sock in sockets:
            sock.close()
        if not fits:
            raise SandboxError(f"egress serves once, on {len(self.listeners)} listening sockets")

    def close(self, grace: float = 0) -> None:
        """Returns once every socket is closed. Safe from any thread, any number of times.

        Open connections get `grace` seconds to deliver what a guest sent just before it exited.
        """
        with self._lock:
            self._closed = True
        if self._server:
            self._server.stop(grace)

    @property
    def refusals(self) -> list[Refusal]:
        """The distinct refusals so far, up to the cap."""
        return list(self._shared.dialer.refusals)

    def take_refusals(self) -> list[Refusal]:
        """The latest distinct refusals since this was last called, from one thread at a time."""
        recent = self._shared.dialer.recent
        return list(dict.fromkeys(recent.popleft() for _ in range(len(recent))))

    @property
    def unrecorded_refusals(self) -> int:
        return self._shared.dialer.unrecorded

    def scrubber(self) -> Scrubber:
        """A new filter that turns this sandbox's secret values into their placeholders."""
        return self._shared.vault.scrubber()
