"""A company's proxy, played by tinyproxy. Only it can resolve the names under .outside.test."""

import base64
import io
import json
import os
import queue
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import partial
from types import SimpleNamespace

import pytest

import oxios
from egress.rig import VALUE, fetch, read_all, read_until, rules
from egress.test_every_client import HEAR, NO_PROXY, flags
from harness import PYTHON, Server, cli, eventually
from mocks.models import MockProvider, Says
from mocks.search import searxng
from mocks.web import TcpMock, WebMock, page
from oxios_sandbox.egress import Egress
from oxios_sandbox.egress.forwarding import request_for
from oxios_sandbox.egress.upstream import Hop, UpstreamProxy
from oxios_server.core.home import Home
from oxios_server.domains import http
from oxios_server.domains.channels import config as channels
from oxios_server.domains.mcp.config import Configuration

PASSWORD = "pass.word-7c1e"
LOGIN = base64.b64encode(f"staff:{PASSWORD}".encode()).decode()
NAME = "api.outside.test"
# Stands in for the kernel's DNS, which knows only the company's own names.
RESOLVING = """
import os
import queue
import socket
real = socket.getaddrinfo
def resolve(host, *rest, **options):
    known = {"own.inside.test": "127.0.0.1", "db.inside.test": "10.0.0.5", "127.0.0.1": host}
    if host not in known:
        raise socket.gaierror(socket.EAI_NONAME, "unknown")
    return real(known[host], *rest, **options)
socket.getaddrinfo = resolve
import oxios_server.__main__
"""
KERNEL = [sys.executable, "-c", RESOLVING]


@pytest.fixture(scope="module")
def company(tmp_path_factory, ca):
    """It gives tunnels only to the ports of `tls` and `raw`, as Squid does only to 443."""
    folder = tmp_path_factory.mktemp("company")
    with ExitStack() as stack:
        routes = {"/page": page("<p>Far away"), "/search": searxng}
        tls = stack.enter_context(WebMock(ca, routes))
        raw = stack.enter_context(TcpMock(lambda sock: sock.sendall(b"hello")))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (folder / "hosts").write_text(f"127.0.0.1 {NAME} localhost\n")
        (folder / "nsswitch.conf").write_text("hosts: files\n")
        (folder / "settings").write_text(
            f"Port {port}\nListen 127.0.0.1\nBasicAuth staff {PASSWORD}\n"
            f'ConnectPort {tls.port}\nConnectPort {raw.port}\nLogFile "{folder}/log"\n'
        )
        line = "for f in hosts nsswitch.conf; do mount --bind $f /etc/$f; done;"
        argv = ["unshare", "-Urm", "sh", "-ec", f"{line} exec tinyproxy -d -c settings"]
        proxy = stack.enter_context(subprocess.Popen(argv, cwd=folder))
        stack.callback(proxy.kill)

        def answers():
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        eventually(answers)
        (folder / "roots.pem").write_bytes(ca.pem)
        yield SimpleNamespace(
            url=f"http://staff:{PASSWORD}@127.0.0.1:{port}",
            port=port,
            tls=tls,
            raw=raw,
            log=(folder / "log").read_text,
            env={"SSL_CERT_FILE": str(folder / "roots.pem"), "API_KEY": VALUE},
        )


@pytest.fixture(scope="module")
def behind(company, tmp_path_factory):
    (home := tmp_path_factory.mktemp("b") / "home").mkdir(0o700)
    settings = f'version = 1\n[proxy]\nurl = "{company.url}"\nno_proxy = "direct.test, 10.9.0.0/16"'
    (home / "config.toml").write_text(settings)
    # The configuration wins over these.
    env = {**company.env, "https_proxy": "http://127.0.0.1:1", "NO_PROXY": "*"}
    with Server(home, env=env, command=KERNEL) as server:
        yield server


@pytest.fixture
def outward(behind, workspace):
    return lambda *net, **terms: behind.mint(workspace=workspace, net=net or [NAME], **terms)


@pytest.mark.parametrize("first", ["", NO_PROXY], ids=["variables", "caught"])
def test_tls_plain_http_and_other_protocols_go_through_it(behind, company, outward, web, first):
    plain, handle = web(), outward(secrets=[f"API_KEY@{NAME}:{company.tls.port}"])
    result = handle.exec.run(
        shell=f'{first}curl -sSf -H "X-Key: $API_KEY" {company.tls.url(NAME)};'
        f"curl -sSfi -d words {plain.url(NAME, '/a?b')} {plain.url(NAME, '/c')};"
        f"{PYTHON} -c '{HEAR}' {NAME} {company.raw.port}; env"
    )
    assert b'"body": "words"' in result.stdout and b"hello" in result.stdout, result
    assert company.tls.requests[-1].headers["X-Key"] == VALUE
    assert [seen.path for seen in plain.requests] == ["/a?b", "/c"]
    records = [record for record in behind.audit(handle) if record["event"] == "net.connect"]
    assert {record["proxy"] for record in records} == {f"127.0.0.1:{company.port}"}
    places = str([result, records, behind.log.read_text(), plain.requests[0].headers.items()])
    assert PASSWORD not in places and LOGIN not in places


def test_the_grant_and_the_rule_on_addresses_come_first(company, outward):
    before = company.log()
    for net, name, flag in (
        (NAME, "other.outside.test", "--net other.outside.test:443"),
        ("*", "db.inside.test", "--net 10.0.0.5:443"),
        ("*", "10.0.0.5", "--net 10.0.0.5:443"),
        ("*", "wiki", ""),
        ("*", "wiki.internal", ""),
    ):
        result = outward(net).exec.run(argv=["curl", f"https://{name}"])
        assert flags(result) == [flag]
    assert "CONNECT" not in company.log().removeprefix(before)
    result = outward("wiki").exec.run(argv=["curl", "https://wiki"])
    assert "the upstream proxy answered 403 when asked for wiki:443" in result.denials[0].message
    assert outward("*").exec.run(argv=["curl", "-f", company.tls.url(NAME)]).exit_code == 0


def test_exceptions_and_this_machine_are_reached_directly(company, outward, web):
    mock, before = web(), company.log()
    urls = [mock.url(name) for name in ("localhost", "own.inside.test", "a.direct.test")]
    result = outward("*", "localhost").exec.run(argv=["curl", *urls])
    assert len(mock.requests) == 2 and b"cannot resolve a.direct.test" in result.stdout
    assert "Request" not in company.log().removeprefix(before)


def test_a_port_with_no_tunnel_takes_only_plain_requests_and_no_secret(outward, web, ca):
    plain, tls = web(), web(ca)
    handle = outward(secrets=[f"API_KEY@{NAME}"])
    for line, cause in (
        (f"curl -X TRACE {plain.url(NAME)}", "not sent to the upstream proxy"),
        (f'curl -H "X-Key: $API_KEY" {plain.url(NAME)}', "in clear text"),
        (f"curl {tls.url(NAME)}", "allows only plain HTTP"),
    ):
        assert cause in handle.exec.run(shell=line).denials[0].message
    assert (plain.connections, tls.connections) == (0, 0)


def test_an_error_page_that_quotes_the_request_shows_no_credentials(start, tcp):
    def quote(sock):
        asked = sock.recv(1 << 16)
        sock.sendall(b"HTTP/1.1 403 No\r\nContent-Length: %d\r\n\r\n%s" % (len(asked), asked))

    url = f"http://staff:{PASSWORD}@127.0.0.1:{tcp(quote).port}"
    rig = start(NAME, resolve=lambda *_: [], upstream=UpstreamProxy({"http_proxy": url}))
    body = fetch(rig.http(), f"http://{NAME}/")[1].decode()
    assert f"GET http://{NAME}/" in body and "Basic xxxx" in body and LOGIN[:-2] not in body


class PlayedHelper:
    """The test plays a helper that a guest has taken over. It asks for one connection."""

    def __init__(self, host, port):
        self.question, self.answers = {"dial": [host, port], "id": 1}, queue.Queue()
        self.ended = threading.Event()
        self.interrupt = self.ended.set

    def send(self, message, fds=()):
        if "id" in message:
            self.answers.put((message, socket.socket(fileno=os.dup(fds[0]))))

    def __iter__(self):
        yield self.question
        self.ended.wait()


def test_without_a_tunnel_a_helper_gets_one_request_and_no_credentials(tcp):
    heard = []

    def quote(sock):
        heard.append(read_until(sock, b"\r\n\r\n"))
        if not heard[-1].startswith(b"CONNECT"):
            heard[-1] += read_all(sock)
        sock.sendall(b"HTTP/1.1 403 No\r\n\r\n" + heard[-1])

    helper = PlayedHelper(NAME, 80)
    proxy = UpstreamProxy({"http_proxy": f"http://staff:{PASSWORD}@127.0.0.1:{tcp(quote).port}"})
    opened = partial(nullcontext, helper)
    egress = Egress(rules(NAME), lambda event: None, opened, lambda *_: [], upstream=proxy)
    with closing(egress):
        egress.serve(sockets := [socket.create_server(("127.0.0.1", 0)) for _ in egress.listeners])
        socket.create_connection(sockets[0].getsockname()).close()
        answer, sock = helper.answers.get(timeout=20)
        with sock:
            sock.sendall(b"GET /a HTTP/1.1\r\nHost: other.test\r\n\r\n")
            sock.sendall(b"GET http://other.test/ HTTP/1.1\r\n\r\n")
            reply = read_all(sock).decode()
    assert f"GET http://{NAME}/a " in reply and LOGIN.encode() in heard[1]
    assert b"other.test" not in heard[1] and LOGIN[:-2] not in f"{answer}{reply}"


@pytest.mark.parametrize(
    "written",
    [
        b"CONNECT / HTTP/1.1\r\n\r\n",
        b"trace / HTTP/1.1\r\n\r\n",
        b"GET http://other.test/ HTTP/1.1\r\n\r\n",
        b"GET @other.test/ HTTP/1.1\r\n\r\n",
        b"GET / HTTP/1.1\r\n folded\r\n\r\n",
        b"GET / HTTP/1.1\r\nA: b\rHost: other.test\r\n\r\n",
        b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 30000 + b"\r\n",
        b"PUT / HTTP/1.1\r\nContent-Length: 0\r\nContent-Length: 1\r\n\r\nx",
        b"PUT / HTTP/1.1\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nxy\r\n0\r\n\r\n",
        b"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nHost: other.test\r\n\r\n",
    ],
    ids=lambda written: repr(written[:40]),
)
def test_the_kernel_forwards_only_one_spelling_of_a_request(written):
    chunked = b"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"
    sent = request_for(io.BytesIO(b"PUT / HTTP/1.1\r\n" + chunked + b"more"), (NAME, 80), "")
    assert b"".join(sent).endswith(chunked)
    with pytest.raises(ValueError):
        list(request_for(io.BytesIO(written), (NAME, 80), ""))


def test_a_socks_proxy_gives_the_tunnel_and_is_never_gone_round(start, tcp):
    asked = []

    def socks(sock):
        sock.recv(99)
        sock.sendall(b"\5\2")
        known = sock.recv(99) == b"\1\5staff\x0e" + PASSWORD.encode()
        sock.sendall(b"\1\0" if known else b"\1\1")
        if known:
            asked.append(sock.recv(99))
            sock.sendall(b"\5\0\0\1" + bytes(6) + b"hello")

    def through(url):
        proxy = UpstreamProxy({"ALL_PROXY": url})
        rig = start(NAME, resolve=lambda *_: [], upstream=proxy)
        return rig.ask(f"CONNECT {NAME}:22 HTTP/1.0\r\n\r\n")

    url = f"socks5://staff:{PASSWORD}@127.0.0.1:{tcp(socks).port}"
    assert through(url).endswith("hello")
    assert asked == [b"\5\1\0\3\x10" + NAME.encode() + b"\0\x16"]
    assert "user and password" in through(url.replace("staff", "guest"))
    assert "NO_PROXY='*'" in through(url.replace("socks5", "socks4"))


def test_a_helper_names_a_proxy_that_it_cannot_use(monkeypatch):
    monkeypatch.setattr(os, "environ", {"ALL_PROXY": "socks4://127.0.0.1:1"})
    with pytest.raises(oxios.Unavailable, match="proxy variables"):
        http.client(f"https://{NAME}")
    assert http.client("https://localhost")


def test_channels_take_it_even_beside_a_socks_variable(company, home, web):
    hook = web()
    env = {"HTTPS_PROXY": company.url, "ALL_PROXY": "socks5://127.0.0.1:1", "KEY": "k" * 24}
    env["CHAT_URL"] = f"json://{NAME}:{hook.port}/chat"
    entries = {
        "hook": {"kind": "webhook", "url": company.tls.url(NAME, "/hook"), "secret": "KEY"},
        "chat": {"kind": "apprise", "secret": "CHAT_URL"},
    }
    channels.write(Home(str(home)), entries)
    for name in entries:
        done = cli("channel", "test", name, home=home, env=env | company.env)
        assert done.stdout == "delivered\n", done.stderr
    assert (company.tls.requests[-1].path, hook.requests[-1].path) == ("/hook", "/chat")


def test_the_kernels_other_ways_out_take_it(behind, company, outward):
    handle, page_url = outward(models=["far"]), company.tls.url(NAME, "/page")
    assert "Far away" in str(handle.web.fetch(url=page_url))

    search = {"engine": "searxng", "url": company.tls.url(NAME)}
    (behind.home / "web.json").write_text(json.dumps({"version": 1, "search": search}))
    assert outward().web.search(query="oxios").results

    with MockProvider() as provider:
        provider.script.append(Says("Hello"))
        (behind.home / "models.toml").write_text(
            f'version = 1\n[providers.lab]\nbase_url = "http://{NAME}:{provider.server_port}/v1"\n'
            '[models.far]\nuse = "lab/m"'
        )
        messages = [{"role": "CHAT_ROLE_USER", "text": "Hi"}]
        assert "Hello" in str([*handle.model.generate(model="far", messages=messages)])

    # These two are only seen to arrive, since the mock is neither a registry nor an MCP server.
    with pytest.raises(oxios.OxiosError):
        list(behind.owner.images.load(source=f"{NAME}:{company.tls.port}/app", name="app"))
    assert company.tls.requests[-1].path.startswith("/v2/app/")
    Configuration(Home(str(behind.home))).add("far", {"url": company.tls.url(NAME, "/mcp")})
    with suppress(oxios.OxiosError):
        outward(mcp=["far"]).mcp.list()
    assert company.tls.requests[-1].path == "/mcp"


def test_the_browser_takes_it_with_its_chromium(company, outward):
    assert outward().browser.navigate(url=company.tls.url(NAME, "/page")).page.status == 200


def test_an_embedded_kernel_reads_the_usual_variables(company, workspace, home):
    def run(url):
        line = f"env; curl -s https://{NAME}:1; curl -sSf {company.tls.url(NAME, '/page')}"
        env = {"PATH": "/usr/bin:/bin", "OXIOS_HOME": home, "HTTPS_PROXY": url, **company.env}
        argv = [*KERNEL, "run", "--net", NAME, "--", "sh", "-c", line]
        done = subprocess.run(argv, env=env, cwd=workspace, capture_output=True, text=True)
        assert PASSWORD not in done.stdout + done.stderr
        return done

    assert "Far away" in run(company.url).stdout
    assert run(company.url.replace("staff", "guest")).stderr.count("user and password") == 1
    assert "HTTPS_PROXY is of no use" in run(company.url.replace("http", "https")).stderr


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (f'url = "socks5://u:{PASSWORD}@p:1"', "starts with http://"),
        (f'url = "http://u:{PASSWORD}/x@p:1"', "%XX"),
        ('url = "p:3128"\nno_proxy = ["http://a.test/"]', "a name, an address"),
    ],
)
def test_a_bad_setting_is_named_and_not_repeated(home, table, cause):
    home.mkdir(0o700)
    (home / "config.toml").write_text(f"version = 1\n[proxy]\n{table}")
    said = cli("serve", "--check", home=home).stderr
    assert "proxy." in said and cause in said and PASSWORD not in said


def test_urls_and_exceptions_are_read_as_curl_reads_them():
    assert Hop.parse(" p.test:3128/ ") == Hop("p.test", 3128)
    hop = Hop.parse("http://a%5Cb:c@d%23@[fd00::1]")
    assert (hop.where, hop.authorization) == ("[fd00::1]:80", "Basic YVxiOmNAZCM=")
    assert Hop.parse("socks5h://p.test") == Hop("p.test", 1080, socks=True)
    listed = "A.test, .b.test *.c.test,d.test:8443,10.0.0.0/8,fd00::/8,192.0.2.1,<local>,"
    proxy = UpstreamProxy({"HTTP_PROXY": "p:1", "https_proxy": "p:2", "no_proxy": listed})
    direct = "a.test x.a.test b.test x.c.test 10.1.1.1 fd00::5 192.0.2.1 localhost ::1 x.localhost"
    assert not any(proxy.hop_for(host, 443) for host in direct.split())
    assert all(proxy.hop_for(host, 443) for host in ("xa.test", "d.test", "11.0.0.1", "192.0.2.10"))
    assert not proxy.hop_for("d.test", 8443)
    assert [proxy.hop_for("e.test", port).port for port in (80, 443, 22)] == [1, 2, 2]
    assert not UpstreamProxy({"ALL_PROXY": "p:1", "NO_PROXY": "*"}).hop_for("e.test", 443)
