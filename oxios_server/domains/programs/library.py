"""Every program of a home, installed or bundled. It knows nothing of callers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Self

from oxios.errors import Conflict, InvalidRequest
from oxios_server.core.context import Core
from oxios_server.domains.programs import reading
from oxios_server.domains.programs.bundled import cpython
from oxios_server.domains.programs.digest import digest_of, fingerprint
from oxios_server.domains.programs.program import Program
from oxios_server.domains.programs.store import FolderPrograms, Installed, ProgramStore


class Library:
    def __init__(self, store: ProgramStore, bundled: Mapping[str, Program]) -> None:
        self.store = store
        self.bundled = bundled
        # By name: the program, and the fingerprint of its files when they were last verified.
        self._verified: dict[str, tuple[Program, int]] = {}

    @classmethod
    def open(cls, core: Core) -> Self:
        return cls(FolderPrograms(core.home), {"python": cpython.program(core.reserved)})

    def records(self) -> dict[str, Installed]:
        found = {name: Installed(name) for name in self.bundled} | self.store.records()
        return {n: found[n] for n in sorted(found) if found[n].digest or n in self.bundled}

    def load(self, record: Installed) -> Program:
        """Raises Conflict if its files are not those that were installed."""
        if record.name in self.bundled:
            return self.bundled[record.name]
        folder = self.store.folder(record.digest)
        try:
            mark, known = fingerprint(folder), self._verified.get(record.name)
            if known and (known[0].digest, known[1]) == (record.digest, mark):
                return known[0]
            if digest_of(folder) != record.digest:
                raise _damaged(record, "its files have changed since it was installed")
            program = Program(reading.read(folder), folder, record.digest)
        except OSError as error:
            raise _damaged(record, f"its files cannot be read ({error.strerror})") from None
        except InvalidRequest as error:
            raise _damaged(record, error.message) from None
        self._verified[record.name] = program, mark
        return program

    def intact(self, digest: str) -> bool:
        try:
            return digest_of(self.store.folder(digest)) == digest
        except OSError:
            return False

    def usable(self, records: list[Installed]) -> Iterator[Program]:
        """One damaged program does not hide the others."""
        for record in records:
            try:
                yield self.load(record)
            except Conflict:
                continue

    @contextmanager
    def holding(self, record: Installed) -> Iterator[Program]:
        with ExitStack() as stack:
            if record.name not in self.bundled:
                try:
                    stack.enter_context(self.store.holding(record.digest))
                except FileNotFoundError:
                    raise _damaged(record, "its files are gone") from None
            yield self.load(record)


def _damaged(record: Installed, cause: str) -> Conflict:
    return Conflict(
        f"the program {record.name} cannot be used: {cause}",
        remedy=f"restore it with: oxios program upgrade {record.name} --accept-capabilities",
    )
