"""One sandbox's way out: what to set up before it starts, and its life afterwards."""

from __future__ import annotations

import posixpath
import socket
import threading
from collections.abc import Callable, Sequence
from functools import cached_property

from oxios_sandbox import layout
from oxios_sandbox.egress import java, trust
from oxios_sandbox.egress.dialer import Dialer, Resolve, system_resolve
from oxios_sandbox.egress.handover import Handover, OpenProxy
from oxios_sandbox.egress.names import Names
from oxios_sandbox.egress.open_ports import OpenPorts
from oxios_sandbox.egress.plan import plan
from oxios_sandbox.egress.reports import Reports
from oxios_sandbox.egress.rules import Caps, Event, Refusal, Rules
from oxios_sandbox.egress.scrub import Scrubber
from oxios_sandbox.egress.trust import BUNDLE, BUNDLE_VARIABLES, certificates_in, kernel_roots
from oxios_sandbox.egress.upstream import UpstreamProxy
from oxios_sandbox.egress.vault import Vault, placeholders_for
from oxios_sandbox.errors import BadInput, SandboxError
from oxios_sandbox.wire import Message

_DEFAULT_CAPS = Caps()


class Egress:
    """Give the sandbox `listeners`, `catch`, `hosts`, `env` and `home_files`; `serve`; `close`.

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
        upstream: UpstreamProxy | None = None,
    ) -> None:
        self._plan = plan(rules.hosts)
        self.listeners = tuple(self._plan.routes)
        self.catch = self._plan.catch
        self.hosts = self._plan.hosts
        self.home_files: dict[str, bytes] = {}
        self._placeholders = placeholders_for(rules.secrets, rules.placeholder_key)
        ours = {*self._plan.env, *BUNDLE_VARIABLES, trust.WGET_VARIABLE}
        if clash := self._placeholders.keys() & ours:
            raise BadInput(f"a secret cannot be named {min(clash)}: the proxy sets that variable")

        roots, saved = b"", None
        if rules.hosts:
            roots = kernel_roots() if upstream_trust is None else certificates_in(upstream_trust)
            self.home_files[BUNDLE] = roots
            setting = f"ca_certificate = {layout.HOME}/{BUNDLE}\n"
            self.home_files[trust.WGET_SETTINGS] = setting.encode()
        if rules.ends_tls:
            from oxios_sandbox.egress.authority import Authority

            authority = Authority()
            self.home_files[BUNDLE] += authority.certificate
            saved = authority.saved
        # Otherwise Java's own store will do.
        self.java_store = java.STORE if saved or (roots and trust.has_own_roots()) else ""
        if self.java_store:
            added = self.home_files[BUNDLE].removeprefix(roots)
            self.home_files[java.STORE] = java.trust_store(roots, added)

        self._orders: Message = {
            "secrets": [(secret.name, secret.value) for secret in rules.secrets],
            "placeholders": self._placeholders,
            "caps": vars(caps),
            "roots": roots,
            "authority": saved,
        }
        self._reports = Reports(rules, record, caps)
        self._taken = 0
        self._dialer = Dialer(rules, self._reports, resolve, caps, upstream or UpstreamProxy())
        self._open_proxy = open_proxy
        self._caps = caps
        self._lock = threading.Lock()
        self._handover: Handover | None = None
        self._open_ports: OpenPorts | None = None
        self._is_hosts_loopback = not rules.localhost
        self._closed = self._caught = False

    def env(self, home: str) -> dict[str, str]:
        """The guest's variables, given where its home is. `serve` may change them."""
        names = BUNDLE_VARIABLES if self.home_files else ()
        bundle = dict.fromkeys(names, posixpath.join(home, BUNDLE))
        if bundle:
            bundle[trust.WGET_VARIABLE] = posixpath.join(home, trust.WGET_SETTINGS)
        if self._orders["authority"]:
            # A cafile in npm's settings would take the place of NODE_EXTRA_CA_CERTS.
            bundle["npm_config_cafile"] = posixpath.join(home, BUNDLE)
        env = {**self._plan.env, **bundle, **self._placeholders}
        if self.catch and self.catch.shared and not self._caught:
            # Only the proxy can then lead to every port of the host's loopback.
            env |= {"NO_PROXY": "", "no_proxy": ""}
        return env

    def serve(self, sockets: Sequence[socket.socket]) -> None:
        """Takes over the sockets of `listeners` and then of `catch`, and returns at once."""
        with self._lock:
            fits = not self._handover and len(sockets) >= len(self.listeners)
            if fits and sockets and not self._closed:
                self._handover = self._hand_over(sockets)
                return
        # A revocation may close this object while the sandbox is still starting.
        for sock in sockets:
            sock.close()
        if not fits:
            raise SandboxError(f"egress serves once, on {len(self.listeners)} listening sockets")

    def _hand_over(self, sockets: Sequence[socket.socket]) -> Handover:
        catchers = [*sockets[len(self.listeners) :]]
        families = [sock.family for sock in catchers if sock.type == socket.SOCK_STREAM]
        self._caught = bool(families)
        if catchers and catchers[-1].family == socket.AF_NETLINK:
            self._open_ports = OpenPorts(catchers.pop(), families)
            self.follow_host()
        routes = []
        for sock, to in zip(sockets, self._plan.routes.values(), strict=False):
            if self._caught and to and to[0] in dict(self.hosts):
                # It would keep the guest from serving that port on all of its addresses.
                sock.close()
            else:
                routes.append((sock, to))
        dialer, caps = self._dialer, self._caps
        names = Names(self.hosts, self._plan.granted, dialer, caps.names, caught=self._caught)
        return Handover(routes, catchers, names, self._open_proxy, self._orders, dialer, caps)

    def follow_host(self) -> None:
        """Call it before each command, and now and then while one runs."""
        if self._open_ports and self._is_hosts_loopback:
            self._open_ports.follow()

    def close(self, grace: float = 0) -> None:
        """Returns once every socket is closed. Safe from any thread, any number of times.

        Open connections get `grace` seconds to deliver what a guest sent just before it exited.
        """
        with self._lock:
            self._closed = True
        if self._open_ports:
            self._open_ports.close()
        if self._handover:
            self._handover.stop(grace)

    @property
    def refusals(self) -> list[Refusal]:
        """The latest distinct refusals, up to the cap."""
        return self._reports.refusals()

    @property
    def refused(self) -> int:
        """How many refusals there have been, for `refusals_since`."""
        return self._reports.refused

    def refusals_since(self, refused: int) -> list[Refusal]:
        """For a sandbox that serves many calls, each of which should hear of its own."""
        return self._reports.refusals(refused)

    @property
    def traffic(self) -> tuple[int, int]:
        """The bytes sent to hosts and received from them so far, as the proxy tells it."""
        return self._reports.traffic

    def take_refusals(self) -> list[Refusal]:
        """The latest distinct refusals since this was last called, from one thread at a time."""
        since, self._taken = self._taken, self.refused
        return self.refusals_since(since)

    def take_hints(self) -> list[str]:
        """What was let through since this was last called, but can hardly have been meant."""
        hints = self._reports.hints
        return list(dict.fromkeys(hints.popleft() for _ in range(len(hints))))

    @cached_property
    def _vault(self) -> Vault:
        return Vault(self._orders["secrets"], self._placeholders)

    def scrubber(self) -> Scrubber:
        """A new filter that turns this sandbox's secret values into their placeholders."""
        return self._vault.scrubber()
