"""Measures a sandbox through /proc, where no cgroup does it.

A watch sees only what is there when it looks: it stops a program that uses too much, a moment late,
and is no match for one that sets out to hide its use.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from oxios_sandbox.layout import FILE_WORKER

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")


@dataclass(frozen=True)
class Sample:
    cpu_seconds: float
    memory_bytes: int
    tasks: int


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _kilobytes(text: bytes, *names: bytes) -> int:
    lines = (line.split() for line in text.splitlines() if line.startswith(names))
    return sum(int(line[1]) for line in lines) * 1024


def host_swap() -> tuple[int, int]:
    """How much swap the machine has, and how much of it is in use."""
    text = _read("/proc/meminfo")
    total = _kilobytes(text, b"SwapTotal:")
    return total, total - _kilobytes(text, b"SwapFree:")


class Watch:
    """`root` is the sandbox's root as the kernel reaches it, or empty with no namespaces."""

    def __init__(self, root: str, init: int) -> None:
        self._root = root
        self._proc = f"{root}/proc"
        self._init = init
        # By (pid, start time). A process that nobody waits for takes its time with it.
        self._own_ticks: dict[tuple[int, bytes], int] = {}
        self._gone_ticks = 0

    def sample(self, memory_limit: int) -> Sample:
        own, reaped, resident, tasks = {}, 0, 0, 0
        pids = [self._init, *self._guests()]
        for pid in pids:
            with suppress(OSError, IndexError):
                fields = _read(f"{self._proc}/{pid}/stat").rpartition(b")")[2].split()
                reaped += int(fields[13]) + int(fields[14])
                if pid != self._init:
                    own[pid, fields[19]] = int(fields[11]) + int(fields[12])
                    tasks += int(fields[17])
                    # A process whose first thread has left shows no memory there.
                    resident += memory_limit if fields[0] == b"Z" else int(fields[21]) * _PAGE
        self._gone_ticks += sum(t for key, t in self._own_ticks.items() if key not in own)
        self._own_ticks = own
        cpu = (sum(own.values()) + max(reaped, self._gone_ticks)) / _TICKS
        # Resident size counts shared pages many times over, and is only a cheap first look.
        files = self._in_files(pids[1:])
        most = resident + files
        if most <= memory_limit < most + host_swap()[1]:
            most += self._swapped(pids[1:])
        memory = self._in_use(pids[1:], files) if most > memory_limit else 0
        return Sample(cpu, memory, tasks)

    def open_files(self, *, tools: bool) -> list[tuple[os.stat_result, bool]]:
        """The guests' regular files, each with whether it is open for writing. Less the scratch."""
        found, scratch = [], None
        with suppress(OSError):
            scratch = os.stat(f"{self._root}/dev/shm").st_dev
            for pid in self._guests():
                with suppress(OSError), os.scandir(f"{self._proc}/{pid}/fd") as entries:
                    if not tools and _read(f"{self._proc}/{pid}/comm")[:-1] == FILE_WORKER:
                        continue
                    for entry in entries:
                        with suppress(OSError):
                            file = entry.stat()
                            on_disk = stat.S_ISREG(file.st_mode) and file.st_dev != scratch
                            if on_disk and not os.readlink(entry.path).startswith("/memfd:"):
                                mode = entry.stat(follow_symlinks=False).st_mode
                                found.append((file, bool(mode & stat.S_IWUSR)))
        return found

    def _guests(self) -> Iterator[int]:
        if self._root:
            yield from (int(n) for n in os.listdir(self._proc) if n.isdigit() and n != "1")
            return
        pending = [self._init]
        while pending:
            tasks = f"/proc/{pending.pop()}/task"
            with suppress(OSError):
                for task in os.listdir(tasks):
                    children = [int(pid) for pid in _read(f"{tasks}/{task}/children").split()]
                    pending += children
                    yield from children

    def _swapped(self, pids: list[int]) -> int:
        total = 0
        for pid in pids:
            with suppress(OSError):
                total += _kilobytes(_read(f"{self._proc}/{pid}/status"), b"VmSwap:")
        return total

    def _in_use(self, pids: list[int], files: int) -> int:
        private = shared = 0
        for pid in pids:
            with suppress(OSError, IndexError):
                task = f"{self._proc}/{pid}/task/{os.listdir(f'{self._proc}/{pid}/task')[-1]}"
                try:
                    text = _read(f"{task}/smaps_rollup")
                except PermissionError:
                    text = _read(f"{task}/status")
                private += _kilobytes(text, b"Pss_Anon:", b"SwapPss:", b"RssAnon:", b"VmSwap:")
                shared += _kilobytes(text, b"Pss_Shmem:", b"RssShmem:")
        # Mapped memory files would otherwise count twice.
        return private + max(shared, files)

    def _in_files(self, pids: list[int]) -> int:
        """Memory held by files that live in memory: the scratch space, and memfds."""
        sizes = {}
        for pid in pids:
            with suppress(OSError):
                for entry in os.scandir(f"{self._proc}/{pid}/fd"):
                    if os.readlink(entry.path).startswith("/memfd:"):
                        found = os.stat(entry.path)
                        sizes[found.st_ino] = found.st_blocks * 512
        if self._root:
            scratch = os.statvfs(f"{self._root}/dev/shm")
            sizes[0] = (scratch.f_blocks - scratch.f_bfree) * scratch.f_frsize
        return sum(sizes.values())


def disk_use(folder: str) -> int:
    total, pending = 0, [folder]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                total += entry.stat(follow_symlinks=False).st_blocks * 512
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return total
