"""What programs take for granted has to work under the default policy."""

import tempfile
from pathlib import Path

import pytest

from harness import python

PROGRAMS = {
    "a process pool": "from multiprocessing import Pool; assert Pool(2).map(abs, [-1]) == [1]",
    "asyncio threads": "import asyncio, time; asyncio.run(asyncio.to_thread(time.sleep, 0.3))",
    "a server on localhost": "import socket; s = socket.create_server(('localhost', 0));"
    "socket.create_connection(('localhost', s.getsockname()[1])); s.accept()",
    "a unix socket": "import socket; s = socket.socket(1); s.bind('/tmp/s'); s.listen();"
    "socket.socket(1).connect('/tmp/s')",
    "its own name": "import grp, os, pwd, socket; socket.gethostbyname(socket.gethostname());"
    "assert pwd.getpwuid(os.getuid()).pw_dir == os.environ['HOME']; grp.getgrgid(os.getgid())",
    "a terminal": "import os, pty; assert pty.spawn(['tty']) == 0",
    "sqlite": "import sqlite3; db = sqlite3.connect('db');"
    "db.executescript('PRAGMA journal_mode=WAL; CREATE TABLE t(x)')",
    "time zones": "import zoneinfo; zoneinfo.ZoneInfo('Asia/Seoul')",
    "trusted roots": "import ssl; assert ssl.create_default_context().get_ca_certs()",
    "copying with metadata": "import json, shutil; shutil.copytree(json.__path__[0], 'copy')",
}
LINES = {
    "compiling": "echo 'int main(){}' > m.c && printf 'm: m.c\\n' > Makefile && make -s && ./m",
    "process substitution": "diff <(echo a) <(echo a) && echo x > /dev/stderr && cat /dev/stdin",
    "a closed pipe": "yes | head -1; test ${PIPESTATUS[0]} = 141",
    "another user's archive": "touch f && tar cf a.tar --owner=1234 f && tar xf a.tar",
    "a script with no #! line": "echo true > s && chmod +x s && ./s",
    "alternatives": "echo a | awk '{print}'",
    "job control": "sleep 9 & kill $!; wait $!; test $? = 143",
    "timeout": "timeout 0.1 sleep 9; test $? = 124",
    "/var/tmp": "touch /var/tmp/f",
    "looking around": "nproc && ps aux && df . && free && nice true && uname -a && mktemp -d",
    "node": "node -e 'child_process.execSync(\"true\"); os.networkInterfaces()'",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_python_can_use(kernel, name):
    result = python(kernel, PROGRAMS[name])
    assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize("name", LINES)
def test_a_shell_can_do(kernel, name):
    result = kernel.exec.run(shell=LINES[name])
    assert result.exit_code == 0, result.stderr


def test_devices_and_scratch_work_under_a_read_only_token_and_are_private(mint):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as shared:
        name = Path(shared.name).name
        line = (
            "head -c 4 /dev/urandom > /dev/null; head -c 2 /dev/zero; ls /dev/shm;"
            f"mkdir ~/.cache; touch ~/.cache/{name} $TMPDIR/{name}"
        )
        result = mint("readonly").exec.run(argv=["sh", "-ec", line])
    assert (result.stdout, result.exit_code) == (b"\0\0", 0)
    assert not (Path.home() / ".cache" / name).exists()
    assert not Path("/tmp", name).exists()
