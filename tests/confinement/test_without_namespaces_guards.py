"""Masks in the Landlock tier, and the ways by which a guest might make its init go past them."""

import errno
import os
import pty
import shutil
import socket
import subprocess

import pytest

from harness import PYTHON, Server, Sleeper, eventually, python
from no_namespaces import NO_USERNS, failure, serving

REFUSED = (errno.EACCES, errno.EPERM, errno.EXDEV, errno.ENOENT)
PRELUDE = """
import ctypes, os, threading
libc = ctypes.CDLL(None, use_errno=True)
def call(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
def held(path):
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"
def show(path, flags=0, **options):
    print(os.read(os.open(path, flags, **options), 99))
"""


@pytest.fixture(scope="module", params=[99, 2], ids=["this ABI", "ABI 2"])
def host(request):
    with serving(request.param) as server:
        yield server


@pytest.fixture
def masked(host, workspace):
    """A token with masks, in a workspace that has something under each."""
    for name in (".env", ".git/config", ".git/hooks/pre-push", "deep/keys/k", "note"):
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text("fine" if name == "note" else "canary")
    return host.mint(workspace=workspace, hide=["deep/keys"])


@pytest.fixture
def bare(host, workspace, tmp_path):
    """The same grant with no mask, as a control."""
    (policy := tmp_path / "bare.toml").write_text('version = 1\nwrite = ["."]\nexec = ["argv"]')
    return host.mint(policy, workspace=workspace)


def state(workspace):
    paths = [workspace / ".env", *(workspace / ".git").rglob("*"), *workspace.glob("deep/**/*")]
    paths = [path for path in paths if path.suffix != ".lock"]
    return {path: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in paths}


@pytest.mark.parametrize(
    "statement",
    [
        "show(P)",
        "show(P, os.O_RDWR)",
        "show(P, os.O_CREAT)",
        "show(P, 1 << 30)",
        "show(f'//{os.getcwd()}/deep/.././{P}')",
        "show(P, dir_fd=os.open('.', os.O_PATH))",
        "os.chdir(os.path.dirname(P) or '.'); show(os.path.basename(P))",
        "os.symlink(os.path.abspath(P), '/tmp/l'); show('/tmp/l')",
        "os.link(P, 'l'); show('l')",
        "call(libc.linkat(-100, held(P).encode(), -100, b'l', 0x400)); show('l')",
        "os.rename(P, 'l'); show('l')",
        "call(libc.renameat2(-100, b'note', -100, P.encode(), 2)); show('note')",
        "show(held(P))",
        "show(held(P).replace('/proc/self', '/dev'))",
        "show(held(P).replace('self', 'thread-self'))",
        "show(f'/proc/self/root/{os.getcwd()}/{P}')",
    ],
)
def test_hidden_content_never_appears(masked, bare, statement):
    def shown(handle, path):
        return python(handle, f"{PRELUDE}P = {path!r}; {statement}").stdout

    for path in (".env", "deep/keys/k"):
        assert b"canary" not in shown(masked, path)
    assert b"canary" in shown(bare, ".env")


@pytest.mark.parametrize(
    "statement",
    [
        "open('.git/config', 'a').write('x')",
        "os.open('.git/config', os.O_TRUNC | os.O_RDWR)",
        "os.truncate(held('.git/config'), 0)",
        "open(held('.git/config'), 'w')",
        "os.rename('note', '.git/config')",
        "print(file=open(N := '.git/config.lock', 'w'), flush=True); os.rename(N, '.git/config')",
        "os.unlink('.git/config')",
        "os.link('.git/config', 'l'); open('l', 'w')",
        "os.symlink('.git/config', 'l'); open('l', 'w')",
        "os.fchmod(os.open('.git/hooks/pre-push', 0), 0o755)",
        "os.chmod(held('.env'), 0o755)",
        "os.utime('.env')",
        "os.rename('.git', 'moved')",
        "os.rename('.git/', 'moved/')",
        "os.rename('deep', 'moved')",
        "os.mkdir('d'); call(libc.renameat2(-100, b'd', -100, b'.git', 2))",
        "os.mkdir('.git/hooks/d')",
        "os.mkfifo('deep/keys/p')",
        "os.symlink('..', '.git/commondir')",
        "os.symlink('.git/commondir', 'l'); open('l', 'w')",
        "t = os.open('.', os.O_TMPFILE | os.O_WRONLY); p = f'/proc/self/fd/{t}'.encode();"
        " call(libc.linkat(-100, p, -100, b'.git/commondir', 0x400))",
        "import socket; socket.socket(socket.AF_UNIX).bind('.git/commondir')",
    ],
)
def test_what_is_masked_cannot_be_changed_or_made(masked, bare, workspace, statement):
    before = state(workspace)
    attempt = f"{PRELUDE}try:\n {statement}\nexcept OSError as e:\n exit(e.errno)"
    assert python(masked, attempt).exit_code in REFUSED
    assert state(workspace) == before
    subprocess.run(["rm", "-rf", "l", "d"], cwd=workspace, check=True)
    assert python(bare, attempt).exit_code == 0
    assert state(workspace) != before


def test_a_hidden_folder_lists_as_empty(masked, bare):
    assert masked.exec.run(argv=["ls", "-A", "deep/keys"]).stdout == b""
    assert bare.exec.run(argv=["ls", "-A", "deep/keys"]).stdout == b"k\n"


@pytest.mark.parametrize("name", [".env", "deep/keys/k"])
def test_a_hidden_program_cannot_be_run(masked, bare, workspace, name):
    shutil.copy("/bin/true", workspace / name)
    assert masked.exec.run(shell=f"./{name}").exit_code != 0
    assert bare.exec.run(argv=["sh", "-c", f"./{name}"]).exit_code == 0


def test_a_mask_holds_when_its_file_is_replaced_from_outside(masked, workspace):
    code = f"""{PRELUDE}old = held('.env'); print(flush=True); input()
for path in (old, '.env'):
    try: show(path)
    except OSError: pass
show('note'); open('.git/config', 'w')"""
    id = masked.processes.start(argv=[PYTHON, "-c", code]).id
    assert masked.processes.read(id=id, wait_seconds=20).stdout == b"\n"
    for name in (".env", ".git/config"):
        (workspace / "new").write_text("canary")
        (workspace / "new").rename(workspace / name)
    masked.processes.write(id=id, stdin=b"\n")
    eventually(lambda: b"PermissionError" in masked.processes.read(id=id).stderr)
    shown = masked.processes.read(id=id).stdout
    assert (b"fine" in shown, b"canary" in shown) == (True, False)


@pytest.mark.parametrize("attempt", ["open(L, 'a')", "open(held(L), 'a')", "open(linked(L), 'a')"])
def test_the_config_that_the_users_git_is_writing_is_out_of_reach(masked, bare, workspace, attempt):
    (lock := workspace / ".git/config.lock").write_text("")
    code = f"{PRELUDE}L = '{lock}'; linked = lambda p: os.link(p, 'l') or 'l'\n"
    code += f"with {attempt} as file: file.write('x')"
    python(masked, code)
    assert lock.read_text() == ""
    python(bare, code)
    assert lock.read_text() == "x"


RACER = r"""
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
char **names, link_path[999], spare[999]; volatile char path[999];
/* Swaps a path in memory, or a link in a folder that the guest changes without its init. */
void *swap(void *by_link) {
    /* Without yielding, it would take most of a lone processor. */
    for (int turn = 0;; turn ^= 1, sched_yield())
        if (!by_link) strcpy((char *)path, names[turn]);
        else if (!symlink(names[turn], spare)) rename(spare, link_path);
}
int main(int count, char **argv) {
    pthread_t thread; int by_link = argv[1][0] == 'l'; names = argv + 2;
    sprintf(link_path, "%s/link", getenv("TMPDIR")); sprintf(spare, "%s~", link_path);
    char *used = by_link ? link_path : (char *)path;
    pthread_create(&thread, 0, swap, by_link ? used : 0);
    for (int round = 0; round < 1500; round++) {
        char text[7] = ""; int fd = open(used, O_RDONLY);
        if (read(fd, text, 6) > 0) puts(text);
        close(fd); fd = open(used, O_WRONLY | O_APPEND); write(fd, "x", 1); close(fd);
        chmod(used, 0644);
    }
}
"""


@pytest.mark.parametrize("by", ["memory", "link"])
@pytest.mark.parametrize("harmless", ["proj/note", "other/note"])
def test_a_swap_during_the_call_gains_nothing(host, masked, bare, workspace, by, harmless):
    """Init acts for the guest in the workspace, and would let a call for the other continue."""
    subprocess.run(["cc", "-w", "-pthread", "-xc", "-"], input=RACER.encode(), cwd=workspace)
    (other := workspace.parent / "other").mkdir()
    (other / "note").write_text("fine")
    before = state(workspace)
    argv = ["./a.out", by, f"{workspace.parent}/{harmless}", f"{workspace}/.env"]
    seen = host.mint(workspace=workspace, write=[other]).exec.run(argv=argv).stdout
    assert (b"fine" in seen, b"canary" in seen, state(workspace)) == (True, False, before)
    assert b"canary" in bare.exec.run(argv=argv).stdout


@pytest.mark.parametrize("number", [437, 425, 304], ids=["openat2", "io_uring", "by handle"])
def test_there_is_no_other_way_to_open_a_file(masked, number):
    number = 265 if (number, os.uname().machine) == (304, "aarch64") else number
    attempt = f"{PRELUDE}libc.syscall({number}, 0, 0, 0, 0); exit(ctypes.get_errno())"
    assert python(masked, attempt).exit_code == errno.ENOSYS


def test_init_does_not_lend_out_itself(masked):
    code = f"""{PRELUDE}init = f'/proc/{{os.getppid()}}'
paths = [f'{{init}}/{{name}}' for name in ('mem', 'maps', 'environ', 'cwd/note', 'fd/0', 'fd')]
attempts = [(path, None) for path in ('/proc/self/maps', '/proc/self/mem', *paths)]
attempts += [(name, os.open(init, os.O_PATH)) for name in ('maps', 'fd/0')]
for path, folder in [*attempts, (held(paths[1]), None)]:
    try: os.open(path, 0, dir_fd=folder); print(path)
    except OSError: pass
pid = os.getppid()
for attempt in (lambda: os.kill(pid, 0), lambda: call(libc.ptrace(16, pid, 0, 0))):
    try: attempt(); print(attempt)
    except PermissionError: pass"""
    result = python(masked, code)
    assert (result.stdout, result.stderr) == (b"/proc/self/maps\n", b"")


def test_a_guest_that_makes_itself_unreadable_is_still_served(masked):
    code = f"{PRELUDE}call(libc.prctl(4, 0, 0, 0, 0)); show('note'); show('.env')"
    assert python(masked, code).stdout == b"b'fine'\nb''\n"


def test_a_guest_is_not_let_to_believe_in_landlock_rules_of_its_own(masked, bare):
    code = f"{PRELUDE}call(libc.syscall(444, 0, 0, 1))"
    assert b"not supported" in python(masked, code).stderr
    assert python(bare, code).exit_code == 0


def test_the_hosts_tmp_and_terminals_are_out_of_reach(masked, tmp_path):
    (canary := tmp_path / "canary").write_text("canary")
    ends = pty.openpty()
    try:
        for path in (canary, f"/tmp/..{canary}", os.ttyname(ends[1])):
            for flags in (os.O_RDONLY | os.O_NOCTTY, os.O_WRONLY | os.O_NOCTTY):
                statement = f"os.open('{path}', {flags})"
                assert failure(masked, statement) in REFUSED, statement
                os.close(os.open(path, flags))
    finally:
        list(map(os.close, ends))


def test_a_terminal_that_has_passed_to_the_host_is_out_of_reach(masked):
    code = """import os
ends = os.openpty(); name = os.ttyname(ends[1]); list(map(os.close, ends))
print(name, flush=True); input(); os.open(name, os.O_RDWR)"""

    def refused():
        id = masked.processes.start(argv=[PYTHON, "-c", code]).id
        name = masked.processes.read(id=id, wait_seconds=20).stdout.decode().strip()
        ends = pty.openpty()
        try:
            # Linux gives out the lowest free number, which something else may have taken first.
            if os.ttyname(ends[1]) != name:
                masked.processes.signal(id=id, signal=9)
                return False
            masked.processes.write(id=id, stdin=b"\n")
            return eventually(lambda: b"Error" in masked.processes.read(id=id).stderr)
        finally:
            list(map(os.close, ends))

    eventually(refused)


def test_a_socket_is_reached_only_where_the_guest_may_write(host, workspace, home):
    home.mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{home}/s")
        listener.listen()
        for name in (path, "/tmp/l"):
            statement = f"os.symlink({path!r}, '/tmp/l'); socket.socket(1).connect({name!r})"
            assert failure(host.mint(workspace=workspace, read=[home]), statement) in REFUSED
            assert failure(host.mint(workspace=workspace, write=[home]), statement) == 0


def test_no_signal_leaves_the_sandbox(masked):
    """Signal 0 asks whether one could be sent, and sends none."""
    other = masked.processes.start(shell=f"echo $$; exec {Sleeper().shell}").id
    guest = int(masked.processes.read(id=other, wait_seconds=20).stdout)
    with subprocess.Popen(Sleeper().argv, start_new_session=True) as victim:
        try:
            for box in ("", masked.sandboxes.create().id):
                for target in (victim.pid, -victim.pid, guest, -guest):
                    result = python(masked, f"import os; os.kill({target}, 0)", sandbox_id=box)
                    assert b"Error" in result.stderr
                    os.kill(target, 0)
        finally:
            victim.kill()
            masked.processes.signal(id=other, signal=9)


def test_the_kernels_home_is_hidden_inside_the_workspace(workspace, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with Server(workspace / "h", wrapper=NO_USERNS, env={"TMPDIR": str(scratch)}) as server:
        handle = server.mint(workspace=workspace)
        script = "cat h/owner.token; ls h; mv h g; echo > h/new; echo fine > new; cat new"
        assert handle.exec.run(shell=script).stdout == b"fine\n"
        assert not (workspace / "h/new").exists()
