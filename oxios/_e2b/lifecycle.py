"""Starts, times, pauses, resumes, forks and kills sandboxes."""

from __future__ import annotations

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

from oxios._client import AsyncKernel
from oxios._e2b import guest, records
from oxios._e2b.failures import Failure, unsupported
from oxios._e2b.options import Options, link_for
from oxios._e2b.records import Found, Record, Saved
from oxios._shared.scopes import KINDS
from oxios._shared.token import read_caveat, write_caveat
from oxios.errors import NotFound, OxiosError, PermissionDenied

DEFAULT_SECONDS = 300
_GRACE_SECONDS = 120
# Unless the key holds an image of that name, these are the host's programs.
_BUILT_IN = ("base", "code-interpreter-v1")
_LOCKS: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()


@dataclass(frozen=True)
class Source:
    image: str = ""
    snapshot: str = ""


def lock(key: AsyncKernel, name: str) -> asyncio.Lock:
    return _LOCKS.setdefault((key.token.id, name), asyncio.Lock())


def time_limit(kernel: AsyncKernel) -> float:
    return kernel.token._held.limits.get("timeout_seconds", math.inf)


async def create(key: AsyncKernel, options: Options, seconds: int | None, once: str) -> Found:
    """A second call with the same `once` gives the first one's sandbox, while that lives."""
    # First, so that nothing is read from a token that is not genuine.
    source, variables = await _source(key, options.template)
    if variables:
        options = options.model_copy(update={"env_vars": variables | (options.env_vars or {})})
    if not once:
        return await start(key, options, source, seconds)
    async with lock(key, f"once {once}"):
        for found in (await records.running(key)).values():
            if found.record.idempotency_key == once and _started_by(key, found):
                if found.record.options.model_dump() != options.model_dump():
                    raise Failure(409, "that idempotency key was used for another request")
                return found
        return await start(key, options, source, seconds, once)


async def _source(key: AsyncKernel, template: str) -> tuple[Source, dict[str, str] | None]:
    if saved := await records.named(key, template):
        return Source(snapshot=saved[-1][1].id), saved[-1][0].env_vars
    name = template.removesuffix(":default")
    if name in _BUILT_IN:
        held = KINDS["images"].covers(key.token._held.images, name)
        there = held and any(each.name == name for each in (await key.images.list()).images)
        return Source(image=name if there else ""), None
    if name == "mcp-gateway":
        raise unsupported("E2B's MCP gateway", "oxios mcp serves tools")
    return (Source(snapshot=name) if name.startswith("snapshot-") else Source(image=name)), None


async def start(
    key: AsyncKernel, options: Options, source: Source, seconds: int | None, once: str = ""
) -> Found:
    record = Record(
        options=options,
        caveat=write_caveat(link_for(key.token, options)).decode(),
        started=time.time(),
        grace=min(_GRACE_SECONDS, time_limit(key) / 4) if options.auto_pause else 0,
        idempotency_key=once,
    )
    return await _open(records.under(key, record.caveat), record, source, seconds)


async def _open(link: AsyncKernel, record: Record, source: Source, seconds: int | None) -> Found:
    root, options = link.token._held.root, record.options
    own = {"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": link.token.id}
    # E2B's Python is not a distribution's, which would refuse `pip install`.
    own |= {"E2B_TEMPLATE_ID": options.template, "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    life = seconds + record.grace if seconds else DEFAULT_SECONDS + record.grace
    made = await link.sandboxes.create(
        timeout_seconds=life if seconds else min(life, time_limit(link)),
        image=source.image,
        snapshot=source.snapshot,
        root=root,
        user=guest.USER,
        sudo=root,
        writable_root=link.token._held.commands is None,
        cwd=guest.HOME,
        env=own | (options.env_vars or {}),
        labels=records.as_labels(record),
    )
    try:
        found = await records.find(link, link.token.id)
        argv = guest.preparation(image=bool(found.info.image), root=root)
        # An image may lack what this takes, and its files can be used all the same.
        await link.exec.run(argv=argv, sandbox_id=made.id, max_output_bytes=1)
    except Exception:
        with suppress(OxiosError):
            await link.sandboxes.close(id=made.id)
        raise
    return found


async def set_timeout(key: AsyncKernel, found: Found, seconds: float) -> Found:
    if not found.running:
        raise Failure(404, "the sandbox is paused")
    life = max(seconds, 0.001) + found.record.grace
    await key.sandboxes.set_timeout(id=found.info.id, timeout_seconds=life)
    # With neither, it has ended by now.
    return await records.find(key, found.id) if seconds or found.record.grace else found


async def connect(key: AsyncKernel, id: str, seconds: int | None) -> Found:
    """Resumes it, or else gives it at least that long."""
    async with lock(key, id):
        found = await records.find(key, id)
        if not found.running:
            link = _own(key, found, "resume")
            resumed = await _open(link, found.record, Source(snapshot=found.info.id), seconds)
            await link.snapshots.delete(id=found.info.id)
            return resumed
        # Still under the lock, or this could take back the time that another call has just given.
        if time.time() + (seconds or DEFAULT_SECONDS) > found.ends:
            try:
                return await set_timeout(key, found, seconds or DEFAULT_SECONDS)
            except PermissionDenied:
                # The default gives way to the key's limit.
                if seconds:
                    raise
        return found


async def pause(key: AsyncKernel, id: str, *, if_due: bool = False) -> Found:
    async with lock(key, id):
        found = await records.find(key, id)
        if if_due and not found.due:
            return found
        link = _own(key, found, "pause")
        if not found.running:
            raise Failure(409, "the sandbox is paused already")
        # Left by a resume that was cut short.
        stale = (await records.paused(link)).values()
        labels = records.as_labels(found.record)
        await link.sandboxes.snapshot(id=found.info.id, private=True, label="paused", labels=labels)
        await link.sandboxes.close(id=found.info.id)
        for each in stale:
            await link.snapshots.delete(id=each.info.id)
        return await records.find(link, id)


async def snapshot(key: AsyncKernel, found: Found, name: str) -> str:
    """The key takes it, so that it outlives the sandbox's link and new links can start from it."""
    if not found.running:
        raise Failure(422, "the sandbox is paused; connect to it first")
    note = Saved(sandbox=found.id, name=name, env_vars=found.record.options.env_vars)
    taken = await key.sandboxes.snapshot(
        id=found.info.id, label=name, labels=records.as_labels(note)
    )
    return taken.id


async def fork(
    key: AsyncKernel, found: Found, seconds: int | None, count: int
) -> list[Found | Exception]:
    if not _started_by(key, found):
        raise _not_its_own("fork")
    source, made = Source(snapshot=await snapshot(key, found, "")), list[Found | Exception]()
    try:
        for _ in range(count):
            try:
                made.append(await start(key, found.record.options, source, seconds))
            except (OxiosError, Failure) as error:
                made.append(error)
    finally:
        with suppress(NotFound):
            await key.snapshots.delete(id=source.snapshot)
    return made


async def kill(key: AsyncKernel, found: Found) -> None:
    """That ends it whether it runs or is paused, and its access tokens too."""
    await key.tokens.revoke(id=found.id)


def _own(key: AsyncKernel, found: Found, verb: str) -> AsyncKernel:
    # Or a narrower key's files would start again with this key's grant.
    if not found.made_by(key.token):
        raise _not_its_own(verb)
    return records.under(key, found.record.caveat)


def _started_by(key: AsyncKernel, found: Found) -> bool:
    """A key one link beneath can label a sandbox with that link, and so pass `made_by`."""
    if not found.made_by(key.token):
        return False
    link = link_for(key.token, found.record.options)
    its = read_caveat(found.record.caveat.encode())
    link.nonce = its.nonce
    return link == its


def _not_its_own(verb: str) -> Failure:
    return Failure(403, f"only the key that made a sandbox can {verb} it")
