"""TLS and mutual TLS against a real kernel, and what a client is told when they fail."""

import asyncio
import json
import shutil
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import oxios
from harness import cli
from oxios._shared import addressing
from oxios_server.app import Kernel
from oxios_server.config import Tls
from oxios_server.core.home import Home
from oxios_server.ops.certificates import Certificates
from remote.kit import Authority, tls_server, variables


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("oxios._shared.patience._PAUSES", (0.01,))


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "127.8.0.255", "[::1]"])
def test_plain_tcp_is_for_loopback(host):
    assert addressing.resolve(f"{host}:7443") == f"{host}:7443"


@pytest.mark.parametrize(
    "host",
    ["0.0.0.0", "[::]", "192.0.2.1", "a.test", "127.0.0.256", "127.0.0.01", "127.0.0.1.test"],
)
def test_any_other_host_needs_tls(host):
    with pytest.raises(oxios.InvalidRequest, match="allowed only on loopback; use tls://"):
        addressing.resolve(f"{host}:7443")
    assert addressing.resolve(f"tls://{host}:7443") == f"tls://{host}:7443"


@pytest.mark.parametrize("text", ["tls://a.test", "tls://a:65536", "https://a:1", "tls://u@a:1"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(oxios.InvalidRequest, match="is not a kernel's address"):
        addressing.resolve(text)


def test_both_clients_run_a_command_over_mutual_tls(server, kernel, dial, alice):
    assert dial(kernel, alice).exec.run(shell="echo hi").stdout == b"hi\n"

    async def scene():
        async with oxios.connect_async(server.tls, kernel.token, **alice) as remote:
            return await remote.exec.run(shell="echo hi")

    assert asyncio.run(scene()).stdout == b"hi\n"


def test_a_certificate_is_no_token(server, kernel, dial, alice):
    forged = kernel.token.reveal()[:-8] + "AAAAAAAA"
    with pytest.raises(oxios.InvalidToken):
        dial(kernel, alice).with_token(forged).tools.list()


def test_a_failed_handshake_names_its_cause(server, kernel, dial, authority, alice, tmp_path):
    stranger = Authority(tmp_path, "other").issue("stranger")
    own_certificate = "closed the connection before any call; if it asks for client certificates"
    for connection, cause in (
        ({"ca": alice["ca"]}, own_certificate),
        ({**stranger, "ca": alice["ca"]}, own_certificate),
        (authority.issue("lapsed", days=-1), own_certificate),
        ({**alice, "ca": stranger["ca"]}, "is not trusted: .*OXIOS_TLS_CA"),
        ({**alice, "ca": None}, "is not trusted"),
        ({**alice, "server_name": "other.test"}, "is for another name"),
    ):
        with pytest.raises(oxios.Unavailable, match=cause):
            dial(kernel, connection).exec.run(argv=["true"])
    with pytest.raises(oxios.Unavailable, match="if it serves TLS, use tls://"):
        dial(kernel, {}, server.tls.removeprefix("tls://")).exec.run(argv=["true"])
    assert not server.audit(kernel)
    assert dial(kernel, {**alice, "server_name": "kernel.test"}).tools.list().tools


def test_a_clients_own_bad_files_are_named(server, kernel, dial, alice, bob):
    for connection, cause in (
        ({**alice, "key": bob["key"]}, "bob.key is not the key of .*alice.pem"),
        ({**alice, "key": None}, "alice.pem holds no private key"),
        ({**alice, "cert": None}, "a key needs its certificate"),
        ({**alice, "ca": alice["key"]}, "alice.key holds no certificate"),
        ({**alice, "ca": "absent.pem"}, "cannot read absent.pem: No such file"),
        ({"certs": "x"}, "did you mean 'cert'"),
        ({"keepalive": 0.1}, "keepalive: it must be from 1 s"),
    ):
        with pytest.raises(oxios.InvalidRequest, match=cause):
            dial(kernel, connection)
    with pytest.raises(oxios.InvalidRequest, match="has no TLS"):
        dial(kernel, alice, server.address)


def test_the_kernels_own_bad_files_are_named(authority, alice, bob):
    lapsed = authority.issue("old", days=-1)
    for files, cause in (
        (Tls(alice["cert"], bob["key"]), "tls.key: .* is not the key of"),
        (Tls(alice["key"], alice["key"]), "tls.certificate: .* holds no certificate"),
        (Tls(alice["cert"], alice["cert"]), "tls.key: .* holds no private key"),
        (Tls(alice["cert"], alice["key"], "absent"), "tls.client_ca: cannot read absent"),
        (Tls(lapsed["cert"], lapsed["key"]), "tls.certificate: .* expired at"),
    ):
        with pytest.raises(oxios.InvalidRequest, match=cause):
            Certificates(files)


def test_tls_is_not_served_without_a_certificate(home):
    result = cli("serve", "--json", "--address", "tls://127.0.0.1:0", home=home)
    assert result.returncode == 125
    assert "without a certificate" in json.loads(result.stderr)["cause"]


def test_commands_reach_a_remote_kernel(server, alice, workspace, home):
    env = {"OXIOS_ADDRESS": server.tls, **variables(alice)}

    def remotely(*words, token=server.owner.token, env=env):
        return cli(*words, home=home, env=env, token=token, cwd=home.parent)

    assert "--workspace an absolute path" in remotely("token", "mint").stderr
    token = remotely(
        "token", "mint", "--workspace", workspace, "--certificate", alice["cert"]
    ).stdout
    assert remotely("run", "--read", ".", "--", "pwd", token=token).stdout == f"{workspace}\n"
    assert oxios.fingerprint(alice["cert"]) in remotely("token", "inspect", token=token).stdout
    assert remotely("status").returncode == 0
    distrustful = remotely("status", env={**env, "OXIOS_TLS_CA": ""})
    assert distrustful.returncode == 1 and "is not trusted" in distrustful.stderr
    assert not home.exists()


def test_the_homes_own_credential_is_not_sent_to_a_tls_address(server, alice):
    def ps(**token):
        return server.cli("ps", env={**variables(alice), "OXIOS_ADDRESS": server.tls}, **token)

    refused = ps()
    assert (refused.returncode, "set OXIOS_TOKEN" in refused.stderr) == (125, True)
    assert ps(token=server.owner.token).returncode == 0


@pytest.mark.parametrize("words", [("run", "--", "true"), ("token", "tree"), ("secret", "list")])
def test_a_remote_address_never_falls_back_to_this_machine(server, alice, home, words):
    result = cli(*words, home=home, env={"OXIOS_ADDRESS": server.tls, **variables(alice)})
    assert result.returncode == 125 and "OXIOS_TOKEN" in result.stderr
    assert not home.exists()


def test_guests_can_neither_read_the_key_nor_change_whom_the_kernel_trusts(mint, authority, alice):
    guest, trusted = mint(workspace=authority.folder), authority.file.read_bytes()
    for line in ("cat kernel.key", "echo >> ca.pem", "echo >> kernel.pem", "mv ca.pem x"):
        assert guest.exec.run(shell=line).exit_code, line
    assert guest.exec.run(shell="cat alice.key ca.pem && touch new").exit_code == 0
    assert authority.file.read_bytes() == trusted


def test_a_renewed_certificate_is_served_without_a_restart(home, workspace):
    (later := home.parent / "later").mkdir()
    old, new = Authority(home.parent), Authority(later)
    new.issue("kernel")
    with tls_server(home, old, mutual=False) as server:
        token = server.mint(workspace=workspace).token

        def trusted_by(authority):
            with oxios.connect(server.tls, token, ca=authority.file) as remote:
                try:
                    return bool(remote.tools.list().tools)
                except oxios.Unavailable:
                    return False

        with oxios.connect(server.tls, token, ca=old.file) as early:
            assert early.tools.list().tools and not trusted_by(new)
            # Half done: the certificate is new, and the key is not.
            shutil.copy(later / "kernel.pem", home.parent)
            assert trusted_by(old) and trusted_by(old)
            shutil.copy(later / "kernel.key", home.parent)
            assert trusted_by(new) and not trusted_by(old)
            assert early.tools.list().tools
        events = [line["event"] for line in server.logged() if "certificates" in line["event"]]
        assert events == ["the certificates in use are kept", "certificates renewed"]


def _greet(address, context, session=None):
    """Makes one TLS connection. Gives its session, and whether that was resumed."""
    host, _, port = address.removeprefix("tls://").rpartition(":")
    with (
        socket.create_connection((host, port), 60) as plain,
        context.wrap_socket(plain, server_hostname="kernel.test", session=session) as secure,
    ):
        # The session's ticket comes before the kernel's first frame.
        assert secure.recv(1)
        return secure.session, secure.session_reused


def test_connections_in_crowds_and_during_renewals_do_not_stop_the_kernel(home, workspace):
    authority = Authority(home.parent)
    context = ssl.create_default_context(cafile=authority.file)
    context.set_alpn_protocols(["h2"])
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    over = threading.Event()

    def crowd(address):
        while not over.is_set():
            _greet(address, context)

    with tls_server(home, authority, mutual=False, hosts=("127.0.0.1", "localhost")) as server:
        ports = server.serving["addresses"][1:]
        with ThreadPoolExecutor(8) as threads:
            crowds = [threads.submit(crowd, address) for address in ports * 4]
            try:
                for _ in range(2):
                    # A session resumes only while gRPC keeps the certificates that it has loaded.
                    sessions = {address: _greet(address, context)[0] for address in ports}
                    assert all(_greet(port, context, sessions[port])[1] for port in ports)
                    authority.issue("kernel")
                    assert not any(_greet(port, context, sessions[port])[1] for port in ports)
            finally:
                over.set()
            for each in crowds:
                each.result()
        token = server.mint(workspace=workspace).token
        with oxios.connect(server.tls, token, ca=authority.file) as remote:
            assert remote.tools.list().tools


def test_what_needs_no_token_takes_no_thread_that_calls_need(home):
    before = set(threading.enumerate())

    def threads_for_calls():
        return [t for t in {*threading.enumerate()} - before if t.name.startswith("oxios-call")]

    with (
        Kernel(Home(str(home)), f"unix:{home}/kernel.sock") as kernel,
        grpc.insecure_channel(kernel.address) as channel,
        oxios.connect(kernel.address, kernel.owner) as owner,
    ):
        asked = iter([reflection_pb2.ServerReflectionRequest(list_services="")])
        assert list(reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(asked))
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"")
        assert not threads_for_calls()
        owner.tokens.inspect()
        assert threads_for_calls()
