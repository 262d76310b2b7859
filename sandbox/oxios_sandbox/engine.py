"""Makes sandboxes, with the strongest isolation that this host proves to have.

Start reading at `Engine.open`. It turns a spec into a plan (plan.py), takes an init that is sealed
with that plan (pool.py, launcher.py), and returns a sandbox (sandbox.py), which spawns each command
as a process (process.py). What runs on the other side is in inside/, from launcher.py and init.py.
"""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

from oxios_sandbox import (
    cgroup,
    ids,
    landlock_plan,
    layout,
    linux,
    overlay_support,
    placement,
    seccomp,
)
from oxios_sandbox.errors import Lost, SandboxError, Unenforceable
from oxios_sandbox.init_handle import OnWait
from oxios_sandbox.inside import landlock
from oxios_sandbox.launcher import Launcher
from oxios_sandbox.limits import CpuAllowance, Meter, Monitor, heap_variables
from oxios_sandbox.placement import Placement
from oxios_sandbox.plan import FULL_TIER_REMEDY, Planner
from oxios_sandbox.pool import Pool
from oxios_sandbox.process import Isolation
from oxios_sandbox.reconciler import Reconciler
from oxios_sandbox.sandbox import Sandbox
from oxios_sandbox.shared_tmp import SharedTmp
from oxios_sandbox.spec import Command, Spec, View
from oxios_sandbox.wire import Message


@dataclass(frozen=True)
class Host:
    """What was found by trying."""

    tier: str
    landlock_abi: int
    cgroups: cgroup.Groups
    # Why the full tier is not available, if it is not.
    shortfall: str = ""
    # Why no cgroup caps memory, if none does.
    cgroup_shortfall: SandboxError | None = None
    # Whether the one that does covers swap.
    swap_counted: bool = False

    @cached_property
    def isolations(self) -> dict[str, Isolation]:
        return {engine: self._isolation(engine) for engine in ("process", "wasm")}

    def _isolation(self, engine: str) -> Isolation:
        # RLIMIT_NPROC counts per user namespace, and never applies to real root.
        by_rlimit = self.tier == "full" and os.geteuid() != 0
        return Isolation(
            tier=self.tier,
            engine=engine,
            landlock_abi=self.landlock_abi,
            memory="cgroup" if "memory" in self.cgroups else "watch",
            processes="cgroup" if "pids" in self.cgroups else "rlimit" if by_rlimit else "watch",
        )


def _kind(engine: str, spec: Spec) -> str:
    """Each kind of sandbox has a launcher of its own, which does ahead what that kind needs."""
    needs = {"image": spec.has_image, "root": spec.root, "file_tools": spec.file_tools}
    return " ".join([engine, *(name for name in needs if needs[name])])


def _users(root: bool) -> str:
    return ("range" if ids.id_range() else "single") if root else ""


def _settings(host: Host, kind: str) -> Message:
    """What a launcher needs to know."""
    full, abi = host.tier == "full", host.landlock_abi
    engine, *needs = kind.split()
    users = _users("root" in needs)
    return {
        "tier": host.tier,
        "wasm": engine == "wasm",
        "image": "image" in needs,
        "file_tools": "file_tools" in needs,
        "users": users,
        "chmod_calls": seccomp.chmod_calls() if users else {},
        "landlock_abi": abi,
        "scratch": "" if full else os.path.realpath(tempfile.gettempdir()),
        "known": seccomp.known(namespaces=full),
        "sealed": seccomp.sealed(users) if full else seccomp.sealed_without_namespaces(abi),
        "guarded": seccomp.guarded(root=bool(users)) if full else "",
        "no_reserving": seccomp.no_reserving(),
        "single_process": seccomp.single_process() if full and engine == "wasm" else "",
    }


class Engine:
    """`warm` is how many sandboxes to keep ready."""

    def __init__(self, warm: int = 2) -> None:
        self._warm = warm
        self._lock = threading.RLock()
        self._host: Host | None = None
        self._placement = Placement()
        self._pools: dict[str, Pool] = {}
        self._monitor = Monitor()
        self._planner = Planner()

    @property
    def host(self) -> Host:
        """Raises Unenforceable on a host where nothing may run."""
        if self._host is None:
            with self._lock:
                self._host = self._host or self._probe()
        return self._host

    def start_early(self) -> None:
        """Probes while the kernel is still loading. A failure comes up again at first use."""

        def probe() -> None:
            with suppress(SandboxError):
                _ = self.host

        threading.Thread(target=probe, name="oxios-probe", daemon=True).start()

    def open(
        self,
        spec: Spec | Callable[[str], Spec],
        *,
        engine: str = "process",
        persistent: bool = False,
        allowance: CpuAllowance | None = None,
        timeout: float | None = None,
        check: Callable[[], object] = lambda: None,
    ) -> Sandbox:
        """A spec that depends on where the sandbox's home is can be given as a function of it.

        A wait for a stalled launcher ends after `timeout`, or when `check` raises.
        """

        outline = spec if isinstance(spec, Spec) else spec(layout.HOME)
        if self.host.tier == "full":
            spec = outline
        else:
            landlock_plan.check(outline)
        kind = _kind(engine, outline)

        def on_wait(waited: float) -> None:
            check()
            self._pool(self.host, kind).launcher.check_stalled(waited, timeout)

        try:
            return self._open(self.host, spec, on_wait, kind, persistent, allowance)
        except Lost:
            # The launcher died, and its warm sandboxes with it.
            self._pool(self.host, kind).drop_all()
            return self._open(self.host, spec, on_wait, kind, persistent, allowance)

    def share_tmp(self, size: int) -> SharedTmp:
        return SharedTmp(self._pool(self.host, "process"), size)

    def preload(self, path: str, *, metered: bool) -> None:
        """For a compiled component that holds no secret: every later Wasm worker has it mapped."""
        self._pool(self.host, "wasm").launcher.preload(path, metered)

    def close(self) -> None:
        self._monitor.close()
        with self._lock:
            while self._pools:
                self._pools.popitem()[1].close()

    def _open(
        self,
        host: Host,
        spec: Spec | Callable[[str], Spec],
        on_wait: OnWait,
        kind: str = "process",
        persistent: bool = False,
        allowance: CpuAllowance | None = None,
    ) -> Sandbox:
        pool, engine = self._pools.get(kind) or self._pool(host, kind), kind.split()[0]
        # With no mounts, the plan depends on which sandbox it is for.
        init = None if host.tier == "full" else pool.take_bare()
        try:
            if not isinstance(spec, Spec):
                # In the full tier, `open` has done this.
                assert init
                spec = spec(f"{init.scratch}/home")
            system = () if spec.has_image else self._planner.system
            if init:
                plan = landlock_plan.without_namespaces(spec, system, init.scratch)
            else:
                plan = self._planner.plan(spec, persistent=persistent)
            if plan.key and (sealed := pool.take_sealed(plan, on_wait)):
                init = sealed
            else:
                init = init or pool.take_bare()
                init.seal(plan, persistent=persistent)
                init.await_sealed(on_wait)
            for name in plan.late_files:
                init.fill(f"{plan.home}/{name}", spec.home_files[name])
            reconciler = Reconciler(pool.launcher, init, spec, system, plan, persistent=persistent)
            meter = Meter(init, spec.limits, allowance, swap_counted=host.swap_counted)
            meter.shared_tmp = spec.tmp.folder if spec.tmp else ""
        except BaseException as error:
            if init:
                pool.retire(init)
            if isinstance(spec, Spec) and type(error) is SandboxError:
                raise overlay_support.refusal_of(spec) or error from None
            raise
        # The JVM does not always believe the files that stand in for a cgroup, as in Docker.
        shown = host.tier == "full" and "memory" in host.cgroups
        if engine == "process" and (sizes := heap_variables(spec.limits, cgroup_shown=shown)):
            spec = replace(spec, env={**sizes, **spec.env})

        def retire() -> None:
            self._monitor.remove(sandbox.check)
            pool.retire(init, plan)

        isolation = host.isolations[engine]
        if users := _users(spec.root):
            # RLIMIT_NPROC counts each user apart.
            watched = users == "range" and isolation.processes == "rlimit"
            processes = "watch" if watched else isolation.processes
            isolation = replace(isolation, users=users, processes=processes)
        sandbox = Sandbox(
            init, spec, plan, isolation, reconciler, meter, retire, persistent=persistent
        )
        self._monitor.add(sandbox.check)
        return sandbox

    def _pool(self, host: Host, kind: str) -> Pool:
        with self._lock:
            if kind not in self._pools:
                # One that waits for Wasm takes several times the memory.
                warm = min(self._warm, 1) if kind == "wasm" else self._warm
                self._pools[kind] = Pool(Launcher(_settings(host, kind), self._placement), warm)
            return self._pools[kind]

    def _probe(self) -> Host:
        if sys.platform != "linux" or not linux.SUPPORTED:
            raise Unenforceable("sandboxes need Linux on x86-64 or AArch64")
        if not (abi := landlock.abi()):
            raise Unenforceable(
                "this Linux has no Landlock",
                "use Linux 5.13 or later with landlock among its security modules",
            )
        found = placement.find()
        failures: dict[str, str] = {}
        for tier in ("full", "landlock"):
            host = Host(tier, abi, {}, failures.get("full", ""))
            for candidate in (found, Placement()) if found.groups or found.session else (found,):
                self._placement = candidate
                if tier in failures:
                    candidate.shortfall = SandboxError(failures[tier])
                try:
                    return self._try(host)
                except Unenforceable:
                    raise
                except (SandboxError, OSError) as error:
                    failures[tier] = str(error)
                    if pool := self._pools.pop("process", None):
                        pool.close()
        raise Unenforceable(
            f"no sandbox can be made here: {failures['full']}; {failures['landlock']}",
            FULL_TIER_REMEDY,
        )

    def _try(self, host: Host) -> Host:
        """Runs a command, and adds the cgroups that the launcher was given."""
        launcher = self._pool(host, "process").launcher
        with self._open(
            host, Spec(View()), partial(launcher.check_stalled, timeout=None)
        ) as sandbox:
            ended = sandbox.spawn(Command(("true",), timeout=30)).wait()
        if ended.exit_code:
            raise SandboxError(ended.message or f"true exited with {ended.exit_code}")
        placed = self._placement
        swap_counted = cgroup.counts_swap(placed.groups)
        return replace(
            host,
            cgroups=placed.groups,
            cgroup_shortfall=placed.shortfall,
            swap_counted=swap_counted,
        )
