import fcntl
import itertools
import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import cli
from programs.kit import ECHO, write_program


@pytest.fixture
def sources(tmp_path):
    (folder := tmp_path / "sources").mkdir()
    return folder


@pytest.fixture
def admin(mint, sources):
    """May manage programs. What the test installed is removed afterwards."""
    handle = mint("operator", read=[sources])
    yield handle
    for entry in handle.program.inventory().programs:
        if entry.program.bundled:
            handle.program.enable(name=entry.program.name)
        else:
            handle.program.remove(name=entry.program.name)


@pytest.fixture
def install(admin, sources):
    numbers = itertools.count()

    def make(body=ECHO, **options):
        folder = write_program(sources / str(next(numbers)), body, **options)
        return admin.program.install(source={"location": str(folder)}).installed

    return make


@pytest.fixture(scope="session")
def first_use(tmp_path_factory, worker_id, server):
    """Builds Python once for the whole test run, and gives this worker's kernel the result.

    Two kernels ask for it at once in a new home. Returns what each did.
    """
    base = tmp_path_factory.getbasetemp()
    shared = (base if worker_id == "master" else base.parent) / "python"
    with open(f"{shared}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / "runs.json").exists():
            _use_python_twice(shared)
    shutil.copytree(shared / "cache", server.home / "cache/wasm", dirs_exist_ok=True)
    return json.loads((shared / "runs.json").read_text())


def _use_python_twice(shared):
    workspace = shared / "workspace"
    workspace.mkdir(parents=True, exist_ok=True)
    # What a guest could leave for the build to pick up.
    for name in ("componentize_py", "sitecustomize", "oxios_main", "json"):
        (workspace / f"{name}.py").write_text("raise SystemExit('a planted module ran')")
    with tempfile.TemporaryDirectory(prefix="oxios-test-") as folder:
        home = Path(os.path.realpath(folder))

        def use(number):
            # The script's own limits are far too low for the build.
            flags = ["--timeout", "10", "--memory", "128M", "--cpu", "5"]
            words = ("program", "run", *flags, "python", "--", "-c", f"print({number})")
            done = cli(*words, home=home, cwd=workspace, timeout=600)
            return {"code": done.returncode, "stdout": done.stdout, "stderr": done.stderr}

        with ThreadPoolExecutor() as threads:
            runs = list(threads.map(use, (1, 2)))
        shutil.copytree(home / "cache/wasm", shared / "cache", dirs_exist_ok=True)
    (shared / "runs.json").write_text(json.dumps(runs))
