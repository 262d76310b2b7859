"""Builds oxios as a release would, and installs it where an ordinary user can run it."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from clients.supplies import ROOT, from_conda_forge, once, run

UV = Path(sys.executable).with_name("uv")
# The locked versions, but only of what the package itself asks for.
LOCKED = ("--constraints", ROOT / "requirements.lock")
NOBODY = 65534 if os.getuid() == 0 else -1
# Not subprocess's `user`. That takes a real fork, in which gRPC's handlers sometimes crash.
AS_NOBODY = ["/usr/bin/setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """`repo` holds the files on disk, committed. `dist` has an sdist and a wheel made of it."""
    if not shutil.which("git"):
        pytest.skip("needs git")

    def build(folder):
        git = ("git", "-C", folder / "repo", "-c", "user.name=t", "-c", "user.email=t@example.com")
        run("git", "init", "-q", folder / "repo")
        run(*git, f"--work-tree={ROOT}", "add", "--all")
        run(*git, "commit", "-q", "--no-gpg-sign", "--no-verify", "-m", "Everything")
        run(*git, "reset", "-q", "--hard")
        with_this = ("--no-build-isolation", "--python", sys.executable)
        run(UV, "build", *with_this, "--out-dir", folder / "dist", folder / "repo")

    return once(tmp_path_factory, "release", build)


@pytest.fixture(scope="session")
def wheel(release):
    [found] = release.glob("dist/*.whl")
    return found


class Machine:
    """A folder outside the checkout, with a home and a project that belong to an ordinary user."""

    def __init__(self, folder):
        self.folder = folder
        self.home, self.project = folder / "home", folder / "project"
        folder.chmod(0o755)
        for own in (self.home, self.project):
            own.mkdir()
            os.chown(own, NOBODY, NOBODY)

    def python(self, version):
        """The system's if it has one. Others on PATH may be in a home that is closed to others."""
        if system := shutil.which(f"python{version}", path="/usr/bin:/usr/local/bin"):
            return system
        from_conda_forge(f"python={version}", self.folder / "python")
        return self.folder / "python/bin/python"

    def install(self, python, requirement):
        """Into a new environment, which later commands use."""
        self.venv = Path(tempfile.mkdtemp(dir=self.folder)) / "venv"
        self.venv.parent.chmod(0o755)
        run(UV, "venv", "--python", python, self.venv, cwd=self.folder)
        self.add(requirement)

    def add(self, requirement, cwd=None):
        install = (UV, "pip", "install", "--python", self.venv, *LOCKED, requirement)
        run(*install, "--build-constraints", LOCKED[1], cwd=cwd or self.folder, umask=0o022)

    def run(self, program, *arguments, **env):
        env |= {"HOME": self.home, "PATH": f"{self.venv}/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
        # The user cannot write to the environment, and would compile gRPC anew each time.
        env["PYTHONPYCACHEPREFIX"] = self.home / "bytecode"
        return subprocess.run(
            [*(AS_NOBODY if NOBODY > 0 else ()), self.venv / "bin" / program, *arguments],
            cwd=self.project,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )


@pytest.fixture
def machine():
    # Not pytest's own folders, which only their owner can enter.
    with tempfile.TemporaryDirectory(prefix="oxios-test-") as folder:
        yield Machine(Path(folder).resolve())
