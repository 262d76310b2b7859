"""A guest's server, for the tests of ports. Arguments: a host and a port.

A request's path chooses what it does. /ws is a WebSocket that echoes short messages.
"""

import base64
import hashlib
import json
import os
import socket
import sys
import threading

PAGE = b"""<title>mine</title><p>served from inside</p><script>
const socket = new WebSocket(`ws://${location.host}/ws`);
socket.onopen = () => socket.send("ping");
socket.onmessage = (event) => document.body.insertAdjacentHTML("beforeend", `<b>${event.data}</b>`);
</script>"""


def reply(client, body, kind="text/plain", status="200 OK", more=""):
    head = f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n{more}\r\n"
    client.sendall(head.encode() + body)


def websocket(client, stream, headers):
    key = headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
    client.sendall(
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Accept: %s\r\n\r\n" % accept
    )
    while head := stream.read(2):
        mask, data = stream.read(4), stream.read(head[1] & 127)
        client.sendall(bytes([head[0], len(data), *(b ^ mask[i % 4] for i, b in enumerate(data))]))
        if head[0] & 15 == 8:
            return


def answer(client, stream):
    path = stream.readline().split()[1].decode()
    lines = iter(lambda: stream.readline().decode().strip(), "")
    headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
    if path == "/digest" and "upgrade" in headers:
        client.sendall(b"HTTP/1.1 101 OK\r\nUpgrade: raw\r\nConnection: Upgrade\r\n\r\n")
    if path == "/ws":
        websocket(client, stream, headers)
    elif path == "/digest":
        client.sendall(hashlib.sha256(stream.read()).hexdigest().encode())
    elif path == "/count":
        reply(client, b"%d" % len(stream.read()))
    elif path == "/speak-first":
        client.sendall(b"over")
        client.shutdown(socket.SHUT_WR)
        print("heard", stream.read().decode(), flush=True)
    elif path == "/hold":
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\nheld")
        stream.read()
    elif path == "/last":
        reply(client, b"x" * 1_000_000)
        os._exit(0)
    elif path == "/page":
        reply(client, PAGE, "text/html")
    elif path.startswith("/to/"):
        reply(client, b"", status="302 Found", more=f"Location: {path[4:]}\r\n")
    else:
        body = stream.read(int(headers.get("content-length", 0))).decode()
        reply(client, json.dumps({"path": path, "headers": headers, "body": body}).encode())


def serve(client):
    try:
        with client, client.makefile("rb") as stream:
            answer(client, stream)
    except (OSError, IndexError):
        pass


family, *_, address = socket.getaddrinfo(*sys.argv[1:3], type=socket.SOCK_STREAM)[0]
listener = socket.create_server(address[:2], family=family, backlog=512)
print("listening", flush=True)
while True:
    threading.Thread(target=serve, args=(listener.accept()[0],)).start()
