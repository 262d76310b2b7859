"""`oxios run --dry-run` and `--review`."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from harness import OXIOS, cli
from staging.staged import sh
from terminal import Terminal

HOSTILE = r"""printf '\033[8m'; printf '\033[2Jx\r\302\233\n' >"$(printf 'a\033[1A')" """


def on_terminal(home, workspace, flag, script, answer=b"", typed_early=b""):
    """Returns the exit code and all that the terminal was sent."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*OXIOS, "run", flag, "--", "sh", "-c", script],
        cwd=workspace,
        env={**os.environ, "OXIOS_HOME": str(home)},
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    ) as process:
        os.close(theirs)
        os.write(ours, typed_early)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
                if shown.endswith(b"[y/N] "):
                    os.write(ours, answer)
    os.close(ours)
    return process.returncode, shown


def test_a_dry_run_prints_a_patch_and_changes_nothing(home, workspace):
    sh(workspace, "echo 1 >changed; echo 1 >deleted")
    script = "echo new >added; echo 2 >changed; rm deleted; exit 3"
    done = cli("run", "--dry-run", "--", "sh", "-c", script, home=home, cwd=workspace)
    assert done.returncode == 3
    assert "  added     added\n  modified  changed\n  deleted   deleted\n" in done.stderr
    assert (sorted(os.listdir(workspace)), os.listdir(home / "stages")) == (
        ["changed", "deleted"],
        [],
    )
    subprocess.run(["git", "apply"], input=done.stdout, text=True, cwd=workspace, check=True)
    assert sorted(os.listdir(workspace)) == ["added", "changed"]


def test_a_dry_run_works_when_the_home_is_inside_the_workspace(home):
    done = cli("run", "--dry-run", "--", "sh", "-c", "echo x >a", home=home, cwd=home.parent)
    assert "+x\n" in done.stdout, done.stderr
    assert os.listdir(home.parent) == ["home"]


@pytest.mark.parametrize(("answer", "files"), [(b"y\n", ["a"]), (b"\n", [])])
def test_review_commits_only_on_yes(home, workspace, answer, files):
    code, shown = on_terminal(home, workspace, "--review", "echo new >a", answer, b"y")
    assert (code, os.listdir(workspace), os.listdir(home / "stages")) == (0, files, [])
    assert b"+new" in shown


def test_a_guest_cannot_send_escapes_to_the_reviewers_terminal(home, workspace):
    _, shown = on_terminal(home, workspace, "--review", HOSTILE, b"n\n")
    assert rb"\x1b[8m" in shown and rb"+\x1b[2Jx\r\x9b" in shown and rb"a\x1b[1A" in shown
    assert b"\x1b" not in shown and b"\xc2\x9b" not in shown


def test_a_dry_run_escapes_its_diff_on_a_terminal(home, workspace):
    _, shown = on_terminal(home, workspace, "--dry-run", r"printf '\033[2J\n' >a")
    assert rb"+\x1b[2J" in shown and b"\x1b" not in shown


def test_review_without_a_terminal_runs_nothing(home, workspace):
    argv = ["run", "--review", "--", "echo", "ran"]
    done = cli(*argv, home=home, cwd=workspace, start_new_session=True)
    assert (done.returncode, done.stdout) == (125, "")
    assert "needs a terminal" in done.stderr


def test_review_asks_on_a_terminal_whose_device_is_another_users(home, workspace):
    # As after su. Root would open it anyway, unless it gives that power up.
    plain = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []
    closed = ["sh", "-c", 'chmod 0 "$(tty)" && exec "$@"', "sh", *plain]
    argv = [*closed, *OXIOS, "run", "--review", "--", "touch", "a"]
    with Terminal(argv, {**os.environ, "OXIOS_HOME": str(home)}, workspace) as terminal:
        terminal.expect("[y/N]")
        terminal.type("y\n")
        assert terminal.wait() == 0
    assert os.listdir(workspace) == ["a"]
