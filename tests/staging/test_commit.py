import fcntl
import os
import shlex
import socket
import struct
import sys
import tempfile

import pytest

from oxios_sandbox.errors import BadInput, Changed, Missing, PathRefused
from oxios_sandbox.files.stop import Stopped
from oxios_sandbox.paths import Files
from oxios_sandbox.staging.stage import Stage
from staging.staged import run, sh, snapshot, start, view_of

BEFORE = """
    mkdir -p gone/deep to-file locked; ln -s gone link
    for f in a b tool to-folder gone/deep/x to-file/y locked/z; do echo 1 >$f; done
    chmod 555 locked
"""
SCRIPT = """
    echo 2 >a; mv b renamed; chmod 750 tool; rm -r gone to-file to-folder link; echo 2 >to-file
    mkdir -p to-folder/sub link; echo 2 >to-folder/sub/f; chmod 500 to-folder/sub; echo 2 >link/f
    chmod u+w locked; echo 2 >locked/new; chmod u-w locked; ln -s /nowhere out; chmod 700 .
"""


@pytest.mark.parametrize("place", ["root", "far_root"])
def test_a_commit_gives_what_the_command_would_have_done(request, place, proj, files):
    root, twin = request.getfixturevalue(place), proj.with_name("twin")
    twin.mkdir()
    sh(twin, BEFORE + SCRIPT)
    sh(proj, BEFORE)
    stage = run(root, proj, SCRIPT)
    stage.commit(files)
    assert snapshot(proj) == snapshot(twin)
    assert (proj.stat().st_mode, os.listdir(root)) == (0o40700, [])
    with pytest.raises(Missing):
        stage.commit(files)


def test_a_commit_keeps_attributes_and_holes_but_no_setuid(root, proj, files):
    sh(proj, "echo 1 >a")
    os.setxattr(proj / "a", "user.note", b"kept")
    script = "echo 2 >a; chmod 6755 a; truncate -s 1G sparse; echo end >>sparse; ln sparse twin"
    run(root, proj, script).commit(files)
    assert (proj / "a").stat().st_mode == 0o100755
    assert os.listxattr(proj / "a") == ["user.note"]
    status = (proj / "sparse").stat()
    assert (status.st_size, status.st_nlink) == ((1 << 30) + 4, 2)
    assert status.st_blocks < 1000
    sh(proj, "rm sparse twin")


@pytest.mark.parametrize("ended", [False, True], ids=["during the run", "after the run"])
@pytest.mark.parametrize(
    "meanwhile",
    [
        "cp -p d/a ../times; echo 3 >d/a; touch -r ../times d/a",
        "rm d/a",
        "chmod 600 d/a",
        "echo 3 >gone/x",
        "echo 3 >gone/more",
        "echo 3 >new",
        "mv d ../moved; ln -s ../moved d",
        "mv e e2; mkdir e",
    ],
)
def test_a_commit_is_refused_when_an_original_changed(root, proj, files, meanwhile, ended):
    sh(proj, "mkdir d e gone; echo 1 >d/a; echo 1 >gone/x; echo 1 >0")
    stage = start(root, proj, "echo 2 >0; echo 2 >t; mv t d/a; rm -r gone; echo 2 >new; : >e/f")
    if ended:
        stage.seal(files)
    sh(proj, meanwhile)
    if not ended:
        stage.seal(files)
    before, first = snapshot(proj), (proj / "0").stat()
    with pytest.raises(Changed, match="since the run started"):
        stage.commit(files)
    assert snapshot(proj) == before
    assert (proj / "0").stat().st_ctime_ns == first.st_ctime_ns


def test_changes_to_other_files_do_not_stop_a_commit(root, proj, files):
    sh(proj, "echo 1 >a; echo 1 >b")
    stage = run(root, proj, "echo 2 >a; echo 2 >new")
    sh(proj, "echo 3 >b; echo 3 >c")
    stage.commit(files)
    assert [(proj / name).read_text()[0] for name in ["a", "new", "b", "c"]] == list("2233")


def test_of_two_stages_for_one_file_only_the_first_commits(root, proj, files):
    sh(proj, "echo 1 >a")
    first, second = run(root, proj, "echo 2 >a"), run(root, proj, "echo 3 >a")
    first.commit(files)
    with pytest.raises(Changed):
        second.commit(files)
    assert (proj / "a").read_text() == "2\n"


@pytest.mark.parametrize(
    "script",
    ["echo x >.git/hooks/run", "rm -r .git; ln -s d .git", "rm -r d", "echo x >.env"],
)
def test_hidden_and_protected_paths_are_never_committed(root, proj, files, script):
    sh(proj, "mkdir -p .git/hooks d; echo canary >d/.env")
    before, unlimited = snapshot(proj), Files(view_of(proj, hide=[], protect=[]))
    stage = run(root, proj, f"echo 1 >0; {script}")
    with pytest.raises(PathRefused):
        stage.commit(files)
    with pytest.raises(BadInput, match=r"hidden|protected"):
        stage.commit(unlimited)
    assert snapshot(proj) == before
    run(root, proj, script, hide=[], protect=[]).commit(unlimited)
    assert snapshot(proj) != before


def test_the_committer_needs_the_right_to_write_every_path(root, proj, files):
    sh(proj, "mkdir sub")
    stage = run(root, proj, "echo 1 >sub/a; echo 1 >top")
    with pytest.raises(PathRefused, match="top"):
        stage.commit(Files(view_of(proj, write=["sub"])))
    assert sorted(snapshot(proj)) == ["sub"]
    stage.commit(files)
    assert sorted(snapshot(proj)) == ["sub", "sub/a", "top"]


def test_a_commit_that_is_stopped_halfway_is_undone_and_can_be_repeated(root, proj, files):
    sh(proj, BEFORE)
    before, stage = snapshot(proj), run(root, proj, SCRIPT)
    with pytest.raises(Stopped):
        stage.commit(files, stopped=(proj / "renamed").exists)
    assert snapshot(proj) == before
    stage.commit(files)
    assert (proj / "renamed").exists()


def test_a_file_that_is_written_during_the_commit_is_not_lost(root, proj, files):
    def write_once_the_commit_has_begun():
        if (proj / "a").read_text() == "2\n":
            (proj / "b").write_text("theirs")
        return False

    sh(proj, "echo 1 >a; echo 1 >b")
    stage = run(root, proj, "echo 2 >a; echo 2 >b")
    with pytest.raises(Changed, match="during the commit"):
        stage.commit(files, stopped=write_once_the_commit_has_begun)
    assert [(proj / name).read_text() for name in "ab"] == ["1\n", "theirs"]


def test_plain_files_are_committed_without_a_copy(root, proj, files):
    sh(proj, "echo 1 >old")
    stage = run(root, proj, "echo 2 >old; mkdir d; echo 2 >d/new")
    staged = [os.stat(f"{stage.overlays[0].upper}/{name}").st_ino for name in ("old", "d/new")]
    stage.commit(files)
    for name, inode in zip(("old", "d/new"), staged, strict=True):
        status = (proj / name).stat()
        assert (status.st_ino, status.st_nlink, os.listxattr(proj / name)) == (inode, 1, [])


GET_FLAGS, SET_FLAGS, NO_DUMP = 0x80086601, 0x40086602, 0x40
MARKING = f"""
import fcntl, os, struct, sys
noted, setuid, padded, flagged, plain = (os.open(name, os.O_WRONLY) for name in sys.argv[1:])
os.setxattr(noted, "user.note", b"x")
os.chmod(setuid, 0o4755)
flags = struct.unpack("l", fcntl.ioctl(flagged, {GET_FLAGS}, bytes(8)))[0]
fcntl.ioctl(flagged, {SET_FLAGS}, struct.pack("l", flags | {NO_DUMP}))
"""


@pytest.mark.parametrize("before", ["touch noted setuid padded flagged plain", "true"])
def test_nothing_else_that_a_guest_did_to_a_file_comes_with_it(root, proj, files, before):
    def traits(name):
        with open(proj / name) as file:
            status, flags = os.fstat(file.fileno()), fcntl.ioctl(file, GET_FLAGS, bytes(8))
        return status.st_mode & 0o7000, status.st_blocks, os.listxattr(proj / name), flags

    sh(proj, before)
    names = "noted setuid padded flagged plain"
    marking = shlex.join([sys.executable, "-c", MARKING])
    script = f"echo 2 | tee {names}; fallocate -n -l 4M padded; {marking} {names}"
    run(root, proj, script).commit(files)
    assert [*map(traits, names.split())] == [traits("plain")] * 5


def test_a_new_file_gets_what_its_folder_now_hands_down(root, proj, files):
    stage = run(root, proj, "mkdir d; echo 2 >d/new")
    # The owner, the user 1234, the group, the mask and the others.
    entries = ((1, 7, -1), (2, 7, 1234), (4, 5, -1), (16, 7, -1), (32, 5, -1))
    acl = struct.pack("I", 2) + b"".join(struct.pack("HHi", *entry) for entry in entries)
    os.setxattr(proj, "system.posix_acl_default", acl)
    stage.commit(files)
    assert os.listxattr(proj / "d/new") == ["system.posix_acl_access"]


def test_an_edit_during_a_failed_commit_is_kept_and_never_passes_for_the_runs(root, proj, files):
    def edit_and_stop():
        return (proj / "a").exists() and bool((proj / "a").write_text("my own work"))

    stage = run(root, proj, "echo 2 >a; echo 2 >b")
    with pytest.raises(Stopped):
        stage.commit(files, stopped=edit_and_stop)
    (proj / "a").rename(proj / "mine")
    with pytest.raises(Changed, match="edited while an earlier commit"):
        stage.commit(files)
    assert [(path.name, path.read_text()) for path in proj.iterdir()] == [("mine", "my own work")]


PASSING = """
import os, socket, sys
with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out, open("new", "w") as file:
    file.write("reviewed")
    out.connect(sys.argv[1])
    socket.send_fds(out, [b"."], [file.fileno()])
"""


def test_a_descriptor_that_left_the_run_does_not_reach_a_committed_file(mint, workspace):
    # Beneath /tmp, where no version of Landlock keeps a guest from a granted socket.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as shared,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener,
    ):
        listener.bind(f"{shared}/socket")
        handle = mint(read=[shared])
        result = handle.exec.run(argv=["python3", "-c", PASSING, f"{shared}/socket"], stage=True)
        assert result.exit_code == 0, result
        with open(socket.recv_fds(listener, 1, 1)[1][0], "w") as kept:
            handle.stages.commit(id=result.stage.id)
            kept.write(", and then changed")
    assert (workspace / "new").read_text() == "reviewed"


def test_a_stage_that_was_taken_over_is_lost_to_whoever_saw_its_earlier_owner(root, proj, files):
    first = run(root, proj, "touch new")
    second = Stage(str(root), first.id)
    first.hand_over({"links": ("first",)})
    for late in (lambda: second.hand_over({"links": ("second",)}), second.discard):
        with pytest.raises(Missing):
            late()
    assert len(first.commit(files).changes) == 1
    with pytest.raises(Missing):
        second.outcome()
