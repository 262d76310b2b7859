"""A sandbox with all that a token pays for it: a slot, CPU time, and a way out."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from oxios_policies.grant import Grant
from oxios_policies.patterns import within_any
from oxios_sandbox import gpu, java_stores, landlock_plan, layout
from oxios_sandbox.inbound import Dial, Inbound
from oxios_sandbox.process import Outcome
from oxios_sandbox.spec import Layers, Limits, OwnFiles, Spec, TmpMount, View
from oxios_server.core.account import Account
from oxios_server.core.caller import Caller
from oxios_server.core.reserved import Reserved
from oxios_server.core.work import Stop, Work
from oxios_server.runtime.asking import Attendants
from oxios_server.runtime.context import Runtime
from oxios_server.runtime.disk.guard import DiskGuard, DiskWatch
from oxios_server.runtime.environment import Environment, applied, in_image
from oxios_server.runtime.tally import Tallies, Tally

if TYPE_CHECKING:
    from oxios_sandbox.egress import Egress
    from oxios_sandbox.staging.stage import Stage
    from oxios_server.runtime.changes.recording import Recording
    from oxios_server.runtime.layers import Base
    from oxios_server.runtime.publishing import Publisher

_CPU_STEP_SECONDS = 0.05
# For the last bytes that a guest sent just before it exited.
_FLUSH_SECONDS = 0.2
# Likewise, for a client of its server.
_DELIVERY_SECONDS = 2


@dataclass(frozen=True)
class Extras:
    """What the kernel, and not the token, adds to a sandbox. See Spec."""

    stage: Stage | None = None
    assets: tuple[tuple[str, str], ...] = ()
    environment: Environment = field(default_factory=Environment)
    file_tools: bool = False
    carried: OwnFiles | None = None
    # What the environment starts from, if whoever opens the sandbox holds that.
    base: Base | None = None
    # For a helper: another sandbox, whose ports its proxy shows in place of the host's loopback.
    localhost: Dial | None = None
    tmp: TmpMount | None = None
    # Whether the guest imports wasi:http, which is a Wasm guest's only way out.
    wasi_http: bool = False


def ending(why: Stop) -> tuple[Outcome, str]:
    outcome = {Stop.REVOKED: Outcome.REVOKED, Stop.EXPIRED: Outcome.EXPIRED}
    return outcome.get(why, Outcome.CANCELLED), why.error.message


class MeteredSandbox:
    """Stopping `work` kills the sandbox. Whoever opened it closes it."""

    def __init__(
        self,
        runtime: Runtime,
        account: Account,
        work: Work,
        grant: Grant,
        extras: Extras,
        *,
        engine: str = "process",
        persistent: bool = False,
        timeout: float | None = None,
    ) -> None:
        """`timeout` bounds the wait for a launcher that has stalled."""
        self._timeout = timeout
        self.grant = grant
        self.wasi_http = extras.wasi_http
        self._lock = threading.Lock()
        self._work = work
        self._held = ExitStack()
        self._cpu_seconds = 0.0
        self.recording: Recording | None = None
        try:
            self._open(runtime, account, extras, engine, persistent)
        except BaseException:
            self._held.close()
            raise

    def _open(
        self, runtime: Runtime, account: Account, extras: Extras, engine: str, persistent: bool
    ) -> None:
        held, grant = self._held, self.grant
        held.callback(runtime.load.count_sandbox(account.caller))
        held.callback(account.take_slot())
        cpu = account.lease("cpu_seconds", _CPU_STEP_SECONDS)
        held.callback(lambda: cpu.settle(self._cpu_seconds))
        publisher = self._publisher(runtime, account, extras.environment)
        # Without namespaces a Wasm guest runs offline, whatever its token holds.
        online = engine == "process" or (extras.wasi_http and runtime.engine.host.tier == "full")
        self.egress = egress = self._egress(runtime, account, extras) if online else None
        spec = self._with_layers(
            _spec(grant, runtime.core.reserved, extras, engine), runtime, extras
        )
        if engine == "process":
            spec = _with_devices(applied(extras.environment, spec, grant), grant, account)
        stage = extras.stage.id if extras.stage else ""
        watch = runtime.core.part(DiskWatch)
        self.disk = disk = DiskGuard(watch, account.caller, grant.volume, stage, spec)
        held.callback(disk.close)
        spec = disk.for_wasm() if engine == "wasm" else spec
        if disk.bounds or grant.volume or spec.layers:
            spec = replace(spec, limits=replace(spec.limits, reserving=False))
        if grant.record_changes:
            self.recording = _recording(runtime, account, spec, persistent)
            held.callback(self.recording.close)
        with runtime.scheduler.busy():
            self.sandbox = sandbox = runtime.engine.open(
                partial(_with_network, spec, egress) if egress else spec,
                engine=engine,
                persistent=persistent,
                allowance=cpu.covers,
                timeout=self._timeout,
                check=self._work.check,
            )
        if egress:
            held.callback(lambda: egress.close(0 if sandbox.cause else _FLUSH_SECONDS))
        held.callback(self._close_sandbox)
        self.inbound = inbound = Inbound(sandbox, lambda: self._work.stopped)
        held.callback(lambda: inbound.close(0 if sandbox.cause else _DELIVERY_SECONDS))
        disk.attach(sandbox)
        self.tally, running = Tally(account, self._used), runtime.core.part(Tallies).running
        running.add(self.tally)
        held.callback(running.discard, self.tally)
        if egress:
            egress.serve(sandbox.listeners)
            sandbox.on_look = egress.follow_host
            env = {**sandbox.spec.env, **egress.env(sandbox.plan.home)}
            sandbox.spec = replace(sandbox.spec, env=env)
        if publisher:
            publisher.serve(inbound)
        self._work.on_stop(lambda why: sandbox.kill(*ending(why)))
        if self.recording:
            self.recording.start(self._work.check)
        self._work.check()

    @contextmanager
    def recorded(self, account: Account) -> Iterator[None]:
        """Gives the changes that are made meanwhile in a persistent sandbox to this account."""
        with ExitStack() as held:
            if self.recording:
                self.recording.begin(account)
                held.callback(self.recording.end, account)
            yield

    @property
    def recording_facts(self) -> dict[str, bool]:
        """For the record of a command's end, or of its own."""
        return {"changes_recorded": self.recording.complete} if self.recording else {}

    def _with_layers(self, spec: Spec, runtime: Runtime, extras: Extras) -> Spec:
        asked, caller = extras.environment, self._work.caller
        base = self.base = extras.base or hold_base(runtime, caller, asked, self._held)
        if not base:
            return spec
        spec = replace(spec, layers=base.layers)
        return in_image(spec, base.env, base.working_dir) if spec.has_image else spec

    def _egress(self, runtime: Runtime, account: Account, extras: Extras) -> Egress | None:
        attendant = None
        # Not for a program or a helper, which has less than its caller on purpose.
        if self.grant is account.caller.grant:
            attendant = runtime.core.part(Attendants).of_caller(account.caller)
        if not (self.grant.net or extras.localhost or attendant):
            return None
        from oxios_server.runtime.network import egress_for

        return egress_for(
            self.grant, runtime.core, account, self._work, extras.localhost, attendant
        )

    def _publisher(
        self, runtime: Runtime, account: Account, asked: Environment
    ) -> Publisher | None:
        if not asked.publish:
            return None
        from oxios_server.runtime.publishing import Publisher

        publisher = Publisher(asked.publish, runtime.core, account)
        self._held.callback(publisher.close)
        return publisher

    def _close_sandbox(self) -> None:
        try:
            # Its own layer is removed next, which must not be mounted by then.
            if self.sandbox.empty and not self.base:
                self.sandbox.close_deferred = True
                self._work.afterwards(self.sandbox.close)
            else:
                self.sandbox.close()
        finally:
            self._cpu_seconds = self.sandbox.cpu_seconds

    def _used(self) -> dict[str, int]:
        sent, received = self.egress.traffic if self.egress else (0, 0)
        cpu = int(self.sandbox.cpu_seconds * 1e6)
        return {"cpu_microseconds": cpu, "sent_bytes": sent, "received_bytes": received}

    def close(self, *, report: bool = True) -> None:
        """Returns once its processes and connections are gone and its budget is settled.

        Without `report`, the caller takes the rest of the `tally` for a record of its own.
        """
        try:
            with self._lock:
                self._held.close()
        except BaseException:
            self.tally.report()
            raise
        if report:
            self.tally.report()


def hold_base(runtime: Runtime, caller: Caller, asked: Environment, held: ExitStack) -> Base | None:
    if not (asked.image or asked.snapshot):
        return None
    if runtime.engine.host.tier != "full":
        # Before the store, whose own complaint would not be the cause.
        landlock_plan.check(Spec(View(), layers=Layers(())))
    # Most kernels never use one.
    from oxios_server.runtime.layers import LayerStore

    store = runtime.core.part(LayerStore)
    return held.enter_context(store.hold(caller, image=asked.image, snapshot=asked.snapshot))


def _with_devices(spec: Spec, grant: Grant, account: Account) -> Spec:
    if not (grant.devices or grant.gpu):
        return spec
    spec = replace(spec, devices=grant.devices)
    spec = gpu.with_gpus(spec) if grant.gpu else spec
    account.record("devices", devices=spec.devices)
    return spec


def _recording(runtime: Runtime, account: Account, spec: Spec, persistent: bool) -> Recording:
    from oxios_server.runtime.changes.recording import Recorder, Recording

    # A staged run changes nothing until it is committed.
    staged = [overlay.folder for overlay in spec.overlays]
    view = replace(spec.view, write=tuple(p for p in spec.view.write if not within_any(p, staged)))
    mounted = runtime.engine.host.tier == "full"
    return Recording(runtime.core.part(Recorder), account, view, mounted, persistent)


def _with_network(spec: Spec, egress: Egress, home: str) -> Spec:
    spec = replace(spec, java_store=egress.java_store)
    return replace(
        spec,
        env={**spec.env, **egress.env(home), **java_stores.variables(spec)},
        home_files={**spec.home_files, **egress.home_files},
        late_files=tuple(egress.home_files),
        listeners=egress.listeners,
        catch=egress.catch,
        hosts=egress.hosts,
    )


def _spec(grant: Grant, reserved: Reserved, extras: Extras, engine: str) -> Spec:
    limits = grant.limits
    spec = Spec(
        # WASI shows no toolchain, so mounting them would only take time.
        view=reserved.view(grant, toolchains=engine != "wasm"),
        limits=Limits(
            memory_bytes=int(limits["memory_bytes"])
            + (layout.WORKER_BYTES if engine == "wasm" else 0),
            # A Wasm guest can start none, and its worker needs threads.
            processes=Limits.processes if engine == "wasm" else int(limits["processes"]),
            scratch_bytes=int(limits["scratch_bytes"]),
            cpu_seconds=limits.get("cpu_seconds"),
        ),
        env=grant.env,
        home_files={name: text.encode() for name, text in grant.home_files.items()},
        home_defaults=tuple(sorted((n, t.encode()) for n, t in grant.home_defaults.items())),
        assets=extras.assets,
        file_tools=extras.file_tools,
        carried=extras.carried,
        tmp=extras.tmp,
    )
    return extras.stage.confine(spec) if extras.stage else spec
