"""A sandbox's life, through E2B's own SDK for Python."""

import io
import re
import shutil
import subprocess
import tarfile
from datetime import UTC, datetime, timedelta

import e2b
import pytest
from e2b import Sandbox, SandboxQuery, SandboxState

from e2b_sdks.kit import Endpoint, out
from harness import cli, eventually
from roots import entry


def listed(**query):
    pages, found = Sandbox.list(SandboxQuery(**query), limit=2), []
    while pages.has_next:
        found += (each.sandbox_id for each in pages.next_items())
    return found


def test_a_sandbox_is_described_found_again_and_killed(key):
    odd = {"a b&c=%41": "é+/ %20"}
    first = Sandbox.create(timeout=60, metadata=odd, memory_mb=256, idempotency_key="once")
    others = [Sandbox.create(metadata={"a": "b"}).sandbox_id for _ in range(2)]
    again = Sandbox.create(timeout=60, metadata=odd, memory_mb=256, idempotency_key="once")
    assert listed() == [*others[::-1], again.sandbox_id]
    assert listed(metadata=odd) == [first.sandbox_id]
    info = first.get_info()
    assert (info.template_id, info.metadata, info.memory_mb) == ("base", odd, 256)
    assert 59 < (info.end_at - info.started_at).total_seconds() < 90
    first.files.write("note", "kept")
    assert Sandbox.connect(first.sandbox_id, timeout=600).files.read("note") == "kept"
    first.connect(timeout=5)
    assert first.get_info().end_at > datetime.now(UTC) + timedelta(seconds=500)
    assert (first.is_running(), first.kill(), first.kill()) == (True, True, False)
    assert not first.is_running()
    with pytest.raises(e2b.SandboxNotRunningException):
        first.commands.run("true")
    for call in (first.get_info, first.connect, lambda: first.set_timeout(9)):
        with pytest.raises(e2b.SandboxNotFoundException):
            call()


def test_a_timeout_ends_it_or_pauses_it_and_fits_the_key(box, mint):
    lasting = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    lasting.files.write("note", "kept")
    sleeping = box.commands.run("sleep 300", background=True)
    box.set_timeout(1)
    lasting.set_timeout(0)
    with pytest.raises(e2b.SandboxNotRunningException):
        sleeping.wait()
    eventually(lambda: listed(state=[SandboxState.PAUSED]) == listed() == [lasting.sandbox_id])
    assert lasting.files.read("note") == "kept"
    assert lasting.get_info().state == SandboxState.RUNNING

    brief = Sandbox.create(api_key=mint(timeout=40).token.reveal()).connect()
    assert out(brief, "echo fits") == "fits"
    with pytest.raises(e2b.SandboxException, match="limit is 40"):
        brief.set_timeout(60)


def test_a_pause_keeps_files_and_no_process(key):
    box = Sandbox.create(envs={"A": "1"}, metadata={"a": "b"})
    box.commands.run("sleep 300", background=True)
    out(box, "echo home >~/note; echo tmp >/tmp/note")
    assert (box.pause(), box.pause(), box.is_running()) == (True, False, False)
    assert listed(state=[SandboxState.PAUSED], metadata={"a": "b"}) == [box.sandbox_id]
    assert Sandbox.list_snapshots().next_items() == []
    assert out(box.connect(), "cat note /tmp/note; echo $A") == "home\ntmp\n1"
    assert box.commands.list() == []
    assert box.pause() and box.kill()
    assert not (listed() or key.snapshots.list().snapshots)


def test_snapshots_and_forks_go_their_own_ways(key):
    box = Sandbox.create(envs={"A": "1"})
    box.files.write("note", "first")
    saved = box.create_snapshot(name="prepared")
    one, two = box.fork(count=2)
    one.files.write("note", "changed")
    assert [out(each, "cat note; echo $A") for each in (one, two)] == ["changed1", "first1"]
    assert box.list_snapshots().next_items() == [saved]
    box.kill()
    for template in (saved.snapshot_id, "prepared"):
        assert out(Sandbox.create(template), "cat note; echo $A") == "first1"
    assert [Sandbox.delete_snapshot(saved.snapshot_id) for _ in "12"] == [True, False]


@pytest.mark.parametrize("root", [False, True])
def test_a_template_is_an_image_that_the_key_holds(box, mint, image, root):
    with pytest.raises(e2b.SandboxException, match="--image"):
        Sandbox.create(image)
    key = mint(image="e2b/*", root=root).token.reveal()
    with pytest.raises(e2b.SandboxException, match="404"):
        Sandbox.create("e2b/missing", api_key=key)
    box = Sandbox.create(image, envs={"PATH": "/opt/own:/usr/local/bin:/usr/bin"}, api_key=key)
    box.files.write("/app/note", "root")
    box.files.write("note", "home")
    [fork] = box.fork()
    said = out(fork, "echo ~ $PWD ${PATH%%:*}; cat /app/note note")
    assert said == "/home/user /home/user /opt/own\nroothome"
    if root:
        assert out(fork, "sudo mkdir /root/own && sudo id -un") == "root"


@pytest.fixture(scope="module")
def image(server, small_tar, tmp_path_factory):
    """With bash, setpriv, and a profile that sets PATH as Debian's does."""
    programs = ["/usr/bin/bash", "/usr/bin/setpriv"]
    needed = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True))
    path = shutil.copy(small_tar, tmp_path_factory.mktemp("image"))
    with tarfile.open(path, "a", dereference=True) as tar:
        for name in {*programs, *needed} - {f"/{name}" for name in tar.getnames()}:
            tar.add(name)
        info, data = entry("etc/profile", b"PATH=/usr/bin; . /etc/profile.d/*.sh")
        tar.addfile(info, io.BytesIO(data))
    list(server.owner.images.load(source=path, name="e2b/small"))
    yield "e2b/small"
    server.owner.images.remove(name="e2b/small")


def test_sandboxes_outlive_the_endpoint_and_still_time_out(key, server):
    with Endpoint(server.home, server.address) as first:
        box, brief = Sandbox.create(**first.options), Sandbox.create(**first.options)
        cat = box.commands.run("cat", background=True, stdin=True)
        cat.disconnect()
        brief.set_timeout(2)
        first.process.kill()
    eventually(lambda: listed() == [box.sandbox_id])
    again = Sandbox.connect(box.sandbox_id)
    assert [each.pid for each in again.commands.list()] == [cat.pid]
    joined = again.commands.connect(cat.pid)
    joined.send_stdin("still here")
    joined.close_stdin()
    assert joined.wait().stdout == "still here"


def test_two_commands_are_the_whole_set_up_and_an_older_sdks_key_works(home, workspace):
    with Endpoint(home) as alone:
        token = cli("token", "mint", home=home, cwd=workspace).stdout
        key = cli("e2b", "--hex-key", home=home, input=token).stdout.strip()
        assert key.startswith("e2b_") and bytes.fromhex(key[4:])
        body = {"templateID": "base", "timeout": 300, "secure": True, "autoPause": False}
        body |= {"autoPauseMemory": True, "allow_internet_access": True, "envVars": {}}
        assert alone.ask("POST", "/sandboxes", body, X_API_Key=key)[0] == 201
        [info] = Sandbox.list(api_key=token.strip(), **alone.options).next_items()
        box = Sandbox.connect(info.sandbox_id, api_key=key, **alone.options)
        assert out(box, "whoami") == "user"
        cli("token", "revoke", "-", home=home, input=token)
        assert not box.is_running()
    assert alone.process.returncode == 0


def test_what_is_not_supported_says_so(box, endpoint):
    for call in (
        box.get_metrics,
        lambda: box.update_network({"allow_internet_access": False}),
        lambda: box.set_paused_retention(3600),
        lambda: e2b.Volume.create("name"),
        lambda: e2b.Template.build(e2b.Template().from_image("debian"), "name"),
        lambda: Sandbox.create(mcp={"duckduckgo": {}}),
        lambda: Sandbox.create(volume_mounts={"/data": "name"}),
        lambda: Sandbox.create(cpu_count=1),
    ):
        with pytest.raises(Exception, match="oxios does not support"):
            call()
