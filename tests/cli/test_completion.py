import os
import subprocess
import sys
from pathlib import Path

from harness import cli

# What bash does on Tab: it calls the function that is registered for the command.
TAB = """
eval "$(oxios completion bash)"
function=$(complete -p oxios | sed 's/.*-F \\([^ ]*\\).*/\\1/')
for COMP_LINE; do
    COMP_POINT=${#COMP_LINE} COMP_TYPE=9 COMPREPLY=()
    "$function" oxios 2>/dev/null
    echo ${COMPREPLY[@]}
done
"""


def test_bash_completes_commands_flags_and_files_and_runs_nothing(home, workspace):
    (workspace / "nightly.tar.gz").touch()
    expected = {
        "oxios audit ta": "tail",
        "oxios run --dry": "--dry-run",
        "oxios restore nig": "nightly.tar.gz",
    }
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "OXIOS_HOME": str(home)}
    command = ["bash", "--norc", "-c", TAB, "bash", *expected]
    printed = subprocess.check_output(command, env=env, cwd=workspace, text=True)
    assert printed.splitlines() == list(expected.values())
    assert not home.exists()


def test_an_unknown_shell_is_refused(home):
    done = cli("completion", "csh", home=home)
    assert (done.returncode, done.stdout, "fish" in done.stderr) == (125, "", True)
