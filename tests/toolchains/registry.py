"""A private registry on loopback, with one small library for each package manager."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PASSWORD = "canary0password"
BASIC = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
# Debian's builds of Maven's plugins and of JUnit.
MAVEN = Path("/usr/share/maven-repo")


def _zip(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def _tar(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (entry := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def _pypi(url):
    info = "answer-1.0.dist-info"
    files = {
        "answer.py": "ANSWER = 42\n",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    wheel = _zip(
        {**files, f"{info}/RECORD": "".join(f"{n},,\n" for n in (*files, f"{info}/RECORD"))}
    )
    name = "answer-1.0-py3-none-any.whl"
    page = f'<a href="/pypi/{name}#sha256={hashlib.sha256(wheel).hexdigest()}">{name}</a>'
    return {"/pypi/answer/": page, f"/pypi/{name}": wheel}


def _npm(url):
    about = {"name": "answer", "version": "1.0.0"}
    package = _tar(
        {"package/package.json": json.dumps(about), "package/index.js": "exports.ANSWER = 42\n"}
    )
    digest = base64.b64encode(hashlib.sha512(package).digest()).decode()
    path = "/npm/answer/-/answer-1.0.0.tgz"
    version = {**about, "dist": {"tarball": url + path, "integrity": f"sha512-{digest}"}}
    index = {"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    return {"/npm/answer": index, path: package}


def _cargo(url):
    crate = _tar(
        {
            "answer-1.0.0/Cargo.toml": '[package]\nname = "answer"\nversion = "1.0.0"\n',
            "answer-1.0.0/src/lib.rs": "pub const ANSWER: i32 = 42;\n",
        }
    )
    line = {"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    return {
        "/cargo/config.json": {"dl": f"{url}/cargo/crates", "auth-required": True},
        "/cargo/an/sw/answer": {**line, "cksum": hashlib.sha256(crate).hexdigest()},
        "/cargo/crates/answer/1.0.0/download": crate,
    }


def _go(url):
    module, at = "module example.test/answer\n", "/go/example.test/answer/@v"
    files = {"go.mod": module, "answer.go": "package answer\n\nconst ANSWER = 42\n"}
    return {
        f"{at}/list": "v1.0.0\n",
        f"{at}/v1.0.0.info": {"Version": "v1.0.0"},
        f"{at}/v1.0.0.mod": module,
        f"{at}/v1.0.0.zip": _zip({f"example.test/answer@v1.0.0/{n}": t for n, t in files.items()}),
    }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.files.get(self.path)
        if self.path.startswith("/maven/") and ".." not in self.path:
            file = MAVEN / self.path.removeprefix("/maven/")
            body = file.read_bytes() if file.is_file() else None
        # Go sends no password without TLS.
        known = self.headers["Authorization"] in (f"Basic {BASIC}", f"Bearer {PASSWORD}", PASSWORD)
        status = 401 if not (known or self.path.startswith("/go/")) else 200 if body else 404
        kind = {dict: "application/json", str: "text/html"}.get(type(body), "binary/octet-stream")
        body = json.dumps(body) if isinstance(body, dict) else body
        body = b"" if status != 200 else body.encode() if isinstance(body, str) else body
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
        else:
            self.send_header("Cache-Control", "public, max-age=86400")
            self.send_header("Vary", self.server.vary)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Registry(ThreadingHTTPServer):
    """Serves inside a `with` block."""

    def __init__(self, vary="Accept-Encoding"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.vary = vary
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"http://{self.host}"
        self.with_password = f"http://me:{PASSWORD}@{self.host}"
        kinds = (_pypi, _npm, _cargo, _go)
        self.files = {path: body for kind in kinds for path, body in kind(self.url).items()}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
