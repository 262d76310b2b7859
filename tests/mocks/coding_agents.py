"""The model APIs that coding agents call, over TLS on loopback. Each demands the real key.

Asked for the task, the model calls one tool, and says DONE once it has the result. It answers
anything else, such as a request for a title, with a word.
"""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "dummy-key-5c1f9e7a3b8d2046"
TASK = "carry out the errand"
DONE = "Errand-accomplished"
_RESULTS = ('"tool_result"', '_call_output"', '"functionResponse"')


def _anthropic(text, call, serial):
    usage = {"input_tokens": 10, "output_tokens": 1}
    message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": "m"}
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{serial}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    end = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(text, call, serial):
    content = [{"type": "output_text", "text": text}]
    item = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": content}
    if call:
        item = {"type": "custom_tool_call", "call_id": f"call_{serial}", "name": call[0]}
        item["input"] = call[1]
    response = {"id": f"resp_{serial}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def _chat(text, call, serial):
    choice = {"index": 0, "delta": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return [{"id": f"chat_{serial}", "object": "chat.completion.chunk", "choices": [choice]}]


def _gemini(text, call, serial):
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": text}
    return [
        {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    ]


_SPEAKERS = {"messages": _anthropic, "responses": _responses, "completions": _chat}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self._send(404, "application/json", "{}")

    def do_POST(self):
        mock, body = self.server, self.rfile.read(int(self.headers["content-length"])).decode()
        path = self.path.partition("?")[0]
        keys = [self.headers[name] for name in ("x-api-key", "x-goog-api-key", "authorization")]
        if not {KEY, f"Bearer {KEY}"}.intersection(keys):
            self._send(401, "application/json", '{"error": {"message": "that is not the key"}}')
            return
        mock.bodies.append(body)
        speak = _SPEAKERS.get(path.rpartition("/")[2])
        events = (speak or _gemini)(*mock.answer(body), len(mock.bodies))
        if not (speak or "stream" in path):
            self._send(200, "application/json", json.dumps(events[0]))
            return
        named = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
        lines = (f"{name}data: {json.dumps(e)}\n\n" for name, e in zip(named, events, strict=True))
        self._send(200, "text/event-stream", "".join(lines))

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class MockApi(ThreadingHTTPServer):
    """`call` is a tool's name and arguments. With none, the model answers the task with `edit`."""

    def __init__(self, identity, call, edit=""):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(identity["cert"], identity["key"])
        self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.host = f"127.0.0.1:{self.server_port}"
        self.bodies = []
        self._call, self._edit = call, edit
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def answer(self, body):
        if TASK not in body or (self._call and f'"{self._call[0]}"' not in body):
            return "Hello", None
        if not self._call or any(mark in body.rpartition(TASK)[2] for mark in _RESULTS):
            edit, self._edit = self._edit, ""
            return f"{DONE}\n\n{edit}", None
        return "", self._call

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
