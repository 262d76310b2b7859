"""What a sandbox is asked to be. All paths are absolute, normalized and free of symbolic links."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from oxios_policies.patterns import Pattern, within
from oxios_sandbox.layout import VOLUME


@dataclass(frozen=True)
class View:
    """The files that a guest, or a file tool, can reach. `write` implies `read`."""

    workspace: str = ""
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    # Installations that commands can run from. File tools do not see them.
    toolchains: tuple[str, ...] = ()
    hide: tuple[Pattern, ...] = ()
    protect: tuple[Pattern, ...] = ()
    # (spelling, real path) for folders that were named through a symbolic link.
    aliases: tuple[tuple[str, str], ...] = ()
    # (path in the home, folder). Each that is in a toolchain gets a link and a throw-away overlay.
    caches: tuple[tuple[str, str], ...] = ()
    # A folder that callers and guests know only as layout.VOLUME. The fields above use real paths.
    volume: str = ""
    # A granted folder to use as HOME. If it is not writable, it gets a throw-away overlay.
    home: str = ""
    # What earlier links of the token could read. It grants nothing.
    given_up: tuple[str, ...] = ()

    @property
    def ever_granted(self) -> tuple[str, ...]:
        """Where a guest may have made a link. Narrowing takes nothing from it."""
        return (*self.read, *self.write, *self.given_up)

    def shown(self, real: str) -> str:
        """What callers and guests call a real path."""
        inside = self.volume and within(real, self.volume)
        return VOLUME + real.removeprefix(self.volume) if inside else real

    def real(self, shown: str) -> str:
        inside = self.volume and within(shown, VOLUME)
        return self.volume + shown.removeprefix(VOLUME) if inside else shown

    def respelled(self, message: str) -> str:
        """Words for a caller, which must not say where its volume, or a tenant's, is kept."""
        folder = re.escape(self.volume.rpartition("/")[0]) + "/[a-z0-9][a-z0-9._+-]*"
        return re.sub(folder, VOLUME, message) if self.volume else message


@dataclass(frozen=True)
class Limits:
    memory_bytes: int = 4 << 30
    # Threads count too.
    processes: int = 1024
    # /tmp, /dev/shm and the home together.
    scratch_bytes: int = 2 << 30
    cpu_seconds: float | None = None
    # Whether it may take disk space with fallocate, which is too quick to be watched.
    reserving: bool = True


@dataclass(frozen=True)
class Overlay:
    """Sends the writes to a granted folder into `upper`, leaving the folder as it is."""

    folder: str
    upper: str
    work: str

    @classmethod
    def all_in(cls, home: str, folders: Sequence[str]) -> tuple[Overlay, ...]:
        return tuple(
            cls(folder, f"{home}/{number}/upper", f"{home}/{number}/work")
            for number, folder in enumerate(folders)
        )


@dataclass(frozen=True)
class Layers:
    """Folders in overlayfs's format, the topmost first, that a sandbox's files start from."""

    lower: tuple[str, ...]
    # With an image: an empty folder for the sandbox's changes to its root. Without, the root is the
    # host's, and only /tmp and the home come from the layers.
    own: str = ""


@dataclass(frozen=True)
class OwnFiles:
    """A sandbox's changes to its image, its /tmp and its home."""

    # Descriptors of folders in overlayfs's format, by their paths in a layer. "" is its top.
    folders: dict[str, int]
    # The paths in the layer that the kernel made, each with its content if it is a file.
    left_out: dict[str, bytes | None]


@dataclass(frozen=True)
class Catch:
    """Asks for sockets that get a guest's DNS queries, and its connections to other machines."""

    port: int
    # Loopback addresses on which to catch, too, each port that the guest does not serve itself.
    shared: tuple[str, ...] = ()


@dataclass(frozen=True)
class TmpMount:
    """One sandbox's way to a shared /tmp: a detached mount or, with no namespaces, a folder."""

    tree: int
    folder: str
    # Sends this sandbox's writes there to its own scratch space.
    throwaway: bool = False


@dataclass(frozen=True)
class Spec:
    view: View
    limits: Limits = Limits()
    env: Mapping[str, str] = field(default_factory=dict)
    # Small files placed in the private home, by relative path.
    home_files: Mapping[str, bytes] = field(default_factory=dict)
    # Those of them that differ from call to call, which need not keep a sandbox from being sealed
    # ahead. The plan must not depend on their content.
    late_files: tuple[str, ...] = ()
    # More of them, which a kept home gets as its own if it lacks them.
    home_defaults: tuple[tuple[str, bytes], ...] = ()
    # (name, host path): shown read-only under layout.ASSETS, even from a hidden folder.
    assets: tuple[tuple[str, str], ...] = ()
    # (address, port) on the sandbox's loopback. The listening sockets are handed to the caller.
    listeners: tuple[tuple[str, int], ...] = ()
    # Its sockets are handed over after those.
    catch: Catch | None = None
    # (name, address) for the sandbox's /etc/hosts.
    hosts: tuple[tuple[str, str], ...] = ()
    # The one of `home_files` that Java is to use as its trust store.
    java_store: str = ""
    overlays: tuple[Overlay, ...] = ()
    # If those are empty and from `Overlay.all_in`: where to make others ahead, to take their place.
    spares_in: str = ""
    # (granted path, a second place for it in the sandbox).
    mounts: tuple[tuple[str, str], ...] = ()
    layers: Layers | None = None
    # Whether the guest is uid 0 in its user namespace.
    root: bool = False
    # Another name for its ordinary user, who then has a home under /home.
    user: str = ""
    # With root: whether that user keeps root's capabilities.
    sudo: bool = False
    # The default working folder, if it is not the workspace.
    cwd: str = ""
    # With no image: whether it can add to the top of its root, in scratch space.
    writable_root: bool = False
    # Device nodes, or folders of them.
    devices: tuple[str, ...] = ()
    # Whether guests can write their own folders of /proc. CUDA names its threads there, or fails.
    writable_proc: bool = False
    # Whether the file tools can be run in it.
    file_tools: bool = False
    # Those of a sandbox that has ended, whose /tmp and home this one takes over. Needs file_tools.
    carried: OwnFiles | None = None
    # In place of an empty /tmp of its own.
    tmp: TmpMount | None = None

    @property
    def has_image(self) -> bool:
        return bool(self.layers and self.layers.own)

    @property
    def user_home(self) -> str:
        return self.user and f"/home/{self.user}"


@dataclass(frozen=True)
class Streams:
    """Where a shell has pointed a job's standard input, output and error."""

    # Each is "pipe" or "terminal". Input may be "null", and error may be "stdout".
    targets: tuple[str, ...]
    # The terminal's `struct termios`, or empty for the default.
    modes: bytes = b""


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    cwd: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    # Where to look for argv[0], if not in the command's own PATH.
    search_path: str | None = None
    timeout: float | None = None
    # (rows, columns) runs the command on a pseudo-terminal.
    terminal: tuple[int, int] | None = None
    # Wasm only.
    fuel: int | None = None
    # Runs the command as a shell's job.
    streams: Streams | None = None
    # `cwd` as it was asked for, if that was relative. It starts from the spec's, if that has one.
    relative_cwd: str = ""
    # Whether argv[0] is bash, for which sh may stand in.
    shell: bool = False
    # Leaves out every variable but those in `env`.
    clear_env: bool = False
    # In a sandbox with root: a name or number from its /etc/passwd.
    user: str = ""
