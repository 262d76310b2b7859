"""What the tests of other clients and of packaging have to fetch or build first."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def run(*command, **options):
    """Returns what the command printed. If it fails, the test shows why."""
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def once(tmp_path_factory, name, make):
    """A folder that `make` fills once, however many of pytest's workers ask for it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (made := Path(f"{folder}.made")).exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            made.touch()
    return folder


def from_conda_forge(package, prefix):
    if not shutil.which("micromamba"):
        pytest.skip(f"needs {package}, or micromamba to fetch it")
    quietly = ("--quiet", "--yes", "--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", *quietly, "--prefix", prefix, package)
