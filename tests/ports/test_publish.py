import re
import socket
from contextlib import suppress
from threading import Timer

import pytest

import oxios
from harness import PYTHON, eventually
from oxios_sandbox.sandbox import Sandbox
from oxios_server.cli.sessions import embedded
from serving import (
    answers,
    ask,
    assert_carries_everything,
    assert_reset,
    free_port,
    hold,
    listens,
    rest,
    running,
    serve,
    server_argv,
)


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def publisher(mint, port):
    return mint(publish=[f"{port}:3000"])


def test_a_published_port_carries_websockets_and_half_closed_streams(server, publisher, port):
    id = serve(publisher, publish=[f"{port}:3000"])
    assert_carries_everything(port, lambda: publisher.processes.read(id=id).stdout)
    # What the server sends as it exits still arrives.
    assert rest(ask(port, "/last")).endswith(b"\r\n\r\n" + b"x" * 1_000_000)
    publisher.processes.wait(id=id)
    assert not listens(port)

    records = [each for each in server.audit(publisher) if each["event"].startswith("port.")]
    assert [each["event"] for each in records] == [
        "port.publish",
        *["port.connect"] * 4,
        "port.close",
    ]
    assert (records[1]["host_port"], records[1]["port"]) == (port, 3000)
    assert records[-1]["connections"] == 4
    assert records[-1]["bytes_in"] > 3 << 20 > records[-1]["bytes_out"] > 1_000_000


def test_the_guest_may_listen_on_any_address_and_the_host_on_loopback_alone(mint):
    hosts = dict(enumerate(("127.0.0.1", "::1", "localhost", "0.0.0.0", "::"), 3000))
    outside = {inside: free_port() for inside in (*hosts, 3999)}
    publish = [f"{port}:{inside}" for inside, port in outside.items()]
    with oxios.Sandbox(kernel := mint(publish=publish), publish=publish) as box:
        for inside, host in hosts.items():
            serve(kernel, host, inside, sandbox_id=box.id)
            assert answers(outside[inside])
        assert answers(outside[3000], "::1")
        assert not answers(outside[3999])
        # It would be taken if the kernel listened on every address.
        socket.create_server(("127.0.0.2", outside[3000])).close()
        assert sorted(kernel.sandboxes.list().sandboxes[0].publish) == sorted(publish)
        with box.fork() as fork:
            assert fork.run(["true"]).exit_code == 0


def test_publishing_needs_its_grant(kernel, publisher, port):
    lacking = (kernel, publisher.narrow(publish=[]))
    for handle, asked in (*((each, 3000) for each in lacking), (publisher, 3001)):
        for call in (handle.exec.run, handle.processes.start, handle.sandboxes.create):
            command = {} if call.__name__ == "create" else {"argv": ["true"]}
            with pytest.raises(oxios.PermissionDenied) as refusal:
                call(publish=[f"{port}:{asked}"], **command)
            assert refusal.value.flag == f"--publish {port}:{asked}"
    # To hold it is not to use it.
    publisher.sandboxes.create()
    assert not listens(port)
    publisher.sandboxes.create(publish=[f"{port}:3000"])
    assert listens(port)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_port_in_use_stops_the_command_before_it_starts(publisher, port, workspace, host):
    request = {"argv": ["touch", "ran"], "publish": [f"{port}:3000"]}
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family):
        with pytest.raises(oxios.Conflict, match=f"port {port} is already in use"):
            publisher.exec.run(**request)
        assert not (workspace / "ran").exists()
    assert publisher.exec.run(**request).exit_code == 0


def test_what_cannot_be_published_is_refused_with_its_cause(publisher, port):
    box, good = publisher.sandboxes.create().id, [f"{port}:3000"]
    for request, cause in (
        ({"publish": ["0.0.0.0:80:80"]}, "not HOST_PORT:PORT"),
        ({"publish": [*good, f"{port}:3001"]}, "cannot lead to both"),
        ({"publish": [str(each) for each in range(2000, 2065)]}, "at most 64"),
        ({"publish": good, "sandbox_id": box}, "when it is created"),
        ({"publish": good, "argv": ["x.wasm"]}, "Wasm"),
    ):
        with pytest.raises(oxios.InvalidRequest, match=cause):
            publisher.exec.run(**{"argv": ["true"], **request})


def test_no_port_leads_to_the_sandboxs_way_out(mint, port):
    with socket.create_server(("127.0.0.1", 0)) as granted:
        granted.setblocking(False)
        theirs = granted.getsockname()[1]
        kernel = mint(net=[f"localhost:{theirs}"])
        box = kernel.sandboxes.create().id
        proxy = kernel.exec.run(shell="echo ${HTTP_PROXY##*:}", sandbox_id=box).stdout
        for inside in (theirs, int(proxy)):
            publish = [f"{port}:{inside}"]
            with pytest.raises(oxios.InvalidRequest, match="its way out"):
                mint(net=[f"localhost:{theirs}"], publish=publish).sandboxes.create(publish=publish)
            with kernel.forward(box, inside) as forward:
                assert not answers(forward.port)
        # Nor where all of the host's loopback is granted.
        publish = [f"{port}:{theirs}"]
        wide = mint(net=["localhost", "[::1]"], publish=publish)
        open_box = wide.sandboxes.create(publish=publish).id
        assert not answers(port)
        for inside in (theirs, int(proxy) + 1):
            with wide.forward(open_box, inside, on_error=(errors := []).append) as forward:
                assert not answers(forward.port)
                assert re.search("nothing listens|its way out", str(eventually(errors.copy)))
        serve(wide, "::1", theirs, sandbox_id=open_box)
        assert answers(port)
        with pytest.raises(BlockingIOError):
            granted.accept()

        # The control: a guest does get there.
        code = f"import socket; socket.create_connection(('localhost', {theirs})).sendall(b'x')"
        kernel.exec.run(argv=[PYTHON, "-c", code], sandbox_id=box)
        granted.settimeout(30)
        granted.accept()[0].close()


def test_another_sandbox_needs_a_grant_for_the_hosts_port(mint, kernel, publisher, port):
    serve(publisher, publish=[f"{port}:3000"])
    fetch = ["curl", "-sf", f"http://127.0.0.1:{port}/"]
    assert kernel.exec.run(argv=fetch).exit_code
    assert b'"path"' in mint(net=[f"127.0.0.1:{port}"]).exec.run(argv=fetch).stdout


@pytest.mark.parametrize("end", ["revoke", "expire", "close"])
def test_its_end_closes_the_listener_and_resets_its_connections(publisher, port, end):
    child = publisher.narrow(ttl=3 if end == "expire" else 600)
    box = child.sandboxes.create(publish=[f"{port}:3000"]).id
    serve(child, sandbox_id=box)
    held = hold(port)
    if end == "revoke":
        publisher.tokens.revoke(id=child.token.id)
    elif end == "close":
        child.sandboxes.close(id=box)
    assert_reset(held)
    assert eventually(lambda: not listens(port)) if end == "expire" else not listens(port)


def test_connections_and_their_records_are_bounded(server, publisher, port):
    box = publisher.sandboxes.create(publish=[f"{port}:3000"]).id
    serve(publisher, sandbox_id=box)
    held = [hold(port) for _ in range(256)]
    assert not answers(port)
    for client in held:
        client.close()
    eventually(lambda: answers(port))
    publisher.sandboxes.close(id=box)
    records = [each for each in server.audit(publisher) if each["event"].startswith("port.")]
    assert len(records) == 62
    assert (records[-1]["connections"], records[-1]["unrecorded"]) == (257, 197)
    assert records[-1]["over_limit"] >= 1


def test_a_reset_sandbox_keeps_its_ports(publisher, port):
    with oxios.Sandbox(publisher, stage=True, publish=[f"{port}:3000"]) as box:
        forward = box.forward(3000)
        box.reset()
        serve(publisher, sandbox_id=box.id)
        assert answers(port)
        assert answers(forward.port)
    forward.wait()


@pytest.mark.parametrize("by", ["flag", "policy"])
def test_oxios_run_publishes(home, workspace, tmp_path, port, by):
    policy = tmp_path / "policy.toml"
    policy.write_text(f'version = 1\nextends = "worker"\npublish = ["{port}:3000"]\n')
    flags = ["--policy", policy] if by == "policy" else ["--publish", f"{port}:3000"]
    flags += ["--no-auto-toolchains", "--no-caches"]
    with running("run", *flags, "--", *server_argv(), cwd=workspace, OXIOS_HOME=home) as run:
        assert run.stdout.readline() == b"listening\n"
        assert len(rest(ask(port, "/last"))) > 1_000_000
        assert run.wait(30) == 0


def test_so_does_policy_learn(home, workspace, port):
    flags = ["--publish", f"{port}:3000", "--no-auto-toolchains", "--no-caches"]
    command = ("policy", "learn", *flags, "--", *server_argv())

    def answer():
        with suppress(OSError):
            return rest(ask(port, "/last"))

    with running(*command, cwd=workspace, OXIOS_HOME=home) as run:
        assert eventually(answer) and run.wait(30) == 0


def test_a_server_that_is_killed_before_its_sandbox_resets_too(home, workspace, port, monkeypatch):
    terms = {"workspace": str(workspace), "publish": [f"{port}:3000"]}
    with embedded("worker", terms, [], home=str(home)) as kernel:
        child = kernel.narrow()
        serve(child, sandbox_id=child.sandboxes.create(publish=terms["publish"]).id)
        held, kill = hold(port), Sandbox.kill
        monkeypatch.setattr(Sandbox, "kill", lambda *given: Timer(0.2, kill, given).start())
        kernel.tokens.revoke(token=child.token)
        assert_reset(held)
