"""Model providers on loopback, which refuse what the real ones would.

The protocols are at /v1/chat/completions, /v1/responses and /v1/messages. A preset's name before
that, as in /mistral/v1, chooses its dialect.
"""

import base64
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mocks import model_replies, model_rules
from mocks.model_replies import Says

__all__ = ["Fails", "MockProvider", "Says"]
_PROTOCOLS = {"chat/completions": "chat", "responses": "responses", "messages": "anthropic"}


@dataclass
class Fails:
    status: int
    message: str = "no"
    headers: dict = field(default_factory=dict)


def _images(value):
    """Pairs of a type and base64. The SDKs' types say where one may be."""
    if isinstance(value, dict):
        if value.get("type") == "base64":
            yield value["media_type"], value["data"]
        elif isinstance(url := value.get("url") or value.get("image_url"), str):
            yield from re.findall("^data:(.*);base64,(.*)", url)
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _images(inner)


def claude(name):
    """What the Models API says of one."""
    old = name == "claude-haiku-4-5"
    yes, new, budget = {"supported": True}, {"supported": not old}, {"supported": old}
    kinds = {"adaptive": new, "between_tools": new, "enabled": budget, "disabled": budget}
    effort = {**new, **dict.fromkeys(("low", "medium", "high", "xhigh", "max"), new)}
    capabilities = {"effort": effort, "thinking": {**yes, "types": kinds}}
    sizes = {"max_tokens": model_rules.CLAUDES[name], "max_input_tokens": 200_000}
    return {"type": "model", "id": name, "capabilities": capabilities, **sizes}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        name = self.path.rpartition("/v1/models/")[2]
        if name in model_rules.CLAUDES and self.headers["anthropic-version"]:
            self._json(200, claude(name))
        elif self.path.endswith("/api/ps"):
            self._json(200, {"models": self.server.loaded})
        else:
            self._fail(Fails(404))

    def do_POST(self):
        mock = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        dialect, _, route = self.path.partition("/v1/")
        dialect, protocol = dialect.lstrip("/"), _PROTOCOLS.get(route)
        mock.headers.append({name.lower(): value for name, value in self.headers.items()})
        mock.requests.append(request)
        mock.paths.append(self.path)
        found = _images(request.get("messages") or request.get("input"))
        mock.images.append([(kind, base64.b64decode(data, validate=True)) for kind, data in found])
        if not protocol or (protocol == "responses" and dialect not in ("", "openai")):
            answer = Fails(404)
        elif broken := model_rules.complaints(request, protocol, dialect):
            mock.rejected += broken
            answer = Fails(400, broken[0][1])
        else:
            answer = mock.script.pop(0) if mock.script else Fails(400, "the script has ended")
        answer = answer(request) if callable(answer) else answer
        if isinstance(answer, Fails):
            self._fail(answer)
        elif isinstance(answer, list):
            self._stream(answer, [], "done")
        else:
            self._stream(*getattr(model_replies, protocol)(answer, request, dialect), answer.ending)

    def _fail(self, answer):
        error = {"type": "error", "error": {"message": answer.message}}
        self._json(answer.status, error, **answer.headers)

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in {"connection": "close", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _json(self, status, value, **headers):
        body = json.dumps(value).encode()
        self._head(status, {"content-length": len(body), **headers})
        self.wfile.write(body)

    def _stream(self, body, end, ending):
        self._head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in body if ending in ("early", "drop", "hang") else body + end:
            named = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{named}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if ending == "hang":
            self.rfile.read(1)
            self.server.hung_up.set()
        elif ending != "drop":
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class MockProvider(ThreadingHTTPServer):
    """Each request takes the next of `script`: Says, Fails, raw events, or a function for one.

    A request that breaks a rule takes nothing, gets a 400, and is noted in `rejected`.
    """

    request_queue_size = 64

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.headers, self.paths, self.rejected = [], [], [], [], []
        # For each request, its (type, bytes).
        self.images = []
        # What Ollama's /api/ps lists.
        self.loaded = []
        self.hung_up = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        self.hung_up.set()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
