"""Inspect's `sandbox="oxios"`. Each sample gets a sandbox and a narrowed token of its own."""

from __future__ import annotations

import asyncio
import errno
import math
import os
import tomllib
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from oxios._shared.extras import needing

with needing("inspect", __name__):
    from inspect_ai.util import (
        ExecResult,
        OutputLimitExceededError,
        SandboxEnvironment,
        SandboxEnvironmentLimits,
        SandboxTimeoutError,
        SandboxUnavailableError,
        SandboxUserUnsupportedError,
        sandboxenv,
    )

from oxios._client import connect_async
from oxios._sandbox import AsyncFiles
from oxios._sandbox.session import DefaultKernel
from oxios.errors import Unenforceable
from oxios.integrations._errors import alive, notes, translated
from oxios.integrations._private import Config, PrivateSandbox, default_kernel

__all__ = ["OxiosConfig", "OxiosSandboxEnvironment"]
_LABEL = "inspect.task"


class OxiosConfig(Config):
    """For `sandbox=SandboxEnvironmentSpec("oxios", OxiosConfig(image="debian", root=True))`."""


def _config(given: object) -> OxiosConfig:
    if given is None or isinstance(given, OxiosConfig):
        return given or OxiosConfig()
    if not isinstance(given, str) or given.endswith((".yaml", ".yml", "Dockerfile")):
        raise ValueError(
            f"oxios takes an OxiosConfig, a .toml file or an image's name, not {given!r};"
            " to use a container's image, run: oxios image import"
        )
    if not given.endswith(".toml"):
        return OxiosConfig(image=given)
    with open(given, "rb") as file:
        return OxiosConfig(**tomllib.load(file))


@dataclass
class _Shared:
    """Among the samples that have one config."""

    kernel: DefaultKernel
    samples: set[PrivateSandbox] = field(default_factory=set)


# A connection works only in the loop that made it.
_by_loop: WeakKeyDictionary[object, dict[Config, _Shared]] = WeakKeyDictionary()


def _shared(config: Config) -> _Shared:
    known = _by_loop.setdefault(asyncio.get_running_loop(), {})
    if config not in known:
        known[config] = _Shared(default_kernel(config))
    return known[config]


class OxiosSandboxEnvironment(SandboxEnvironment):
    def __init__(self, private: PrivateSandbox) -> None:
        super().__init__()
        self.sandbox = private.box
        self._private = private

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> OxiosConfig:
        return OxiosConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 2 * (os.cpu_count() or 1)

    @classmethod
    async def task_init(cls, task_name: str, config: object) -> None:
        # So that an embedded kernel stays between samples.
        kernel = _shared(_config(config)).kernel
        try:
            await kernel.enter(cls)
        except BaseException:
            await kernel.leave(cls)
            raise

    @classmethod
    async def sample_init(
        cls, task_name: str, config: object, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        shared = _shared(config := _config(config))
        shared.samples.add(private := PrivateSandbox(shared.kernel, config))
        return {"default": cls(await private.open({_LABEL: task_name[:256]}))}

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: object, environments: dict[str, Any], interrupted: bool
    ) -> None:
        for environment in environments.values():
            own = environment.as_type(cls)
            await own._private.close()
            _shared(own._private.config).samples.discard(own._private)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: object, cleanup: bool) -> None:
        shared = _shared(_config(config))
        try:
            if cleanup or shared.kernel.embedded:
                await asyncio.gather(*(sample.close() for sample in shared.samples))
            elif shared.samples:
                print("oxios has kept the sandboxes. To end them: inspect sandbox cleanup oxios")
        finally:
            del _by_loop[asyncio.get_running_loop()][_config(config)]
            await shared.kernel.leave(cls)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        # An embedded kernel has ended with its eval.
        if os.environ.get("OXIOS_TOKEN"):
            async with connect_async() as kernel:
                for info in (await kernel.sandboxes.list()).sandboxes:
                    if _LABEL in info.labels and id in (None, info.id):
                        await kernel.sandboxes.close(id=info.id)
                        print(f"ended {info.id}")

    def _user(self, user: str | None) -> str | None:
        try:
            return self._private.user(user)
        except Unenforceable as error:
            raise SandboxUserUnsupportedError(str(error)) from None

    def _files(self, user: str | None) -> AsyncFiles:
        return self.sandbox.files.as_user(self._user(user))

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        with translated(SandboxUnavailableError):
            result = await self.sandbox.run(
                list(cmd),
                stdin=input,
                cwd=self._private.path(cwd),
                env=env,
                user=self._user(user),
                timeout=timeout or math.inf,
                max_output=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
            )
            alive(result)
        if result.outcome == "timed out":
            raise SandboxTimeoutError(str(result), result.stdout + result.stderr, reason="command")
        message = result.details.message
        if (result.outcome, result.exit_code) == ("not started", 126) and cmd[0] in message:
            raise PermissionError(errno.EACCES, message)
        return ExecResult(result.ok, result.exit_code, result.stdout, result.stderr + notes(result))

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with translated(SandboxUnavailableError, file):
            await self._files(user).write(self._private.path(file), contents)

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limits, path = SandboxEnvironmentLimits, self._private.path(file)
        try:
            with translated(SandboxUnavailableError, file):
                data = await self._files(user).read_bytes(path, max_bytes=limits.MAX_READ_FILE_SIZE)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(limits.MAX_READ_FILE_SIZE_STR, None) from None
            raise
        return data.decode() if text else data


sandboxenv(name="oxios")(OxiosSandboxEnvironment)
