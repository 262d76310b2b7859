"""The two ways that an init confines its guests."""

from __future__ import annotations

import marshal
import os
import resource
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from oxios_sandbox import layout, linux, wire
from oxios_sandbox.inside import (
    catching,
    namespaces,
    notification,
    privileges,
    rootfs,
    setid,
    spawn,
    users,
)
from oxios_sandbox.inside.landlock import Ruleset
from oxios_sandbox.inside.steps import StepFailed, step
from oxios_sandbox.wire import Message

# How soon to look again for children that are left.
RETRY_SECONDS = 0.005
# Has init's loop call a handler whenever a descriptor is readable, until the handler returns False.
AddReader = Callable[[int, Callable[[], bool]], None]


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
        self._abi: int = settings["landlock_abi"]
        self._image: bool = settings["image"]
        # "range" or "single" if guests have root.
        self._users: str = settings["users"]
        self._ids = (0, 0) if self._users else layout.guest_ids()
        self._outside = (os.geteuid(), os.getegid())
        # Descriptors for init to watch, each with its handler.
        self.readers: dict[int, Callable[[], bool]] = {}
        self._secrets = rootfs.secret_in_proc(real_root=self._outside[0] == 0)
        self._sealed = bytes.fromhex(settings["sealed"])
        self.worker_filter = bytes.fromhex(settings["single_process"])
        # Once, in the launcher, since compiling them is slow. Every sandbox inherits them.
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        for name in ("known", "guarded"):
            privileges.load_filter(bytes.fromhex(settings[name]))
        self._system_version: list[int] | None = None

    def fork(self) -> int:
        if self._system_version != (version := layout.system_version()):
            self._system_version, self._system = version, rootfs.survey()
            if self._image:
                self._system = [entry for entry in self._system if entry[0].startswith("/sys/")]
            mounted = [
                p for p, _, as_link in self._system if not (as_link or p.startswith("/etc/"))
            ]
            # Landlock's rules for what every sandbox has.
            self._rules = [
                *(("/", "list"), ("/dev", "device")),
                *((path, "read") for path in ("/proc", "/etc", *mounted)),
                *((path, "write") for path in (layout.TMP, "/dev/shm", layout.HOME)),
            ]
        with step("create namespaces"):
            return namespaces.clone_with_ids() if self._users == "range" else namespaces.clone()

    def prepare(self, scratch: str) -> None:
        """Does all that needs no grant."""
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        if self._users != "range":
            with step("map the user"):
                namespaces.map_ids(self._ids, self._outside)
        rootfs.build(self._system, self._secrets, users=bool(self._users))
        with step("start the loopback interface"):
            namespaces.start_network()
        with step("prepare Landlock"):
            self._ruleset = Ruleset(self._abi)
            for path, access in self._rules:
                self._ruleset.allow(path, access)

    def seal(self, plan: Message, fds: list[int]) -> list[int]:
        """Applies a plan. Returns the root, the mount namespace, CLOSED and the listeners."""
        rootfs.apply(plan["operations"], fds)
        rootfs.finish()
        with step("confine the sandbox"):
            for path, access in plan["rules"]:
                self._ruleset.allow(path, access)
            handles = [os.open("/", os.O_PATH), os.open("/proc/self/ns/mnt", os.O_RDONLY)]
            for path in rootfs.apply(plan["last"]):
                self._ruleset.allow(path, "write")
            handles.append(rootfs.close())
            for address, port in plan["listeners"]:
                with step(f"listen on {address} port {port}"):
                    handles.append(namespaces.listen(address, port))
            if plan["catch"]:
                with step("catch the guest's connections"):
                    handles += catching.open_sockets(*plan["catch"])
            privileges.lower_limit(resource.RLIMIT_NPROC, plan["processes"])
            privileges.drop_capabilities(but=privileges.OF_ROOT if self._users else 0)
            self._ruleset.enforce()
            if not plan["reserving"]:
                privileges.load_filter(bytes.fromhex(self._settings["no_reserving"]))
            if self._users:
                listener = privileges.load_filter(self._sealed, privileges.NEW_LISTENER)
                answer = partial(setid.answer, listener, self._settings["chmod_calls"])
                self.readers[listener] = notification.attend(listener, answer)
            else:
                privileges.load_filter(self._sealed)
        return handles

    def real(self, path: str) -> str:
        """Where init finds what a guest calls `path`."""
        return path

    def find(self, name: str, search_path: str) -> str:
        return spawn.find(name, search_path)

    def start(self, program: str, request: Message, stdio: list[int], add_reader: AddReader) -> int:
        if not request.get("user"):
            return spawn.direct(program, request, stdio)

        def run() -> int:
            users.become(request)
            spawn.replace_with(program, request["argv"], request["env"])

        return self.call(run, stdio, [], add_reader)

    def call(
        self, run: Callable[[], int], stdio: list[int], keep: list[int], add_reader: AddReader
    ) -> int:
        return spawn.forked(stdio, keep, lambda: None, run)

    def kill_all(self) -> None:
        # Outside a pid namespace, -1 would be every process of the user.
        if os.getpid() == 1:
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)


class LandlockOnly:
    """Init reaps the tree and supervises it, under Landlock rules of its own. Each guest takes on
    narrower ones between fork and exec."""

    host = ""

    def __init__(self, settings: Message) -> None:
        # Here, so that the full tier's launcher does not load it.
        from oxios_sandbox.inside.supervisor import Supervisor

        self._abi: int = settings["landlock_abi"]
        sealed = settings["sealed"]
        self._filters = [bytes.fromhex(settings["known"]), bytes.fromhex(sealed["refused"])]
        self.readers: dict[int, Callable[[], bool]] = {}
        self._no_reserving = bytes.fromhex(settings["no_reserving"])
        self._supervised = bytes.fromhex(sealed["supervised"])
        self._supervisor = Supervisor(sealed["numbers"], self._abi)

    def fork(self) -> int:
        return os.fork()

    def prepare(self, scratch: str) -> None:
        os.setsid()
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        with step("list this process's children"):
            children()
        with step("make the scratch folder"):
            for folder in ("", "/tmp", "/shm", "/home", "/locks", "/amended"):
                os.mkdir(scratch + folder, 0o700)
            os.mkdir(f"{scratch}/empty", 0o555)
            os.mknod(f"{scratch}/empty-file", 0o444)

    def seal(self, plan: Message, fds: list[int]) -> list[int]:
        rootfs.apply(plan["operations"])
        self._plan = plan
        self._filters += [] if plan["reserving"] else [self._no_reserving]
        self._rules, own = self._ruleset(plan["rules"]), self._ruleset(plan["init_rules"])
        self._supervisor.follow(plan)
        with step("confine the sandbox"):
            privileges.drop_capabilities()
            own.enforce()
        return []

    def _amend(self) -> None:
        """Takes on the masks as they now are, if the kernel has found that they changed."""
        try:
            with open(self._plan["amendment"], "rb") as file:
                plan = {**self._plan, **marshal.load(file)}
        except FileNotFoundError:
            return
        if set(plan["rules"]) != set(self._plan["rules"]):
            # Landlock cannot take anything from a process that is already running.
            if children():
                raise StepFailed(
                    "a file to hide or protect has appeared or gone, and this host can change masks"
                    " only while nothing runs in the sandbox: let its processes end, or close it"
                )
            self._rules, old = self._ruleset(plan["rules"]), self._rules
            old.close()
        self._plan = plan
        self._supervisor.follow(plan)

    def _ruleset(self, rules: list[tuple[str, str]]) -> Ruleset:
        with step("prepare Landlock"):
            ruleset = Ruleset(self._abi)
        for path, access in rules:
            passed_over = (OSError,) if access.endswith("still there") else ()
            with step(f"grant {path}", on_host=True), suppress(*passed_over):
                ruleset.allow(path, access)
        return ruleset

    def real(self, path: str) -> str:
        return self._supervisor.view.real(path)

    def find(self, name: str, search_path: str) -> str:
        """Init sees the whole host, but must pass over what the guest could not run."""
        folders = [""] if "/" in name else search_path.split(":")
        paths = (self.real(os.path.join(folder, name)) for folder in folders)
        seen = [path for path in paths if os.path.realpath(path) in self._supervisor.view.readable]
        if "/" in name and seen:
            return spawn.find(seen[0], "")
        if not seen:
            raise spawn.CannotStart(127, f"{name}: command not found in the sandbox")
        return spawn.find(name, ":".join(map(os.path.dirname, seen)))

    def start(self, program: str, request: Message, stdio: list[int], add_reader: AddReader) -> int:
        def run() -> int:
            spawn.replace_with(program, request["argv"], request["env"])

        return self.call(run, stdio, [], add_reader)

    def call(
        self, run: Callable[[], int], stdio: list[int], keep: list[int], add_reader: AddReader
    ) -> int:
        self._amend()
        for terminal in filter(os.isatty, {*stdio, *keep}):
            self._supervisor.terminals.adopt(terminal)
        ours, theirs = socket.socketpair()
        flags = privileges.NEW_LISTENER | (privileges.WAIT_KILLABLE if self._abi >= 2 else 0)

        def confine() -> None:
            try:
                self._rules.enforce()
                # Init reads each call's arguments. Landlock keeps other commands from doing so.
                linux.prctl(linux.PR_SET_DUMPABLE, 1)
                listener = privileges.load_filter(self._supervised, flags)
                for program in self._filters:
                    privileges.load_filter(program)
                wire.send_reply(theirs, {}, [listener])
            except OSError as error:
                wire.send_reply(theirs, {"errno": error.errno})
                raise

        with ours:
            with theirs:
                pid = spawn.forked(stdio, keep, confine, run)
            reply, listeners = wire.receive_reply(ours)
        if not listeners:
            with step("confine the guest"):
                code = (reply or {}).get("errno", 0)
                raise OSError(code, os.strerror(code))
        add_reader(listeners[0], self._supervisor.attend(listeners[0]))
        return pid

    def kill_all(self) -> None:
        # Orphans become our children, so repeating this until there are none ends the tree.
        kill_with_groups(children())
