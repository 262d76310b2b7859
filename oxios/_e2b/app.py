"""Decides whose request it is, and routes it. The kernel decides what they may do."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import Message, Receive, Scope, Send

from oxios._client import AsyncKernel
from oxios._e2b import (
    commands,
    connect,
    control,
    files,
    http,
    interpreter,
    keys,
    limits,
    transfer,
    watching,
)
from oxios._e2b.addresses import address_of
from oxios._e2b.failures import Failure, failure_of, gone, unsupported
from oxios._e2b.ports import Ports
from oxios._e2b.sessions import Actor, Session, Sessions, same
from oxios._shared.token import Token
from oxios.errors import InvalidToken, OxiosError

H = TypeVar("H")
_CACHED_KEYS = 256


async def _health(actor: Actor, request: Request) -> Response:
    try:
        await actor.session.check_running()
    except InvalidToken as error:
        raise gone(str(error)) from None
    return Response(status_code=204)


_INSIDE: dict[str, connect.Handler] = {
    "GET /health": _health,
    **commands.ROUTES,
    **files.ROUTES,
    **watching.ROUTES,
    **transfer.ROUTES,
    **interpreter.ROUTES,
}
_pattern = lru_cache(None)(lambda path: compile_path(path)[0])


def _route(routes: Mapping[str, H], request: Request) -> H | None:
    for route, handler in routes.items():
        method, path = route.split()
        if method == request.method and (found := _pattern(path).match(request.scope["path"])):
            request.scope["path_params"] = found.groupdict()
            return handler
    return None


class App:
    def __init__(self, handle: Callable[[Token], AsyncKernel], *, loopback: bool) -> None:
        self._key = lru_cache(_CACHED_KEYS)(lambda text: handle(keys.token_of(text)))
        self.loopback = loopback
        self._sessions = Sessions()
        # The server hands it the requests that are for guests, which never come here.
        self.ports = Ports(self._sessions)
        # The open requests of each tree, each with its key.
        self._open: dict[str, dict[asyncio.Task[Any], AsyncKernel]] = {}
        self._sweeping: set[str] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        inbox: asyncio.Queue[Message] = asyncio.Queue(1)
        request = Request(scope, inbox.get)
        inside = _route(_INSIDE, request)
        answering = asyncio.create_task(self._answer(request, inside, send))

        async def listen() -> None:
            while (message := await receive())["type"] != "http.disconnect":
                await inbox.put(message)
            # What changes a sandbox's state takes several calls, and must not stop between them.
            if inside:
                answering.cancel()
            await inbox.put(message)

        listening = asyncio.create_task(listen())
        try:
            # Uvicorn cancels it only as it stops, and would log that as a fault.
            with suppress(asyncio.CancelledError):
                await asyncio.wait([answering])
        finally:
            listening.cancel()
            answering.cancel()

    async def _answer(self, request: Request, inside: connect.Handler | None, send: Send) -> None:
        with ExitStack() as held, suppress(ClientDisconnect):
            try:
                id = address_of(request.headers, loopback=self.loopback).id
                if inside:
                    response = await self._in_sandbox(request, id, inside, held)
                else:
                    response = await self._control(request, held)
            except ClientDisconnect:
                raise
            except Exception as error:
                response = _refusal(request, failure_of(error))
                await http.skip_body(request)
            try:
                await response(request.scope, request.receive, send)
            except Exception as error:
                # It is too late for a status, so the connection breaks.
                failure_of(error)

    async def _control(self, request: Request, held: ExitStack) -> Response:
        if not (handler := _route(control.ROUTES, request)):
            parts = reversed(request.scope["path"].split("/"))
            known = (control.UNSUPPORTED[part] for part in parts if part in control.UNSUPPORTED)
            raise unsupported(*next(known, ("this call", "docs/e2b.md lists what it does")))
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        key = self._key(request.headers.get("x-api-key") or bearer)
        # No body is kept for a key that is not good.
        if request.method == "POST":
            await key.tokens.inspect()
            await self._count(key, held)
        return await handler(control.Call(key, request, self._sessions))

    async def _in_sandbox(
        self, request: Request, id: str, handler: connect.Handler, held: ExitStack
    ) -> Response:
        session = self._signer(request) or self._holder(request, id)
        await self._count(session.key, held)
        try:
            if handler is not _health:
                await self._sessions.wake(session)
            user = request.query_params.get("username") or connect.user_of(request)
            return await handler(Actor.of(session, user), request)
        except OxiosError as error:
            raise await session.explained(error) from None

    def _holder(self, request: Request, id: str) -> Session:
        access = request.headers.get("x-access-token", "")
        traffic = request.headers.get("e2b-traffic-access-token", "")
        for_contexts = request.scope["path"].startswith("/contexts")
        for session in (sessions := self._sessions.of(id)):
            if same(session.access_token, access):
                return session
            if for_contexts and not access and same(session.traffic_token, traffic):
                return session
        if sessions or not (id and (access or traffic)):
            raise Failure(401, "the sandbox's access token is missing or wrong")
        raise gone("it has ended or is paused, or else the endpoint restarted: connect to it again")

    def _signer(self, request: Request) -> Session | None:
        query = request.query_params
        if request.scope["path"] != "/files" or "signature" not in query:
            return None
        expiry = query.get("signature_expiration", "")
        operation = "read" if request.method == "GET" else "write"
        if expiry and not re.fullmatch("[0-9]{1,15}", expiry):
            raise Failure(401, "invalid signature_expiration")
        signed = (query.get("path", ""), operation, query.get("username", ""))
        if not (session := self._sessions.signer(query["signature"], signed, expiry)):
            raise Failure(401, "invalid signature")
        if expiry and int(expiry) < time.time():
            raise Failure(401, "signature is already expired")
        # It must be the user that was signed for.
        if "authorization" in request.headers:
            raise Failure(401, "a signed URL takes no Authorization header")
        return session

    async def _count(self, key: AsyncKernel, held: ExitStack) -> None:
        tree, task, most = key.token.link_ids[0], asyncio.current_task(), limits.REQUESTS_PER_TREE
        assert task
        if len(self._open.get(tree, ())) >= most and tree not in self._sweeping:
            await self._sweep(tree)
        if len(own := self._open.setdefault(tree, {})) >= most:
            raise Failure(429, f"this key's tree already has {most} open requests")
        own[task] = key
        held.callback(self._uncount, tree, task)

    def _uncount(self, tree: str, task: asyncio.Task[Any]) -> None:
        self._open.get(tree, {}).pop(task, None)
        if not self._open.get(tree):
            self._open.pop(tree, None)

    async def _sweep(self, tree: str) -> None:
        """A request that is still sending has not met the kernel, so its key's end misses it."""
        self._sweeping.add(tree)
        try:
            for key in set(self._open[tree].values()):
                try:
                    await key.tokens.inspect()
                except InvalidToken:
                    self._sessions.forget_key(key)
                    for task, its in list(self._open.get(tree, {}).items()):
                        if its is key:
                            task.cancel()
                            self._uncount(tree, task)
        finally:
            self._sweeping.discard(tree)


def _refusal(request: Request, failure: Failure) -> Response:
    if request.scope["path"].startswith(("/process.", "/filesystem.")):
        return connect.refusal(request, failure)
    return http.reply({"code": failure.status, "message": failure.message}, failure.status)
