"""One caller's handle for changing what is installed. Each change is audited with its digests."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

from oxios._shared.narrowing import amounts
from oxios._shared.scopes import KINDS, PATHS, normal_path
from oxios._shared.terms import AMOUNTS
from oxios.errors import Conflict, InvalidRequest
from oxios.v1 import programs_pb2 as pb
from oxios.v1.grant_pb2 import Restriction
from oxios_policies.exceptions import with_exceptions
from oxios_sandbox.files.walk import is_folder
from oxios_sandbox.helper import HelperSpec
from oxios_sandbox.paths import Files, open_regular
from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains.programs import git, reading, tree
from oxios_server.domains.programs.digest import digest_of, entries
from oxios_server.domains.programs.library import Library, check_holds
from oxios_server.domains.programs.program import Program, describe
from oxios_server.domains.programs.store import Installed
from oxios_server.runtime.helpers import Helpers
from oxios_server.runtime.runner import Runner

_UNPACK_SECONDS = 300


@dataclass(frozen=True)
class Handlers:
    _library: Library
    _account: Account
    _runner: Runner
    _helpers: Helpers
    _files: Files

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(
            core.part(Library), call.account, call.get(Runner), call.get(Helpers), call.files
        )

    def inventory(self, request: pb.ProgramInventoryRequest) -> pb.ProgramInventoryResponse:
        records = self._library.held(self._runner.grant).values()
        found = self._library.load_all(records, self._helpers)
        return pb.ProgramInventoryResponse(programs=map(_entry, found, found.values()))

    def install(self, request: pb.InstallProgramRequest) -> pb.InstallProgramResponse:
        with self._fetched(request.source, request.digest) as (program, record):
            check_holds(self._runner.grant, record.name)
            self._check_not_bundled(record.name)
            with self._library.store.changing() as records:
                if record.name in records:
                    raise Conflict(
                        f"a program named {record.name} is already installed",
                        remedy=f"to replace it, run: oxios program upgrade {record.name} SOURCE",
                    )
                self._keep(program, record, records, "program.install")
        return pb.InstallProgramResponse(installed=_entry(record, program))

    def upgrade(self, request: pb.UpgradeProgramRequest) -> pb.UpgradeProgramResponse:
        old = self._library.record(self._runner.grant, request.name)
        self._check_not_bundled(old.name)
        source = request.source
        if not source.location:
            source = _source(old)
            source.MergeFrom(request.source)
        with self._fetched(source, request.digest) as (program, record):
            if record.name != old.name:
                raise InvalidRequest(f"that is the program {record.name}, not {old.name}")
            if not request.accept_capabilities:
                _check_no_wider(self._library.load(old, self._helpers), program)
            record = replace(record, enabled=old.enabled)
            with self._library.store.changing() as records:
                if records.get(old.name) != old:
                    raise Conflict(f"someone else changed {old.name} meanwhile")
                self._keep(program, record, records, "program.upgrade")
        return pb.UpgradeProgramResponse(
            installed=_entry(record, program), previous_digest=old.digest
        )

    def enable(self, request: pb.EnableProgramRequest) -> pb.EnableProgramResponse:
        self._set_enabled(request.name, True)
        return pb.EnableProgramResponse()

    def disable(self, request: pb.DisableProgramRequest) -> pb.DisableProgramResponse:
        self._set_enabled(request.name, False)
        return pb.DisableProgramResponse()

    def remove(self, request: pb.RemoveProgramRequest) -> pb.RemoveProgramResponse:
        with self._library.store.changing() as records:
            record = self._library.record(self._runner.grant, request.name)
            self._check_not_bundled(record.name)
            self._account.record("program.remove", program=record.name, digest=record.digest)
            del records[record.name]
        return pb.RemoveProgramResponse()

    def _set_enabled(self, name: str, enabled: bool) -> None:
        with self._library.store.changing() as records:
            records[name] = replace(self._library.record(self._runner.grant, name), enabled=enabled)

    def _check_not_bundled(self, name: str) -> None:
        if name in self._library.bundled:
            raise Conflict(f"{name} comes with oxios, and cannot be replaced or removed")

    def _keep(
        self, program: Program, record: Installed, records: dict[str, Installed], event: str
    ) -> None:
        others = [other for other in records.values() if other.name != record.name]
        ours = {server.name for server in program.manifest.mcp}
        for other in self._library.usable(others if ours else [], self._helpers):
            for name in ours.intersection(server.name for server in other.manifest.mcp):
                raise Conflict(f"another program already has an MCP server named {name}")
        self._runner.work.check()
        facts = {"program": record.name, "digest": record.digest, "source": record.location}
        if record.name in records:
            facts["previous_digest"] = records[record.name].digest
        self._account.record(event, **facts)
        # Sound files stay where they are: a run may be using them.
        if not self._library.intact(record.digest):
            self._library.store.keep(program.folder, record.digest)
        records[record.name] = record
        self._library.remember(record, program.manifest)

    @contextmanager
    def _fetched(
        self, source: pb.ProgramSource, digest: str
    ) -> Iterator[tuple[Program, Installed]]:
        """Everything is read from a private copy, so what is checked is what is installed."""
        if not source.location:
            raise InvalidRequest("the source needs a location: a folder, an archive or a git URL")
        with self._library.store.staging() as staging:
            (root := staging / "files").mkdir()
            location, inner = self._copy(source, root)
            tree.settle(root, self._runner.work.check)
            folder = _program_folder(root, inner)
            tree.check_links(folder, self._runner.work.check)
            file = reading.source(folder)
            manifest = reading.manifest_of(file, *reading.parse(self._helpers, [file]))
            program = Program(manifest, folder, digest_of(folder))
            if digest not in ("", program.digest):
                raise Conflict(f"the files have the digest {program.digest}, not {digest[:64]}")
            _sync(folder)
            where = {"location": location, "ref": source.ref, "subfolder": source.subfolder}
            yield program, Installed(program.name, program.digest, True, **where)

    def _copy(self, source: pb.ProgramSource, root: Path) -> tuple[str, str]:
        """Returns the source's full name, and the subfolder that is still to be entered."""
        location, inner = source.location, source.subfolder
        if git.is_url(location):
            with tempfile.TemporaryFile(dir=root.parent) as archive:
                git.fetch(self._runner, location, source.ref, archive)
                archive.flush()
                self._unpack(location, archive, root)
        elif source.ref:
            raise InvalidRequest("a ref needs a git URL; for a local repository, use file:///PATH")
        elif is_folder(location := self._files.resolve(location)):
            real, inner = self._files.resolve(os.path.join(location, inner)), ""
            copy = tree.Copy(root, self._runner.work.check)
            tree.copy_folder(self._files, real, copy)
            copy.finish()
        else:
            with open_regular(location) as file:
                self._unpack(location, file, root)
        return location, inner

    def _unpack(self, name: str, archive: IO[bytes], root: Path) -> None:
        """The helper has ended by the time that this returns."""
        spec = HelperSpec("unpacking", f"{__package__}.unpack", write=(str(root),))
        request = {"name": name, "folder": str(root)}
        self._helpers.ask(spec, "unpack", request, seconds=_UNPACK_SECONDS, fds=[archive.fileno()])


def _entry(record: Installed, program: Program | Conflict) -> pb.InstalledProgram:
    entry = pb.InstalledProgram(enabled=record.enabled, source=_source(record))
    if isinstance(program, Conflict):
        damaged = pb.Program(name=record.name, digest=record.digest, problems=[program.message])
        entry.program.CopyFrom(damaged)
    else:
        entry.program.CopyFrom(describe(program, None))
        entry.capabilities.CopyFrom(program.manifest.link)
    return entry


def _source(record: Installed) -> pb.ProgramSource:
    return pb.ProgramSource(location=record.location, ref=record.ref, subfolder=record.subfolder)


def _program_folder(root: Path, inner: str) -> Path:
    """Archives often wrap everything in one folder, which need not be named."""
    top = list(root.iterdir())
    for base in (root, *(top if len(top) == 1 else ())):
        folder = Path(os.path.normpath(base / inner))
        real = (
            "\0" not in inner
            and folder.is_relative_to(root)
            and os.path.realpath(folder) == str(folder)
        )
        if real and any(
            reading.spelled(folder, n) for n in (reading.INSTRUCTIONS, reading.MANIFEST)
        ):
            return folder
    found = [name for name, _ in entries(root) if name.endswith(f"/{reading.INSTRUCTIONS}")]
    raise InvalidRequest(
        f"there is no {reading.INSTRUCTIONS} in {inner or 'the source'}",
        remedy=f"name a subfolder, such as {os.path.dirname(found[0])}" if found else "",
    )


def _sync(folder: Path) -> None:
    """The record is synced, and must not outlive the files that it names."""
    for parent, _, names in os.walk(folder):
        for path in (parent, *(os.path.join(parent, name) for name in names)):
            with suppress(OSError):
                fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
                try:
                    os.fsync(fd)
                finally:
                    os.close(fd)


def _check_no_wider(old: Program, new: Program) -> None:
    known = {server.name for server in old.manifest.mcp}
    more = list(_gains(old.manifest.link, new.manifest.link))
    more += (f"the MCP server {s.name}" for s in new.manifest.mcp if s.name not in known)
    if more:
        raise Conflict(
            f"the new {new.name} asks for more than the installed one: {', '.join(more)}",
            remedy="to allow it, add --accept-capabilities",
        )


def _gains(old: Restriction, new: Restriction) -> Iterator[str]:
    for name in ("read", "write", *KINDS):
        kind, before, after = KINDS.get(name, PATHS), _scopes(old, name), _scopes(new, name)
        if before is not None and after is None:
            yield f"{name} as the caller holds it"
        elif before is not None and after:
            yield from (f"{name} {after[s]}" for s in after if not kind.covers(before, s))
    for name in ("hide", "protect"):
        lost = (p for p in getattr(old, name) if p not in getattr(new, name))
        yield from (f"no {name} of {p}" for p in lost if not p.startswith("!"))
    before_hidden = dict(with_exceptions(old.hide))
    for text, exceptions in with_exceptions(new.hide):
        more = set(exceptions) - set(before_hidden.get(text, exceptions))
        yield from (f"no hide of {glob} by {text}" for glob in sorted(more))
    was, now = amounts(old.limits), amounts(new.limits)
    for term, (part, field, _) in AMOUNTS.items():
        if part == "limits" and field in was and now.get(field, float("inf")) > was[field]:
            yield f"more {term}"


def _scopes(link: Restriction, name: str) -> dict[str, str] | None:
    """Each scope in normal form, with its spelling. None if the link leaves the kind open."""
    if name in KINDS:
        held = getattr(link, name).names
        return {scope: scope for scope in held} if link.HasField(name) else None  # type: ignore[arg-type]
    paths = [*link.paths.write, *(link.paths.read if name == "read" else ())]
    # No real path is this one, so a relative path is covered only by another, or by the root.
    workspace = "/\n" * tree.MAX_DEPTH
    return {normal_path(p, workspace, {}): p for p in paths} if link.HasField("paths") else None
