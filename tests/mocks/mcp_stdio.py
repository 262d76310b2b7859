"""An MCP server on stdio with no dependencies, whose tools can misbehave on request."""

import json
import os
import sys
import threading
import time
import urllib.request
import uuid

INSTANCE = uuid.uuid4().hex
BIG = 1234567890123456789
SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer", "maximum": BIG}, "item": {"$ref": "#/$defs/item"}},
    "required": ["n"],
    "$defs": {"item": {"anyOf": [{"type": "string"}, {"type": "null"}]}},
}
PNG = "iVBORw0KGgoAAAAA"
cancelled = []
printing = threading.Lock()
# The request that this thread answers.
current = threading.local()


def send(**message):
    with printing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def report(**facts):
    if (token := current.params.get("_meta", {}).get("progressToken")) is not None:
        send(method="notifications/progress", params={"progressToken": token, **facts})


def steps():
    report(progress=0.5, total=1, message="half")
    report(progress=1)
    return "done"


def grow():
    TOOLS["grown"] = lambda: "new"
    send(method="notifications/tools/list_changed")
    return "grew"


def await_file(began, path):
    write(began)
    while not os.path.exists(path):
        time.sleep(0.02)
    return "found"


def mirror(**arguments):
    text = {"type": "text", "text": "see the structure"}
    return {"content": [text], "structuredContent": arguments}


def flood(stream, piece):
    # Bounded, so that it is harmless if the gateway does not stop it.
    for _ in range((64 << 20) // len(piece)):
        stream.write(piece)
    return "not stopped"


def read(path):
    with open(path) as file:
        return file.read()


def write(path):
    with open(path, "w") as file:
        return str(file.write("x"))


def fetch(url):
    # Loopback too goes by the sandbox's proxy.
    os.environ["no_proxy"] = ""
    return urllib.request.urlopen(url).read().decode()


def crash():
    print("out of luck", file=sys.stderr, flush=True)
    os._exit(3)


def hang(marker=None):
    if marker:
        write(marker)
    time.sleep(300)


TOOLS = {
    "echo": lambda **arguments: json.dumps(arguments),
    "instance": lambda: INSTANCE,
    "odd.name": lambda: "odd",
    "read": read,
    "write": write,
    "fetch": fetch,
    "crash": crash,
    "hang": hang,
    "cancelled": lambda: str(len(cancelled)),
    "long_line": lambda: flood(sys.stdout, "x" * 65536),
    "chatter": lambda: flood(sys.stdout, '{"jsonrpc":"2.0","method":"notifications/x"}\n'),
    "errors": lambda: flood(sys.stderr, "x" * 65536),
    "picture": lambda: {"content": [{"type": "image", "data": PNG, "mimeType": "image/png"}]},
    "structured": lambda: {"content": [], "structuredContent": {"n": 1}},
    "half_emoji": lambda: "cut \ud83d",
    "infinite": lambda: {"content": [], "structuredContent": {"n": 1, "most": float("inf")}},
    "nonsense": lambda: {"content": 7},
    "no_result": lambda: send(id=current.id) or hang(),
    "steps": steps,
    "grow": grow,
    "await_file": await_file,
    "mirror": mirror,
}


def listed(cursor):
    if not cursor:
        echo = {"name": "echo", "description": "Repeats.", "inputSchema": SCHEMA}
        return {"tools": [{**echo, "annotations": {"readOnlyHint": True}}], "nextCursor": "more"}
    loose = {"type": "object", "properties": {"n": {"maximum": float("inf")}, "any": True}}
    return {"tools": [{"name": name, "inputSchema": loose} for name in [*TOOLS][1:]]}


def result(method, params):
    if method == "initialize":
        about = {"name": "mock", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return listed(params.get("cursor"))
    try:
        value = TOOLS[params["name"]](**params.get("arguments", {}))
    except OSError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    return value if isinstance(value, dict) else {"content": [{"type": "text", "text": value}]}


def answer(message):
    current.id, current.params = message["id"], message.get("params", {})
    try:
        reply = {"result": result(message["method"], message.get("params", {}))}
    except KeyError as error:
        reply = {"error": {"code": -32602, "message": f"unknown: {error}"}}
    send(id=message["id"], **reply)


def serve():
    print("a banner that is not JSON", flush=True)
    for line in sys.stdin:
        message = json.loads(line)
        if "id" in message:
            threading.Thread(target=answer, args=(message,), daemon=True).start()
        elif message["method"] == "notifications/cancelled":
            cancelled.append(message)


if __name__ == "__main__":
    serve()
