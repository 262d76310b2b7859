"""Descriptors that Landlock lets anyone have, and what a guest might do with them in its tier."""

import errno
import os
import pty
import termios

import pytest

from harness import PYTHON, python
from no_namespaces import failure, serving


@pytest.fixture(scope="module")
def host():
    """Landlock restricts a device's ioctls only from ABI 5."""
    with serving(4) as server:
        yield server


def test_a_terminal_of_the_host_cannot_be_opened_for_ioctl_alone(host, workspace):
    """Access mode 3 asks for neither reading nor writing, so Landlock has nothing to refuse."""
    handle, ends = host.mint(workspace=workspace), pty.openpty()
    resize = "import termios; termios.tcsetwinsize(os.open({}, {} | os.O_NOCTTY), (7, 7))".format
    try:
        code = failure(handle, resize(repr(os.ttyname(ends[1])), 3))
        assert (code, termios.tcgetwinsize(ends[1])) == (errno.EACCES, (0, 0))
    finally:
        list(map(os.close, ends))
    assert failure(handle, resize("os.ttyname(os.openpty()[1])", os.O_RDWR)) == 0


def test_a_link_given_as_a_folder_does_not_lead_to_the_descriptors_of_init(host, workspace):
    """A link in /proc that is held, and not followed, has a path that leads somewhere else."""
    (workspace / ".env").write_text("canary")
    code = """import os
ours = os.pipe()[0]
start = os.open('/proc/self/cwd', os.O_PATH | os.O_NOFOLLOW)
for number in range(64):
    os.symlink(f'/proc/self/fd/{number}', f'l{number}')
    try: os.close(os.open(f'l{number}', os.O_NONBLOCK, dir_fd=start)); print(number)
    except OSError: pass
os.open(f'l{ours}', os.O_NONBLOCK)"""
    result = python(host.mint(workspace=workspace), code)
    assert (result.stdout, result.stderr) == (b"", b"")


@pytest.mark.parametrize("number", [0x800C6613, 0x40086602], ids=["encrypt", "chattr"])
def test_no_ioctl_changes_a_folder_that_is_open_for_reading(host, workspace, number):
    """With no argument, a request that got through would fail in another way."""
    ask = f"import fcntl; fcntl.ioctl(os.open('.', 0), {number}, 0)"
    assert failure(host.mint(workspace=workspace), ask) == errno.ENOTTY


def test_only_a_terminals_ioctls_may_write(host, workspace):
    """A closed descriptor gives EBADF for each request that the filter lets through."""
    code = """import errno, fcntl
for family in range(256):
    try: fcntl.ioctl(999, 0x40040011 | family << 8, 0)
    except OSError as error: error.errno == errno.EBADF and print(chr(family))"""
    assert python(host.mint(workspace=workspace), code).stdout == b"T\n"


def test_a_link_swapped_in_from_another_sandbox_leads_no_socket_past_a_mask(host, workspace):
    for name in (".git/hooks", "folder"):
        (workspace / name).mkdir(parents=True)
    (workspace / "link").symlink_to(".git/hooks")
    handle = host.mint(workspace=workspace)
    swap = """import ctypes
print(flush=True)
while True: ctypes.CDLL(None).renameat2(-100, b'folder', -100, b'link', 2)"""
    bind = """import socket
for number in range(400):
    try: socket.socket(socket.AF_UNIX).bind(f'folder/{number}'); print(number)
    except OSError: pass"""
    id = handle.processes.start(argv=[PYTHON, "-c", swap]).id
    try:
        assert handle.processes.read(id=id, wait_seconds=20).stdout == b"\n"
        assert python(handle, bind).stdout
    finally:
        handle.processes.signal(id=id, signal=9)
    assert os.listdir(workspace / ".git/hooks") == []
