"""The file tools with sandbox_id."""

import hashlib
import os
import socket
import subprocess
import sys
from unittest.mock import MagicMock

import pytest

import oxios
from harness import Inside, Server, eventually
from oxios._shared.catalog import catalog
from oxios.v1 import options_pb2 as options
from oxios.v1.files_pb2 import UploadRequest, UploadStart
from oxios_sandbox import frames
from oxios_server.core.call import Call
from oxios_server.core.gate import table
from oxios_server.domains.files import worker

WORKERS = "grep -l oxios-files /proc/[0-9]*/comm | cut -d/ -f3 | grep ."


def upload(box, path, chunks, **start):
    def requests():
        yield UploadRequest(start=UploadStart(path=path, sandbox_id=box.id, **start))
        yield from (UploadRequest(data=chunk) for chunk in chunks)
        yield UploadRequest(finish=True)

    return box.handle.files.upload(requests())


def test_tools_and_commands_share_one_view(minted, proj):
    box, other = Inside(kernel := minted()), Inside(kernel)
    home = box.sh("echo made > /tmp/by-command; ln -s by-command /tmp/link; printf $HOME")
    assert box.read(path="/tmp/link").text == "made\n"
    for path in ("/tmp/new/a", "/dev/shm/a", "/var/tmp/a", f"{home}/a", "relative"):
        box.write(path=path, text="one\n")
        box.edit(path=path, edits=[{"old": "one", "new": "two"}])
        assert box.sh(f"cat {path}") == "two\n"
    assert [m.path for m in box.grep(pattern="t.o", path="/tmp/new").matches] == ["/tmp/new/a"]
    assert [e.name for e in box.find(path="/tmp", globs=["by-*"]).entries] == ["by-command"]
    assert box.stat(path="/tmp/link").target == "by-command"
    assert box.stat(path="/tmp/a").owner == box.sh("stat -c %U /tmp/a").strip()
    box.move(path="/tmp/new", to="crossed")
    assert (proj / "crossed/a").read_text() == "two\n"
    with pytest.raises(oxios.NotFound):
        other.read(path="/tmp/by-command")
    box.sh("mkfifo /tmp/pipe")
    for path in ("/tmp/pipe", "/dev/zero"):
        with pytest.raises(oxios.InvalidRequest, match="not a regular file"):
            box.read(path=path)


def test_all_that_a_tool_loads_late_is_there(kernel, put):
    text = "Привет, как твои дела? Всё хорошо, спасибо.\n"
    put("russian", text.encode("cp1251"))
    put("japanese", "こんにちは、世界。今日は良い天気ですね。\n".encode("cp932"))
    put(".gitignore", "japanese\n")
    put("many", "".join(f"<{n}>\n" for n in range(40)))
    box = Inside(kernel)
    assert box.read(path="russian").text == text
    put("western", "Déjà vu: l’été à Zürich, «très» coûteux.".encode("cp1252"))
    for path in ("japanese", "western"):
        assert box.read(path=path) == kernel.files.read(path=path)
    assert [m.path for m in box.grep(pattern="дела|世界").matches] == ["russian"]
    for encoding in ("utf-16", "utf-32-be", "iso2022_jp", "koi8_u", "gb18030", "utf-8-sig"):
        box.write(path=f"/tmp/{encoding}", text="да", encoding=encoding)
        assert box.read(path=f"/tmp/{encoding}", encoding=encoding).text == "да"
    box.edit(path="many", edits=[{"old": f"<{n}>", "new": "é"} for n in range(40)])
    assert box.stat(path="many").size == 120


def test_masks_refuse_in_words_inside_a_sandbox(minted, put, proj, tmp_path):
    subprocess.run(["git", "init", "-q", proj], check=True)
    put("tracked.key", "canary")
    subprocess.run(["git", "-C", proj, "add", "."], check=True)
    put(".env", "canary")
    put("secrets/a", "canary")
    (shown := tmp_path / "shown").mkdir()
    box = Inside(minted(hide=["*.key", "./secrets"], read=[shown]))
    box.sh(f"ln -s {proj}/tracked.key /tmp/link")
    put("later.key", "canary")
    for path in (".env", "tracked.key", "secrets/a", "later.key", "/tmp/link"):
        with pytest.raises(oxios.PermissionDenied, match="hidden"):
            box.read(path=path)
    assert [entry.name for entry in box.ls().entries] == [".git"]
    assert not box.grep(pattern="canary").matches
    for path in (".git/config", ".git/hooks/pre-commit", "/usr/a", "/etc/passwd", f"{shown}/a"):
        with pytest.raises(oxios.PermissionDenied) as refusal:
            box.write(path=path, text="")
    assert refusal.value.flag == f"--write {shown}"
    assert Inside(minted()).read(path="tracked.key").text == "canary"
    assert Inside(minted(write=[shown])).write(path=f"{shown}/a", text="").created


def test_a_sandbox_shows_the_tools_nothing_that_it_lacks(minted, tmp_path, proj):
    (canary := tmp_path / "canary").write_text("canary")
    (proj / "link").symlink_to(canary)
    box = Inside(minted())
    for path in (canary, "link", "../canary", f"/proc/1/root{canary}", "/proc/self/maps"):
        with pytest.raises(oxios.OxiosError):
            box.read(path=path)
        with pytest.raises(oxios.OxiosError):
            box.write(path=path, text="changed")
    assert Inside(minted(read=[canary])).read(path="link").text == "canary"


def test_the_git_guard_undoes_what_a_tool_plants(kernel, proj):
    for repository in (proj, proj / "inner"):
        subprocess.run(["git", "init", "-q", repository], check=True)
    box = Inside(kernel)
    box.sh("git init -q /tmp/prepared")
    box.write(path="/tmp/prepared/.git/config", text="[core]\nfsmonitor = false; :\n")
    with pytest.raises(oxios.PermissionDenied, match="fsmonitor"):
        box.move(path="/tmp/prepared", to="planted")
    assert "fsmonitor" not in (proj / "planted/.git/config").read_text()
    box.sh("git init -q /tmp/harmless")
    box.move(path="/tmp/harmless", to="harmless")


def test_a_mount_has_its_masks_and_stays(mint, put, proj, tmp_path):
    put(".env", "canary")
    put("src/a", "text")
    (shown := tmp_path / "shown").mkdir()
    mounts = [{"source": ".", "target": "/testbed"}, {"source": str(shown), "target": "/data"}]
    box = Inside(mint(read=[shown]), mounts=mounts)
    assert box.read(path="/testbed/src/a").text == "text"
    with pytest.raises(oxios.PermissionDenied, match="hidden"):
        box.read(path="/testbed/.env")
    with pytest.raises(oxios.PermissionDenied, match="read-only"):
        box.move(path="/testbed/src", to="/data/src")
    for path in ("/testbed", "/tmp", "/usr/share/doc"):
        with pytest.raises(oxios.PermissionDenied):
            box.move(path=path, to="/dev/shm/moved")
    for path, to in (("src/a", "/testbed/src/a"), ("src", "/testbed/src/inner")):
        with pytest.raises(oxios.InvalidRequest, match="Invalid argument"):
            box.move(path=path, to=to, overwrite=True)
    assert (sorted(os.listdir(proj)), os.listdir(proj / "src")) == ([".env", "src"], ["a"])
    box.move(path="src/a", to="/testbed/b")


def test_a_volume_has_one_path_with_a_sandbox_and_without(server):
    kernel = server.mint(volume="files-inside")
    box = Inside(kernel)
    box.write(path="a/b", text="text")
    kernel.files.move(path="a", to="/workspace/c")
    for files in (kernel.files, box):
        assert files.stat(path="c/b").real_path == "/workspace/c/b"
        with pytest.raises(oxios.InvalidRequest, match=r"^/workspace/c: "):
            files.remove(path="c")
        with pytest.raises(oxios.PermissionDenied, match="remove /workspace: "):
            files.remove(path="/workspace", recursive=True)


def test_only_who_reaches_a_sandbox_can_use_it(server, mint):
    child = (parent := mint()).narrow(tools=["sandboxes.create", "files.read", "files.write"])
    box = Inside(child)
    box.write(path="/tmp/a", text="text")
    for stranger in (mint(), child.narrow(), parent.narrow()):
        with pytest.raises(oxios.NotFound) as refusal:
            stranger.files.read(path="/tmp/a", sandbox_id=box.id)
        assert not refusal.value.errno
    assert parent.files.read(path="/tmp/a", sandbox_id=box.id).text == "text"
    records = server.audit(child)
    assert {"path": "/tmp/a", "sandbox_id": box.id} in [each.get("request") for each in records]
    assert "exit" not in [each["event"] for each in records]


def test_a_handler_that_overlooks_the_sandbox_gets_no_files():
    rpcs = [rpc for rpc in catalog().values() if rpc.service == "files"]
    for rpc in rpcs:
        marks = {field.resource for field in table.marked(rpc.method.input_type)}
        assert {options.RESOURCE_SANDBOX, options.RESOURCE_ROOT} <= marks
    rpc, call = catalog()["files.read"], Call(None, MagicMock(), None, None)
    request = rpc.request(path="/anywhere", sandbox_id="sandbox-1")
    table.check(rpc, table.values([*table.marked(rpc.method.input_type)], request), call)
    with pytest.raises(oxios.InvalidRequest, match="inside a sandbox"):
        call.files.open("/anywhere")


def test_a_token_that_lists_its_commands_cannot_change_their_settings(mint):
    with pytest.raises(oxios.PermissionDenied, match="read-only"):
        Inside(mint(commands=["git"])).write(path="/oxios/home/.bashrc", text="")
    assert Inside(mint(commands=["git"])).write(path="/tmp/a", text="").created
    assert Inside(mint()).write(path="/oxios/home/.bashrc", text="").created


def test_a_user_has_their_own_permissions(mint):
    with pytest.raises(oxios.PermissionDenied):
        Inside(mint()).ls(user="root")
    box = Inside(kernel := mint(root=True), root=True)
    with pytest.raises(oxios.InvalidRequest, match="needs sandbox_id"):
        kernel.files.ls(user="root")
    box.sh("umask 77; echo canary > /tmp/private")
    assert box.read(path="/tmp/private", user="root").text == "canary\n"
    if kernel.exec.run(argv=["true"], sandbox_id=box.id).isolation.users != "range":
        with pytest.raises(oxios.Unenforceable, match="only one id"):
            box.ls(user="1234")
        return
    with pytest.raises(oxios.InvalidRequest) as refusal:
        box.read(path="/tmp/private", user="1234")
    assert refusal.value.errno == "EACCES"
    upload(box, "/tmp/theirs/a", [b"text"], user="1234")
    box.write(path="/tmp/theirs/a", text="by root")
    assert box.sh("stat -c %u /tmp/theirs /tmp/theirs/a") == "1234\n1234\n"
    with pytest.raises(oxios.InvalidRequest, match="no user"):
        box.ls(user="nobody-at-all")


def test_an_image_needs_no_programs_for_the_tools(server, mint, tmp_path):
    (root := tmp_path / "root/etc").mkdir(parents=True)
    (root / "passwd").write_text("boss:x:0:0::/root:/bin/sh\n")
    (root / "link").symlink_to("/etc/passwd")
    (root.parent / "opt/old").mkdir(parents=True)
    (root.parent / "opt/old/file").write_text("from the image")
    subprocess.run(["tar", "--owner=0", "-cf", "../root.tar", "."], cwd=root.parent, check=True)
    list(server.owner.images.load(source=str(tmp_path / "root.tar"), name="files-bare"))
    kernel = mint(images=["files-bare"], root=True)
    box, other = (Inside(kernel, image="files-bare", root=True) for _ in range(2))
    assert box.stat(path="/etc/link", follow=True).owner == "boss"
    box.move(path="/opt/old", to="/srv/new")
    box.edit(path="/srv/new/file", edits=[{"old": "from", "new": "not from"}])
    assert [m.path for m in box.grep(pattern="image", path="/srv").matches] == ["/srv/new/file"]
    assert not box.ls(path="/opt").entries
    assert other.read(path="/opt/old/file").text == "from the image"
    with pytest.raises(oxios.NotFound):
        box.stat(path="/usr/bin/env")


def test_large_files_stream_whole_or_not_at_all(minted):
    box, chunks = Inside(minted()), [os.urandom(1 << 20)] * 51
    digest = hashlib.sha256(b"".join(chunks)).hexdigest()
    assert upload(box, "/tmp/large", chunks, sha256=digest).size == 51 << 20
    with pytest.raises(oxios.InvalidRequest, match="SHA-256"):
        upload(box, "/tmp/large", [b"other"], sha256=digest)
    data = b"".join(reply.data for reply in box.download(path="/tmp/large"))
    assert hashlib.sha256(data).hexdigest() == digest


def test_a_full_scratch_space_loses_nothing(mint):
    box = Inside(mint(scratch="2M"))
    box.write(path="/tmp/a", text="kept")
    with pytest.raises(oxios.DiskFull, match="scratch"):
        upload(box, "/tmp/a", [bytes(1 << 20)] * 4)
    assert box.sh("ls -A /tmp | grep -c oxios; cat /tmp/a") == "0\nkept"


def test_a_worker_ends_with_its_call_and_its_death_is_explained(kernel):
    box = Inside(kernel)
    with box.watch(path="/tmp") as events:
        next(events)
        box.sh(f"touch /tmp/a; {WORKERS}")
        assert next(events).path == "/tmp/a"
    eventually(lambda: not box.sh(f"{WORKERS} || true"))

    def chunks(line):
        yield b"half"
        eventually(lambda: box.sh(f"{WORKERS} || true"))
        box.sh(line)

    with pytest.raises(oxios.Unavailable, match="worker ended early: Killed"):
        upload(box, "/tmp/b", chunks(f"kill -9 $({WORKERS})"))
    box.sh("test ! -e /tmp/b")
    events = box.watch(path="/tmp")
    next(events)
    kernel.sandboxes.close(id=box.id)
    for call in (lambda: next(events), box.ls):
        with pytest.raises(oxios.Conflict, match="sandbox has ended"):
            call()


def test_a_stopped_worker_is_given_up(home, workspace):
    code = f"import {worker.__name__} as w; w.SILENT_SECONDS = 2; import oxios_server.__main__"
    with Server(home, command=[sys.executable, "-c", code]) as server:
        box = Inside(server.mint(workspace=workspace))
        events = box.watch(path="/tmp")
        next(events)
        box.sh(f"kill -STOP $({WORKERS})")
        with pytest.raises(oxios.Unavailable, match="did nothing"):
            next(events)
        assert not box.sh(f"{WORKERS} || true")


@pytest.mark.parametrize(
    "head",
    [
        b"[",
        pytest.param(b"[" * 9999, id="deep"),
        b"[]",
        b'{"reply": 1}',
        b'{"done": 0}',
        b'{"room": -1}',
    ],
)
def test_a_malformed_frame_is_refused(head):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        frames.send(theirs, b'{"reply": {"size": 1}}', b"")
        frames.send(theirs, head, b"")
        replies = worker._replies(MagicMock(), ours, iter(()), MagicMock())
        assert next(replies) == {"size": 1}
        with pytest.raises(oxios.OxiosError, match="malformed"):
            next(replies)


def test_landlocked_a_watch_in_a_sandbox_is_refused(landlocked, workspace):
    kernel = landlocked.mint(workspace=workspace)
    with pytest.raises(oxios.Unenforceable, match="without sandbox_id"):
        next(Inside(kernel).watch(path="."))
    with kernel.files.watch(path=".") as events:
        assert next(events).event == "start"
