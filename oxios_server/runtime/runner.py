"""One caller's handle for running commands."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import BinaryIO, Self

from oxios.errors import InvalidRequest
from oxios_policies.decide import mode_of
from oxios_policies.grant import DEFAULT_LIMITS, Grant
from oxios_policies.helper import helper_grant
from oxios_sandbox import layout, wasm
from oxios_sandbox.errors import Missing
from oxios_sandbox.paths import Files
from oxios_sandbox.process import Exit, Outcome, Process
from oxios_sandbox.sandbox import Sandbox
from oxios_sandbox.spec import Command
from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.work import Work
from oxios_server.runtime.context import Runtime
from oxios_server.runtime.environment import resolved
from oxios_server.runtime.metered import Extras, MeteredSandbox, ending
from oxios_server.runtime.run import Ended, Run, response

NO_EXTRAS = Extras()
BUILD_SECONDS = 900
_NO_OPTIONS = wasm.GuestOptions()
# Reading less than this is quicker than a mount.
_WORTH_MAPPING = 256 << 10


def unheard(step: str) -> None:
    """Progress has no way to a caller that waits for one reply."""


@dataclass(frozen=True)
class Runner:
    """Every sandbox is made from `grant`, which is the caller's or narrower."""

    _runtime: Runtime
    _account: Account
    work: Work
    grant: Grant
    # Hears of each step that may take long, before the command starts.
    tell: Callable[[str], None] = unheard

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(Runtime), call.account, call.work, call.grant)

    def detached(self) -> Runner:
        """A runner whose work outlives the call. The caller must finish that work."""
        return replace(self, work=self.work.detach())

    def asset_path(self, name: str, path: str) -> str:
        """Where a sandbox will see one of its `Extras.assets`."""
        return f"{layout.ASSETS}/{name}" if self._runtime.engine.host.tier == "full" else path

    def open(
        self,
        extras: Extras = NO_EXTRAS,
        *,
        engine: str = "process",
        persistent: bool = False,
        timeout: float | None = None,
    ) -> MeteredSandbox:
        return MeteredSandbox(
            self._runtime,
            self._account,
            self.work,
            self.grant,
            extras,
            engine=engine,
            persistent=persistent,
            timeout=timeout,
        )

    def start(
        self, command: Command, inside: MeteredSandbox | None = None, extras: Extras = NO_EXTRAS
    ) -> Run:
        """Starts a command in a fresh sandbox, or `inside` a persistent one. Raises Ended."""
        if mode_of(command.argv) == "wasm":
            if inside:
                raise InvalidRequest("a Wasm program always gets a fresh sandbox")
            if (asked := extras.environment).image or asked.root:
                raise InvalidRequest("a Wasm program has no image and no users")
            if asked.publish:
                raise InvalidRequest("a Wasm program has no ports to publish")
            options = _NO_OPTIONS
            if asked.mounts:
                view = self._runtime.core.reserved.view(self.grant, toolchains=False)
                options = wasm.GuestOptions(mounts=resolved(asked.mounts, view))
            return self.start_wasm(command, self.compile(command), extras, options)
        if inside:
            self._runtime.load.admit()
            with ExitStack() as held:
                held.enter_context(inside.recorded(self._account))
                process = inside.sandbox.spawn(command)
                self.work.on_stop(lambda why: process.kill(*ending(why)))
                run = Run(process, inside, self._account)
                run.held = held.pop_all()
            return run
        return self._run(
            self.open(extras, timeout=command.timeout), lambda sandbox: sandbox.spawn(command)
        )

    def compile(self, command: Command, module: BinaryIO | None = None) -> wasm.Artifact:
        """`module` is a file of the home. Default: the caller's argv[0]. Raises Ended."""
        with module or self._module(command) as source, self._compiling(command) as compiler:
            return compiler.compiled(source, immutable=module is not None)

    def build(self, command: Command, key: str, build: Callable[[], bytes]) -> wasm.Artifact:
        """For a component of the kernel's own, which a command's own limits do not cover."""
        unhurried = replace(self, grant=helper_grant(self.grant, limits=DEFAULT_LIMITS))
        with unhurried._compiling(replace(command, timeout=BUILD_SECONDS)) as compiler:
            artifact = compiler.built(key, build)
        self._runtime.engine.preload(artifact.file.name, metered=command.fuel is not None)
        return artifact

    def start_wasm(
        self,
        command: Command,
        artifact: wasm.Artifact,
        extras: Extras = NO_EXTRAS,
        options: wasm.GuestOptions = _NO_OPTIONS,
    ) -> Run:
        """Closes the artifact."""
        with artifact.file as code:
            if os.fstat(code.fileno()).st_size > _WORTH_MAPPING:
                extras = replace(extras, assets=(*extras.assets, (layout.CODE, code.name)))
            extras = replace(extras, wasi_http=artifact.http)
            memory = int(self.grant.limits["memory_bytes"])
            return self._run(
                self.open(extras, engine="wasm", timeout=command.timeout),
                lambda sandbox: wasm.spawn(sandbox, command, artifact, memory, options),
            )

    def _run(self, box: MeteredSandbox, spawn: Callable[[Sandbox], Process]) -> Run:
        """The run takes over a fresh box, which is closed if none starts."""
        try:
            return Run(spawn(box.sandbox), box, self._account)
        except BaseException:
            box.close()
            raise

    @contextmanager
    def _compiling(self, command: Command) -> Iterator[wasm.Compiler]:
        unsaid = [f"waiting for {command.argv[0]} to be compiled"]

        def waiting() -> None:
            self.work.check()
            if unsaid:
                self.tell(unsaid.pop())

        try:
            yield wasm.Compiler(
                self._runtime.modules, command, lambda: self._compiler(command), waiting
            )
        except wasm.NotCompiled as error:
            raise self._ended(error.exit) from None

    def _module(self, command: Command) -> BinaryIO:
        view = self._runtime.core.reserved.view(self.grant)
        files = Files(
            replace(view, read=view.read + view.toolchains, workspace=view.real(command.cwd))
        )
        try:
            return files.open(command.argv[0])
        except Missing as error:
            raise self._ended(Exit(Outcome.NOT_STARTED, 127, view.respelled(str(error)))) from None

    def _ended(self, exit: Exit) -> Ended:
        self._account.record("exit", outcome=exit.outcome.name.lower(), exit_code=exit.exit_code)
        return Ended(response(exit, self._runtime.engine.host.isolations["wasm"]))

    @contextmanager
    def _compiler(self, command: Command) -> Iterator[Sandbox]:
        """No files, and the usual memory: compiling takes far more than running."""
        self.tell(f"compiling {command.argv[0]} for its first use")
        limits = {**self.grant.limits, "memory_bytes": DEFAULT_LIMITS["memory_bytes"]}
        box = replace(self, grant=helper_grant(self.grant, limits=limits)).open(engine="wasm")
        try:
            yield box.sandbox
        finally:
            box.close()
