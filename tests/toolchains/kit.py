"""A user with a home of their own, and the programs that they have installed."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import PYTHON, cli

SYSTEM_PATH = "/usr/bin:/bin"


def script(path, body="", interpreter="/bin/sh"):
    write(path, f"#!{interpreter}\n{body}\n").chmod(0o755)
    return path


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)
    return path


def python_in(prefix):
    """A working Python that is installed there, with the system's standard library."""
    real = Path(PYTHON).resolve()
    (prefix / "bin").mkdir(parents=True)
    (library := prefix / "lib" / real.name).mkdir(parents=True)
    shutil.copy(real, prefix / "bin/python3")
    for part in Path("/usr/lib", real.name).iterdir():
        (library / part.name).symlink_to(part)
    return prefix / "bin/python3"


def venv(folder, python=PYTHON, *flags):
    subprocess.run([python, "-m", "venv", "--without-pip", *flags, folder], check=True)
    return folder


class User:
    """Has none of the variables or settings of whoever runs the tests."""

    def __init__(self, home, kernel_home, workspace):
        self.home, self.workspace, self._kernel_home = home, workspace, kernel_home
        self.path, self.variables = [], {}
        write(home / "private", "canary")
        write(home / ".gitconfig", "[user]\nname = A Name\nemail = a@example.test\n")

    @property
    def env(self):
        path = ":".join([*map(str, self.path), SYSTEM_PATH])
        own = {name: str(value) for name, value in self.variables.items()}
        return {"HOME": str(self.home), "PATH": path, "LANG": "C.UTF-8", **own}

    def oxios(self, *words, cwd=None, token=None):
        unset = [f"--unset={name}" for name in os.environ if name not in self.env]
        options = {"env": self.env, "wrapper": ["/usr/bin/env", *unset], "token": token}
        return cli(*words, home=self._kernel_home, cwd=cwd or self.workspace, **options)

    def inside(self, line, *flags, **options):
        return self.oxios("run", *flags, "--", "bash", "-c", line, **options)

    def outside(self, line, cwd=None):
        done = subprocess.run(
            ["bash", "-ec", line],
            env=self.env,
            cwd=cwd or self.workspace,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def mint(self, *flags):
        minted = self.oxios("token", "mint", *flags)
        assert minted.returncode == 0, minted.stderr
        return minted.stdout.strip()
