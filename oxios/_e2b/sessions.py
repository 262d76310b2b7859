"""What an access token stands for: one key's way into one sandbox. All of it is in memory."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import hmac
import posixpath
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from oxios._client import AsyncKernel
from oxios._e2b import guest, lifecycle, limits, records
from oxios._e2b.failures import Failure, failure_of, gone
from oxios._e2b.records import Found
from oxios._shared.shielding import shielded
from oxios.errors import InvalidToken, OxiosError, TokenRevoked, Unavailable
from oxios.v1.sandboxes_pb2 import SandboxInfo

if TYPE_CHECKING:
    from oxios._e2b.commands import Command
    from oxios._e2b.watching import Watcher

_LOOK_SECONDS, _RETRY_SECONDS = 3600, 30


def _derived(key: AsyncKernel, purpose: str, id: str) -> str:
    """The same after a restart, and of no use in finding the key."""
    secret = key.token.reveal().encode()
    return hmac.new(secret, f"e2b {purpose} {id}".encode(), "sha256").hexdigest()


def same(secret: str, given: str) -> bool:
    return hmac.compare_digest(secret.encode(), given.encode(errors="replace"))


class Session:
    def __init__(self, key: AsyncKernel, found: Found) -> None:
        self.key, self.found = key, found
        self.kernel = records.under(key, found.record.caveat) if found.made_by(key.token) else key
        self.tree = key.token.link_ids[0]
        self.access_token = _derived(key, "access", found.id)
        # The interpreter's SDK for Python shows only this one when it manages contexts.
        self.traffic_token = _derived(key, "traffic", found.id)
        self.commands: dict[int, Command] = {}
        self.watchers: dict[str, Watcher] = {}
        self.timer: asyncio.Task[None] | None = None

    async def check_running(self) -> None:
        found = (await records.running(self.kernel)).get(self.found.id)
        if not found or found.info.id != self.found.info.id:
            raise gone("it was killed or paused, or has timed out")

    async def explained(self, error: Exception) -> Failure:
        """Whatever went wrong, a sandbox that has ended is the better answer."""
        if isinstance(error, OxiosError) and not (error.errno or isinstance(error, Unavailable)):
            try:
                await self.check_running()
            except Failure as failure:
                return failure
            except OxiosError as cause:
                if isinstance(cause, TokenRevoked) and self.found.id in cause.message:
                    return gone("it was killed")
                error = cause if isinstance(cause, InvalidToken) else error
        return failure_of(error)


@dataclass(frozen=True)
class Actor:
    """One user of a running sandbox."""

    session: Session
    kernel: AsyncKernel
    # The kernel's id for the sandbox. It is never empty, which would mean the key's own folders.
    box: str
    # For the kernel. Empty is the sandbox's own.
    user: str
    home: str
    env: dict[str, str]

    @classmethod
    def of(cls, session: Session, name: str) -> Actor:
        info, name, env = session.found.info, name or guest.USER, dict[str, str]()
        if not isinstance(info, SandboxInfo):
            raise gone("it is paused")
        if name == "root" and not info.root:
            raise Failure(403, "this sandbox's API key does not hold root; mint one with --root")
        real = info.isolation.users == "range"
        if ":" in name or not (real or name in (guest.USER, "root")):
            raise Failure(401, f"invalid username: this sandbox has no user {name[:64]!r}")
        home = "/root" if name == "root" and info.image else guest.HOME
        if info.root and not real:
            env |= {"HOME": home, "USER": name, "LOGNAME": name}
        if not info.image:
            # The host's programs are read-only, so what is installed goes in the home.
            given = {**session.key.token._links[0].origin.env}
            given |= session.found.record.options.env_vars or {}
            env["PATH"] = f"{guest.SHIMS}:{given.get('PATH', guest.PATH)}:{guest.HOME}/.local/bin"
            env |= {name: given.get(name, value) for name, value in guest.INSTALLS.items()}
        return cls(session, session.kernel, info.id, name if real else "", home, env)

    def path(self, asked: str) -> str:
        if asked == "~" or asked.startswith("~/"):
            asked = "." + asked[1:]
        return "/" + posixpath.normpath(posixpath.join(self.home, asked)).lstrip("/")


class Sessions:
    def __init__(self) -> None:
        # By the sandbox's id, and then by access token.
        self._all: dict[str, dict[str, Session]] = {}

    def __iter__(self) -> Iterator[Session]:
        return (session for each in self._all.values() for session in each.values())

    def of(self, id: str) -> list[Session]:
        return list(self._all.get(id, {}).values())

    def signer(self, signature: str, signed: Sequence[str], expiry: str) -> Session | None:
        """A signed URL names no sandbox, so each access token is tried.

        Anyone can ask, so what they sent is hashed once, and not once for each.
        """
        start = hashlib.sha256(":".join(signed).encode(errors="replace"))
        end, given = f":{expiry}" * bool(expiry), signature[:64].encode(errors="replace")
        for session in self:
            (whole := start.copy()).update(f":{session.access_token}{end}".encode())
            if hmac.compare_digest(b"v1_" + base64.b64encode(whole.digest()).rstrip(b"="), given):
                return session
        return None

    def open(self, key: AsyncKernel, found: Found) -> Session:
        """The kernel has just shown `found` to this key."""
        session = self._all.get(found.id, {}).get(_derived(key, "access", found.id))
        if not session:
            session = Session(key, found)
            self._make_room(session.tree)
            self._all.setdefault(found.id, {})[session.access_token] = session
        self.update(found)
        return session

    def update(self, found: Found) -> None:
        for session in self.of(found.id):
            if found.info.id != session.found.info.id:
                self._reset(session)
            session.found = found
            self._stop_timer(session)
            if found.running or found.resumes_itself:
                session.timer = asyncio.create_task(self._look_later(session))
            else:
                self._close(session)

    def forget(self, id: str) -> None:
        for session in self.of(id):
            self._close(session)

    def forget_key(self, key: AsyncKernel) -> None:
        for session in [each for each in self if each.key is key]:
            self._close(session)

    async def wake(self, session: Session) -> None:
        async def resume() -> None:
            self.update(await lifecycle.connect(session.key, session.found.id, None))

        if session.found.resumes_itself and not session.found.running:
            # A client that leaves must not cut it short.
            await shielded(resume())

    async def _look_later(self, session: Session, least: float = 0.2) -> None:
        """At its timeout, to pause or forget it. And now and then, since its key may have ended."""
        id, found = session.found.id, session.found
        left = found.ends - time.time() if found.running else _LOOK_SECONDS
        await asyncio.sleep(min(max(left, least), _LOOK_SECONDS))
        # Or news from another call would cancel a pause halfway.
        session.timer = None
        try:
            found = await records.find(session.kernel, id)
            if found.due and found.record.grace and found.made_by(session.key.token):
                found = await lifecycle.pause(session.key, id, if_due=True)
            self.update(found)
        except (OxiosError, Failure) as error:
            if session.timer or session not in self.of(id):
                return
            if failure_of(error).status in (401, 403, 404):
                self._close(session)
            else:
                session.timer = asyncio.create_task(self._look_later(session, _RETRY_SECONDS))

    def _make_room(self, tree: str) -> None:
        everyone = list(self)
        if len(own := [each for each in everyone if each.tree == tree]) >= limits.SESSIONS_PER_TREE:
            self._close(own[0])
        elif len(everyone) >= limits.SESSIONS:
            raise Failure(429, f"this endpoint already has {limits.SESSIONS} access tokens")

    def _close(self, session: Session) -> None:
        self._reset(session)
        self._stop_timer(session)
        others = self._all.get(session.found.id, {})
        if others.get(session.access_token) is session:
            del others[session.access_token]
        if not others:
            self._all.pop(session.found.id, None)

    def _reset(self, session: Session) -> None:
        session.commands.clear()
        while session.watchers:
            session.watchers.popitem()[1].stop()

    def _stop_timer(self, session: Session) -> None:
        if session.timer:
            session.timer.cancel()
        session.timer = None
