"""Devices and GPUs. The node is /dev/fuse, which does nothing until something is mounted."""

import os
import shutil
import stat
import sys

import pytest

import oxios
from harness import PYTHON, Server, cli, python
from oxios_sandbox import devices

# An ioctl that only the driver answers: with no descriptor to clone, it says EFAULT.
USE = """
import errno, fcntl, os, sys
try:
    fcntl.ioctl(os.open(sys.argv[1], os.O_RDWR), 0x8004E500, 0)
except OSError as error:
    print(errno.errorcode[error.errno])
"""
HARMLESS = "/dev/fuse"
pytestmark = pytest.mark.skipif(not os.access(HARMLESS, os.W_OK), reason=f"needs {HARMLESS}")


def use(handle, path=HARMLESS, **options):
    return handle.exec.run(argv=[PYTHON, "-c", USE, path], **options).stdout.decode().strip()


def test_a_device_is_there_only_while_it_is_granted(mint, server):
    granted = mint(devices=[HARMLESS])
    # Often enough for a sandbox to be sealed ahead, which must not be given to the other.
    for _ in range(4):
        assert use(granted) == "EFAULT"
        assert use(mint()) == "ENOENT"
    assert use(granted, sandbox_id=granted.sandboxes.create().id) == "EFAULT"
    assert use(granted, dry_run=True) == "EFAULT"
    assert use(granted.narrow(devices=[])) == "ENOENT"
    with pytest.raises(oxios.PermissionDenied, match=f"--device {HARMLESS}"):
        mint().narrow(devices=[HARMLESS])
    assert [HARMLESS] in [record.get("devices") for record in server.audit(granted)]


def test_a_guest_cannot_change_the_hosts_node(mint):
    mode = stat.S_IMODE(os.stat(HARMLESS).st_mode)
    result = mint(devices=[HARMLESS]).exec.run(argv=["chmod", f"{mode:o}", HARMLESS])
    assert b"Read-only" in result.stderr


def test_the_command_grants_a_device_by_a_link_to_it(home, workspace, tmp_path):
    (link := tmp_path / "by-id").symlink_to(HARMLESS)
    run = ["run", "--device", link, "--", PYTHON, "-c", USE, link]
    assert cli(*run, home=home, cwd=workspace).stdout == "EFAULT\n"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/dev", "whole path"),
        ("fuse", "whole path"),
        ("/dev/no-such", "does not exist"),
        ("/dev/pts", "its own"),
        ("/etc/passwd", "is no device"),
        ("/usr", "over 256 entries"),
    ],
)
def test_what_is_no_device_is_refused_with_the_cause(mint, path, cause):
    with pytest.raises(oxios.OxiosError, match=cause):
        use(mint(devices=[path]))


def test_a_hidden_device_stays_hidden(mint):
    with pytest.raises(oxios.InvalidRequest, match="is hidden"):
        use(mint(devices=[HARMLESS]).narrow(hide=[HARMLESS]))


def test_memory_and_the_hosts_terminals_are_told_by_number():
    for number in ((1, 1), (1, 4), (4, 0), (4, 7), (5, 1), (136, 3)):
        assert devices._too_much(os.makedev(*number))
    for number in ((1, 5), (4, 64), (10, 232), (188, 0), (195, 0)):
        assert not devices._too_much(os.makedev(*number))


if os.geteuid() == 0:

    def test_a_folder_gives_its_nodes_and_never_a_disk(mint, tmp_path, workspace):
        (folder := tmp_path / "nodes" / "deep").mkdir(parents=True)
        for node in (folder / "a", folder / "b", workspace / "c"):
            os.mknod(node, stat.S_IFCHR | 0o666, os.stat(HARMLESS).st_rdev)
        (folder / "note").write_text("canary")
        granted = mint(devices=[folder.parent])
        assert use(granted, f"{folder}/a") == use(granted, f"{folder}/b") == "EFAULT"
        assert use(granted, f"{folder}/note") == "ENOENT"
        # A node in a granted folder is a file like any other, and cannot be opened.
        assert use(granted, f"{workspace}/c") == "EACCES"
        assert use(granted.narrow(devices=[folder / "a"]), f"{folder}/b") == "ENOENT"
        # A number that is set aside for experiments, so no disk has it.
        os.mknod(folder / "disk", stat.S_IFBLK | 0o600, os.makedev(60, 0))
        with pytest.raises(oxios.InvalidRequest, match="is a disk"):
            use(granted, f"{folder}/a")


def kernel_with(home, **found):
    """A kernel that looks for cards and drivers in these places."""
    patch = f"from oxios_sandbox import gpu; vars(gpu).update({found!r})"
    return Server(home, command=[sys.executable, "-c", f"{patch}; import oxios_server.__main__"])


WRITABLE = """
import os
for path in ("self/task/%d/comm" % os.getpid(), "1/oom_score_adj", "sys/kernel/hostname"):
    try:
        os.close(os.open("/proc/" + path, os.O_WRONLY | os.O_TRUNC))
        print(path[:4])
    except OSError:
        pass
"""


def test_a_gpu_brings_its_nodes_and_its_driver_even_into_an_image(home, tmp_path, small_tar):
    (driver := tmp_path / "driver").mkdir()
    for name in ("libcuda.so.9.9", "libother.so"):
        (driver / name).write_text(name)
    (driver / "libcuda.so.1").symlink_to("libcuda.so.9.9")
    shutil.copytree(driver, settings := tmp_path / "settings")
    places = {"LIBRARY_FOLDERS": [str(driver)], "DRIVER_FILES": [str(settings)]}
    with kernel_with(home, CARDS=[HARMLESS], CONTROLS=[], **places) as server:
        (workspace := tmp_path / "w").mkdir()
        granted = server.mint(workspace=workspace, gpu=True, images=["small"])
        without = granted.narrow(gpu=False)
        assert (use(granted), use(without)) == ("EFAULT", "ENOENT")
        look = ["test", "-r", f"{settings}/libother.so"]
        assert [each.exec.run(argv=look).exit_code for each in (granted, without)] == [0, 1]
        assert (python(granted, WRITABLE).stdout, python(without, WRITABLE).stdout) == (
            b"self\n",
            b"",
        )

        list(server.owner.images.load(source=str(small_tar), name="small"))
        line = f'test -c {HARMLESS} && cd "$LD_LIBRARY_PATH" && echo * && cat libcuda.so.1'
        said = granted.exec.run(shell=line, image="small").stdout
        assert said == b"libcuda.so.1 libcuda.so.9.9\nlibcuda.so.9.9"
        assert without.exec.run(shell=line, image="small").exit_code == 1


def test_a_host_with_no_gpu_refuses_the_grant(home, workspace):
    with kernel_with(home, CARDS=["/dev/no-such"]) as server:
        granted = server.mint(workspace=workspace, gpu=True)
        with pytest.raises(oxios.Unenforceable, match="has no GPU"):
            use(granted)
        assert use(granted.narrow(gpu=False)) == "ENOENT"
