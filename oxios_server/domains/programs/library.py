"""Every program of a home, installed or bundled."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from oxios._shared.scopes import one_of
from oxios.errors import Conflict, InvalidRequest, NotFound
from oxios_policies import decide
from oxios_policies.grant import Grant
from oxios_server.core.context import Core
from oxios_server.core.gate.refusals import denied
from oxios_server.domains.programs import reading
from oxios_server.domains.programs.bundled import cpython
from oxios_server.domains.programs.digest import digest_of, fingerprint
from oxios_server.domains.programs.manifest import Manifest
from oxios_server.domains.programs.program import Program
from oxios_server.domains.programs.store import FolderPrograms, Installed
from oxios_server.runtime.helpers import Helpers


class Library:
    def __init__(self, store: FolderPrograms, bundled: Mapping[str, Program]) -> None:
        self.store = store
        self.bundled = bundled
        # By name. A digest fixes a manifest, so each is parsed once.
        self._parsed: dict[str, Program] = {}
        # By name: the digest, and the fingerprint of its files when they last had it.
        self._verified: dict[str, tuple[str, int]] = {}

    @classmethod
    def open(cls, core: Core) -> Self:
        return cls(FolderPrograms(core.home), {"python": cpython.program(core.reserved)})

    def records(self) -> dict[str, Installed]:
        found = {name: Installed(name) for name in self.bundled} | self.store.records()
        return {n: found[n] for n in sorted(found) if found[n].digest or n in self.bundled}

    def held(self, grant: Grant) -> dict[str, Installed]:
        return {n: r for n, r in self.records().items() if not decide.named(grant, "programs", n)}

    def record(self, grant: Grant, name: str) -> Installed:
        check_holds(grant, name)
        records = self.held(grant)
        try:
            return records[one_of(name, records, "program")]
        except ValueError as error:
            raise NotFound(str(error)) from None

    def load(self, record: Installed, helpers: Helpers) -> Program:
        """Raises Conflict if its files are not those that were installed."""
        if isinstance(found := self.load_all([record], helpers)[record], Conflict):
            raise found
        return found

    def usable(self, records: Iterable[Installed], helpers: Helpers) -> list[Program]:
        """One damaged program does not hide the others."""
        found = self.load_all(records, helpers).values()
        return [program for program in found if isinstance(program, Program)]

    def load_all(
        self, records: Iterable[Installed], helpers: Helpers
    ) -> dict[Installed, Program | Conflict]:
        """In the order given. It starts one helper at most."""
        found = {record: self._known(record) for record in records}
        sources = {record: each for record, each in found.items() if isinstance(each, Path)}
        replies = reading.parse(helpers, [*sources.values()])
        for (record, source), reply in zip(sources.items(), replies, strict=True):
            try:
                manifest = reading.manifest_of(source, reply)
                if manifest.program.name != record.name:
                    raise InvalidRequest("its manifest has another name")
                found[record] = self.remember(record, manifest)
            except (OSError, InvalidRequest) as error:
                found[record] = _unreadable(record, error)
        return {record: each for record, each in found.items() if not isinstance(each, Path)}

    def remember(self, record: Installed, manifest: Manifest) -> Program:
        program = Program(manifest, self.store.folder(record.digest), record.digest)
        self._parsed[record.name] = program
        return program

    def _known(self, record: Installed) -> Program | Conflict | Path:
        """Verifies its files. A path is that of a manifest which is still to be parsed."""
        if record.name in self.bundled:
            return self.bundled[record.name]
        folder = self.store.folder(record.digest)
        try:
            mark = record.digest, fingerprint(folder)
            if self._verified.get(record.name) != mark and digest_of(folder) != record.digest:
                return _damaged(record, "its files have changed since it was installed")
            self._verified[record.name] = mark
            known = self._parsed.get(record.name)
            return known if known and known.digest == record.digest else reading.source(folder)
        except (OSError, InvalidRequest) as error:
            return _unreadable(record, error)

    def intact(self, digest: str) -> bool:
        try:
            return digest_of(self.store.folder(digest)) == digest
        except OSError:
            return False

    @contextmanager
    def holding(self, record: Installed, helpers: Helpers) -> Iterator[Program]:
        with ExitStack() as stack:
            if record.name not in self.bundled:
                try:
                    stack.enter_context(self.store.holding(record.digest))
                except FileNotFoundError:
                    raise _damaged(record, "its files are gone") from None
            yield self.load(record, helpers)


def check_holds(grant: Grant, name: str) -> None:
    if refusal := decide.named(grant, "programs", name):
        raise denied(refusal)


def _unreadable(record: Installed, error: OSError | InvalidRequest) -> Conflict:
    if isinstance(error, OSError):
        return _damaged(record, f"its files cannot be read ({error.strerror})")
    return _damaged(record, error.message)


def _damaged(record: Installed, cause: str) -> Conflict:
    return Conflict(
        f"the program {record.name} cannot be used: {cause}",
        remedy=f"restore it with: oxios program upgrade {record.name} --accept-capabilities",
    )
