"""Uploads and downloads. Both are streamed, so no file is ever held here."""

from __future__ import annotations

import asyncio
import posixpath
import re
import zlib
from collections.abc import AsyncGenerator, AsyncIterator
from urllib.parse import quote, unquote

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import Request
from starlette.responses import Response

from oxios._e2b import http, limits
from oxios._e2b.failures import Failure, unsupported
from oxios._e2b.http import Json, Streamed
from oxios._e2b.sessions import Actor
from oxios.errors import OxiosError
from oxios.v1.files_pb2 import UploadRequest, UploadStart

_CHUNK = 1 << 20
_FILENAME = re.compile(r'; *filename="((?:\\.|[^"\\])*\\?)"', re.IGNORECASE)
# A file's name, then its bytes, then None, and so on for each file.
Pieces = AsyncIterator[str | bytes | None]


async def download(actor: Actor, request: Request) -> Response:
    path = actor.path(request.query_params.get("path", ""))

    async def content() -> AsyncGenerator[bytes]:
        files = actor.kernel.files
        async with files.download(path=path, sandbox_id=actor.box, user=actor.user) as replies:
            first = await anext(replies, None)
            if first is None or first.size or not first.data:
                headers["content-length"] = str(first.size if first else 0)
            yield b""
            yield first.data if first else b""
            async for reply in replies:
                yield reply.data

    # A guest wrote it, so a browser must not run it as a page of this origin.
    name = quote(posixpath.basename(path), safe="")
    headers = {"content-disposition": f"attachment; filename*=UTF-8''{name}"}
    headers["x-content-type-options"] = "nosniff"
    # An error must come before the status does.
    await anext(parts := content())
    return Streamed(parts, "application/octet-stream", headers)


async def upload(actor: Actor, request: Request) -> Response:
    if any(name.startswith("x-metadata-") for name in request.headers):
        raise unsupported("metadata on files")
    kind, parameters = parse_options_header(request.headers.get("content-type"))
    path, body = request.query_params.get("path", ""), _decoded(request)
    is_form = kind == b"multipart/form-data"
    pieces = _parts(body, parameters.get(b"boundary", b"")) if is_form else _whole(body)
    written: list[Json] = []
    async for name in pieces:
        # A URL that was signed for one path is good for no other.
        if not (wanted := path or name) or (path and written):
            raise Failure(400, "give each file one path")
        if len(written) >= limits.UPLOAD_FILES:
            raise Failure(400, f"an upload can have at most {limits.UPLOAD_FILES} files")
        await _store(actor, target := actor.path(str(wanted)), pieces)
        written.append({"name": posixpath.basename(target), "type": "file", "path": target})
    return http.reply(written)


async def _store(actor: Actor, path: str, pieces: Pieces) -> None:
    failed: list[Exception] = []

    async def requests() -> AsyncIterator[UploadRequest]:
        yield UploadRequest(start=UploadStart(path=path, sandbox_id=actor.box, user=actor.user))
        data = bytearray()
        try:
            while isinstance(piece := await anext(pieces), bytes):
                data += piece
                if len(data) >= _CHUNK:
                    yield UploadRequest(data=bytes(data))
                    data.clear()
        except Exception as error:
            # With no finish, nothing is stored.
            failed.append(error)
            return
        yield UploadRequest(data=bytes(data))
        yield UploadRequest(finish=True)

    try:
        await actor.kernel.files.upload(requests())
    except OxiosError as error:
        raise (failed[0] if failed else error) from None


async def _decoded(request: Request) -> AsyncIterator[bytes]:
    if (encoding := request.headers.get("content-encoding", "identity")) not in (
        "identity",
        "gzip",
    ):
        raise Failure(400, "an upload is plain or gzip")
    size = 0
    async for chunk in _unzipped(request) if encoding == "gzip" else http.chunks(request):
        if (size := size + len(chunk)) > limits.UPLOAD_BYTES:
            raise Failure(413, f"an upload can have at most {limits.UPLOAD_BYTES >> 30} GiB")
        yield chunk


async def _unzipped(request: Request) -> AsyncIterator[bytes]:
    unzipper = zlib.decompressobj(31)
    try:
        async for chunk in http.chunks(request):
            while data := unzipper.decompress(unzipper.unconsumed_tail + chunk, _CHUNK):
                chunk = b""
                yield data
                # A little input can unzip to a lot, and other requests need their turn.
                await asyncio.sleep(0)
            if unzipper.unused_data:
                raise zlib.error("more follows its end")
        if not unzipper.eof:
            raise zlib.error("it is cut short")
    except zlib.error as error:
        raise Failure(400, f"the upload is not valid gzip: {error}") from None


async def _whole(body: AsyncIterator[bytes]) -> Pieces:
    yield ""
    async for chunk in body:
        yield chunk
    yield None


async def _parts(body: AsyncIterator[bytes], boundary: bytes) -> Pieces:
    ready: list[str | bytes | None] = []
    head, ended = bytearray(), list[bool]()

    def on_header(data: bytes, start: int, end: int) -> None:
        head.extend(data[start:end])
        if len(head) > limits.HEADER_BYTES:
            raise FormParserError("a part's headers are too long")

    def on_headers() -> None:
        ready.append(_filename(head.decode()))
        head.clear()

    try:
        parser = MultipartParser(
            boundary,
            {
                "on_header_value": on_header,
                "on_headers_finished": on_headers,
                "on_part_data": lambda data, start, end: ready.append(bytes(data[start:end])),
                "on_part_end": lambda: ready.append(None),
                "on_end": lambda: ended.append(True),
            },
        )
        async for chunk in body:
            parser.write(chunk)
            for piece in ready:
                yield piece
            ready.clear()
    except ValueError as error:
        raise Failure(400, f"the upload is not a valid form: {error}") from None
    if not ended:
        raise Failure(400, "the upload is cut short")


def _filename(headers: str) -> str:
    """The whole path, which a form's usual reader would cut to its last part."""
    name = found[1] if (found := _FILENAME.search(headers)) else ""
    name = re.sub(r'\\([\\"])', r"\1", name)
    return re.sub("%(?:22|0[9AD])", lambda escape: unquote(escape[0]), name)


ROUTES = {"GET /files": download, "POST /files": upload}
