"""The file tools through a real kernel."""

import hashlib
import json
import os
import queue
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import wasmtime

import oxios
from harness import eventually
from oxios._shared.terms import restriction
from oxios.v1.files_pb2 import UploadRequest, UploadStart

# Opens a path beneath the folder on descriptor 3 and exits with WASI's error number.
OPENER = """(module
  (import "wasi_snapshot_preview1" "path_open"
    (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (data (i32.const 8) "{path}")
  (func (export "_start")
    (call $exit (call $open (i32.const 3) (i32.const 1) (i32.const 8) (i32.const {length})
      (i32.const 0) (i64.const {rights}) (i64.const 0) (i32.const 0) (i32.const 0)))))"""


def uploading(path, *chunks, finish=True, **start):
    yield UploadRequest(start=UploadStart(path=path, **start))
    yield from (UploadRequest(data=chunk) for chunk in chunks)
    if finish:
        yield UploadRequest(finish=True)


def test_an_agent_can_write_edit_search_and_read(kernel, workspace):
    assert kernel.files.write(path="src/app.py", text="one\ntwo\n").created
    edited = kernel.files.edit(path="src/app.py", edits=[{"old": "two", "new": "2"}])
    assert "-two\n+2\n" in edited.diff
    (match,) = kernel.files.grep(pattern=r"^\d", context=1).matches
    assert (match.path, match.line, match.text, match.before) == ("src/app.py", 2, "2", ["one"])
    assert [e.path for e in kernel.files.find(globs=["*.py"]).entries] == ["src/app.py"]
    assert [(e.name, e.kind) for e in kernel.files.ls(path=".").entries] == [("src", "folder")]
    page = kernel.files.read(path=workspace / "src/app.py", limit=1)
    assert (page.text, page.truncated, page.next_offset) == ("one\n", True, 2)


def test_the_command_line_calls_a_file_tool(server, kernel, workspace):
    (workspace / "a").write_text("hello")
    done = server.cli("call", "files.read", '{"path": "a"}', token=kernel.token)
    assert json.loads(done.stdout)["text"] == "hello"


def test_a_refused_write_names_the_flag(kernel, workspace):
    with pytest.raises(oxios.PermissionDenied) as refusal:
        kernel.narrow(read=["."]).files.write(path="a", text="x")
    assert refusal.value.flag == f"--write {workspace}"
    assert not os.listdir(workspace)


def test_a_name_that_is_not_utf8_crosses_the_wire_both_ways(kernel, workspace):
    (workspace / os.fsdecode(b"caf\xe9")).write_text("odd")
    (entry,) = kernel.files.ls().entries
    assert kernel.files.read(path=entry.path).text == "odd"
    assert kernel.files.grep(pattern="odd").matches[0].path == entry.path
    with pytest.raises(oxios.NotFound):
        kernel.files.read(path=entry.path + "x")


@pytest.mark.parametrize("write", [False, True], ids=["read", "write"])
def test_tools_and_both_engines_agree_on_links(mint, workspace, write):
    outside = workspace.with_name("proj-old")
    outside.mkdir()
    for folder, link in [(outside, "out"), (workspace, "in")]:
        (folder / "file").write_text("canary")
        (workspace / link).symlink_to(os.path.relpath(folder / "file", workspace))

    def reached(kernel, path):
        text = OPENER.format(path=path, length=len(path), rights=64 if write else 2)
        (workspace / "open.wasm").write_bytes(wasmtime.wat2wasm(text))
        try:
            if write:
                kernel.files.write(path=path, text="", append=True)
            by_tool = write or kernel.files.read(path=path).text == "canary"
        except oxios.PermissionDenied:
            by_tool = False
        native = kernel.exec.run(shell=f": >>{path}" if write else f"cat {path}")
        return by_tool, native.exit_code == 0, kernel.exec.run(argv=["open.wasm"]).exit_code == 0

    assert reached(mint(), "in") == (True, True, True)
    assert reached(mint(), "out") == (False, False, False)
    # WASI follows no link from one of its folders into another, even a granted one.
    assert reached(mint(write=[outside]), "out")[:2] == (True, True)


def test_a_sibling_with_a_longer_name_is_not_granted(kernel, workspace):
    sibling = workspace.with_name("proj-old")
    sibling.mkdir()
    with pytest.raises(oxios.PermissionDenied):
        kernel.files.ls(path=sibling)
    with pytest.raises(oxios.PermissionDenied):
        kernel.narrow(read=[sibling])


def test_a_hidden_file_never_appears_and_its_neighbours_do(mint, workspace):
    (workspace / ".env").write_text("canary")
    (workspace / "neighbour").write_text("canary")
    (workspace / "alias").symlink_to(".env")
    kernel = mint()
    for path in [".env", "alias"]:
        with pytest.raises(oxios.PermissionDenied, match="hidden"):
            kernel.files.read(path=path)
        with pytest.raises(oxios.PermissionDenied, match="hidden"):
            list(kernel.files.download(path=path))
        with pytest.raises(oxios.PermissionDenied, match="hidden"):
            kernel.files.grep(pattern="canary", path=path)
    found = kernel.files.grep(pattern="canary", include_ignored=True)
    engine = "ripgrep" if shutil.which("rg") else "re2"
    assert ([match.path for match in found.matches], found.engine) == (["neighbour"], engine)
    assert mint(unmask=["./.env"]).files.read(path="alias").text == "canary"


def test_the_kernels_home_is_hidden_from_the_tools(server, mint):
    kernel = mint(read=[server.home.parent])
    with pytest.raises(oxios.PermissionDenied, match="hidden"):
        kernel.files.read(path=server.home / "owner.token")
    assert not kernel.files.grep(pattern="oxios_cap_", path=server.home.parent).matches
    names = [e.name for e in kernel.files.ls(path=server.home.parent).entries]
    assert server.log.name in names and server.home.name not in names


def test_a_token_without_exec_still_gets_ripgrep(kernel, workspace):
    (workspace / "src").mkdir()
    for name in ["src/a", "b"]:
        (workspace / name).write_text("hit")
    found = kernel.narrow(read=["src"], exec=[], tools=["files.grep"]).files.grep(pattern="hit")
    assert ([match.path for match in found.matches], found.engine) == (["src/a"], "ripgrep")


def test_grep_goes_on_when_no_sandbox_can_be_had(mint, workspace):
    (workspace / "a").write_text("hit")
    kernel = mint(max_concurrent_runs=1)
    kernel.processes.start(argv=["sleep", "60"])
    found = kernel.files.grep(pattern="hit")
    assert ([match.path for match in found.matches], found.engine) == (["a"], "re2")


def test_an_upload_comes_back_exactly(kernel, workspace):
    data = os.urandom(3 << 20)
    stored = kernel.files.upload(uploading("bin/a", data[:5], b"", data[5:], mode="750"))
    assert stored.sha256 == hashlib.sha256(data).hexdigest()
    replies = list(kernel.files.download(path="bin/a"))
    assert b"".join(reply.data for reply in replies) == data
    assert (replies[0].size, replies[0].mode) == (len(data), "750")


def test_an_upload_without_its_finish_stores_nothing(kernel, workspace):
    with pytest.raises(oxios.InvalidRequest, match="finish"):
        kernel.files.upload(uploading("a", b"half", finish=False))
    assert not os.listdir(workspace)


def test_revocation_ends_an_upload_that_is_waiting_for_data(server, kernel, workspace):
    child, more = kernel.narrow(label="uploader"), queue.SimpleQueue()

    def slowly():
        yield from uploading("a", b"half", finish=False)
        yield more.get()

    with ThreadPoolExecutor() as pool:
        upload = pool.submit(child.files.upload, slowly())
        try:
            eventually(lambda: server.audit(child))
            kernel.tokens.revoke(token=child.token)
        finally:
            more.put(UploadRequest(finish=True))
        assert isinstance(upload.exception(), oxios.TokenRevoked | oxios.Cancelled)
    assert not os.listdir(workspace)


def test_revocation_ends_a_download(kernel, workspace):
    with (workspace / "big").open("wb") as file:
        file.truncate(1 << 30)
    child = kernel.narrow(label="downloader")
    replies = child.files.download(path="big")
    next(replies)
    kernel.tokens.revoke(token=child.token)
    with pytest.raises((oxios.TokenRevoked, oxios.Cancelled)):
        for _ in replies:
            pass


def test_granting_everything_does_not_show_the_kernels_own_process(server, mint, workspace):
    reader = mint(read=["/"])
    (workspace / "maps").symlink_to(f"/proc/{server.process.pid}/maps")
    for path in (f"/proc/{server.process.pid}/maps", "/proc/self/maps", "maps"):
        with pytest.raises(oxios.InvalidRequest, match="the host's own"):
            reader.files.read(path=path)
    listed = {entry.name for entry in reader.files.ls(path="/").entries}
    assert "usr" in listed and not listed & {"proc", "dev"}


def test_the_tools_and_commands_agree_on_a_hidden_link_to_a_folder_above_it(
    server, mint, workspace
):
    (workspace / "file").write_text("here")
    (workspace / "loop").symlink_to(".")
    whole = mint(hide=["./loop"])
    assert whole.files.read(path="file").text == "here"
    assert whole.exec.run(argv=["cat", "file"]).stdout == b"here"
    assert whole.narrow(read=["file"]).exec.run(argv=["cat", "file"]).stdout == b"here"
    # No guest of this one, or of a token above it, could have made the link.
    terms = {"workspace": workspace, "read": ["file"], "hide": ["./loop"], "exec": ["argv"]}
    part = whole.with_token(server.owner.tokens.mint(grant=restriction(terms, 0)).token)
    assert part.exec.run(argv=["cat", "file"]).stdout == b""
    with pytest.raises(oxios.PermissionDenied, match="hidden"):
        part.files.read(path="file")
