"""Real repositories in the layouts that people have, made by real git."""

import os
import subprocess
import time
from contextlib import contextmanager

from harness import PYTHON, eventually

WHO = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Ada"), ("EMAIL", "ada@example.com"))
}
LOCAL_CLONES = {
    "GIT_CONFIG_COUNT": "2",
    "GIT_CONFIG_KEY_0": "protocol.file.allow",
    "GIT_CONFIG_VALUE_0": "always",
    "GIT_CONFIG_KEY_1": "init.defaultBranch",
    "GIT_CONFIG_VALUE_1": "main",
}
ENV = {**WHO, **LOCAL_CLONES}
# `new NAME` makes a repository with one commit.
PRELUDE = """
new() { git init -q "$1"; (cd "$1"; echo one > file; git add -A; git commit -qm one); }
"""


def sh(folder, line, *, check=True, **env):
    """Runs on the host, as the user would."""
    environment = {"PATH": os.environ["PATH"], "HOME": "/nonexistent", **ENV, **env}
    environment["GIT_CONFIG_NOSYSTEM"] = "1"
    done = subprocess.run(
        ["bash", "-ec" if check else "-c", PRELUDE + line],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert not (check and done.returncode), done.stderr
    return done.stdout


def guest(handle, line, **options):
    return handle.exec.run(shell=PRELUDE + line, env=ENV, **options)


def works(handle, line, **options):
    """The output of a line that must succeed with nothing refused."""
    result = guest(handle, f"set -e; {line}", **options)
    assert (result.exit_code, [d.message for d in result.denials]) == (0, []), result.stderr
    return result.stdout.decode()


@contextmanager
def running(handle, code="input('out')"):
    """Runs Python code up to its prompt, and the rest of it as the block ends."""
    id = handle.processes.start(argv=[PYTHON, "-c", code], env=ENV).id
    eventually(lambda: handle.processes.read(id=id, wait_seconds=1).stdout)
    # Nothing is remembered of a file until its times have settled.
    time.sleep(0.05)
    try:
        yield
    finally:
        handle.processes.write(id=id, stdin=b"\n")
        ended = handle.processes.wait(id=id)
        assert ended.HasField("result") and ended.result.exit_code == 0, ended


def shell(before="", after=""):
    """Code for `running`, with a line that must succeed on each side of its prompt."""
    first, last = (f"assert not os.system({line!r})" for line in (before, after))
    return f"import os; {first}; input('out'); {last}"
