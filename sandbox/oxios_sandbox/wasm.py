"""Wasm guests: compiled in one sandbox, kept in a private cache, and run in another."""

from __future__ import annotations

import hashlib
import json
import os
import posixpath
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import IO, BinaryIO

from oxios_policies.patterns import within, within_any
from oxios_sandbox import linux
from oxios_sandbox.artifacts import Cache
from oxios_sandbox.errors import BadInput
from oxios_sandbox.layout import CODE
from oxios_sandbox.process import Exit, Outcome, Process
from oxios_sandbox.sandbox import Sandbox
from oxios_sandbox.spec import Command
from oxios_sandbox.wire import Message

MAX_MODULE_BYTES = 256 << 20
_COMPONENT = ".component"
_HTTP_COMPONENT = f".http{_COMPONENT}"
_VERDICTS = ("OUT_OF_FUEL", "OUT_OF_MEMORY", "TRAPPED", "NOT_STARTED")


class NotCompiled(Exception):
    def __init__(self, exit: Exit) -> None:
        self.exit = exit


@cache
def _runtime() -> str:
    from importlib.metadata import version

    return version("wasmtime")


@dataclass(frozen=True)
class Artifact:
    """Compiled code, open. `file.name` is its place in the cache."""

    file: BinaryIO
    component: bool
    # Whether it may want the network. Others are spared the time that setting one up takes.
    http: bool

    @classmethod
    def known_as(cls, key: str, file: BinaryIO) -> Artifact:
        return cls(file, key.endswith(_COMPONENT), key.endswith(_HTTP_COMPONENT))


@dataclass(frozen=True)
class Compiler:
    """Compiles for one command. Its methods raise NotCompiled."""

    cache: Cache
    command: Command
    # Opens a Wasm sandbox with no files.
    sandbox: Callable[[], AbstractContextManager[Sandbox]]
    # Called while someone else compiles the same thing. It may raise.
    waiting: Callable[[], None]
    started: float = field(default_factory=time.monotonic)

    def compiled(self, source: BinaryIO, *, immutable: bool) -> Artifact:
        """Only an `immutable` file, which no guest can ever have written, is known by its status.

        Any other is hashed each time: a write through a shared mapping changes no timestamp.
        """
        name, looked, status = self.command.argv[0], time.time(), os.fstat(source.fileno())
        key = self.cache.recall(status) if immutable else None
        if key and (file := self.cache.find(self._name(key))):
            return Artifact.known_as(key, file)
        # Read once, so that the bytes that are hashed are the bytes that are compiled.
        data = source.read(min(status.st_size, MAX_MODULE_BYTES) + 1)
        if len(data) > MAX_MODULE_BYTES:
            raise BadInput(f"{name} is larger than {MAX_MODULE_BYTES >> 20} MiB")
        if not data.startswith(b"\0asm"):
            raise NotCompiled(Exit(Outcome.NOT_STARTED, 126, f"{name}: not a WebAssembly file"))
        # After the version comes the layer, which is 0 for a core module.
        key = hashlib.sha256(data).hexdigest()
        if data[6:8] == b"\1\0":
            key += _HTTP_COMPONENT if b"wasi:http/outgoing-handler" in data else _COMPONENT
        artifact = self._artifact(key, lambda: data)
        if immutable:
            self.cache.remember(status, looked, key)
        return artifact

    def built(self, key: str, build: Callable[[], bytes]) -> Artifact:
        """For a component that the kernel builds. `key` must change whenever it would."""

        def source() -> bytes:
            name = f"built-{key}.wasm"
            with self.cache.made(name, lambda new: new.write(build()), self._wait) as file:
                return file.read()

        return self._artifact(f"built-{key}{_COMPONENT}", source)

    def _name(self, key: str) -> str:
        return f"{key}-{_runtime()}-{'plain' if self.command.fuel is None else 'fuel'}"

    def _artifact(self, key: str, source: Callable[[], bytes]) -> Artifact:
        component = key.endswith(_COMPONENT)

        def make(artifact: IO[bytes]) -> None:
            job = {"action": "compile", "fuel": self.command.fuel, "component": component}
            bare = Command(self.command.argv[:1], timeout=self.command.timeout)
            with open(linux.memfd_create("module"), "w+b") as module:
                module.write(source())
                module.seek(0)
                with self.sandbox() as sandbox:
                    ended = _spawn(sandbox, bare, job, [module.fileno(), artifact.fileno()]).wait()
            if ended.outcome is Outcome.TIMED_OUT:
                raise self._too_slow()
            if ended.exit_code:
                raise NotCompiled(ended)

        return Artifact.known_as(key, self.cache.made(self._name(key), make, self._wait))

    def _wait(self) -> None:
        self.waiting()
        if self.command.timeout and time.monotonic() > self.started + self.command.timeout:
            raise self._too_slow()

    def _too_slow(self) -> NotCompiled:
        message = f"compiling {self.command.argv[0]} timed out after {self.command.timeout:g} s"
        return NotCompiled(Exit(Outcome.TIMED_OUT, Outcome.TIMED_OUT.exit_code, message))


@dataclass(frozen=True)
class GuestOptions:
    """What a guest is given besides its grant."""

    # A socket on which its calls of tools are answered.
    tools: int | None = None
    # In place of running it as a command: `{"function", "arguments"}`, or {} to list its exports.
    query: Message | None = None
    # The file that the answer to `query` is written to.
    answer: int | None = None
    # Folders of the system to read. Every sandbox has them, but WASI shows only what is opened.
    system: tuple[str, ...] = ()
    # (granted folder, the guest's name for it). If there are any, no others are opened.
    mounts: tuple[tuple[str, str], ...] = ()


def spawn(
    sandbox: Sandbox, command: Command, artifact: Artifact, memory_bytes: int, options: GuestOptions
) -> Process:
    """If the sandbox has the artifact as the asset CODE, it is mapped and not read."""
    job = {
        "action": "run",
        "fuel": command.fuel,
        "memory_bytes": memory_bytes,
        "folders": [
            *(_mounted(sandbox, options.mounts) or _folders(sandbox, command.cwd)),
            *((path, path, False) for path in options.system),
        ],
        "component": artifact.component,
        "code": sandbox.plan.assets.get(CODE),
        "origin": artifact.file.name,
        "query": options.query,
    }
    extra = options.tools if options.query is None else options.answer
    fds = [artifact.file.fileno(), *([] if extra is None else [extra])]
    return _spawn(sandbox, command, job, fds)


def _mounted(sandbox: Sandbox, mounts: Iterable[tuple[str, str]]) -> list[tuple[str, str, bool]]:
    view = sandbox.spec.view
    return [
        (view.shown(path), name, any(within(path, w) or within(w, path) for w in view.write))
        for path, name in mounts
    ]


def _folders(sandbox: Sandbox, cwd: str) -> list[tuple[str, str, bool]]:
    """(path, the guest's name for it, writable). The sandbox enforces the view in any case."""
    plan, view = sandbox.plan, sandbox.spec.view
    cwd = view.real(cwd) or view.workspace
    framed = sandbox.isolation.tier == "full"
    writable = [path for path in plan.roots if plan.roots[path]]
    # WASI can only open folders. With mounts, the one above a granted file holds nothing else.
    folders = [
        p if os.path.isdir(p) else posixpath.dirname(p) if framed else ""
        for p in plan.roots
        if within_any(p, view.read + view.write)
    ]
    folders += (path for name, path in plan.assets.items() if name != CODE)
    names = {path: path for path in folders if path}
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
        (
            view.shown(path),
            view.shown(name),
            any(within(path, root) or within(root, path) for root in writable),
        )
        for name, path in names.items()
        if path in plan.assets.values() or not within_any(path, plan.masks.hidden)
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
