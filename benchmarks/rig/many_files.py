"""The rows whose cost could grow with the number of files."""

import os
import shutil
import subprocess
import time
from pathlib import Path

from rig import calls, kernels, sampling
from rig.client import expect
from rig.report import Table

_PER_FOLDER = 20


def _fill(top, count):
    for number in range(count):
        group = number // _PER_FOLDER
        folder = top / f"part{group // 50}" / f"folder{group}"
        if not number % _PER_FOLDER:
            folder.mkdir(parents=True)
        (folder / f"file{number}.txt").write_text(f"{number}\n" * 20)


def hiding(kernel, token, dry_run):
    handle = calls.connect({**kernel, "token": token})
    expect(handle.exec.run(argv=["cat", "deep/key.pem"]).stdout, b"")
    return lambda: calls.check(handle.exec.run(argv=["/bin/true"], dry_run=dry_run))


def hide(kernel, files, rounds):
    subjects = {}
    for name, count, keys in (("empty", 0, 1), (f"{files:,} files", files, 1), ("50 keys", 0, 50)):
        workspace = kernels.make_workspace(Path(kernel.workspace).with_name(f"with{count}-{keys}"))
        for folder in ("deep", *map(str, range(1, keys))):
            (workspace / folder).mkdir()
            (workspace / folder / "key.pem").write_text("hidden\n")
        _fill(workspace, count)
        for grant, flag in (
            ("--hide '*.pem'", "--hide=*.pem"),
            ("a profile", "--policy=coding-agent"),
            ("a dry run", "--hide=*.pem"),
        ):
            token = kernels.mint(kernel.home, kernel.address, workspace, flag)
            subjects[grant, name] = (hiding, kernel, token, "dry" in grant)
    subjects = {f"oxios, {grant}, {name}": job for (grant, name), job in subjects.items()}
    samples, names = sampling.latencies(subjects, rounds), list(subjects)
    for alike in (names[at::3] for at in range(3)):
        yield Table.against("/bin/true, hiding at any depth", "ms", samples, alike[0], alike)


def _timed(workspace, work):
    start = time.perf_counter()
    work()
    spent = (time.perf_counter() - start) * 1000
    shutil.rmtree(f"{workspace}/copy")
    # So that the next subject does not pay for that.
    os.sync()
    return spent


def copying(kernel):
    workspace = kernel["workspace"]
    line = ["sh", "-c", "cp -r source copy && sync -f copy"]
    return lambda: _timed(workspace, lambda: subprocess.run(line, cwd=workspace, check=True))


def committing(kernel):
    handle, workspace = calls.connect(kernel), kernel["workspace"]
    count = 1 + sum(1 for _ in Path(workspace, "source").rglob("*"))

    def action():
        stage = handle.exec.run(argv=["cp", "-r", "source", "copy"], stage=True).stage
        return _timed(workspace, lambda: expect(handle.stages.commit(id=stage.id).changes, count))

    return action


def commit(kernel, files, rounds):
    _fill(Path(kernel.workspace, "source"), files)
    os.sync()
    base = "cp -r and a sync"
    subjects = {base: (copying, kernel), "oxios, stages.commit": (committing, kernel)}
    samples = sampling.latencies(subjects, rounds)
    title = f"Committing {files:,} small staged files"
    return Table.against(title, "ms", samples, base, subjects, tails=False)
