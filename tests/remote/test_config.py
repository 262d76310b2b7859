"""The configuration file: what it accepts, what it says of mistakes, and who can reach it."""

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import oxios
from harness import Server, cli
from oxios_server import app as wiring
from oxios_server.cli import main
from oxios_server.config import Config, load
from oxios_server.core.home import Home


@pytest.fixture
def read(home):
    def loaded(text):
        (home.parent / "oxios.toml").write_text(text)
        return load(Home(str(home)), str(home.parent / "oxios.toml"))

    return loaded


def test_the_file_is_the_one_named_else_the_variables_else_the_homes(home, monkeypatch):
    opened = Home(str(home))
    assert load(opened) == Config()
    for number, path in enumerate([home / "config.toml", home / "a", home / "b"], 1):
        path.write_text(f"version = 1\ndrain = {number}")
    assert load(opened).drain == 1
    monkeypatch.setenv("OXIOS_CONFIG", str(home / "a"))
    assert load(opened).drain == 2
    assert load(opened, str(home / "b")).drain == 3
    with pytest.raises(oxios.InvalidRequest, match="absent: No such file"):
        load(opened, str(home / "absent"))


def test_relative_paths_start_at_the_file(read, home):
    config = read('version = 1\nlisten = ["unix:a.sock", "./b.sock"]\ndrain = "2m"')
    assert config.listen == (f"unix:{home.parent}/a.sock", f"unix:{home.parent}/b.sock")
    assert config.drain == 120


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "version: start the file with: version = 1"),
        ("version = 2\nnew = 1", "version: this oxios reads version 1, not 2"),
        ("version = true", "version: this oxios reads version 1"),
        ("version = 1\nlisen = []", "lisen: unknown key 'lisen'; did you mean 'listen'?"),
        ("version = 1\n[log]\nlevl = 1", "log.levl: unknown key 'levl'; did you mean 'level'?"),
        ("version = 1\n[database]\nzzz = 1", "database.zzz: unknown key"),
        ("version = 1\nlog = 'debug'", "log: it must be a table"),
        ("version = 1\nsync = 'yes'", "sync: Input should be a valid boolean"),
        ("version = 1\ndrain = 'soon'", "drain: 'soon' is not a duration"),
        ("version = 1\ndrain = nan", "drain: nan is not a duration"),
        ("version = 1\nlisten = []", "listen: List should have at least 1 item"),
        ("version = 1\nlisten = ['']", "listen: an address cannot be empty"),
        ("version = 1\nlisten = ['0.0.0.0:7443']", "listen: '0.0.0.0:7443'"),
        ("version = 1\nlisten = [", "Invalid value"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_key(read, text, complaint):
    with pytest.raises(oxios.InvalidRequest) as refusal:
        read(text)
    assert f"oxios.toml: {complaint}" in str(refusal.value)


def test_the_databases_password_file_is_private_too(read, home, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    config = read('version = 1\n[database]\nurl = "postgresql://a@db/b"\npassword_file = "word"')
    assert config.private == [f"{home.parent}/oxios.toml", f"{home.parent}/word"]
    (home / ".pgpass").touch()
    config = read('version = 1\n[database]\nurl = "postgresql://a@db/b?sslkey=/etc/a%20b&port=1"')
    assert config.private[1:] == [f"{home}/.pgpass", "/etc/a b"]


def test_why_knows_that_the_file_is_hidden(home, workspace, monkeypatch, capsys):
    (file := workspace / "oxios.toml").write_text("version = 1")
    words = ["why", "read", str(file), "--workspace", str(workspace)]
    monkeypatch.setenv("OXIOS_HOME", str(home))
    assert main(words) == 0
    monkeypatch.setenv("OXIOS_CONFIG", str(file))
    assert main(words) == 1
    assert "decided by the kernel" in capsys.readouterr().out
    assert not home.exists()


def test_check_reads_the_databases_settings_and_does_not_connect(home, monkeypatch, capsys):
    def check(password):
        table = f'url = "postgresql://a:{password}@/b?host={home}"\npassword_file = "word"'
        (home / "config.toml").write_text(f"version = 1\n[database]\n{table}")
        return main(["serve", "--check"]), capsys.readouterr().err

    home.mkdir()
    monkeypatch.setenv("OXIOS_HOME", str(home))
    for password, cause in (("can@ary", "percent-encode"), ("canary", "database.password_file")):
        code, said = check(password)
        assert (code, cause in said, "ary" in said) == (125, True, False)
    (home / "word").touch()
    assert check("canary") == (0, "")


def test_check_serves_nothing(home):
    home.mkdir()
    (home / "config.toml").write_text("version = 1")
    assert "config.toml is valid" in cli("serve", "--check", home=home).stdout
    assert [path.name for path in home.iterdir()] == ["config.toml"]
    (home / "config.toml").write_text("version = 1\nsync = 3")
    result = cli("serve", "--check", home=home)
    assert result.returncode == 125 and "config.toml: sync" in result.stderr


def test_flags_override_the_file_and_guests_cannot_reach_it(home):
    folder = home.parent / "etc"
    folder.mkdir()
    text = 'version = 1\nlisten = ["./a.sock", "127.0.0.1:0"]\n[log]\nlevel = "error"\n# canary'
    (folder / "oxios.toml").write_text(text)
    (folder / "other").write_text("neighbour")
    flags = ["--config", folder / "oxios.toml", "--log-level", "info"]
    with Server(home, address=False, flags=flags) as server:
        assert server.address == f"unix:{folder}/a.sock"
        token = server.mint(workspace=folder).token
        with oxios.connect(server.serving["addresses"][1], token) as guest:
            seen = guest.exec.run(shell="cat *; echo >> oxios.toml; mv oxios.toml moved").stdout
            assert b"neighbour" in seen and b"canary" not in seen
            with pytest.raises(oxios.PermissionDenied):
                guest.files.read(path="oxios.toml")
    assert (folder / "oxios.toml").read_text() == text


def test_health_follows_the_store_until_the_kernel_stops(home, monkeypatch):
    heard, real = [], wiring.open_state

    def listening(*arguments, on_health, **options):
        heard.append(on_health)
        return real(*arguments, on_health=on_health, **options)

    monkeypatch.setattr(wiring, "open_state", listening)
    with (
        wiring.Kernel(Home(str(home)), f"unix:{home}/kernel.sock") as kernel,
        grpc.insecure_channel(kernel.address) as channel,
    ):

        def serving():
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            return reply.status == reply.SERVING

        assert serving()
        heard[0](False)
        assert not serving()
        heard[0](True)
        assert serving()
        kernel.drain(0)
        heard[0](True)
        assert not serving()
