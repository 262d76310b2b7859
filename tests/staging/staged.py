"""Makes real uppers: runs a shell script over a stage's overlays, in a user namespace."""

import os
import shlex
import stat
import subprocess

from oxios_policies.patterns import bind
from oxios_sandbox.paths import Files
from oxios_sandbox.spec import View
from oxios_sandbox.staging.stage import Stage


def view_of(proj, write=(".",), hide=(".env",), protect=(".git/hooks",)):
    roots = tuple(str((proj / path).resolve()) for path in write)
    hide, protect = (
        tuple(bound for text in texts for bound in bind(text, str(proj), roots))
        for texts in (hide, protect)
    )
    return View(str(proj), (str(proj),), roots, hide=hide, protect=protect)


def sh(folder, script):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


def start(root, proj, script, **grant):
    """Nothing is masked, so the script can do what a real sandbox would have stopped."""
    stage = Stage.create(str(root), view_of(proj, **grant), {})
    mounts = [
        shlex.join(["mount", "-t", "overlay", "-o", options, "overlay", overlay.folder])
        for overlay in stage.overlays
        for options in [
            f"userxattr,lowerdir={overlay.folder},upperdir={overlay.upper},workdir={overlay.work}"
        ]
    ]
    script = "\n".join([*mounts, f"cd {shlex.quote(str(proj))}", script])
    subprocess.run(["unshare", "-Urm", "sh", "-ec", script], check=True)
    return stage


def run(root, proj, script, **grant):
    stage = start(root, proj, script, **grant)
    stage.seal(Files(view_of(proj, **grant)))
    return stage


def snapshot(folder):
    """The mode and content of everything in a folder."""
    found = {}
    for path in folder.rglob("*"):
        mode = path.lstat().st_mode
        content = os.readlink(path) if stat.S_ISLNK(mode) else None
        if stat.S_ISREG(mode) and mode & stat.S_IRUSR:
            content = path.read_bytes()
        found[str(path.relative_to(folder))] = (mode, content)
    return found
