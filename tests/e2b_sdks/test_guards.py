"""What the endpoint keeps apart and refuses. Each has its control."""

import http.server
import json
import resource
import socket
import ssl
import threading
import urllib.request
from contextlib import ExitStack

import e2b
import pytest
from e2b import Sandbox

from e2b_sdks.kit import Endpoint, out
from harness import cli, eventually
from oxios._e2b import keys, limits
from remote.kit import Authority


def as_holder(box, token=None):
    token = box._envd_access_token if token is None else token
    return {"E2b_Sandbox_Id": box.sandbox_id, "X_Access_Token": token}


@pytest.mark.parametrize("volume", [None, "e2b-tenant"])
def test_sandboxes_see_neither_each_others_files_nor_the_keys(server, mint, tmp_path, volume):
    (data := tmp_path / "data").mkdir()
    (data / "shown").write_text("shown")
    key = server.mint(read=[data], volume=volume) if volume else mint(read=[data])
    key.files.write(path="canary", text="canary")
    path = key.files.stat(path="canary").real_path
    one, two = (Sandbox.create(api_key=key.token.reveal()) for _ in "12")
    places = ["/home/user/mine", "/tmp/mine", "/dev/shm/mine", "/var/tmp/mine"]
    one.files.write_files([{"path": place, "data": "mine"} for place in places])
    assert all(map(one.files.exists, places)) and not any(map(two.files.exists, places))
    assert not one.files.exists(path) and out(one, f"cat {path} {data}/shown; :") == "shown"
    with pytest.raises(e2b.SandboxException):
        one.files.write(f"{data}/new", "")
    key.tokens.revoke(id=key.token.id)


def test_a_key_reaches_only_its_own_sandboxes_and_those_beneath(key, box, mint):
    child = key.narrow(ttl="10m").token.reveal()
    own = Sandbox.create(api_key=child)
    saved = box.create_snapshot()
    for other in (child, mint().token.reveal()):
        assert box.sandbox_id not in str(Sandbox.list(api_key=other).next_items())
        with pytest.raises(e2b.SandboxNotFoundException):
            Sandbox.connect(box.sandbox_id, api_key=other)
        assert not Sandbox.kill(box.sandbox_id, api_key=other)
        assert not Sandbox.delete_snapshot(saved.snapshot_id, api_key=other)
    assert box.is_running() and len(Sandbox.list().next_items()) == 2
    overseen = Sandbox.connect(own.sandbox_id)
    assert out(overseen, "echo reached") == "reached"
    for call in (overseen.fork, overseen.pause):
        with pytest.raises(e2b.SandboxException, match="only the key that made"):
            call()
    assert own.pause() and overseen.kill()


def test_a_narrower_key_cannot_pass_its_files_off_as_its_parents(key, box):
    child = key.narrow(net=[], ttl="10m")
    record = {"options": {}, "caveat": child.token._macaroon.caveats[-1].decode(), "started": 0}
    child.sandboxes.create(timeout_seconds=60, labels={"e2b.record": json.dumps(record)})
    with pytest.raises(e2b.SandboxException, match="only the key that made"):
        Sandbox.fork(child.token.id)
    assert box.fork()[0].is_running()
    Sandbox.create(api_key=child.token.reveal()).create_snapshot(name="ours")
    ours = box.create_snapshot(name="ours").snapshot_id
    assert [each.snapshot_id for each in Sandbox.list_snapshots(name="ours").next_items()] == [ours]


def test_an_access_token_reaches_one_sandbox_until_its_key_ends(key, box, endpoint):
    other, path = Sandbox.create(), "/files?path=/etc/passwd"
    url = box.download_url("/etc/passwd")
    assert endpoint.ask("GET", path, **as_holder(box))[0] == endpoint.ask("GET", url)[0] == 200
    for wrong in ("", "é", other._envd_access_token, box.traffic_access_token, key.token.reveal()):
        assert endpoint.ask("GET", path, **as_holder(box, wrong))[0] == 401
        assert endpoint.ask("POST", "/process.Process/List", {}, **as_holder(box, wrong))[0] == 401
    assert endpoint.ask("GET", "/contexts", **as_holder(box, ""))[0] == 401
    assert len(box._envd_access_token) == 64
    for wrong in (box._envd_access_token, "e2b_" + "0" * 40, key.token.reveal()[:-9] + "A" * 9):
        with pytest.raises(e2b.AuthenticationException):
            Sandbox.create(api_key=wrong)
    key.tokens.revoke(id=key.token.id)
    for call in (lambda: box.commands.run("true"), lambda: box.files.read("a"), Sandbox.create):
        with pytest.raises(e2b.AuthenticationException, match="revoked"):
            call()
    assert endpoint.ask("GET", url)[0] == 401 and not box.is_running()


def test_a_signed_url_does_one_thing_until_it_expires(box, endpoint):
    upload = box.upload_url("a b", use_signature_expiration=600)
    download = box.download_url("a b", use_signature_expiration=600)
    part = b'--x\r\nContent-Disposition: form-data; name="file"; filename="other"\r\n\r\ntext\r\n'
    form = {"Content_Type": "multipart/form-data; boundary=x"}
    assert endpoint.ask("POST", upload, part + b"--x--\r\n", **form)[0] == 200
    assert endpoint.ask("POST", upload, part * 2 + b"--x--\r\n", **form)[0] == 400
    assert endpoint.ask("GET", download) == (200, b"text") and not box.files.exists("other")
    for method, url in (
        ("GET", upload),
        ("POST", download),
        ("GET", download.replace("a%20b", "other")),
        ("GET", download + "0"),
        ("GET", download + "&username=root"),
        ("GET", download.partition("&signature_expiration")[0]),
        ("GET", box.download_url("a b", use_signature_expiration=-5)),
    ):
        assert endpoint.ask(method, url)[0] == 401
    assert "signature" not in endpoint.log.read_text()


@pytest.fixture
def listener():
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_an_option_that_restricts_is_enforced_or_refused(mint, listener, endpoint):
    key = mint(net=[f"127.0.0.1:{listener}"]).token.reveal()
    probe = f"curl -s --noproxy '' -o /dev/null -w '%{{http_code}}' 127.0.0.1:{listener}; :"

    def reaches(box):
        # A bare handler has no GET.
        return out(box, probe) == "501"

    everything = [e2b.ALL_TRAFFIC]
    assert reaches(Sandbox.create(api_key=key))
    allowed = {"deny_out": everything, "allow_out": ["127.0.0.1/32"]}
    assert reaches(Sandbox.create(api_key=key, network=allowed))
    for network in ({"deny_out": everything}, {"allow_out": ["allowed.invalid"]}):
        assert not reaches(Sandbox.create(api_key=key, network=network))
    closed = Sandbox.create(api_key=key, allow_internet_access=False)
    assert not reaches(closed.fork()[0]) and closed.pause() and not reaches(closed.connect())
    for network in ({"deny_out": ["127.0.0.1"]}, {"allow_out": ["127.0.0.0/8"]}):
        with pytest.raises(e2b.SandboxException, match="does not support"):
            Sandbox.create(api_key=key, network=network)
    for unknown in ({"readOnly": True}, {"network": {"denyIn": []}}):
        status, body = endpoint.ask("POST", "/v2/sandboxes", unknown, X_API_Key=key)
        assert status == 400 and b"cannot enforce" in body


def test_a_web_page_cannot_use_it_or_rebind_to_it(key, endpoint):
    def status(**headers):
        return endpoint.ask("GET", "/v2/sandboxes", X_API_Key=key.token.reveal(), **headers)[0]

    assert status() == status(Host="localhost") == status(Sec_Fetch_Site="none") == 200
    for origin in ("http://page.invalid", "null", endpoint.url):
        assert status(Origin=origin) == 403
    for host in ("page.invalid", f"localhost.page.invalid:{endpoint.port}"):
        assert status(Host=host) == 403
    assert status(Sec_Fetch_Site="cross-site") == 403


def test_off_loopback_it_serves_only_tls(key, server, tmp_path):
    refused = cli("e2b", "--port", 0, "--host", "0.0.0.0", home=server.home)
    assert refused.returncode == 125 and "--tls-cert" in refused.stderr
    files = Authority(tmp_path).issue("endpoint")
    flags = ("--tls-cert", files["cert"], "--tls-key", files["key"])
    with Endpoint(server.home, server.address, *flags) as secure:
        request = urllib.request.Request(f"{secure.url}/v2/sandboxes")
        request.add_header("X-API-Key", key.token.reveal())
        trust = ssl.create_default_context(cafile=files["ca"])
        assert json.load(urllib.request.urlopen(request, context=trust)) == []
        with pytest.raises((OSError, http.client.HTTPException)):
            secure.ask("GET", "/v2/sandboxes")


def test_a_large_or_stalled_request_holds_nothing_up(key, box, endpoint):
    holder = as_holder(box)
    assert endpoint.ask("POST", "/process.Process/List", b" " * (17 << 20), **holder)[0] == 413
    with pytest.raises(e2b.SandboxException, match="15,000"):
        Sandbox.create(metadata={"a": "b" * 16_000})
    head = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in holder.items())
    head = f"POST /files?path=half HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n{head}\r\n"

    def uploads():
        return "files.upload" in str(key.work.list())

    with socket.create_connection(("127.0.0.1", endpoint.port)) as stalled:
        stalled.sendall(head.encode() + b"half")
        eventually(uploads)
        assert out(box, "echo served") == "served"
    eventually(lambda: not uploads())
    assert not box.files.exists("half")


def test_a_message_of_many_values_is_refused_unparsed(box, endpoint):
    def ask(selector):
        return endpoint.ask("POST", "/process.Process/Update", selector, **as_holder(box))

    for many in (dict.fromkeys(range(10_001), 0), [0] * 10_001, ["\\", *[[]] * 10_001]):
        status, body = ask({"process": many})
        assert status == 413 and b"10000 values" in body
    assert ask({"process": {"tag": '\\",[{' * 30}})[0] == 404
    assert out(box, "# " + '\\",[{' * 11_000 + "\necho whole") == "whole"


def test_a_listing_is_bounded_by_its_size(box):
    deep = "/".join(["\x01" * 250] * 15)
    box.files.make_dir(deep)
    box.commands.run("touch $(seq 10)", cwd=deep)
    assert len(box.files.list(deep)) == 10
    box.commands.run("touch $(seq 3100)", cwd=deep)
    with pytest.raises(e2b.SandboxException, match="64 MiB"):
        box.files.list(deep)


def test_idle_strangers_do_not_use_up_the_connections(key, box, endpoint):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as held:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most[1], most[1]))
        held.callback(resource.setrlimit, resource.RLIMIT_NOFILE, most)
        running = box.commands.run("read line; echo $line", background=True, stdin=True)
        for _ in range(limits.CONNECTIONS + 10):
            held.enter_context(socket.create_connection(("127.0.0.1", endpoint.port)))
        assert endpoint.ask("GET", "/v2/sandboxes", X_API_Key=key.token.reveal())[0] == 200
    box.commands.send_stdin(running.pid, "kept\n")
    assert running.wait().stdout == "kept\n"


def test_a_revoked_keys_stalled_requests_give_way(key, box, endpoint):
    child = key.narrow(ttl="10m")
    theirs = as_holder(Sandbox.create(api_key=child.token.reveal()))
    head = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in theirs.items())
    head = f"POST /contexts HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n{head}\r\n"

    def status():
        return endpoint.ask("GET", "/health", **as_holder(box))[0]

    with ExitStack() as held:
        for _ in range(limits.REQUESTS_PER_TREE):
            stalled = held.enter_context(socket.create_connection(("127.0.0.1", endpoint.port)))
            stalled.sendall(head.encode())
        eventually(lambda: status() == 429)
        key.tokens.revoke(id=child.token.id)
        assert status() == 204


def test_a_key_in_hexadecimal_is_neither_logged_nor_stored(server, key):
    secret = keys.as_hex(key.token)
    box = Sandbox.create(envs={"KEY": secret, "PLAIN": "e2b_0123"})
    assert out(box, "echo $KEY") == out(box, f"echo {secret}") == secret
    box.pause()
    for kept in (str(server.audit(key)), str(key.snapshots.list())):
        assert secret[:60] not in kept and "e2b_[redacted]" in kept
    assert out(box.connect(), "echo $PLAIN") == "e2b_0123"
