"""The two ways that an init confines its guests."""

from __future__ import annotations

import os
import resource
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

from oxios_sandbox import layout, linux, wire
from oxios_sandbox.inside import namespaces, privileges, root, spawn
from oxios_sandbox.inside.landlock import Ruleset
from oxios_sandbox.inside.metadata import MetadataGuard
from oxios_sandbox.inside.steps import step
from oxios_sandbox.wire import Message

_SIGKILL = int(signal.SIGKILL)
Watch = Callable[[int, Callable[[], bool]], None]


def children() -> list[int]:
    with open(f"/proc/self/task/{os.getpid()}/children", "rb") as listing:
        return [int(pid) for pid in listing.read().split()]


def kill_with_groups(pids: Sequence[int]) -> None:
    """Kills children of this process, each with the process group that it is in."""
    for pid in pids:
        with suppress(OSError):
            if (group := os.getpgid(pid)) != os.getpgrp():
                os.killpg(group, signal.SIGKILL)
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


class Full:
    """Init is pid 1 of new namespaces. It confines itself, and its guests inherit that."""

    # Where the host's files are until the sandbox is sealed.
    host = layout.HOST

    def __init__(self, settings: Message) -> None:
        self._settings = settings
        self.abi: int = settings["landlock_abi"]
        self.ids, self._outside = layout.guest_ids(), (os.geteuid(), os.getegid())
        self._secrets = root.secret_in_proc(real_root=self._outside[0] == 0)
        self._sealed = bytes.fromhex(settings["sealed"])
        self.lone_filter = bytes.fromhex(settings["lone"])
        # Once, in the launcher, since compiling them is slow. Every sandbox inherits them.
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        for name in ("known", "guarded"):
            privileges.load_filter(bytes.fromhex(settings[name]))
        self._system_version: list[int] | None = None

    def fork(self) -> int:
        if self._system_version != (version := layout.system_version()):
            self._system_version, self._system = version, root.survey()
            mounted = [
                p for p, _, as_link in self._system if not (as_link or p.startswith("/etc/"))
            ]
            # Landlock's rules for what every sandbox has.
            self.rules = [
                *(("/", "list"), ("/dev", "device")),
                *((path, "read") for path in ("/proc", "/etc", *mounted)),
                *((path, "write") for path in (layout.TMP, "/dev/shm", layout.HOME)),
            ]
        with step("create namespaces"):
            return namespaces.clone()

    def prepare(self, scratch: str) -> None:
        """Does all that needs no grant."""
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        with step("map the user"):
            namespaces.map_ids(self.ids, self._outside)
        root.build(self._system)
        self.mount_own()
        with step("start the loopback interface"):
            namespaces.start_network()
        with step("prepare Landlock"):
            self._ruleset = Ruleset(self.abi)
            for path, access in self.rules:
                self._ruleset.allow(path, access)

    def mount_own(self) -> None:
        root.mount_own(self._secrets)

    def seal(self, plan: Message) -> list[int]:
        """Applies a grant. Returns what `confine` does."""
        root.carry_out(plan["operations"])
        root.finish()
        with step("confine the sandbox"):
            for path, access in plan["rules"]:
                self._ruleset.allow(path, access)
            return self.confine(self._ruleset, plan)

    def confine(self, ruleset: Ruleset, plan: Message) -> list[int]:
        """Returns the root, the mount namespace and the listening sockets, for the kernel."""
        handles = [os.open("/", os.O_PATH), os.open("/proc/self/ns/mnt", os.O_RDONLY)]
        for path in root.carry_out_last(plan["last"]):
            ruleset.allow(path, "write")
        for address, port in plan["listeners"]:
            with step(f"listen on {address} port {port}"):
                handles.append(namespaces.listen(address, port))
        privileges.lower_limit(resource.RLIMIT_NPROC, plan["processes"])
        privileges.drop_capabilities()
        ruleset.enforce()
        privileges.load_filter(self._sealed)
        return handles

    def start(self, program: str, request: Message, stdio: list[int], watch: Watch) -> int:
        return spawn.direct(program, request, stdio)

    def call(self, run: Callable[[], int], stdio: list[int], keep: list[int], watch: Watch) -> int:
        return spawn.forked(stdio, keep, lambda: None, run)

    def kill_all(self) -> None:
        # Outside a pid namespace, -1 would be every process of the user.
        if os.getpid() == 1:
            linux.libc.kill(-1, _SIGKILL)


class LandlockOnly:
    """Init stays outside, to reap the tree and decide what Landlock cannot. Each guest confines
    itself between fork and exec."""

    host = ""

    def __init__(self, settings: Message) -> None:
        self._settings = settings

    def fork(self) -> int:
        return os.fork()

    def prepare(self, scratch: str) -> None:
        os.setsid()
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        with step("list this process's children"):
            children()
        with step("make the scratch folder"):
            for folder in (scratch, f"{scratch}/tmp", f"{scratch}/home"):
                os.mkdir(folder, 0o700)

    def seal(self, plan: Message) -> list[int]:
        root.carry_out(plan["operations"])
        with step("prepare Landlock"):
            self._rules = Ruleset(self._settings["landlock_abi"])
        for path, access in plan["rules"]:
            with step(f"grant {path}", on_host=True):
                self._rules.allow(path, access)
        writable = [path for path, access in plan["rules"] if access == "write"]
        self._guard = MetadataGuard(self._settings["metadata_calls"], writable)
        privileges.drop_capabilities()
        return []

    def start(self, program: str, request: Message, stdio: list[int], watch: Watch) -> int:
        def run() -> int:
            spawn.replace_with(program, request["argv"], request["env"])

        return self.call(run, stdio, [], watch)

    def call(self, run: Callable[[], int], stdio: list[int], keep: list[int], watch: Watch) -> int:
        ours, theirs = socket.socketpair()

        def confine() -> None:
            try:
                self._rules.enforce()
                privileges.load_filter(bytes.fromhex(self._settings["known"]))
                sealed = bytes.fromhex(self._settings["sealed"])
                wire.reply(theirs, {}, [privileges.load_filter(sealed, listen=True)])
            except OSError as error:
                wire.reply(theirs, {"errno": error.errno})
                raise

        with ours:
            with theirs:
                pid = spawn.forked(stdio, keep, confine, run)
            reply, listeners = wire.next_reply(ours)
        if not listeners:
            with step("confine the guest"):
                code = (reply or {}).get("errno", 0)
                raise OSError(code, os.strerror(code))
        watch(listeners[0], lambda: self._guard.answer(listeners[0]))
        return pid

    def kill_all(self) -> None:
        # Orphans become our children, so repeating this until there are none ends the tree.
        kill_with_groups(children())
