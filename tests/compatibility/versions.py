"""The released oxios and today's, as two installations that are used from outside.

Nothing in this folder imports oxios into the tests' own process, or names a private module.
"""

import json
import os
import subprocess
import sys
import sysconfig
import time
import tomllib
import venv
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

RELEASE = "237ea4e29bf458576441933267a7e1385eccb15c"
ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).with_name("programs")


@dataclass(frozen=True)
class Version:
    python: Path
    # A script that does what the installed `oxios` command does.
    command: Path

    def environment(self, home, **more):
        """With a PATH of the system's alone, on which this version is `oxios`."""
        return {
            "PATH": f"{self.command.parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(home.parent),
            "LANG": "C.UTF-8",
            "OXIOS_HOME": str(home),
            **more,
        }

    def program(self, name, *arguments, home, **more):
        """Runs one of `programs/`, and gives what it printed, as JSON."""
        command = [self.python, "-P", PROGRAMS / name, *arguments]
        return json.loads(self._run(command, home, more) or "null")

    def oxios(self, *arguments, home, **more):
        return self._run([self.command, *arguments], home, more)

    @contextmanager
    def serving(self, home):
        """`oxios serve`, as the home's configuration has it. Yields its address."""
        log = home.with_name(f"{home.name}.log")
        with log.open("w") as errors:
            command = [self.command, "serve", "--json"]
            kernel = subprocess.Popen(command, env=self.environment(home), stderr=errors)
        try:
            while not (ready := [x for x in log.read_text().split("\n")[:-1] if '"serving"' in x]):
                assert kernel.poll() is None, log.read_text()
                time.sleep(0.02)
            yield json.loads(ready[0])["address"]
        finally:
            kernel.terminate()
            kernel.wait(60)

    def _run(self, command, home, more):
        done = subprocess.run(
            command,
            env=self.environment(home, **more),
            cwd=home.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def has_release():
    try:
        command = ["git", "-c", "safe.directory=*", "cat-file", "-e", RELEASE]
        return subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def released(folder):
    """Unpacks the release's own commit. It uses today's third-party packages, so one that the
    product drops may have to stay among the development dependencies."""
    source = folder / "source"
    source.mkdir(parents=True)
    parts = ["pyproject.toml", "oxios", "oxios_server", "sandbox", "policies"]
    command = ["git", "-c", "safe.directory=*", "archive", RELEASE, *parts]
    subprocess.run(["tar", "-x"], input=subprocess.check_output(command, cwd=ROOT), cwd=source)
    venv.create(folder / "venv", symlinks=True)
    paths = [source, source / "sandbox", source / "policies", sysconfig.get_path("purelib")]
    (packages,) = folder.glob("venv/lib/python*/site-packages")
    (packages / "release.pth").write_text("".join(f"{path}\n" for path in paths))
    return _with_command(folder / "venv/bin/python", source, folder)


def today(folder):
    return _with_command(Path(sys.executable), ROOT, folder)


def _with_command(python, source, folder):
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    module, function = project["scripts"]["oxios"].split(":")
    command = folder / "bin/oxios"
    os.makedirs(command.parent)
    command.write_text(
        f"#!{python}\nimport sys\nfrom {module} import {function} as main\n"
        "if __name__ == '__main__':\n    sys.exit(main())\n"
    )
    command.chmod(0o755)
    return Version(python, command)
