"""The network and secrets, from a real sandbox to the test's own loopback mocks."""

import base64
import io
import json
import subprocess
import sys
import tarfile
import tempfile
import threading
import zipfile
from pathlib import Path

import pytest

import oxios
from harness import PYTHON, Server, cli, eventually, python
from mocks.web import MockCA, TcpMock, WebMock

VALUE = "dummy-secret-value-123"
WHO = "-c user.name=test -c user.email=test@example.test"
# Stands in for DNS: every name under .test is this machine's loopback, and no other resolves.
RESOLVING = """
import socket
real = socket.getaddrinfo
def resolve(host, *rest, **options):
    if host.endswith(".test") or host in ("localhost", "127.0.0.1"):
        return real("127.0.0.1", *rest, **options)
    raise socket.gaierror(socket.EAI_NONAME, "unknown")
socket.getaddrinfo = resolve
import oxios_server.__main__
"""
CLIENTS = {
    "curl": ["curl", "-sf", "-o", "/dev/null", "-w", "%{http_code}\\n"],
    "python": [
        PYTHON,
        "-c",
        "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).status)",
    ],
    "node": ["node", "-e", "fetch(process.argv[1]).then(r => console.log(r.status))"],
}


@pytest.fixture(scope="module")
def ca():
    return MockCA()


@pytest.fixture(scope="module")
def host(ca):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "roots.pem").write_bytes(ca.pem)
        env = {"SSL_CERT_FILE": f"{folder}/roots.pem", "API_KEY": VALUE}
        with Server(f"{folder}/home", env=env, command=[sys.executable, "-c", RESOLVING]) as server:
            yield server


@pytest.fixture
def reaching(host, workspace):
    """A token for a mock under a name. Its address is not public, so that is named as well."""

    def make(mock, name="api.test", **terms):
        net = [f"{name}:{mock.port}", f"127.0.0.1:{mock.port}"]
        return host.mint(workspace=workspace, net=net, **terms)

    return make


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("name", ["api.test", "localhost"])
def test_a_granted_mock_answers_by_name_and_another_gets_nothing(reaching, ca, client, name):
    with WebMock(ca) as granted, WebMock(ca) as other:
        handle = reaching(granted, name)
        assert handle.exec.run(argv=[*CLIENTS[client], granted.url(name)]).stdout == b"200\n"
        assert handle.exec.run(argv=[*CLIENTS[client], other.url(name)]).exit_code != 0
        assert other.connections == 0


def test_a_pattern_covers_subdomains_and_each_decision_is_audited(host, reaching):
    with WebMock() as mock:
        handle = reaching(mock, "*.api.test")
        assert handle.exec.run(argv=[*CLIENTS["curl"], mock.url("eu.api.test")]).stdout == b"200\n"
        refused = handle.exec.run(argv=[*CLIENTS["curl"], mock.url("xapi.test")])
    assert (refused.stdout, len(mock.requests)) == (b"403\n", 1)
    assert [denial.flag for denial in refused.denials] == [f"--net xapi.test:{mock.port}"]
    events = [(r["event"], r["host"]) for r in host.audit(handle) if r["event"].startswith("net.")]
    assert events == [("net.connect", "eu.api.test"), ("net.refuse", "xapi.test")]


def test_a_name_that_leads_to_a_private_address_needs_that_address_granted(reaching):
    with WebMock() as mock:
        both = reaching(mock)
        fetch = [*CLIENTS["curl"], mock.url("api.test")]
        refused = both.narrow(net=[f"api.test:{mock.port}"]).exec.run(argv=fetch)
        assert (refused.stdout, len(refused.denials), mock.connections) == (b"403\n", 1, 0)
        assert both.exec.run(argv=fetch).stdout == b"200\n"


def test_a_granted_port_works_for_any_client_and_revocation_cuts_it(host, reaching):
    closed = threading.Event()

    def greet(connection):
        connection.sendall(b"hello")
        try:
            connection.recv(1)
        finally:
            closed.set()

    with TcpMock(greet) as database:
        handle = reaching(database)
        code = f"import socket; s = socket.create_connection(('127.0.0.1', {database.port}));"
        id = handle.processes.start(argv=[PYTHON, "-uc", code + "print(s.recv(5)); s.recv(1)"]).id
        eventually(lambda: b"hello" in handle.processes.read(id=id).stdout)
        assert not closed.is_set()
        host.owner.tokens.revoke(id=handle.token.id)
        assert closed.wait(20)


@pytest.mark.parametrize("name", ["api.test", "localhost"])
def test_a_secret_reaches_its_host_and_nobody_else(host, workspace, ca, name):
    with WebMock(ca) as api, WebMock(ca) as other:
        net = [f"127.0.0.1:{api.port}", f"127.0.0.1:{other.port}"]
        handle = host.mint(workspace=workspace, net=net, secrets=[f"API_KEY@{name}:{api.port}"])
        bearer = '-H "Authorization: Bearer $API_KEY"'
        result = handle.exec.run(
            shell=f"set -e; env; curl -sf {bearer} {api.url(name)};"
            f"curl -sf -u u:$API_KEY {api.url(name)};"
            f"curl -sf {bearer} {other.url('localhost')}"
        )
    basic = base64.b64encode(f"u:{VALUE}".encode()).decode()
    assert [seen.headers["Authorization"] for seen in api.requests] == [
        f"Bearer {VALUE}",
        f"Basic {basic}",
    ]
    assert (result.exit_code, b"API_KEY=" in result.stdout) == (0, True)
    seen_elsewhere = [result, other.requests[0].headers, host.audit(), host.log.read_text()]
    assert not any(form in str(place) for place in seen_elsewhere for form in (VALUE, basic))


def test_a_stored_secret_is_used_and_a_missing_one_is_named(host, workspace):
    with WebMock() as api:
        handle = host.mint(workspace=workspace, secrets=[f"STORED@localhost:{api.port}"])
        line = f'curl -sf -H "X-Key: $STORED" {api.url("localhost")}'
        with pytest.raises(oxios.NotFound, match="oxios secret set STORED"):
            handle.exec.run(shell=line)
        assert cli("secret", "set", "STORED", home=host.home, input=f"{VALUE}\r\n").returncode == 0
        assert cli("secret", "list", home=host.home).stdout == "STORED\n"
        assert handle.exec.run(shell=line).exit_code == 0
        assert handle.narrow(secrets=[]).exec.run(shell=line).exit_code == 0
    assert [seen.headers["X-Key"] for seen in api.requests] == [VALUE, None]


def publish(folder):
    """A wheel in a simple index, an npm tarball and a git repository."""
    (folder / "simple/dep").mkdir(parents=True)
    with zipfile.ZipFile(folder / "simple/dep/dep-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("dep.py", "answer = 42")
        wheel.writestr("dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n")
        wheel.writestr("dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("dep-1.dist-info/RECORD", "")
    with tarfile.open(folder / "dep.tgz", "w:gz") as package:
        manifest = json.dumps({"name": "dep", "version": "1.0.0"}).encode()
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(manifest)
        package.addfile(entry, io.BytesIO(manifest))
    line = "git init -q s; cd s; echo 'int main(){return 0;}' > main.c; git add .;"
    line += f"git {WHO} commit -qm one;"
    line += "git clone -q --bare . ../repo.git; git -C ../repo.git update-server-info"
    subprocess.run(["sh", "-ec", line], cwd=folder, check=True)


def test_a_days_work_from_tls_mocks_with_verification_on(reaching, ca, tmp_path):
    publish(tmp_path / "served")
    with WebMock(ca, folder=tmp_path / "served") as mock:
        url = mock.url("packages.test")
        steps = [
            f"git clone -q {url}repo.git; cd repo",
            "python3 -m venv env",
            f"env/bin/pip install -q --disable-pip-version-check --index-url {url}simple dep",
            "env/bin/python -c 'import dep; print(dep.answer)'",
            f"npm install --silent --no-audit --no-update-notifier --prefix . {url}dep.tgz",
            "ls node_modules",
            "cc main.c; ./a.out",
            f"git add package.json; git {WHO} commit -qm two; git log --format=%s",
        ]
        result = reaching(mock, "packages.test").exec.run(shell="set -e\n" + "\n".join(steps))
    assert result.stdout.split() == [b"42", b"dep", b"two", b"one"], result.stderr
    assert not result.denials


def test_a_forbidden_write_names_its_grant_and_mere_words_are_no_denial(kernel, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    for result in (
        kernel.exec.run(argv=["touch", tmp_path / "elsewhere/f"]),
        kernel.exec.run(argv=["sh", "-c", f"echo > {tmp_path}/elsewhere/f"]),
    ):
        assert [hint.flag for hint in result.hints] == [f"--write {tmp_path}/elsewhere"]
    assert [h.flag for h in python(kernel, f"open('{tmp_path}/f', 'w')").hints] == [
        f"--write {tmp_path}"
    ]
    assert [h.flag for h in kernel.exec.run(argv=["curl", "http://api.test"]).hints] == [
        "--net api.test"
    ]
    talk = kernel.exec.run(shell="echo 'Permission denied' >&2; cat missing; exit 1")
    assert (list(talk.denials), list(talk.hints)) == ([], [])
