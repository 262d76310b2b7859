"""A sandbox with all that a token pays for it: a slot, CPU time, and a way out."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from dataclasses import dataclass, replace

from oxios_policies.grant import Grant
from oxios_sandbox import layout
from oxios_sandbox.artifacts import Cache
from oxios_sandbox.engine import Engine
from oxios_sandbox.result import Outcome
from oxios_sandbox.spec import Limits, Spec
from oxios_sandbox.staging.stage import Stage
from oxios_server.authority.account import Account
from oxios_server.authority.quota import Quota
from oxios_server.authority.work import Stop, Work
from oxios_server.runs.load import Gauge
from oxios_server.runs.network import egress_for
from oxios_server.runs.view import Reserved
from oxios_server.secrets import Secrets

_CPU_STEP_SECONDS = 0.05
# For the last bytes that a guest sent just before it exited.
_FLUSH_SECONDS = 0.2


@dataclass(frozen=True)
class Yard:
    """What a kernel makes its sandboxes from."""

    engine: Engine
    reserved: Reserved
    secrets: Secrets
    modules: Cache
    room: Quota
    gauge: Gauge


@dataclass(frozen=True)
class Extras:
    """What the kernel, and not the token, adds to a sandbox. See Spec."""

    stage: Stage | None = None
    assets: tuple[tuple[str, str], ...] = ()


def ending(why: Stop) -> tuple[Outcome, str]:
    outcome = {Stop.REVOKED: Outcome.REVOKED, Stop.EXPIRED: Outcome.EXPIRED}
    return outcome.get(why, Outcome.CANCELLED), why.error.message


class Box:
    """Stopping `work` kills the sandbox. Whoever opened it closes it."""

    def __init__(
        self,
        yard: Yard,
        account: Account,
        work: Work,
        grant: Grant,
        extras: Extras,
        *,
        engine: str = "process",
        shared: bool = False,
    ) -> None:
        self.grant = grant
        self._lock = threading.Lock()
        with ExitStack() as held:
            held.callback(yard.room.take(account.caller))
            held.enter_context(yard.gauge.sandbox())
            held.callback(account.take_slot())
            cpu = account.lease("cpu_seconds", _CPU_STEP_SECONDS)
            held.callback(lambda: cpu.settle(self.sandbox.cpu_seconds if opened else 0))
            opened = False
            # WASI gives a Wasm guest no sockets.
            self.egress = egress_for(grant, account, yard.secrets) if engine == "process" else None
            spec = _spec(grant, yard.reserved, extras, engine)
            self.sandbox = yard.engine.open(
                lambda home: self._with_network(spec, home),
                engine=engine,
                shared=shared,
                allowance=cpu.covers,
            )
            opened = True
            if egress := self.egress:
                held.callback(lambda: egress.close(0 if self.sandbox.cause else _FLUSH_SECONDS))
            held.callback(self.sandbox.close)
            if egress:
                egress.serve(self.sandbox.listeners)
            work.on_stop(lambda why: self.sandbox.kill(*ending(why)))
            work.check()
            self._held = held.pop_all()

    def _with_network(self, spec: Spec, home: str) -> Spec:
        if self.egress is None:
            return spec
        return replace(
            spec,
            env={**spec.env, **self.egress.env(home)},
            home_files={**spec.home_files, **self.egress.home_files},
            listeners=self.egress.listeners,
            hosts=self.egress.hosts,
        )

    def close(self) -> None:
        """Returns once its processes and connections are gone and its budget is settled."""
        with self._lock:
            self._held.close()


def _spec(grant: Grant, reserved: Reserved, extras: Extras, engine: str) -> Spec:
    limits = grant.limits
    spec = Spec(
        view=reserved.view(grant),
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
        assets=extras.assets,
    )
    return extras.stage.confine(spec) if extras.stage else spec
