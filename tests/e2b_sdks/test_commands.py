"""Commands and terminals, through E2B's own SDK for Python."""

import asyncio
import io
import subprocess
import zipfile

import e2b
import pytest
from e2b import AsyncSandbox, CommandExitException, PtySize, Sandbox

from e2b_sdks.kit import out
from harness import PYTHON, Sleeper, eventually


def test_a_command_finds_what_it_would_on_e2b(key):
    box = Sandbox.create(envs={"A": "sandbox", "B": "sandbox"})
    said = out(box, "whoami; pwd; echo ~ $USER $A $B $E2B_SANDBOX_ID; cat", envs={"B": "own"})
    assert said == f"user\n/home/user\n/home/user user sandbox own {box.sandbox_id}"
    assert out(box, "mkdir -p 'a; b' && python -c 'print(6 * 7)'") == "42"
    for cwd in ("a; b", "~/a; b", "/home/user/a; b"):
        assert out(box, "pwd", cwd=cwd, user="user") == "/home/user/a; b"
    with pytest.raises(e2b.InvalidArgumentException, match="/nowhere"):
        box.commands.run("true", cwd="/nowhere")


def test_output_comes_whole_and_a_failure_has_its_code(box):
    heard = []
    with pytest.raises(CommandExitException) as failed:
        box.commands.run("echo é; echo no >&2; exit 3", on_stdout=heard.append)
    assert (failed.value.exit_code, failed.value.error) == (3, "exit status 3")
    assert (heard, failed.value.stdout, failed.value.stderr) == (["é\n"], "é\n", "no\n")
    assert len(box.commands.run("yes | head -c 20000000").stdout) == 20_000_000


def test_a_timeout_kills_the_command_and_not_the_sandbox(box):
    sleeper = Sleeper()
    with pytest.raises(e2b.TimeoutException):
        box.commands.run(sleeper.shell, timeout=0.5)
    eventually(lambda: not sleeper.count())
    assert out(box, "echo still", timeout=0) == "still"


def test_a_background_command_is_listed_fed_joined_and_killed(box):
    cat = box.commands.run("echo $$ >pid; cat", background=True, stdin=True, envs={"A": "1"})
    cat.disconnect()
    [listed] = box.commands.list()
    assert (listed.pid, listed.cmd, listed.envs) == (cat.pid, "/bin/bash", {"A": "1"})
    joined = box.commands.connect(cat.pid)
    box.commands.send_stdin(cat.pid, "one\n")
    box.commands.stream_input(cat.pid, ["two", b"\n"])
    box.commands.close_stdin(cat.pid)
    assert joined.wait().stdout == "one\ntwo\n"
    assert int(box.files.read("pid")) == cat.pid

    sleeping = box.commands.run("sleep 300", background=True)
    assert (sleeping.kill(), sleeping.kill(), box.commands.list()) == (True, False, [])
    with pytest.raises(CommandExitException, match="code -1"):
        sleeping.wait()
    for call in (box.commands.connect, lambda pid: box.commands.send_stdin(pid, "")):
        with pytest.raises(e2b.NotFoundException):
            call(sleeping.pid)


def test_a_terminal_is_typed_at_resized_and_joined(box):
    terminal = box.pty.create(PtySize(rows=24, cols=80), envs={"A": "marker"}, cwd="/tmp")
    terminal.disconnect()
    joined, screen = box.pty.connect(terminal.pid), []
    box.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    box.pty.send_stdin(terminal.pid, b"echo $(stty size) $A $PWD $(whoami); exit\n")
    assert joined.wait(on_pty=screen.append).exit_code == 0
    assert b"30 100 marker /tmp user" in b"".join(screen)
    assert box.pty.kill(box.pty.create(PtySize(rows=24, cols=80)).pid)


def test_root_and_sudo_need_a_key_that_holds_root(box, mint):
    with pytest.raises(e2b.SandboxException, match="--root"):
        box.commands.run("id", user="root")
    with pytest.raises(CommandExitException, match="--root"):
        box.commands.run("sudo id")
    rooted = Sandbox.create(api_key=(key := mint(root=True)).token.reveal())
    assert out(rooted, "whoami", user="root") == out(rooted, "sudo -E A=1 whoami") == "root"
    if key.sandboxes.list().sandboxes[0].isolation.users == "range":
        assert out(rooted, "whoami; sudo sudo -u user whoami") == "user\nuser"
        for user in ("root", "user"):
            rooted.files.write(f"/tmp/{user}", "", user=user)
            assert rooted.files.get_info(f"/tmp/{user}").owner == user
    for each in (box, rooted):
        with pytest.raises(e2b.AuthenticationException, match="nobody-here"):
            each.commands.run("id", user="nobody-here")


def test_pip_installs_in_the_home_though_the_keys_venv_is_read_only(server, tmp_path, workspace):
    subprocess.run([PYTHON, "-m", "venv", venv := tmp_path / "venv"], check=True)
    key = server.cli("token", "mint", "--toolchain", venv, cwd=workspace).stdout.strip()
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as files:
        files.writestr("moo.py", "print('moo')")
        files.writestr("moo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: moo\nVersion: 1")
        files.writestr("moo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        files.writestr("moo-1.dist-info/RECORD", "")
    with Sandbox.create(api_key=key) as box:
        box.files.write("moo-1-py3-none-any.whl", wheel.getvalue())
        assert out(box, "pip install -q --no-index *.whl; which python") == f"{venv}/bin/python"
        assert out(box.fork()[0], "python -m moo") == "moo"
    server.owner.tokens.revoke(token=key)


def test_the_async_sdk_runs_many_at_once_and_watches(key):
    async def main():
        async with await AsyncSandbox.create() as box:
            results = await asyncio.gather(*(box.commands.run(f"echo {n}") for n in range(50)))
            assert [int(result.stdout) for result in results] == [*range(50)]

            cat = await box.commands.run("cat", background=True, stdin=True)
            async with box.commands.stream_input(cat.pid) as feed:
                await feed.send("streamed")
            await cat.close_stdin()
            assert (await cat.wait()).stdout == "streamed"

            events = asyncio.Queue()
            watch = await box.files.watch_dir("~", events.put, include_entry=True)
            await box.files.write("new", "text")
            made, written = await events.get(), await events.get()
            assert (made.type.value, written.type.value) == ("create", "write")
            assert (written.name, written.entry.size) == ("new", 4)
            await watch.stop()
            sleeping = await box.commands.run("sleep 300", background=True)
        with pytest.raises(e2b.TimeoutException, match="not found"):
            await sleeping.wait()
        assert not await box.is_running()

    asyncio.run(main())
