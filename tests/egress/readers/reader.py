"""A Python server's reading of each request: `reader.py SERVER PORT LOG`."""

import json
import posixpath
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


def note(method, path, raw):
    with open(sys.argv[3], "a") as log:
        print(json.dumps([method, posixpath.normpath(path), raw]), file=log)


class Careless(SimpleHTTPRequestHandler):
    """Never reads a body, so one that is sent on an open connection is its next request."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        note(self.command, self.translate_path(self.path).removeprefix(self.directory), self.path)
        self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET


async def asgi(scope, receive, send):
    note(scope["method"], scope["path"], scope["raw_path"].decode("latin-1"))
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


def main(server, port):
    if server == "aiohttp":
        from aiohttp import web

        async def handle(request):
            note(request.method, request.path, request.raw_path)
            return web.Response()

        app = web.Application()
        app.router.add_route("*", "/{all:(?s:.*)}", handle)
        web.run_app(app, host="127.0.0.1", port=port)
    elif server == "uvicorn":
        import uvicorn

        uvicorn.run(asgi, host="127.0.0.1", port=port, lifespan="off", log_level="critical")
    else:
        ThreadingHTTPServer(("127.0.0.1", port), Careless).serve_forever()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
