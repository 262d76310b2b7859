"""Whatever passes a rule is inside it as a real server reads it.

FUZZ_SECONDS=N runs every server for that long, and FUZZ_SEED=N takes another walk.
"""

import contextlib
import itertools
import os
import random
import socket
import time
from collections import Counter

import pytest

from egress import servers
from egress.rig import read_all

SECONDS, SEED = (int(os.environ.get(name, "0")) for name in ("FUZZ_SECONDS", "FUZZ_SEED"))
SERVERS = ["nginx", "nginx before node", "aiohttp", "http.server"]
SERVERS += ["node", "go", "uvicorn", "apache", "tomcat", "nginx before tomcat"] * bool(SECONDS)
RULES = {"/pub/acme": ("GET", "HEAD"), "/in": ("POST",), "/@acme": ("GET",)}
DOTS = [*".....", "%2e", "%2E", "%252e", "%25%32%65", "%c0%ae", "%u002e", "%ef%bc%8e"]
SLASHES = [*"//////\\", "%2f", "%2F", "%252f", "%5c", "%255c", "//", "%c0%af", "%ef%bc%8f"]
NOISE = [*";?#%+:~*", ";a=b", "%3b", "%3f", "%23", "%00", "%09", "%0d%0a", "%20", "%ff", "%2509"]
NOISE += ["%e2%80%8c", "%e2%80%a5", "\t", "\x7f", "\xc3\xa9", "%25", "%2"]
NAMES = ["a", "acme", "pub", "private", "@b", "a.b", "%41", "%c3%a9"]
QUERIES = ["?a=/../b", "?_method=DELETE", "?a&%5Fmethod=DELETE", "?a;_method=DELETE", "?_method"]
HEADERS = ["X-HTTP-Method-Override: DELETE", "x-http-method-override:\r\n DELETE", "A: b\rC: d"]
HEADERS += ["Connection: Upgrade\r\nUpgrade: h2c", "Connection: Upgrade\r\nUpgrade: websocket"]
HEADERS += ["Connection: keep-alive", "Connection: content-length", "Expect: 100-continue"]
HEADERS += ["Content-Type: application/x-www-form-urlencoded", "Content-Length: 0", "Host: b"]
SMUGGLED = "DELETE /private HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"


def target(pick, prefix):
    def sometimes(items, chance):
        return pick.choice(items) if pick.random() < chance else ""

    def part():
        dots = pick.choice(DOTS) + sometimes(NOISE, 0.1) + pick.choice(DOTS)
        return (dots if pick.random() < 0.3 else pick.choice(NAMES)) + sometimes(NOISE, 0.2)

    start = "".join(sometimes([f"%{ord(c):02x}", c.upper(), c * 2], 0.02) or c for c in prefix)
    rest = "".join(pick.choice(SLASHES) + part() for _ in range(pick.randrange(4)))
    whole = sometimes(["http://127.0.0.1", "//b", "/private/.."], 0.05) + start
    return whole + sometimes(NOISE, 0.05) + rest + sometimes(QUERIES, 0.1)


def framed(pick):
    """The last headers and the body."""
    body = pick.choice([SMUGGLED, SMUGGLED, "_method=DELETE", "a=b"])
    chunks = f"{len(body):x}{pick.choice(['', ';a', ' ', ';a' + chr(10)])}\r\n{body}\r\n0\r\n\r\n"
    coding = pick.choice([": chunked", ": chunked", " : chunked", ": gzip, chunked", ":\tChunked"])
    return pick.choice(
        [
            f"Content-Length: {len(body)}\r\n\r\n{body}",
            f"Content-Length: {pick.choice(['0', '+3', '3, 3', '03'])}\r\n\r\n{body}",
            f"Transfer-Encoding{coding}\r\n\r\n{chunks}",
            f"Content-Length: 4\r\nTransfer-Encoding{coding}\r\n\r\n{chunks}",
            f"Content-Length: {5 + len(body)}\r\nTransfer_Encoding{coding}\r\n\r\n0\r\n\r\n{body}",
        ]
    )


def request(pick):
    prefix, methods = pick.choice([*RULES.items()])
    method = pick.choice([*methods * 8, "DELETE", "POST", "get"])
    version = pick.choice(["1.1"] * 9 + ["1.0"])
    headers = "".join(f"{each}\r\n" for each in HEADERS if pick.random() < 0.02)
    end = framed(pick) if pick.random() < (0.7 if method == "POST" else 0.1) else "\r\n"
    return f"{method} {target(pick, prefix)} HTTP/{version}\r\nHost: 127.0.0.1\r\n{headers}{end}"


def send(address, text):
    """Returns once the server has answered all that it will."""
    last = "GET /pub/acme HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n"
    with socket.create_connection(address, timeout=10) as sock, contextlib.suppress(OSError):
        sock.sendall((text + last).encode("latin-1"))
        sock.shutdown(socket.SHUT_WR)
        return read_all(sock)
    return b""


def outside(log):
    return [
        (method, path, raw)
        for method, path, raw in servers.readings(log)
        if not any(method in RULES[p] and f"{path}/".startswith(f"{p}/") for p in RULES)
    ]


@pytest.mark.parametrize("name", SERVERS)
def test_nothing_arrives_that_the_server_reads_as_outside_the_rules(stack, start, tmp_path, name):
    port = servers.start(stack, name, tmp_path, log := tmp_path / "log")
    rig = start(*(f"{','.join(RULES[path])} 127.0.0.1:{port}{path}" for path in RULES))
    connect = f"CONNECT 127.0.0.1:{port} HTTP/1.1\r\nHost: a\r\n\r\n"
    pick, end, counts = random.Random(f"{SEED} {name}"), time.monotonic() + SECONDS, Counter()
    for _ in itertools.takewhile(lambda n: n < 300 or time.monotonic() < end, itertools.count()):
        answers = send(rig.proxy, connect + request(pick))
        counts["refused" if b"\r\n\r\noxios: " in answers else "passed"] += 1
    assert outside(log) == []
    assert min(counts["refused"], counts["passed"], len(servers.readings(log))) > 30

    # The control: with no proxy in the way, such requests do lead this server outside.
    for _ in range(300):
        send(("127.0.0.1", port), request(pick))
    escaped = [each for each in outside(log) if each[0] == "GET" and "/pub/acme" in each[2]]
    assert escaped
    print(f"\n{name}: {dict(counts)}; with no proxy, {len(outside(log))} readings of 300 got out")
