"""A helper: a confined Python process that does a job of the kernel's on input from strangers.

It reads its installation and the system's programs, and of the rest only what its spec names. It
can start no process, reach no local socket, and touch no other process. That takes no namespaces,
so it is the same in both tiers. inside/helper.py is the other end.
"""

from __future__ import annotations

import importlib.util
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from oxios_policies.patterns import within, within_any
from oxios_sandbox import ids, layout, seccomp, wire
from oxios_sandbox.errors import SandboxError, Unenforceable
from oxios_sandbox.inside import landlock

# The kernel's own import path, so that a helper runs the code that the kernel would.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from oxios_sandbox.inside.helper import main; main(int(sys.argv[1]))"
)
_PACKAGES = ("oxios", "oxios_server", "oxios_sandbox", "oxios_policies")
_ABOUT_THE_MACHINE = ("/dev/urandom", "/proc/cpuinfo", "/proc/meminfo")
_RESOLVER = tuple(
    f"/etc/{name}" for name in ("resolv.conf", "hosts", "nsswitch.conf", "gai.conf", "host.conf")
)
_LOCALE = ("LANG", "LC_ALL", "LC_CTYPE", "TZ")
_ROUTES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
)


@dataclass(frozen=True)
class HelperSpec:
    # For messages: the helper for NAME.
    name: str
    # A call names one of this module's functions.
    module: str
    # Absolute paths. They may lie in what is otherwise hidden.
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    # TCP and UDP to anywhere, with the kernel's resolver, certificates and proxy settings.
    network: bool = False
    env: tuple[tuple[str, str], ...] = ()
    # The address and key that its calls will carry. No process is shown those of two services.
    service: tuple[str, ...] = field(default=(), repr=False)
    # Of what it maps for writing, with each thread's stack.
    memory_bytes: int = 4 << 30
    # Of one message to the kernel, which must hold and parse it.
    message_bytes: int = 4 << 20
    # Root of a user namespace with the ids of ids.py, for the files of sandboxes with root. It can
    # read them whatever their modes, and change their owners, modes and times under `write`.
    # Where the host has no namespaces, it can only set the modes and times of files that it opens.
    as_root: bool = False
    # Descriptors of folders to read. It has them under the same numbers.
    folders: tuple[int, ...] = ()


def start(spec: HelperSpec, hidden: Sequence[str]) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Returns the process, and the socket on which it takes calls. Does not wait for it.

    Linux kills it when the calling thread ends.
    """
    if spec.as_root:
        process, channel = _start(spec, hidden, namespace=True)
        try:
            ids.admit(process.pid, channel, ids.id_range())
            return process, channel
        except SandboxError:
            with process, channel:
                process.kill()
            # With no range, every file is the kernel's own.
            if ids.id_range():
                raise
    return _start(spec, hidden, namespace=False)


def _start(
    spec: HelperSpec, hidden: Sequence[str], *, namespace: bool
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    if not (abi := landlock.abi()):
        raise Unenforceable(
            "this Linux has no Landlock, so no helper can be confined",
            "use Linux 5.13 or later with landlock among its security modules",
        )
    orders = {
        "module": spec.module,
        "landlock_abi": abi,
        "rules": [*_rules(spec, hidden)],
        "folders": spec.folders,
        "filters": _filters(abi, spec.network, "open files" if spec.as_root else ""),
        "as_root": _filters(abi, spec.network, "any") if namespace else None,
        "memory_bytes": spec.memory_bytes,
        "parent": os.getpid(),
    }
    passed = (*_LOCALE, *(_ROUTES if spec.network else ()))
    env = {name: os.environ[name] for name in passed if name in os.environ} | dict(spec.env)
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-I", "-c", _BOOT, str(theirs.fileno()), *_import_path()],
            stdin=subprocess.DEVNULL,
            # A library's complaint could quote a secret.
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno(), *spec.folders],
            cwd="/",
            env=env,
            start_new_session=True,
        )
    # If it has died already, its first call finds that.
    with suppress(ConnectionError):
        wire.send_request(ours, orders)
    return process, ours


def resolver_version() -> tuple[int, ...]:
    """Landlock's rules stay with a file, so a helper cannot read one that has replaced it."""
    return tuple(os.stat(path).st_ino for path in _RESOLVER if os.path.exists(path))


def _import_path() -> list[str]:
    return [os.path.abspath(path) for path in sys.path]


@cache
def _filters(abi: int, network: bool, metadata: str) -> list[str]:
    known = seccomp.known(namespaces=metadata == "any")
    return [known, seccomp.for_helper(abi, network=network, metadata=metadata)]


def _rules(spec: HelperSpec, hidden: Sequence[str]) -> Iterator[tuple[str, str]]:
    readable = [*layout.system_paths(), *_ABOUT_THE_MACHINE, *_import_path(), sys.base_prefix]
    for found in map(importlib.util.find_spec, _PACKAGES):
        readable += (found and found.submodule_search_locations) or ()
    if spec.network:
        import ssl

        trusted = ssl.get_default_verify_paths()
        named = (trusted.cafile, trusted.capath, os.environ.get("REQUESTS_CA_BUNDLE"))
        readable += (*_RESOLVER, *filter(None, named))
    for path in dict.fromkeys(map(os.path.realpath, readable)):
        yield from ((each, "read") for each in _around(path, hidden))
    yield "/dev/null", "device"
    yield from ((os.path.realpath(path), "read") for path in spec.read)
    writing = "write, with whiteouts" if spec.as_root else "write"
    yield from ((os.path.realpath(path), writing) for path in spec.write)


def _around(path: str, hidden: Sequence[str]) -> Iterator[str]:
    """Landlock can only allow, so a folder that holds something hidden is given entry by entry."""
    if within_any(path, hidden) or os.path.islink(path) or not os.path.exists(path):
        return
    if not any(within(each, path) for each in hidden):
        yield path
    elif os.access(path, os.R_OK):
        for name in os.listdir(path):
            yield from _around(os.path.join(path, name), hidden)
