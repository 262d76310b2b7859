"""Real clients in real sandboxes, with no proxy variables, under a wildcard and on any port."""

import errno
import os
import pwd
import shlex
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import wasmtime

import oxios
from exec.test_network import RESOLVING, VALUE
from harness import OXIOS, PYTHON, Server
from nodes.rig import Relay, postgres  # noqa: F401

NO_PROXY = "unset HTTP_PROXY HTTPS_PROXY ALL_PROXY http_proxy https_proxy all_proxy; set -e\n"
SOURCES = {
    "get.py": """import os, sys, urllib.request as r
request = r.Request(sys.argv[1], headers={"X-Key": os.environ.get("API_KEY", "")})
print(r.urlopen(request).read().decode(), end="")""",
    "get.js": """fetch(process.argv[2], {headers: {"X-Key": process.env.API_KEY || ""}})
.then(reply => reply.text()).then(text => process.stdout.write(text))""",
    "Get.java": """class Get { public static void main(String[] a) throws Exception {
var c = new java.net.URL(a[0]).openConnection();
c.setRequestProperty("X-Key", System.getenv().getOrDefault("API_KEY", ""));
c.getInputStream().transferTo(System.out); } }""",
    "get.go": """package main
import ("io"; "net/http"; "os")
func main() {
  request, _ := http.NewRequest("GET", os.Args[1], nil)
  request.Header.Set("X-Key", os.Getenv("API_KEY"))
  reply, err := http.DefaultClient.Do(request)
  if err != nil { panic(err) }
  io.Copy(os.Stdout, reply.Body)
}""",
    "hear.c": """#include <netdb.h>
#include <unistd.h>
int main(int count, char **words) {
  struct addrinfo *to, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_ADDRCONFIG};
  char heard[64];
  if (getaddrinfo(words[1], words[2], &hints, &to)) return 2;
  int s = socket(to->ai_family, SOCK_STREAM, 0);
  if (connect(s, to->ai_addr, to->ai_addrlen)) return 3;
  int size = read(s, heard, sizeof heard);
  return size <= 0 || write(1, heard, size) != size;
}""",
}
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
# How each is built outside, and run inside.
CLIENTS = {
    "curl": ("", 'curl -sSf -H "X-Key: $API_KEY"'),
    "wget": ("", 'wget -q -O- --tries 1 --header "X-Key: $API_KEY"'),
    "python": ("", f"{PYTHON} get.py"),
    "node": ("", "node get.js"),
    "java": (
        f"java {QUICK_JVM} -m jdk.compiler/com.sun.tools.javac.Main Get.java",
        f"java {QUICK_JVM} Get",
    ),
    "go": ("CGO_ENABLED=0 go build -o get get.go", "./get"),
}
MUSL = "musl-gcc -static -o hear hear.c"
HEAR = "import socket, sys; print(socket.create_connection(sys.argv[1:]).recv(64).decode())"


@pytest.fixture(scope="module")
def host(ca):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "roots.pem").write_bytes(ca.pem)
        env = {"SSL_CERT_FILE": f"{folder}/roots.pem", "API_KEY": VALUE}
        with Server(f"{folder}/home", env=env, command=[sys.executable, "-c", RESOLVING]) as server:
            yield server


@pytest.fixture
def reaching(host, workspace):
    for name, text in SOURCES.items():
        (workspace / name).write_text(text)

    def make(port, **terms):
        return host.mint(workspace=workspace, net=["*.mock.test", f"127.0.0.1:{port}"], **terms)

    return make


def outside(line, folder):
    subprocess.run(["sh", "-ec", line], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def flags(result):
    return [denial.flag for denial in result.denials]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_a_wildcards_host_and_trusts_whoever_ends_tls(
    reaching, workspace, web, ca, client
):
    build, line = CLIENTS[client]
    mock = web(ca, {"/": lambda handler: handler.reply(b"page")})
    handle = reaching(mock.port, secrets=["API_KEY@key.mock.test"])
    outside(build, workspace)
    result = handle.exec.run(shell=f"{NO_PROXY}{line} {mock.url('key.mock.test')}")
    assert (result.stdout, result.stderr, flags(result)) == (b"page", b"", [])
    result = handle.narrow(secrets=[]).exec.run(
        shell=f"{NO_PROXY}{line} {mock.url('eu.open.mock.test')}; {line} {mock.url('other.test')}"
    )
    assert (result.stdout, flags(result)) == (b"page", ["--net other.test"])
    assert [seen.headers["X-Key"] or "" for seen in mock.requests] == [VALUE, ""]


@pytest.fixture
def sshd(tcp, workspace):
    """A real server for each connection, and the client's options for it."""
    outside("for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done", workspace)
    settings = f"HostKey={workspace}/host AuthorizedKeysFile={workspace}/user.pub StrictModes=no"
    line = f"exec /usr/sbin/sshd -i -f /dev/null -E /dev/null -o {' -o '.join(settings.split())}"
    # For root it needs a folder in /run, which is not the test's to make.
    own_run = f"mount -t tmpfs run /run; mkdir /run/sshd; {line}"
    argv = ["sh", "-c", line] if os.geteuid() else ["unshare", "-m", "sh", "-ec", own_run]
    mock = tcp(lambda sock: subprocess.run(argv, stdin=sock, stdout=sock, check=False))
    known = f"git.mock.test {(workspace / 'host.pub').read_text()}"
    (workspace / "known").write_text(known)
    options = "UserKnownHostsFile=known BatchMode=yes KexAlgorithms=curve25519-sha256"
    return mock, f"ssh -i user -p {mock.port} -o {' -o '.join(options.split())}"


def test_ssh_and_git_over_ssh_connect(reaching, workspace, sshd):
    (mock, ssh), user = sshd, pwd.getpwuid(os.geteuid())
    if "nologin" in user.pw_shell:
        pytest.skip("this user cannot log in")
    commit = "git -c user.name=t -c user.email=t@example.test commit -q --allow-empty -m first"
    outside(f"git init -q served; cd served; {commit}", workspace)
    there = f"{user.pw_name}@git.mock.test"
    result = reaching(mock.port).exec.run(
        shell=f"set -e; {ssh} {there} echo hello; export GIT_SSH_COMMAND={shlex.quote(ssh)};"
        f"git clone -q {there}:{workspace}/served /tmp/copy; git -C /tmp/copy log --format=%s"
    )
    assert result.stdout == b"hello\nfirst\n", result.stderr


def test_psql_queries(reaching, postgres):  # noqa: F811
    with Relay(postgres) as relay:
        url = relay.url(postgres.database())
        result = reaching(urlsplit(url).port).exec.run(
            argv=["psql", "-XAtc", "select 6 * 7", url.replace("127.0.0.1", "db.mock.test")]
        )
    assert result.stdout == b"42\n", result.stderr


def test_a_static_musl_program_connects_from_an_image_as_root(
    host, reaching, workspace, tcp, small_tar
):
    list(host.owner.images.load(source=str(small_tar), name="small"))
    mock = tcp(lambda sock: sock.sendall(b"hello"))
    handle = reaching(mock.port, images=["small"], root=True)
    outside(MUSL, workspace)
    for name, heard in (("db.mock.test", b"hello"), ("db.other.test", b"")):
        argv = [f"{workspace}/hear", name, str(mock.port)]
        result = handle.exec.run(argv=argv, image="small", root=True)
        assert (result.stdout, bool(result.denials)) == (heard, not heard), result


def test_root_cannot_change_how_connections_are_caught(reaching, tcp):
    mock = tcp(lambda sock: sock.sendall(b"hello"))
    tables = "import socket; socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12)"
    result = reaching(mock.port, root=True).exec.run(
        shell=f"""ip route show table local | grep -c default
        ip route flush table local || echo refused
        {PYTHON} -c '{tables}' || echo refused
        echo > /etc/resolv.conf || echo refused
        {PYTHON} -c '{HEAR}' db.mock.test {mock.port}""",
        root=True,
    )
    assert result.stdout.split() == [b"1", *[b"refused"] * 3, b"hello"], result.stderr


def test_a_port_that_is_not_granted_is_refused_by_name(host, workspace, tcp):
    granted, other = (tcp(lambda sock: sock.sendall(b"hello")) for _ in range(2))
    net = [f"db.test:{granted.port}", f"*.mock.test:{granted.port}", "127.0.0.1"]
    handle = host.mint(workspace=workspace, net=net)
    for name in ("db.test", "db.mock.test"):
        assert handle.exec.run(argv=[PYTHON, "-c", HEAR, name, str(granted.port)]).exit_code == 0
        result = handle.exec.run(argv=[PYTHON, "-c", HEAR, name, str(other.port)])
        assert (flags(result), other.connections) == ([f"--net {name}:{other.port}"], 0)


@pytest.mark.parametrize("whole", ["localhost", "127.0.0.1"])
def test_a_guests_own_server_comes_before_the_hosts_loopback(host, workspace, web, whole):
    mock = web(routes={"/": lambda handler: handler.reply(b"host ")})
    code = f"""
import http.server, os, threading
def fetch(): os.system("curl -sS {mock.url("localhost")} {mock.url()}")
fetch()
open("index.html", "w").write("guest ")
own = http.server.HTTPServer(("", {mock.port}), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=own.serve_forever, daemon=True).start()
fetch()
os.system("curl -sS --noproxy '*' {mock.url("db.test")}")"""
    handle = host.mint(workspace=workspace, net=[whole, f"db.test:{mock.port}"])
    result = handle.exec.run(argv=[PYTHON, "-c", code])
    assert result.stdout == b"host host guest guest host ", result.stderr


PROBE = "import socket, sys; print(socket.socket().connect_ex(('127.0.0.1', {})), flush=True)"
AWAIT_PORT = """
import socket, time
while (sock := socket.socket()).connect_ex(("127.0.0.1", {})):
    print("refused", flush=True)
    time.sleep(0.05)
for _ in range(2):
    sock.sendall(b"from the guest")
    print(sock.recv(9).decode(), flush=True)
"""


def test_with_all_of_localhost_a_port_is_open_only_while_the_host_listens(host, workspace):
    handle = host.mint(workspace=workspace, net=["localhost"])
    box = handle.sandboxes.create().id
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        argv = [PYTHON, "-c", PROBE.format(server.getsockname()[1])]

        def answers():
            return {int(handle.exec.run(argv=argv, sandbox_id=id).stdout) for id in ("", box)}

        assert answers() == {errno.ECONNREFUSED}
        server.listen()
        assert answers() == {0}
    assert answers() == {errno.ECONNREFUSED}


def test_a_running_guest_reaches_a_later_server_and_outlasts_its_listener(host, workspace):
    handle = host.mint(workspace=workspace, net=["localhost"])
    box = handle.sandboxes.create().id
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(30)
        argv = [PYTHON, "-c", AWAIT_PORT.format(server.getsockname()[1])]
        id = handle.processes.start(argv=argv, sandbox_id=box).id
        assert handle.processes.read(id=id, wait_seconds=30).stdout.startswith(b"refused")
        server.listen()
        peer = server.accept()[0]
    # This has the sandbox hear that nothing listens any longer.
    handle.exec.run(argv=["true"], sandbox_id=box)
    with peer:
        peer.settimeout(30)
        for word in (b"one", b"two"):
            assert peer.recv(99) == b"from the guest"
            peer.sendall(word)
        assert handle.processes.wait(id=id).result.exit_code == 0


def test_addresses_of_each_kind_are_reached_only_if_granted(workspace, home):
    """In a network of the test's own, which has these addresses and no way out."""
    granted, other = ["11.0.0.1", "10.0.0.5", "fd00::5", "2a00::5"], ["10.0.0.6", "fd00::6"]
    code = """
import socket, subprocess, sys, threading
server = socket.create_server(("", 4321), family=socket.AF_INET6, dualstack_ipv6=True)
def serve():
    while True:
        with server.accept()[0] as sock:
            sock.sendall(sock.getsockname()[0].removeprefix("::ffff:").encode())
threading.Thread(target=serve, daemon=True).start()
subprocess.run(sys.argv[1:])"""
    set_up = "".join(f"ip address add {address} dev lo;" for address in granted + other)
    own = ["unshare", "-Urn" if os.geteuid() else "-n", "sh", "-ec"]
    own += [f'ip link set lo up; {set_up} exec "$@"', "-", PYTHON, "-c", code]
    net = [f"--net=[{a}]:4321" if ":" in a else f"--net={a}" for a in granted]
    line = f'for to in {" ".join(granted + other)}; do bash -c "cat </dev/tcp/$to/4321"; echo; done'
    result = subprocess.run(
        [*own, *OXIOS, "run", *net, "--", "sh", "-c", line],
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "OXIOS_HOME": str(home)},
        cwd=workspace,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.stdout.split() == granted, result.stderr
    assert "10.0.0.6:4321 is not" in result.stderr and "[fd00::6]:4321 is not" in result.stderr


def test_a_component_has_wasi_http_under_the_same_grant(reaching, workspace, web, tcp):
    hellos = []
    mock, tls = web(), tcp(lambda sock: hellos.append(sock.recv(1)))
    text = Path(__file__).with_name("http_get.wat").read_text()
    (workspace / "get.wasm").write_bytes(wasmtime.wat2wasm(text))

    def get(handle, authority, tls=False):
        arguments = {"authority": authority, "tls": tls}
        run = handle.components.call(path="get.wasm", function="get", arguments=arguments).run
        assert run.exit_code == 0, run
        return flags(run)

    handle, granted = reaching(mock.port), f"api.mock.test:{mock.port}"
    assert get(handle, f"other.test:{mock.port}") == ["--net other.test"]
    assert (get(handle.narrow(net=[]), granted), mock.connections) == ([], 0)
    assert get(handle, granted) == []
    assert [seen.headers["Host"] for seen in mock.requests] == [granted]
    assert (get(reaching(tls.port), f"api.mock.test:{tls.port}", True), hellos) == ([], [b"\x16"])


def test_a_host_with_a_rule_has_no_way_round_it(host, workspace, web, ca):
    mock = web(ca)
    net = ["GET *.mock.test/open", f"GET 127.0.0.1:{mock.port}/open"]
    urls = (mock.url("api.mock.test", path) for path in ("/open", "/shut"))
    result = host.mint(workspace=workspace, net=net).exec.run(
        shell=f"{NO_PROXY}curl -s {' '.join(urls)}"
    )
    assert ([seen.path for seen in mock.requests], len(result.denials)) == (["/open"], 1)


def test_an_image_whose_resolver_is_a_link_gets_ours_and_javas_option(
    host, reaching, tmp_path, small_tar
):
    shutil.copy(small_tar, tar := tmp_path / "linked.tar")
    link = tarfile.TarInfo("etc/resolv.conf")
    link.type, link.linkname = tarfile.SYMTYPE, "../run/systemd/resolve/stub-resolv.conf"
    with tarfile.open(tar, "a") as archive:
        archive.addfile(link)
    list(host.owner.images.load(source=str(tar), name="linked"))
    result = reaching(1, images=["linked"]).exec.run(
        shell='cat /etc/resolv.conf; test -s "${JAVA_TOOL_OPTIONS#*trustStore=}"', image="linked"
    )
    assert (result.stdout, result.exit_code) == (b"nameserver 127.0.0.53\n", 0), result


def test_the_hosts_etc_and_a_toolchains_jdk_get_the_sandboxs_files(reaching, tmp_path, tcp):
    mock = tcp(lambda sock: sock.sendall(b"hello"))
    (store := tmp_path / "jdk/lib/security/cacerts").parent.mkdir(parents=True)
    store.write_text("the JDK's")
    result = reaching(mock.port, read=["/etc"], toolchains=[tmp_path / "jdk"]).exec.run(
        shell=f"cmp {store} ~/.oxios-ca-bundle.jks && {PYTHON} -c '{HEAR}' a.mock.test {mock.port}"
    )
    assert (result.stdout, store.read_text()) == (b"hello\n", "the JDK's"), result


def test_a_reset_comes_with_its_cause(host, workspace):
    handle = host.mint(workspace=workspace, net=["*.invalid"])
    result = handle.exec.run(argv=[PYTHON, "-c", HEAR, "db.invalid", "22"])
    assert [hint.message for hint in result.hints] == ["cannot resolve db.invalid"]


def test_web_fetch_calls_a_disguised_path_a_denial(host, workspace, web):
    mock = web(routes={"/a": lambda handler: handler.reply(b"page")})
    handle = host.mint(workspace=workspace, net=[f"GET 127.0.0.1:{mock.port}/a"])
    with pytest.raises(oxios.PermissionDenied, match="might read another path"):
        handle.web.fetch(url=mock.url(path="/a/%2e%2e/b"))
    assert handle.web.fetch(url=mock.url(path="/a")).text == "page"
