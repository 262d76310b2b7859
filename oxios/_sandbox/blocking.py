"""The same objects for code that has no event loop. Each method is the asyncio one, unchanged."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, cast

from oxios._client import Kernel
from oxios._ports.blocking import Forward
from oxios._sandbox.command import Command, Settings
from oxios._sandbox.files import AsyncFiles, AsyncWatch
from oxios._sandbox.modes import Blocking, finish, iterate, settled
from oxios._sandbox.process import AsyncProcess
from oxios._sandbox.results import Change, Output
from oxios._sandbox.sandbox import AsyncSandbox
from oxios._sandbox.session import Options, Session
from oxios._shared.terms import StrPath

P = ParamSpec("P")
T = TypeVar("T")


def _wait(work: Awaitable[T]) -> T:
    return cast(T, finish(settled(cast(Any, work))))


def _blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return _wait(method(self._inner, *arguments, **keywords))

    return call


class _Closing:
    _inner: Any

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        _wait(self._inner.__aexit__(*exception))


class Watch(_Closing):
    """Iterate over it for changes, until it is closed or its folder is gone."""

    def __init__(self, inner: AsyncWatch) -> None:
        self._inner = inner
        self._changes = iterate(inner)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Change:
        return next(self._changes)

    def close(self) -> None:
        self._inner.close()


class Files:
    """A relative path starts at the sandbox's working folder."""

    def __init__(self, inner: AsyncFiles) -> None:
        self._inner = inner

    read = _blocking(AsyncFiles.read)
    read_bytes = _blocking(AsyncFiles.read_bytes)
    write = _blocking(AsyncFiles.write)
    upload = _blocking(AsyncFiles.upload)
    download = _blocking(AsyncFiles.download)
    stat = _blocking(AsyncFiles.stat)
    exists = _blocking(AsyncFiles.exists)
    realpath = _blocking(AsyncFiles.realpath)
    list = _blocking(AsyncFiles.list)
    mkdir = _blocking(AsyncFiles.mkdir)
    move = _blocking(AsyncFiles.move)
    remove = _blocking(AsyncFiles.remove)

    def as_user(self, user: str | None) -> Files:
        """The same files, with that user's permissions. The sandbox must have root."""
        return Files(self._inner.as_user(user))

    def stream(self, path: StrPath) -> Iterator[bytes]:
        """A file's bytes, a piece at a time."""
        return iterate(self._inner.stream(path))

    def watch(self, path: StrPath = ".", *, recursive: bool = False) -> Watch:
        """The changes in a folder, from the moment that this returns."""
        return Watch(_wait(self._inner.watch(path, recursive=recursive)))


class Process(_Closing):
    """Iterate over it for its output. Leaving a `with` block kills it."""

    _inner: AsyncProcess

    def __init__(self, inner: AsyncProcess) -> None:
        self._inner, self.id = inner, inner.id

    write = _blocking(AsyncProcess.write)
    close_stdin = _blocking(AsyncProcess.close_stdin)
    signal = _blocking(AsyncProcess.signal)
    resize = _blocking(AsyncProcess.resize)
    running = _blocking(AsyncProcess.running)
    wait = _blocking(AsyncProcess.wait)
    kill = _blocking(AsyncProcess.kill)

    @property
    def lost_bytes(self) -> int:
        """Output that iterating has missed, since the kernel keeps only the last 4 MiB."""
        return self._inner.lost_bytes

    def __iter__(self) -> Iterator[Output]:
        """Each piece of output, from where the last loop left off, until the process ends."""
        return iterate(aiter(self._inner))

    def lines(self) -> Iterator[str]:
        """Likewise the lines of stdout, without their ends."""
        return iterate(self._inner.lines())

    def __repr__(self) -> str:
        return f"<oxios.Process {self.id}>"


class Sandbox(_Closing):
    """Creates a persistent sandbox, or with `id` attaches to one. Leaving a `with` block ends it.

    With no kernel it uses OXIOS_TOKEN, or else embeds one whose workspace is a new, empty folder.
    """

    _inner: AsyncSandbox

    def __init__(
        self, kernel: Kernel | None = None, *, id: str | None = None, **options: Unpack[Options]
    ) -> None:
        self._inner = _wait(AsyncSandbox._of(Session(Blocking(), kernel, id, options)))

    @classmethod
    def _of(cls, inner: AsyncSandbox) -> Self:
        box = cls.__new__(cls)
        box._inner = inner
        return box

    run = _blocking(AsyncSandbox.run)
    run_code = _blocking(AsyncSandbox.run_code)
    running = _blocking(AsyncSandbox.running)
    set_timeout = _blocking(AsyncSandbox.set_timeout)
    snapshot = _blocking(AsyncSandbox.snapshot)
    diff = _blocking(AsyncSandbox.diff)
    commit = _blocking(AsyncSandbox.commit)
    reset = _blocking(AsyncSandbox.reset)
    close = _blocking(AsyncSandbox.close)

    @property
    def id(self) -> str:
        return self._inner.id

    @property
    def kernel(self) -> Kernel:
        return cast(Kernel, self._inner.kernel)

    @property
    def files(self) -> Files:
        return Files(self._inner.files)

    def start(self, command: Command, **settings: Unpack[Settings]) -> Process:
        """Starts a command in the background. Without `stdin`, its input stays open for `write`."""
        return Process(_wait(self._inner.start(command, **settings)))

    def forward(self, port: int, *, local_port: int = 0) -> Forward:
        """Shows one of its ports on this machine's loopback. See `Kernel.forward`."""
        self._inner._session.check()
        return self.kernel.forward(self.id, port, local_port=local_port)

    def processes(self) -> list[Process]:
        """Those that `start` began here and that still run, whichever handle started them."""
        return [*map(Process, _wait(self._inner.processes()))]

    def fork(self, **options: Unpack[Options]) -> Sandbox:
        """A new sandbox with a copy of this one's own files, and its options unless given."""
        return self._of(_wait(self._inner.fork(**options)))

    def __repr__(self) -> str:
        return f"<oxios.Sandbox {self.id}>"
