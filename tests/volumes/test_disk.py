"""`disk`. Every writer here stops by itself, at 64 MiB or less."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import wasmtime

import oxios
from harness import PYTHON, Server, Sleeper, eventually, python
from oxios.v1.exec_pb2 import OUTCOME_EXITED, OUTCOME_OUT_OF_DISK
from oxios.v1.files_pb2 import UploadRequest

MIB = 1 << 20
# It would wait a minute at the end, so only a kill ends it in time.
SLOWLY = "for n in $(seq 64); do head -c 1M /dev/zero; sleep 0.02; done {}; sleep 60"
ATTRIBUTE = f"{PYTHON} -c \"import os; os.setxattr('big', 'user.a', b'x')\""
FINISH = UploadRequest(finish=True)
# Creates a file in its first folder, and exits with the errno.
CREATOR = bytes(
    wasmtime.wat2wasm("""(module
(import "wasi_snapshot_preview1" "path_open"
  (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
(import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
(memory (export "memory") 1) (data (i32.const 8) "b")
(func (export "_start") (call $exit (call $open (i32.const 3) (i32.const 0) (i32.const 8)
  (i32.const 1) (i32.const 1) (i64.const 64) (i64.const 0) (i32.const 0) (i32.const 0)))))""")
)


def write(handle, name, size, **options):
    return handle.exec.run(shell=f"head -c {size} /dev/zero > {name}", **options)


def used(handle):
    return sum(volume.used_bytes for volume in handle.volumes.list().volumes)


def test_going_over_fails_that_tenant_alone_and_leaves_it_able_to_read_and_delete(tenant):
    acme, other = tenant(disk="2M"), tenant("other", disk="8M")
    acme.files.write(path="kept", text="precious")
    assert write(acme, "small", "1M").exit_code == 0
    result = write(acme, "big", "3M")
    assert result.outcome == OUTCOME_OUT_OF_DISK
    assert "acme may use 2M of disk" in result.message
    assert [hint.flag for hint in result.hints] == ["--disk 4M"]
    assert write(other, "big", "3M").exit_code == 0
    assert acme.exec.run(shell="cat kept > /tmp/copy; cat /tmp/copy").stdout == b"precious"
    with pytest.raises(oxios.DiskFull, match="/workspace/more"):
        acme.files.write(path="more", text="x")
    with pytest.raises(oxios.DiskFull):
        acme.files.mkdir(path="more")
    assert acme.exec.run(shell="rm big").exit_code == 0
    assert write(acme, "more", "100K").exit_code == 0
    assert acme.files.read(path="kept").text.endswith("precious")


@pytest.mark.parametrize(
    "line",
    [
        "echo x >> big",
        "touch new",
        "mkdir new",
        "ln -s a new",
        "ln big new",
        "mkfifo new",
        ATTRIBUTE,
    ],
)
def test_a_tenant_that_is_over_cannot_add_a_byte(tenant, line):
    acme = tenant(disk="1M")
    write(acme, "big", "2M")
    before = used(acme)
    for box in ("", acme.sandboxes.create().id):
        result = acme.exec.run(shell=line, sandbox_id=box)
        assert result.exit_code and "may use 1M of disk" in result.warnings[0]
    assert used(acme) == before
    assert tenant().exec.run(shell=line).exit_code == 0


@pytest.mark.parametrize("line", ["chmod 600 old", "chown $(id -u) old", "touch -c old"])
def test_nor_can_it_have_an_overlay_copy_a_file(tenant, line):
    acme = tenant(disk="1M")
    acme.files.write(path="old", text="x" * 400_000)
    box = {"sandbox_id": acme.sandboxes.create(stage=True).id}
    write(acme, "big", "2M", **box)
    assert b"quota exceeded" in acme.exec.run(shell=line, **box).stderr
    acme.files.write(path="/tmp/note", text="x", **box)
    assert acme.exec.run(shell="rm big", **box).exit_code == 0
    assert acme.exec.run(shell=line, **box).exit_code == 0


def test_nor_can_it_through_a_mount_in_tmp_or_a_wasm_program(tenant):
    acme = tenant(disk="1M")
    write(acme, "big", "2M")
    mounted = {"shell": "touch /tmp/w/a", "mounts": [{"source": ".", "target": "/tmp/w"}]}
    assert acme.exec.run(**mounted).exit_code and tenant().exec.run(**mounted).exit_code == 0
    tenant().files.upload(
        iter([UploadRequest(start={"path": "a.wasm"}), UploadRequest(data=CREATOR), FINISH])
    )
    assert acme.exec.run(argv=["a.wasm"]).exit_code
    assert tenant().exec.run(argv=["a.wasm"]).exit_code == 0


def test_narrowing_multiplies_nothing(tenant, top):
    def part(number):
        # A backend may make a new link for each request.
        acme = tenant(disk="2M", label=f"request {number}")
        return acme.narrow(volume=f"{top}/acme/{number}")

    outcomes = [write(part(number), "file", "900K").outcome for number in range(3)]
    assert outcomes == [OUTCOME_EXITED, OUTCOME_EXITED, OUTCOME_OUT_OF_DISK]
    assert write(part(4), "file", 1).exit_code
    assert write(tenant("acme-two", disk="2M"), "file", "900K").exit_code == 0


def test_a_running_command_is_stopped_and_a_persistent_sandbox_keeps_its_files(tenant):
    acme, sleeper = tenant(disk="4M"), Sleeper()
    box = acme.sandboxes.create().id
    acme.exec.run(shell=f"echo kept > /tmp/note; {sleeper.shell} &", sandbox_id=box)
    result = acme.exec.run(shell=SLOWLY.format("> big"), sandbox_id=box)
    assert result.outcome == OUTCOME_OUT_OF_DISK and result.usage.wall_seconds < 60
    assert sleeper.count() == 0
    assert acme.exec.run(shell="rm big; cat /tmp/note", sandbox_id=box).stdout == b"kept\n"
    assert write(acme, "again", "1M", sandbox_id=box).exit_code == 0


def test_a_deleted_file_counts_while_it_is_open(tenant):
    acme = tenant(disk="4M")
    result = acme.exec.run(shell="exec 3> gone; rm gone; " + SLOWLY.format(">&3"))
    assert result.outcome == OUTCOME_OUT_OF_DISK
    assert write(acme, "next", "1M").exit_code == 0


def test_empty_files_count_and_holes_and_second_names_do_not(tenant):
    acme = tenant(disk="1M")
    line = "truncate -s 1G hole; head -c 600K /dev/zero > a; ln a b; ln a c"
    assert acme.exec.run(shell=line).exit_code == 0
    assert acme.exec.run(shell="touch $(seq 200)").outcome == OUTCOME_OUT_OF_DISK


def test_a_closed_or_deep_folder_hides_nothing(tenant):
    code = """import os
for _ in range(200): os.mkdir('d' * 50); os.chdir('d' * 50)
open('big', 'wb').write(bytes(2 << 20)); os.chmod('/workspace/' + 'd' * 50, 0)"""
    assert python(tenant(disk="2M"), code).outcome == OUTCOME_OUT_OF_DISK
    assert python(tenant("other", disk="4M"), code).exit_code == 0


def test_space_cannot_be_taken_in_an_instant(tenant, kernel):
    assert kernel.exec.run(shell="fallocate -l 8M big").exit_code == 0
    acme = tenant()
    assert b"not supported" in acme.exec.run(shell="fallocate -l 8M big").stderr
    code = "import os; os.posix_fallocate(os.open('big', os.O_RDWR | os.O_CREAT), 0, 1 << 20)"
    assert python(acme, code).exit_code == 0
    assert acme.exec.run(shell="fallocate --punch-hole -l 1M big").exit_code == 0


@pytest.mark.parametrize("inside", [False, True])
def test_file_tools_are_refused_before_they_change_anything(tenant, inside):
    acme = tenant(disk="1M")
    at = {"sandbox_id": acme.sandboxes.create().id} if inside else {}
    acme.files.write(path="a", text="old\n" + "x" * 600_000)
    chunks = [UploadRequest(start={"path": "a", **at}), *[UploadRequest(data=bytes(300_000))] * 8]
    for attempt in (
        lambda: acme.files.write(path="new/b", text="x" * 600_000, **at),
        lambda: acme.files.write(path="a", text="x" * 600_000, append=True, **at),
        lambda: acme.files.edit(path="a", edits=[{"old": "old", "new": "x" * 600_000}], **at),
        lambda: acme.files.upload(iter([*chunks, FINISH])),
    ):
        with pytest.raises(oxios.DiskFull, match="may use 1M"):
            attempt()
    assert acme.exec.run(shell="ls; wc -c < a").stdout == b"a\n600004\n"
    acme.files.write(path="a", text="y" * 900_000, **at)
    acme.files.write(path="a", text="")
    acme.files.write(path="new/b", text="x" * 600_000, **at)
    if inside:
        acme.files.write(path="/tmp/c", text="x" * 2 * MIB, **at)


def test_a_slow_replacement_in_a_sandbox_does_not_count_twice(tenant):
    acme = tenant(disk="1M")
    box = acme.sandboxes.create().id
    acme.files.write(path="a", text="x" * 600_000)

    def slowly():
        yield UploadRequest(start={"path": "a", "sandbox_id": box})
        yield UploadRequest(data=bytes(900_000))
        # Long enough for the watch to measure.
        assert acme.exec.run(shell="sleep 0.6", sandbox_id=box).exit_code == 0
        yield FINISH

    assert acme.files.upload(slowly()).size == 900_000
    control = "exec 3>b; rm b; head -c 900000 /dev/zero >&3; sleep 60"
    assert "may use 1M" in acme.exec.run(shell=control, sandbox_id=box).message


def test_the_file_tools_make_room_for_a_tenant_that_is_over(tenant):
    acme = tenant(disk="1M")
    write(acme, "big", "2M")
    acme.files.move(path="big", to="bigger")
    with pytest.raises(oxios.DiskFull):
        acme.files.move(path="bigger", to="a/b")
    acme.files.remove(path="bigger")
    assert write(acme, "small", "10K").exit_code == 0


def test_stages_count_and_one_that_does_not_fit_is_not_committed(tenant):
    acme = tenant(disk="2M")
    first = write(acme, "a", "1500K", stage=True)
    second = write(acme, "b", "3M", stage=True)
    assert (first.outcome, second.outcome) == (OUTCOME_EXITED, OUTCOME_OUT_OF_DISK)
    with pytest.raises(oxios.DiskFull):
        acme.stages.commit(id=second.stage.id)
    assert not acme.files.ls().entries
    acme.stages.discard(id=second.stage.id)
    with pytest.raises(oxios.DiskFull):
        tenant(disk="2M", label="afresh").files.write(path="c", text="x" * 900_000)
    acme.stages.commit(id=first.stage.id)
    assert write(acme, "c", "100K").exit_code == 0


def test_a_call_does_not_walk_the_volume(home):
    walks = home.parent / "walks"
    # As if every volume were too large to walk as a mere precaution.
    script = f"""
from oxios_server.runtime.disk import usage
usage._PATIENCE, usage._AT_ONCE_SECONDS, size = 10**9, 0, usage.trees.size
usage.trees.size = lambda top, *_, **__: print(top, file=open("{walks}", "a")) or size(top)
import oxios_server.__main__"""
    with Server(home, command=[sys.executable, "-c", script]) as server:
        kernel = server.mint(volume="v", disk="1T")
        for number in range(5):
            assert write(kernel, f"a{number}", "10K").exit_code == 0
            kernel.files.write(path=f"b{number}", text="x")
        assert len(before := walks.read_text().split()) <= 2
        assert write(kernel.narrow(disk="32K"), "c", 1).exit_code
        assert len(walks.read_text().split()) > len(before)


def test_two_kernels_on_one_storage_share_a_limit_and_a_deletion(home):
    with Server(home) as one, Server(home, address=f"unix:{home}/two.sock") as two:
        here = one.mint(volume="acme", disk="2M")
        there = two.owner.with_token(here.token)
        assert write(here.narrow(volume="acme/1"), "a", "1500K").exit_code == 0
        assert write(there.narrow(volume="acme/2"), "a", "1M").outcome == OUTCOME_OUT_OF_DISK

        def refused():
            with suppress(oxios.DiskFull):
                here.files.write(path="b", text="")
                os.unlink(home / "storage/volumes/v1/acme/b")
                return False
            return True

        eventually(refused)
        sleeper = Sleeper()
        there.narrow(volume="acme/2").processes.start(argv=sleeper.argv)
        eventually(sleeper.count)
        here.volumes.delete(name="acme/2")
        eventually(lambda: not sleeper.count())
        assert write(there, "b", "100K").exit_code == 0


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("replacing", [False, True])
def test_uploads_that_overlap_share_the_room(tenant, inside, replacing):
    acme, all_begun = tenant(disk="1M"), threading.Event()
    at = {"sandbox_id": acme.sandboxes.create().id} if inside else {}

    def requests(name):
        yield UploadRequest(start={"path": name, **at})
        yield UploadRequest(data=bytes(600_000))
        all_begun.wait(60)
        yield FINISH

    if replacing:
        acme.files.write(path="a", text="x" * 600_000)
    with ThreadPoolExecutor(2) as pool:
        uploads = []
        for name, following in ("ab", "bc"):
            uploads.append(pool.submit(acme.files.upload, requests(name)))
            # So that its draft is likely to be written. The limit must hold either way.
            time.sleep(0.1)
            if replacing:
                # The next one then seems to need no room either.
                acme.files.move(path=name, to=following)
        all_begun.set()
    refused = [each for each in uploads if isinstance(each.exception(), oxios.DiskFull)]
    assert len(refused) == (2 if replacing else 1)
    assert sum(entry.size for entry in acme.files.ls().entries) == 600_000
