"""One sandbox's way out: what to set up before it starts, and its life afterwards."""

from __future__ import annotations

import posixpath
import socket
import threading
from collections.abc import Callable, Sequence
from functools import cached_property

from oxios_sandbox.egress.dialer import Dialer, Resolve, system_resolve
from oxios_sandbox.egress.handover import Handover, OpenProxy
from oxios_sandbox.egress.plan import plan
from oxios_sandbox.egress.rules import Caps, Event, Refusal, Rules
from oxios_sandbox.egress.scrub import Scrubber
from oxios_sandbox.egress.trust import BUNDLE, BUNDLE_VARIABLES, certificates_in, kernel_roots
from oxios_sandbox.egress.vault import Vault, placeholders_for
from oxios_sandbox.errors import BadInput, SandboxError
from oxios_sandbox.wire import Message

_DEFAULT_CAPS = Caps()


class Egress:
    """Give the sandbox `listeners`, `hosts`, `env` and `home_files`; then `serve`, then `close`.

    `record` runs on this object's own threads, and `close` waits for it. `resolve` turns a name and
    port into addresses. `upstream_trust` holds PEM roots to use in place of the kernel's.
    """

    def __init__(
        self,
        rules: Rules,
        record: Callable[[Event], object],
        open_proxy: OpenProxy,
        resolve: Resolve = system_resolve,
        upstream_trust: bytes | None = None,
        caps: Caps = _DEFAULT_CAPS,
    ) -> None:
        self._plan = plan(rules.hosts)
        self.listeners = tuple(self._plan.routes)
        self.hosts = self._plan.hosts
        self.home_files: dict[str, bytes] = {}
        self._placeholders = placeholders_for(rules.secrets, rules.placeholder_key)
        if clash := self._placeholders.keys() & {*self._plan.env, *BUNDLE_VARIABLES}:
            raise BadInput(f"a secret cannot be named {min(clash)}: the proxy sets that variable")

        roots, saved = b"", None
        if rules.hosts:
            roots = kernel_roots() if upstream_trust is None else certificates_in(upstream_trust)
            self.home_files[BUNDLE] = roots
        if rules.ends_tls:
            from oxios_sandbox.egress.authority import Authority

            authority = Authority()
            self.home_files[BUNDLE] += authority.certificate
            saved = authority.saved

        self._orders: Message = {
            "secrets": [(secret.name, secret.value) for secret in rules.secrets],
            "placeholders": self._placeholders,
            "caps": vars(caps),
            "roots": roots,
            "authority": saved,
        }
        self._dialer = Dialer(rules, record, resolve, caps)
        self._open_proxy = open_proxy
        self._caps = caps
        self._lock = threading.Lock()
        self._handover: Handover | None = None
        self._closed = False

    def env(self, home: str) -> dict[str, str]:
        """The guest's variables, given where its home is."""
        names = BUNDLE_VARIABLES if self.home_files else ()
        bundle = dict.fromkeys(names, posixpath.join(home, BUNDLE))
        return {**self._plan.env, **bundle, **self._placeholders}

    def serve(self, sockets: Sequence[socket.socket]) -> None:
        """Takes over the listening sockets, in the order of `listeners`, and returns at once."""
        with self._lock:
            fits = not self._handover and len(sockets) == len(self.listeners)
            if fits and sockets and not self._closed:
                routes = list(zip(sockets, self._plan.routes.values(), strict=True))
                self._handover = Handover(
                    routes, self._open_proxy, self._orders, self._dialer, self._caps
                )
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
        if self._handover:
            self._handover.stop(grace)

    @property
    def refusals(self) -> list[Refusal]:
        """The distinct refusals so far, up to the cap."""
        return list(self._dialer.refusals)

    @property
    def traffic(self) -> tuple[int, int]:
        """The bytes sent to hosts and received from them so far, as the proxy tells it."""
        return self._dialer.traffic

    def take_refusals(self) -> list[Refusal]:
        """The latest distinct refusals since this was last called, from one thread at a time."""
        recent = self._dialer.recent
        return list(dict.fromkeys(recent.popleft() for _ in range(len(recent))))

    def take_hints(self) -> list[str]:
        """What was let through since this was last called, but can hardly have been meant."""
        hints = self._dialer.hints
        return list(dict.fromkeys(hints.popleft() for _ in range(len(hints))))

    @cached_property
    def _vault(self) -> Vault:
        return Vault(self._orders["secrets"], self._placeholders)

    def scrubber(self) -> Scrubber:
        """A new filter that turns this sandbox's secret values into their placeholders."""
        return self._vault.scrubber()
