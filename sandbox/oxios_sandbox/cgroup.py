"""Control groups, v1 or v2: finding a process's own, and making and reading those of sandboxes."""

from __future__ import annotations

import os
from contextlib import suppress

# By purpose (memory, pids, cpu): the folder and the cgroup version.
Groups = dict[str, tuple[str, int]]
_V1_CONTROLLERS = {"memory": "memory", "pids": "pids", "cpu": "cpuacct"}
_SWAP_LIMIT = {1: "memory.memsw.limit_in_bytes", 2: "memory.swap.max"}
# Where the processes of a delegated v2 group are moved, so that it can pass its controllers on.
LEAF = "oxios-kernel"


def read(path: str) -> str:
    with open(path) as file:
        return file.read()


def write(path: str, value: object) -> None:
    """Never creates the file, so that one which this Linux lacks is FileNotFoundError."""
    with open(os.open(path, os.O_WRONLY), "wb", buffering=0) as file:
        file.write(str(value).encode())


def of_process(pid: int | str = "self") -> dict[str, str]:
    """See `own_folders`."""
    with open(f"/proc/{pid}/cgroup", "rb") as listing, open("/proc/self/mountinfo", "rb") as mounts:
        return own_folders(os.fsdecode(listing.read()), os.fsdecode(mounts.read()))


def lineage(folder: str) -> list[str]:
    """A cgroup and those above it, as far as they are mounted."""
    found = []
    while os.path.exists(f"{folder}/cgroup.procs"):
        found.append(folder)
        folder = os.path.dirname(folder)
    return found


def own(pid: int | str = "self") -> Groups:
    """A process's cgroups, for each purpose that a new group beneath them could serve."""
    return usable({name: path.removesuffix(f"/{LEAF}") for name, path in of_process(pid).items()})


def usable(folders: dict[str, str]) -> Groups:
    ours = {name: folder for name, folder in folders.items() if os.access(folder, os.W_OK)}
    groups: Groups = {}
    for purpose, controller in _V1_CONTROLLERS.items():
        if controller in ours:
            groups[purpose] = (ours[controller], 1)
        # Every v2 group counts CPU time. The others must have been enabled for our children.
        elif "" in ours and (
            purpose == "cpu" or purpose in read(f"{ours['']}/cgroup.subtree_control").split()
        ):
            groups[purpose] = (ours[""], 2)
    return groups


def own_folders(listing: str, mountinfo: str) -> dict[str, str]:
    """The folder of each cgroup in `listing`, by controller. The v2 one has the empty name."""
    paths = {}
    for line in listing.splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    folders = {}
    for line in mountinfo.splitlines():
        root, point = line.split()[3:5]
        kind, *_, options = line.partition(" - ")[2].split()
        for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, []):
            if name in paths and ".." not in (below := os.path.relpath(paths[name], root)):
                folders[name] = os.path.normpath(f"{point}/{below}")
    return folders


def beneath(parents: Groups, name: str) -> Groups:
    return {purpose: (f"{path}/{name}", version) for purpose, (path, version) in parents.items()}


def seen_from(root: str, groups: Groups) -> Groups:
    return {purpose: (root + path, version) for purpose, (path, version) in groups.items()}


def folders(groups: Groups) -> set[str]:
    return {folder for folder, _ in groups.values()}


def create(groups: Groups) -> None:
    for folder in folders(groups):
        os.mkdir(folder)


def join(groups: Groups) -> None:
    for folder, version in set(groups.values()):
        # v1 can move a lone thread without the system-wide lock that moving a process takes.
        write(f"{folder}/{'tasks' if version == 1 else 'cgroup.procs'}", 0)


def counts_swap(groups: Groups) -> bool:
    """Linux may have been built, or booted, not to."""
    folder, version = groups.get("memory", ("", 1))
    return bool(folder) and os.path.exists(f"{folder}/{_SWAP_LIMIT[version]}")


def limit(groups: Groups, memory_bytes: int, processes: int) -> None:
    if "memory" in groups:
        folder, version = groups["memory"]
        write(f"{folder}/{'memory.limit_in_bytes' if version == 1 else 'memory.max'}", memory_bytes)
        # Swap must not stretch the limit. Where Linux does not count it, a watch does.
        with suppress(FileNotFoundError):
            write(f"{folder}/{_SWAP_LIMIT[version]}", memory_bytes if version == 1 else 0)
    if "pids" in groups:
        write(f"{groups['pids'][0]}/pids.max", min(processes, 1 << 22))


_COUNTERS = {
    # By version: the file, and the word that the number follows.
    "cpu": ("cpu", {1: ("cpuacct.usage", b""), 2: ("cpu.stat", b"usage_usec")}),
    "oom": ("memory", {1: ("memory.oom_control", b"oom_kill"), 2: ("memory.events", b"oom_kill")}),
}


class Counters:
    """What a sandbox's groups have counted: 0 where it has no such group.

    Each file stays open from its first reading on.
    """

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self._files: dict[str, int] = {}

    def cpu_seconds(self) -> float:
        count = self._read("cpu")
        return count and count / (1e9 if self._groups["cpu"][1] == 1 else 1e6)

    def oom_kills(self) -> int:
        return self._read("oom")

    def close(self) -> None:
        self._groups = {}
        while self._files:
            os.close(self._files.popitem()[1])

    def _read(self, name: str) -> int:
        purpose, places = _COUNTERS[name]
        if purpose not in self._groups:
            return 0
        folder, version = self._groups[purpose]
        file, word = places[version]
        if name not in self._files:
            self._files[name] = os.open(f"{folder}/{file}", os.O_RDONLY)
        words = os.pread(self._files[name], 4096, 0).split()
        return int(words[words.index(word) + 1] if word else words[0])
