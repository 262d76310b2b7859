"""Wasm guests: compiled in one sandbox, kept in a private cache, and run in another."""

from __future__ import annotations

import hashlib
import json
import os
import posixpath
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cache
from typing import BinaryIO

from oxios_policies.patterns import within, within_any
from oxios_sandbox.errors import BadInput
from oxios_sandbox.process import Process
from oxios_sandbox.result import Exit, Outcome
from oxios_sandbox.sandbox import Sandbox
from oxios_sandbox.spec import Command
from oxios_sandbox.wire import Message

MAX_MODULE_BYTES = 256 << 20
MAX_CACHE_BYTES = 2 << 30
# For the worker and the guest's code, on top of the guest's own memory.
WORKER_BYTES = 64 << 20
_VERDICTS = ("OUT_OF_FUEL", "OUT_OF_MEMORY", "TRAPPED", "NOT_STARTED")


class NotCompiled(Exception):
    def __init__(self, exit: Exit) -> None:
        self.exit = exit


@cache
def _runtime() -> str:
    from importlib.metadata import version

    return version("wasmtime")


class Cache:
    """Compiled modules by the digest of their source. They are native code: no guest may reach
    `folder`. Anything in it can be deleted at any time."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def compiled(
        self,
        source: BinaryIO,
        command: Command,
        compiler: Callable[[], AbstractContextManager[Sandbox]],
    ) -> BinaryIO:
        """`compiler` opens a Wasm sandbox with no files. Raises NotCompiled."""
        name = command.argv[0]
        # Read once, so that the bytes that are hashed are the bytes that are compiled.
        data = source.read(min(os.fstat(source.fileno()).st_size, MAX_MODULE_BYTES) + 1)
        if len(data) > MAX_MODULE_BYTES:
            raise BadInput(f"{name} is larger than {MAX_MODULE_BYTES >> 20} MiB")
        if not data.startswith(b"\0asm"):
            raise NotCompiled(Exit(Outcome.NOT_STARTED, 126, f"{name}: not a WebAssembly file"))
        metered = "plain" if command.fuel is None else "fuel"
        path = f"{self._folder}/{hashlib.sha256(data).hexdigest()}-{_runtime()}-{metered}"
        with suppress(FileNotFoundError):
            os.utime(path)
            return open(path, "rb")
        os.makedirs(self._folder, 0o700, exist_ok=True)
        self._trim()
        with tempfile.NamedTemporaryFile(dir=self._folder, prefix="new-") as artifact:
            with compiler() as sandbox:
                _compile(sandbox, command, data, artifact.fileno())
            os.fsync(artifact.fileno())
            with suppress(FileExistsError):
                os.link(artifact.name, path)
            return open(artifact.name, "rb")

    def _trim(self) -> None:
        with suppress(FileNotFoundError):
            files = [(entry.stat(), entry.path) for entry in os.scandir(self._folder)]
            total = 0
            for found, path in sorted(files, key=lambda file: -file[0].st_mtime):
                total += found.st_size
                if total > MAX_CACHE_BYTES:
                    os.unlink(path)


def _compile(sandbox: Sandbox, command: Command, data: bytes, artifact: int) -> None:
    with open(os.memfd_create("module"), "w+b") as source:
        source.write(data)
        source.seek(0)
        job = {"action": "compile", "fuel": command.fuel}
        bare = Command(command.argv[:1], timeout=command.timeout)
        ended = _spawn(sandbox, bare, job, [source.fileno(), artifact]).wait()
    if ended.exit_code:
        raise NotCompiled(ended)


def spawn(sandbox: Sandbox, command: Command, artifact: BinaryIO, memory_bytes: int) -> Process:
    job = {
        "action": "run",
        "fuel": command.fuel,
        "memory_bytes": memory_bytes,
        "folders": _folders(sandbox, command.cwd or sandbox.spec.view.workspace),
    }
    return _spawn(sandbox, command, job, [artifact.fileno()])


def _folders(sandbox: Sandbox, cwd: str) -> list[tuple[str, str, bool]]:
    """(path, the guest's name for it, writable). The sandbox enforces the view in any case."""
    plan, view = sandbox.plan, sandbox.spec.view
    framed = sandbox.isolation.tier == "full"
    writable = [path for path in plan.roots if plan.roots[path]]
    # WASI can only open folders. With mounts, the one above a granted file holds nothing else.
    folders = [
        p if os.path.isdir(p) else posixpath.dirname(p) if framed else ""
        for p in plan.roots
        if within_any(p, view.read + view.write)
    ]
    names = {path: path for path in (*folders, *plan.assets.values()) if path}
    names |= {spelling: real for spelling, real in view.aliases if real in names}
    if cwd and (framed or within_any(cwd, plan.roots)):
        names["."] = cwd
    names[plan.home] = plan.home
    # The C library makes relative paths absolute, so /tmp would shadow a folder named tmp.
    shadowed = cwd and within_any(cwd, plan.roots) and os.path.lexists(f"{cwd}/tmp")
    if plan.tmp != "/tmp" or not shadowed:
        names[plan.tmp] = plan.tmp
    writable += (plan.home, plan.tmp)
    return [
        (path, name, any(within(path, root) or within(root, path) for root in writable))
        for name, path in names.items()
        if not within_any(path, plan.masks.hidden)
    ]


def _spawn(sandbox: Sandbox, command: Command, job: Message, fds: list[int]) -> Process:
    ours, theirs = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    verdicts = open(ours, "rb", buffering=0)  # noqa: SIM115
    try:
        process = sandbox.spawn(command, job, [theirs, *fds])
    finally:
        os.close(theirs)

    def interpret(ended: Exit) -> Exit:
        # The worker may be in a guest's hands by now, so its word counts for little.
        with verdicts, suppress(ValueError, TypeError):
            name, message = json.loads(verdicts.read(4096) or b"")
            if ended.outcome is Outcome.EXITED and name in _VERDICTS:
                outcome, text = Outcome[name], f"{command.argv[0]}: {message}"
                return replace(ended, outcome=outcome, exit_code=outcome.exit_code, message=text)
        return ended

    process.interpret = interpret
    return process
