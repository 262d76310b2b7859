"""A model provider on loopback. It speaks OpenAI's chat completions and Anthropic's messages."""

import base64
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Says:
    """Text and arguments go out three characters at a time, and the calls' pieces interleave."""

    text: str = ""
    # Pairs of a name and its arguments.
    calls: list = field(default_factory=list)
    usage: tuple | None = (100, 10)
    # done, cut (out of tokens), early (the body ends), drop (the socket closes), error or hang.
    ending: str = "done"
    thought: str = ""


@dataclass
class Fails:
    status: int
    message: str = "no"
    headers: dict = field(default_factory=dict)


def _pieces(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


def _arguments(says):
    pieces = [_pieces(json.dumps(arguments)) for _, arguments in says.calls]
    for at in range(max(map(len, pieces), default=0)):
        yield from ((index, each[at]) for index, each in enumerate(pieces) if at < len(each))


def _openai(says):
    """The events of the reply, and those that end it."""

    def chunk(reason=None, **delta):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return {"id": "c", "object": "chat.completion.chunk", "choices": [choice]}

    body = [chunk(role="assistant")]
    body += [chunk(reasoning_content=piece) for piece in _pieces(says.thought)]
    body += [chunk(content=piece) for piece in _pieces(says.text)]
    for index, (name, _) in enumerate(says.calls):
        call = {"index": index, "id": f"call.{index}", "function": {"name": name}}
        body.append(chunk(tool_calls=[call]))
    for index, piece in _arguments(says):
        body.append(chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
    end = [chunk("length" if says.ending == "cut" else "tool_calls" if says.calls else "stop")]
    if says.usage:
        usage = {"prompt_tokens": says.usage[0], "completion_tokens": says.usage[1]}
        end.append({"choices": [], "usage": usage})
    return body, [*end, "[DONE]"]


def _anthropic(says):
    def start(index, **block):
        return {"type": "content_block_start", "index": index, "content_block": block}

    def delta(index, **delta):
        return {"type": "content_block_delta", "index": index, "delta": delta}

    read, written = says.usage or (0, 0)
    usage = {"input_tokens": read // 2, "cache_read_input_tokens": read - read // 2}
    message = {"id": "m", "role": "assistant", "content": [], "usage": usage}
    body = [{"type": "message_start", "message": message}, {"type": "ping"}]
    if says.thought:
        body.append(start(0, type="thinking", thinking="", signature=""))
        body += [delta(0, type="thinking_delta", thinking=p) for p in _pieces(says.thought)]
        body.append(delta(0, type="signature_delta", signature="signed"))
    body.append(start(1, type="text", text=""))
    body += [delta(1, type="text_delta", text=piece) for piece in _pieces(says.text)]
    for at, (name, _) in enumerate(says.calls):
        body.append(start(2 + at, type="tool_use", id=f"toolu_{at}", name=name, input={}))
    body += [delta(2 + at, type="input_json_delta", partial_json=p) for at, p in _arguments(says)]
    reason = "max_tokens" if says.ending == "cut" else "tool_use" if says.calls else "end_turn"
    last = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": written}}
    return body, [{"type": "message_delta", **last}, {"type": "message_stop"}]


def _openai_images(messages):
    """Only a user's message can have one, and it cannot come between a call and its result."""
    unanswered = set()
    for message in messages:
        assert message["role"] == "tool" or not unanswered, "a tool call has no result"
        unanswered |= {call["id"] for call in message.get("tool_calls", ())}
        unanswered.discard(message.get("tool_call_id"))
        for part in message["content"] if isinstance(message["content"], list) else ():
            if part["type"] != "text":
                assert (message["role"], part["type"]) == ("user", "image_url"), "misplaced image"
                yield re.fullmatch("data:(.*);base64,(.*)", part["image_url"]["url"]).groups()


def _anthropic_images(blocks):
    for block in blocks if isinstance(blocks, list) else ():
        assert block.get("text") != "", "text content blocks must be non-empty"
        if block.get("type") == "image":
            assert block["source"]["type"] == "base64"
            yield block["source"]["media_type"], block["source"]["data"]
        yield from _anthropic_images(block.get("content"))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        mock = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        mock.headers.append({name.lower(): value for name, value in self.headers.items()})
        mock.requests.append(request)
        read = _anthropic_images if self.path == "/v1/messages" else _openai_images
        found = list(read(request["messages"])) if '"image' in json.dumps(request) else []
        mock.images.append([(kind, base64.b64decode(data, validate=True)) for kind, data in found])
        answer = mock.script.pop(0) if mock.script else Fails(400, "the script has ended")
        answer = answer(request) if callable(answer) else answer
        self.close_connection = True
        if isinstance(answer, Fails):
            self._fail(answer)
        elif isinstance(answer, list):
            self._stream(answer, [], "done")
        else:
            speak = {"/v1/chat/completions": _openai, "/v1/messages": _anthropic}[self.path]
            self._stream(*speak(answer), answer.ending)

    def _fail(self, answer):
        body = json.dumps({"type": "error", "error": {"message": answer.message}}).encode()
        self.send_response(answer.status)
        for name, value in {"content-length": len(body), **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, body, end, ending):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        error = {"type": "error", "error": {"type": "overloaded_error", "message": "overloaded"}}
        for event in [*body, *{"done": end, "cut": end, "error": [error]}.get(ending, [])]:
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
    """Each request takes the next of `script`: Says, Fails, raw events, or a function for one."""

    request_queue_size = 64

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.headers = [], [], []
        # For each request, its (type, bytes).
        self.images = []
        self.hung_up = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        self.hung_up.set()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
