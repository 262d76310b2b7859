"""A sandbox made ahead of need is used once, and never shows an older view than a new one."""

import fcntl
import subprocess
import termios

import pytest

from harness import eventually
from oxios_policies.patterns import Pattern
from oxios_sandbox.engine import Engine
from oxios_sandbox.spec import Command, Spec, View

# Prints what it can get at. Moving .git would free the hooks.
PROBE = "cat note .env; test -w .git/hooks && echo hooks; mv .git x && mv x .git && echo moved"


@pytest.fixture
def engine():
    made = Engine()
    yield made
    made.close()


@pytest.fixture
def run(engine, workspace):
    (workspace / ".git/hooks").mkdir(parents=True)
    (workspace / ".env").write_text("canary")
    (workspace / "note").write_text("old")
    top = str(workspace)
    hide, protect = (
        (Pattern(f"{top}/.env"), Pattern(f"{top}/later")),
        (Pattern(f"{top}/.git/hooks"),),
    )
    spec = Spec(View(top, (top,), (top,), hide=hide, protect=protect))

    def call(line):
        with engine.open(spec) as sandbox:
            output = sandbox.spawn(Command(("sh", "-c", line))).output()
            return b"".join(data for stream, data in output if stream == 1), sandbox._shell

    return call


def sealed(shell):
    """Init sends one short message when it is made, and another when it is sealed."""
    unread = int.from_bytes(fcntl.ioctl(shell.control, termios.FIONREAD, bytes(4)), "little")
    return unread > 4 + len('{"pid": 1}')


@pytest.fixture
def waiting(engine, run):
    for _ in range(2):
        run("true")
    shells = engine._pools["process"]._sealed
    eventually(lambda: len(shells) == 2 and all(map(sealed, shells)))
    return list(shells)


def test_a_waiting_sandbox_is_used_once_and_sees_new_content(run, waiting, workspace):
    (workspace / "note").write_text("new")
    line = f"{PROBE}; cat /tmp/left ~/left; echo x | tee /tmp/left > ~/left"
    assert [run(line), run(line)] == [(b"new", waiting[0]), (b"new", waiting[1])]


@pytest.mark.parametrize(
    "change",
    [
        "echo canary > later",
        "echo canary > saved; mv saved .env",
        "ln .env same; rm .env; mv same .env",
        "mv .git/hooks old; mkdir .git/hooks",
        "mv .git/hooks h; rmdir .git; mkdir .git; mv h .git/hooks",
        "mv $PWD $PWD-before; cp -a $PWD-before $PWD; cd $PWD",
    ],
)
def test_a_change_a_moment_ago_is_not_missed(run, waiting, workspace, change):
    subprocess.run(["sh", "-ec", f"{change}; printf new > note"], cwd=workspace, check=True)
    output, shell = run(f"{PROBE}; cat later")
    assert (output, shell in waiting) == (b"new", False)
