"""Root has power over its own sandbox, and over nothing else."""

import errno
import os
import socket
import stat
import subprocess
import tempfile

import pytest

import oxios
from harness import Sleeper, eventually, python
from oxios.v1.grant_pb2 import Restriction


@pytest.mark.parametrize(
    "asked", [{"root": True}, {"user": "nobody"}, {"image": "environments/small"}]
)
def test_root_and_images_are_grants_that_narrow_and_never_widen(kernel, admin, small, asked):
    narrowed = admin.narrow(images=[], root=False)
    forced = kernel.with_token(
        kernel.token.restrict(Restriction(root=True, images={"names": ["*"]}))
    )
    for handle in (kernel, narrowed, forced):
        with pytest.raises(oxios.PermissionDenied, match=r"root|environments/small"):
            handle.exec.run(argv=["true"], **asked)
    for terms in ({"root": True}, {"image": small}):
        with pytest.raises(oxios.PermissionDenied, match=r"--root|--image"):
            narrowed.narrow(**terms)
    assert admin.exec.run(argv=["true"], root=True, image=small).exit_code == 0


def test_holding_root_does_not_make_a_command_root(admin, small, sh):
    for image in ("", small):
        assert sh(admin, "id -u", image=image) != "0"
        assert sh(admin, "id -u", image=image, root=True) == "0"


@pytest.mark.parametrize("in_image", [False, True])
def test_root_cannot_get_past_a_mask_or_a_read_only_grant(
    mint, small, workspace, tmp_path, in_image
):
    (workspace / "deep").mkdir()
    (other := tmp_path / "other").mkdir()
    (tmp_path / "outside").write_text("canary")
    for path in (workspace / ".env", workspace / "deep/a.key", workspace / "deep/fixed"):
        path.write_text("canary")
    terms = {"read": [other], "hide": ["*.key"], "protect": ["deep/fixed"]}
    kernel = mint(images=[small], root=True, **terms)
    attempts = [
        "cat .env",
        "cat deep/a.key",
        "chmod 666 /oxios/hidden",
        f"cat {tmp_path}/outside",
        "cat /oxios/closed/pins/deep/plain",
        "cat /proc/1/cwd/pins/deep/plain",
        "ls /oxios/host/etc",
        "echo x > deep/fixed",
        "mv deep moved",
        f"touch {other}/new",
        "cat /proc/1/environ",
        "echo x > /proc/sys/kernel/hostname",
    ]
    (workspace / "deep/plain").write_text("plain")
    options = {"root": True, "image": small if in_image else ""}
    for line in attempts:
        assert kernel.exec.run(shell=line, **options).exit_code != 0, line
    assert kernel.exec.run(shell="cat deep/plain && touch deep/new", **options).exit_code == 0
    assert (workspace / "deep/fixed").read_text() == "canary"


@pytest.mark.parametrize(
    "statement",
    [
        "libc.mount(b'tmpfs', b'/tmp', b'tmpfs', 0, None)",
        "libc.umount2(b'.env', 2)",
        "libc.unshare(0x10000000)",
        "libc.chroot(b'/tmp')",
        "libc.mknod(b'/tmp/disk', 0o60600, 0x801)",
        "libc.ptrace(16, 1, 0, 0)",
        "libc.sethostname(b'x', 1)",
        "libc.socket(2, 3, 1)",
        "libc.setxattr(b'file', b'security.capability', bytes([1, 0, 0, 2] + [255] * 16), 20, 0)",
        "libc.open(b'new', 0o101, 0o4755)",
    ],
)
def test_root_has_none_of_the_powers_that_reach_the_host(admin, workspace, statement):
    (workspace / ".env").touch()
    (workspace / "file").touch()
    code = f"import ctypes; libc = ctypes.CDLL(None); print({statement}, libc.getpid() > 0)"
    assert python(admin, code, root=True).stdout == b"-1 True\n"


def test_a_read_only_grant_reaches_no_socket_in_an_image_either(mint, debian):
    code = """
import socket, sys
own = socket.create_server("/own", family=socket.AF_UNIX)
print(*(socket.socket(socket.AF_UNIX).connect_ex(path) for path in ("/own", sys.argv[1])))
"""
    # Not in /tmp, where any sandbox could.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        path = f"{folder}/socket"
        with socket.create_server(path, family=socket.AF_UNIX):
            reader, writer = (
                mint(images=[debian], root=True, **{term: [folder]}).exec.run(
                    argv=["python3", "-c", code, path], image=debian, root=True
                )
                for term in ("read", "write")
            )
    assert writer.stdout == b"0 0\n"
    assert reader.stdout == (b"0 13\n" if reader.isolation.landlock_abi >= 9 else b"0 0\n")


def test_a_chmod_works_but_leaves_no_set_id_file(admin, workspace):
    code = """
import os
for name in "abcd": open(name, "w").close()
os.mkdir("folder"); os.symlink("d", "link")
os.chmod("a", 0o4755)
os.fchmod(os.open("b", os.O_RDONLY), 0o6711)
os.chmod("c", 0o2750, dir_fd=os.open(".", os.O_RDONLY))
os.chmod("link", 0o4700)
os.chmod("folder", 0o2775)
"""
    result = python(admin, code, root=True)
    assert result.exit_code == 0, result.stderr
    modes = [stat.S_IMODE((workspace / name).stat().st_mode) for name in (*"abcd", "folder")]
    assert modes == [0o755, 0o711, 0o750, 0o700, 0o775]


def test_init_changes_none_of_its_own_files_for_a_guest(admin, workspace):
    code = """
import os, sys
paths = ["/proc/1/exe", "/proc/self/exe", "/dev/null", *(f"/proc/1/fd/{n}" for n in range(12))]
for number, path in enumerate(paths):
    os.symlink(path, link := f"/tmp/{number}")
    for name in (path, link):
        # With the mode that the host's own has, so that it is harmless if this goes through.
        mode = 0o755 if path.endswith("exe") else 0o666
        try: os.chmod(name, mode | 0o4000); print(name, path)
        except OSError: pass
open("/tmp/own", "w").close(); os.chmod("/tmp/own", 0o4700); print("own")
"""
    assert python(admin, code, root=True).stdout == b"own\n"


def test_init_follows_no_more_links_than_linux_and_leaves_no_room_for_another_listener(admin):
    code = """
import ctypes, os
os.chdir("/tmp"); open("0", "w").close()
for n in range(50): os.symlink(str(n), str(n + 1))
for name in ("30", "50"):
    try: os.chmod(name, 0o4700); print(0)
    except OSError as error: print(error.errno)
libc = ctypes.CDLL(None, use_errno=True)
for flags in (0, 8):
    libc.syscall({"x86_64": 317, "aarch64": 277}[os.uname().machine], 1, flags, None)
    print(ctypes.get_errno())
"""
    codes = [*map(int, python(admin, code, root=True).stdout.split())]
    assert codes == [0, errno.ELOOP, errno.EFAULT, errno.EBUSY]


def test_a_guest_cannot_move_a_granted_folder_away_from_its_masks(mint, small, sh):
    kernel = mint(images=[small], root=True, volume="environments/moving", workspace=".")
    assert kernel.exec.run(shell="mv /workspace /w", image=small, root=True).exit_code != 0
    outer = "/var/lib/dpkg"
    reader = mint(images=[small], root=True, read=[outer])
    for folder in ("/var/lib", "/var"):
        assert reader.exec.run(argv=["mv", "-T", folder, "/x"], image=small, root=True).exit_code
    sh(reader, f"mv /opt /x && test -d {outer}", image=small, root=True)


def test_nor_can_it_move_one_that_is_in_shared_memory(mint):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as outer:
        os.mkdir(f"{outer}/granted")
        kernel = mint(write=[f"{outer}/granted"], root=True)
        assert kernel.exec.run(argv=["mv", "-T", outer, "/dev/shm/x"], root=True).exit_code
        assert not kernel.exec.run(shell=f"touch {outer}/granted/a /dev/shm/b", root=True).exit_code


def test_users_are_real_with_a_range_and_make_believe_without(admin, small, sh):
    made = admin.sandboxes.create(image=small, root=True)
    box = {"sandbox_id": made.id}
    owner = sh(admin, "touch /a && chown 1000:1000 /a && stat -c %u /a", **box)
    if made.isolation.users == "single":
        assert owner == "0"
        with pytest.raises(oxios.Unenforceable, match="only one id"):
            admin.exec.run(argv=["id"], user="user", **box)
        return
    assert (made.isolation.users, owner) == ("range", "1000")
    line = "id -u; echo $HOME; echo > ~/own; echo said > /dev/stdout; touch /tmp/t"
    assert sh(admin, line, user="user", **box).split() == ["1000", "/home/user", "said"]
    for line in ("touch /etc/new", "ls /root", "chmod 4777 /etc/passwd"):
        assert admin.exec.run(shell=line, user="user", **box).exit_code != 0
    assert sh(admin, "id -u", user="user", terminal={"rows": 9}, **box) == "1000"
    result = admin.exec.run(argv=["id"], user="stranger", **box)
    assert result.exit_code == 126 and b"no user 'stranger'" in result.stderr


def test_a_user_cannot_be_chosen_in_a_sandbox_without_root(admin):
    with pytest.raises(oxios.InvalidRequest, match="has no root"):
        admin.exec.run(argv=["id"], user="root", sandbox_id=admin.sandboxes.create().id)


def test_limits_and_revocation_hold_for_root_in_an_image(server, admin, small):
    inside = {"image": small, "root": True}
    line = "head -c 20000000 /dev/zero > /tmp/big"
    assert b"No space" in admin.narrow(scratch="8M").exec.run(shell=line, **inside).stderr
    assert admin.exec.run(shell=line, **inside).exit_code == 0
    assert admin.exec.run(argv=["sleep", "60"], timeout_seconds=0.1, **inside).exit_code == 124
    sleeper, child = Sleeper(), admin.narrow()
    made = child.sandboxes.create(**inside)
    user = "user" if made.isolation.users == "range" else ""
    child.processes.start(argv=sleeper.argv, user=user, sandbox_id=made.id)
    eventually(sleeper.count)
    admin.tokens.revoke(id=child.token.id)
    assert not sleeper.count()


def test_what_root_plants_for_git_is_undone_whoever_owns_it(admin, workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    line = """git init -q inner; cd inner; git config core.fsmonitor 'touch ../ran; false'
        chown 1000 .git/config .git/hooks; cd ..; git config core.fsmonitor 'touch ran; false'"""
    result = admin.exec.run(shell=line, root=True)
    for folder in (workspace, workspace / "inner"):
        subprocess.run(["git", "status"], cwd=folder, capture_output=True)
    assert result.denials and not (workspace / "ran").exists()
    admin.exec.run(shell="rm -r inner", root=True)
