"""Importing from a real registry on loopback, and from one that plays tricks."""

import base64
import json
import os
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

import oxios
from harness import Server, cli, eventually
from helpers.watched import Notes
from oxios_server.domains.images import names
from oxios_server.domains.images.helper.registry import Registry
from remote.kit import Authority
from roots import entry, tar_of

PASSWORD = "dummy-password"
# Its bcrypt hash.
HTPASSWD = "$2b$04$ff0JiFNikCsggb6gGNPwqerwCWmMYwPbzbRdE9Z63z/ZL4EX3STg6"
BASIC = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
LOGIN = {"username": "me", "password": PASSWORD}


def fresh(store):
    return store.layout(tar_of(entry("file", os.urandom(8))))


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """The host of a docker-registry that asks for a password."""
    folder = tmp_path_factory.mktemp("registry")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        host = f"127.0.0.1:{spare.getsockname()[1]}"
    (folder / "htpasswd").write_text(f"me:{HTPASSWD}\n")
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": host},
        "auth": {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}},
    }
    (folder / "config.yml").write_text(json.dumps(settings))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["docker-registry", "serve", folder / "config.yml"], **quiet) as process:

        def listens():
            with suppress(httpx2.HTTPError):
                return httpx2.get(f"http://{host}/v2/", trust_env=False)

        try:
            eventually(listens)
            yield host
        finally:
            process.kill()


def push(registry, layout, repository, architecture):
    """As a Docker manifest. Returns what an index says of it."""
    client = httpx2.Client(base_url=f"http://{registry}", auth=("me", PASSWORD), trust_env=False)
    kind = "application/vnd.docker.distribution.manifest.v2+json"
    blobs = {f"sha256:{path.name}": path.read_bytes() for path in layout.glob("blobs/*/*")}
    digest = json.loads((layout / "index.json").read_text())["manifests"][0]["digest"]
    manifest = {"schemaVersion": 2, "mediaType": kind, **json.loads(blobs.pop(digest))}
    with client:
        for digest, data in blobs.items():
            place = client.post(f"/v2/{repository}/blobs/uploads/").headers["Location"]
            client.put(f"{place}&digest={digest}", content=data).raise_for_status()
        data, path = json.dumps(manifest), f"/v2/{repository}/manifests/{architecture}"
        reply = client.put(path, content=data, headers={"Content-Type": kind}).raise_for_status()
    platform = {"os": "linux", "architecture": architecture}
    digest = reply.headers["Docker-Content-Digest"]
    return {"mediaType": kind, "digest": digest, "size": len(data), "platform": platform}


def test_an_index_gives_this_hosts_platform(store, registry):
    own = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    other, ours = (
        push(registry, store.layout(tar_of(entry(name))), "team/multi", name)
        for name in ("s390x", own)
    )
    kind = "application/vnd.docker.distribution.manifest.list.v2+json"
    for tag, listed in (("latest", [other, ours]), ("foreign", [other])):
        httpx2.put(
            f"http://{registry}/v2/team/multi/manifests/{tag}",
            content=json.dumps({"schemaVersion": 2, "mediaType": kind, "manifests": listed}),
            headers={"Content-Type": kind},
            auth=("me", PASSWORD),
            trust_env=False,
        ).raise_for_status()

    replies = store.load(f"{registry}/team/multi", **LOGIN)
    assert [reply.step for reply in replies] == ["fetching", "unpacking", "unpacked", ""]
    assert os.listdir(store.roots()[0]) == [own]
    assert store.load(f"{registry}/team/multi@{ours['digest']}", **LOGIN)[0].step == "present"
    with pytest.raises(oxios.NotFound, match="only for: 'linux/s390x'"):
        store.load(f"{registry}/team/multi:foreign", **LOGIN)
    with pytest.raises(oxios.NotFound, match="has no absent in team/multi"):
        store.load(f"{registry}/team/multi:absent", **LOGIN)


def test_a_password_is_used_and_never_recorded(store, registry, tmp_path):
    push(registry, fresh(store), "private", "v1")
    source = f"{registry}/private:v1"

    def imported(*flags, **options):
        env = {"DOCKER_CONFIG": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return store.server.cli("image", "import", source, "--name=it", *flags, env=env, **options)

    assert "with no credentials" in imported().stderr
    with pytest.raises(oxios.PermissionDenied, match="with these credentials"):
        store.load(source, username="me", password=f"{PASSWORD}-wrong")
    with pytest.raises(oxios.InvalidRequest, match="neither a file nor a reference"):
        store.load(f"me:{PASSWORD}@{source}")
    assert imported("--username=me", "--password-stdin", input=f"{PASSWORD}\n").returncode == 0
    answer = json.dumps({"Username": "me", "Secret": PASSWORD})
    (tmp_path / "docker-credential-test").write_text(f"#!/bin/sh\necho '{answer}'\n")
    (tmp_path / "docker-credential-test").chmod(0o755)
    for saved in (
        {"auths": {f"https://{registry}/v1/": {"auth": BASIC}}},
        {"auths": {registry: {}}, "credsStore": "test"},
    ):
        (tmp_path / "config.json").write_text(json.dumps(saved))
        assert imported().returncode == 0

    kept = json.dumps(store.server.audit()) + store.server.log.read_text()
    kept += "".join(path.read_text() for path in store.path.glob("images/*"))
    assert source in kept
    assert PASSWORD not in kept and BASIC not in kept


def test_the_owner_can_set_a_default_registry(store, registry, home):
    push(registry, fresh(store), "library/short", "v1")
    words = ("image", "import", "short:v1", "--name=it", "--username=me", "--password-stdin")
    assert "[images] table" in cli(*words, home=home, input=PASSWORD).stderr
    (home / "config.toml").write_text(f'version = 1\n[images]\nregistry = "{registry}/library"\n')
    assert cli(*words, home=home, input=PASSWORD).returncode == 0
    assert str(names.reference("a/b", "r.test/library")) == "r.test/a/b:latest"


@contextmanager
def serving(answer, tls=None):
    """`answer(path, authorization)` gives the status, the headers and the body."""

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            # The first attempt is TLS.
            if self.rfile.peek(1)[:1] == b"G":
                super().handle()

        def do_GET(self):
            status, headers, body = answer(self.path, self.headers.get("Authorization"))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def content(layout, path):
    top = json.loads((layout / "index.json").read_text())["manifests"][0]["digest"]
    digest = top if "manifests" in path else path
    return (layout / "blobs/sha256" / digest.rpartition(":")[2]).read_bytes()


def test_tls_is_verified_and_only_helpers_read_what_comes(store, store_of, home, tmp_path):
    layout, issued = fresh(store), Authority(tmp_path).issue("registry")
    notes, env = Notes(tmp_path), {"SSL_CERT_FILE": str(issued["ca"])}

    def answer(path, authorization):
        return 200, {}, b"" if path == "/v2/" else content(layout, path)

    with (
        serving(answer, (issued["cert"], issued["key"])) as host,
        Server(home, command=notes.command, env=env) as trusting,
    ):
        with pytest.raises(oxios.Unavailable, match="certificate is not trusted"):
            store.load(f"{host}/app")
        assert store_of(trusting).load(f"{host}/app")[-1].image.layers == 1
    assert notes.imports(trusting.process.pid) & {"tarfile", "httpx2", "grpc"} == {"grpc"}
    specs = [each["spec"] for each in notes.helpers("")]
    assert [(len(s["read"]), len(s["write"]), s["network"], s["as_root"]) for s in specs] == [
        (0, 1, True, False),
        (1, 1, False, True),
    ]


def test_a_token_goes_to_the_registry_and_follows_no_redirect(store):
    layout, seen, extra = fresh(store), {}, b""

    def issuing(path, authorization):
        seen["login"] = (path, authorization)
        return 200, {}, b'{"access_token": "dummy-token"}'

    def storing(path, authorization):
        seen.setdefault("storage", set()).add(authorization)
        return 200, {}, (data := content(layout, path)) + extra * (data[0] == 0x1F)

    def answering(path, authorization):
        if authorization != "Bearer dummy-token":
            return 401, {"WWW-Authenticate": f'Bearer realm="http://{login}/t",service="s"'}, b""
        if "blobs" in path:
            return 307, {"Location": f"http://{storage}{path}"}, b""
        return 200, {}, content(layout, path)

    with ExitStack() as stack:
        login, storage, host = (
            stack.enter_context(serving(each)) for each in (issuing, storing, answering)
        )
        with pytest.raises(oxios.InvalidRequest, match="does not have that digest"):
            store.load(f"{host}/app@sha256:{'0' * 64}", **LOGIN)
        extra = bytes(1 << 20)
        with pytest.raises(oxios.InvalidRequest, match="bytes that its manifest says"):
            store.load(f"{host}/app", **LOGIN)
        extra = b""
        assert store.load(f"{host}/app", **LOGIN)[-1].image.layers == 1
    asked = "/t?service=s&scope=repository%3Aapp%3Apull"
    assert seen == {"login": (asked, f"Basic {BASIC}"), "storage": {None}}


@pytest.mark.parametrize(
    ("status", "headers", "body", "cause"),
    [
        (302, {"Location": "http://other.test/"}, b"", "not HTTPS"),
        (401, {"WWW-Authenticate": 'Bearer realm="http://other.test/"'}, b"", "not HTTPS"),
        (302, {"Location": "https://127.0.0.1/"}, b"", "own loopback"),
        (302, {"Location": "/again"}, b"", "more than 5 times"),
        (200, {}, bytes(5 << 20), "over 4M"),
        (200, {}, b'{"schemaVersion": 1}', "no manifest of an OCI"),
        (200, {}, b'{"config": {"digest": "sha256:../x", "size": 1}}', "manifest is not valid"),
        (429, {}, b"", "HTTP 429"),
    ],
    ids=range(8),
)
def test_a_distant_registry_is_spoken_to_only_over_https(status, headers, body, cause):
    asked = set()

    def answer(request):
        asked.add((request.url.scheme, request.url.host))
        return httpx2.Response(status, headers=headers, stream=httpx2.ByteStream(body))

    registry = Registry("registry.test", "app", "latest", **LOGIN)
    registry._client = httpx2.Client(transport=httpx2.MockTransport(answer))
    with pytest.raises(oxios.OxiosError, match=cause):
        registry.describe()
    assert asked == {("https", "registry.test")}
