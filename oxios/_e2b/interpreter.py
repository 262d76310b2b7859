"""The calls of the code-interpreter SDKs, as the kernel's cells and contexts."""

from __future__ import annotations

import asyncio
import base64
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import cache
from importlib import resources

from starlette.requests import Request
from starlette.responses import Response

from oxios._e2b import http, lifecycle, limits
from oxios._e2b.failures import Failure, unsupported
from oxios._e2b.http import Body, Json, Streamed
from oxios._e2b.sessions import Actor, Session
from oxios._shared.shielding import shielded
from oxios.errors import Conflict, OxiosError
from oxios.v1 import code_pb2 as pb

_DEFAULT, _TEMPLATE = "default", "code-interpreter-v1"
_LANGUAGES = ("python", "bash")
_MAX_OUTPUT_BYTES = 6 << 20
# Code written for E2B expects what is printed in one breath to come as one piece.
_GATHER_SECONDS = 0.05
_TEXT = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "application/javascript": "javascript",
}
_BINARY = {"image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf"}
# The last two are from formats.py.
_JSON = {"application/json": "json", "e2b/data+json": "data", "e2b/chart+json": "chart"}


class _Context(Body):
    language: str | None = None
    cwd: str | None = None


class _Cell(Body):
    code: str
    context_id: str | None = None
    language: str | None = None
    env_vars: dict[str, str] | None = None


def _language(asked: str | None) -> str:
    if asked and asked.lower() not in _LANGUAGES:
        raise unsupported(f"cells in {asked[:32]}", "use python or bash, or run a command")
    return (asked or "").lower()


@cache
def _formats() -> str:
    return (resources.files(__package__) / "formats.py").read_text()


async def _create(actor: Actor, asked: _Context, name: str = "") -> pb.CodeContext:
    made = await actor.kernel.code.create_context(
        sandbox_id=actor.box,
        name=name,
        language=_language(asked.language),
        cwd=actor.path(asked.cwd or ""),
        user=actor.user,
        env={**actor.env, "OXIOS_STARTUP": _formats()},
    )
    return made.context


async def _contexts(actor: Actor) -> dict[str, pb.CodeContext]:
    """With the default one, which the kernel would make for root and without E2B's formats."""
    listed = await actor.kernel.code.list_contexts(sandbox_id=actor.box)
    found = {context.name: context for context in listed.contexts}
    if _DEFAULT not in found:
        # It is taken only if another call has just made it.
        with suppress(Conflict):
            found = {_DEFAULT: await shielded(_create(actor, _Context(), _DEFAULT)), **found}
    await actor.session.check_running()
    return found


async def warm(session: Session) -> None:
    """Starts the interpreter of its template, whose packages commands then have too."""
    if session.found.record.options.template == _TEMPLATE and not session.found.info.image:
        # Commands and files work without it, and the first cell says what is wrong.
        with suppress(OxiosError, Failure):
            await _contexts(Actor.of(session, ""))


def _described(context: pb.CodeContext) -> Json:
    return {"id": context.name, "language": context.language, "cwd": context.cwd}


async def create(actor: Actor, request: Request) -> Response:
    return http.reply(_described(await _create(actor, await http.parsed(request, _Context))))


async def list_(actor: Actor, request: Request) -> Response:
    return http.reply([*map(_described, (await _contexts(actor)).values())])


async def restart(actor: Actor, request: Request) -> Response:
    await actor.kernel.code.restart_context(sandbox_id=actor.box, name=request.path_params["id"])
    return Response(status_code=204)


async def remove(actor: Actor, request: Request) -> Response:
    await actor.kernel.code.delete_context(sandbox_id=actor.box, name=request.path_params["id"])
    return Response(status_code=204)


async def execute(actor: Actor, request: Request) -> Response:
    """It has no timeout of its own: an SDK hangs up, which interrupts the cell."""
    asked, held = await http.parsed(request, _Cell), actor.kernel.token._held.limits
    cell = pb.RunCodeRequest(
        code=asked.code,
        sandbox_id=actor.box,
        context=asked.context_id or _DEFAULT,
        language=_language(asked.language),
        env=asked.env_vars,
        timeout_seconds=min(limits.LONGEST_TIMEOUT, lifecycle.time_limit(actor.kernel)),
        max_output_bytes=int(min(_MAX_OUTPUT_BYTES, held.get("output_bytes", _MAX_OUTPUT_BYTES))),
    )
    if cell.context not in (_DEFAULT, *await _contexts(actor)):
        raise Failure(404, f"context {cell.context[:64]!r} not found")
    return Streamed(_lines(actor, cell), "application/x-ndjson")


async def _lines(actor: Actor, cell: pb.RunCodeRequest) -> AsyncGenerator[bytes]:
    try:
        async with (
            actor.kernel.code.stream(cell=cell) as replies,
            aclosing(_gathered(replies)) as gathered,
        ):
            async for reply in gathered:
                if reply.result.state_lost:
                    await actor.session.check_running()
                yield b"".join(http.encoded(line) + b"\n" for line in _translated(reply))
    except OxiosError as error:
        # For a sandbox that has ended, the SDKs expect the connection to break.
        if (failure := await actor.session.explained(error)).status in (401, 502):
            raise failure from None
        yield http.encoded(_error(type(error).__name__, failure.message, "")) + b"\n"


async def _gathered(
    replies: AsyncIterator[pb.StreamCodeResponse],
) -> AsyncGenerator[pb.StreamCodeResponse]:
    now, coming = asyncio.get_running_loop().time, asyncio.ensure_future(anext(replies, None))
    try:
        while reply := await coming:
            kind, end = reply.WhichOneof("message"), now() + _GATHER_SECONDS
            coming = asyncio.ensure_future(anext(replies, None))
            while kind in ("stdout", "stderr") and now() < end:
                await asyncio.wait([coming], timeout=end - now())
                more = coming.done() and not coming.exception() and coming.result()
                if not (more and more.WhichOneof("message") == kind):
                    break
                setattr(reply, kind, getattr(reply, kind) + getattr(more, kind))
                coming = asyncio.ensure_future(anext(replies, None))
            yield reply
    finally:
        coming.cancel()
        await asyncio.gather(coming, return_exceptions=True)


def _output(stream: str, text: str) -> Json:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def _error(name: str, message: str, traceback: str) -> Json:
    return {"type": "error", "name": name, "value": message, "traceback": traceback}


def _translated(reply: pb.StreamCodeResponse) -> list[Json]:
    if (kind := reply.WhichOneof("message")) in ("stdout", "stderr"):
        return [_output(kind, getattr(reply, kind))]
    if kind == "display":
        return [_result(reply.display)]
    result, error = reply.result, reply.result.error
    cut = [name for name in ("stdout", "stderr") if getattr(result, f"{name}_cut").total_bytes]
    notes = [*result.warnings, *(f"{name} was too long, and is cut short" for name in cut)]
    notes += (denial.message for denial in result.denials)
    return [
        *(_output("stderr", f"oxios: {note}\n") for note in notes),
        *([_error(error.name, error.message, error.traceback)] if error.name else []),
        {"type": "number_of_executions", "execution_count": result.execution_count},
        {"type": "end_of_execution"},
    ]


def _result(display: pb.Display) -> Json:
    result: Json = {"type": "result", "is_main_result": display.is_value}
    for kind, data in display.data.items():
        value = (
            base64.b64encode(data).decode() if kind in _BINARY else data.decode(errors="replace")
        )
        if kind.endswith("json"):
            with suppress(ValueError, RecursionError):
                value = json.loads(value, parse_constant=lambda name: None)
        elif kind.startswith("image/") and kind not in _TEXT:
            value = base64.b64encode(data).decode()
        if name := _TEXT.get(kind) or _BINARY.get(kind) or _JSON.get(kind):
            result[name] = value
        else:
            result.setdefault("extra", {})[kind] = value
    # E2B gives a string without its quotes.
    if len(text := result.get("text", "")) > 1 and text[0] == text[-1] and text[0] in "'\"":
        result["text"] = text[1:-1]
    return result


ROUTES = {
    "POST /execute": execute,
    "POST /contexts": create,
    "GET /contexts": list_,
    "POST /contexts/{id}/restart": restart,
    "DELETE /contexts/{id}": remove,
}
