import pytest

from serving import ask, free_port, rest, running, server_argv


@pytest.mark.parametrize("by", ["flag", "policy"])
def test_oxios_run_shows_a_remote_guests_port_on_the_clients_loopback(
    server, kernel, alice, home, tmp_path, by
):
    port, policy = free_port(), tmp_path / "policy.toml"
    policy.write_text(f'version = 1\nexec = ["argv"]\nread = ["."]\npublish = ["{port}:3000"]\n')
    flags = ["--policy", policy] if by == "policy" else ["--publish", f"{port}:3000"]
    env = {f"OXIOS_TLS_{name.upper()}": file for name, file in alice.items()}
    env |= {"OXIOS_ADDRESS": server.tls, "OXIOS_TOKEN": kernel.token.reveal(), "OXIOS_HOME": home}
    with running("run", *flags, "--", *server_argv(), **env) as run:
        assert run.stdout.readline() == b"listening\n"
        assert len(rest(ask(port, "/last"))) > 1_000_000
        assert run.wait(30) == 0
    # The token holds no `publish`, and the kernel did not listen.
    records = server.audit(kernel)
    assert "ports.connect" in [each.get("tool") for each in records]
    assert "port.publish" not in [each["event"] for each in records]
