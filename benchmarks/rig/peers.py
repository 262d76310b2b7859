"""Jobs for the peers: a writable workspace, the system to read, no network, and output captured.

Each must first show that it confines: it reads a file in the workspace, and not one beside it.
"""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from rig.client import Failed, expect
from rig.kernels import NOTE, OXIOS

_SYSTEM = [path for path in ("/usr", "/bin", "/lib", "/lib64", "/etc") if os.path.exists(path)]


def _spawn(argv, **options):
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, **options)
    return done.returncode, done.stdout, done.stderr


def _true_under(run, true="/bin/true", masked=False):
    expect(run(["/bin/cat", "note.txt"]), (0, NOTE.encode(), b""))
    expect(run(["/bin/cat", "../outside.txt", *[".env"] * masked])[1], b"")
    return lambda: expect(run([true]), (0, b"", b""))


def _need(found):
    if not found:
        raise Failed("not installed")
    return found


def unconfined():
    return lambda: expect(_spawn(["/bin/true"]), (0, b"", b""))


def host_python():
    # The system's comes first, and a version manager's shim is asked for what it stands for.
    python = _need(shutil.which("python3", path=f"{os.defpath}:{os.environ.get('PATH', '')}"))
    asked = [python, "-c", "import sys; print(sys._base_executable)"]
    real = os.path.realpath(subprocess.check_output(asked, text=True).strip())
    return lambda: expect(_spawn([real, "-c", "pass"]), (0, b"", b""))


def bubblewrap(workspace, masked=False):
    """`masked` hides .env and protects git's hooks and settings, as the default policy does."""
    argv = [_need(shutil.which("bwrap")), "--unshare-all", "--die-with-parent", "--new-session"]
    for path in filter(os.path.exists, ("/usr", "/bin", "/lib", "/lib64")):
        link = os.path.islink(path)
        argv += ("--symlink", os.readlink(path), path) if link else ("--ro-bind", path, path)
    argv += ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")
    argv += ("--bind", workspace, workspace, "--chdir", workspace)
    if masked:
        argv += ("--ro-bind", "/dev/null", f"{workspace}/.env")
        for name in ("hooks", "config"):
            argv += ("--ro-bind", *[f"{workspace}/.git/{name}"] * 2)
    return _true_under(lambda command: _spawn([*argv, *command]), masked=masked)


def nono(workspace):
    _need(find_spec("nono_py"))
    from nono_py import AccessMode, CapabilitySet, sandboxed_exec

    granted = CapabilitySet()
    for path in _SYSTEM:
        granted.allow_path(path, AccessMode.READ)
    granted.allow_path(workspace, AccessMode.READ_WRITE)
    granted.block_network()

    def run(command):
        result = sandboxed_exec(granted, command, cwd=workspace)
        return result.exit_code, result.stdout, result.stderr

    return _true_under(run)


def sandlock(workspace):
    _need(find_spec("sandlock"))
    from sandlock import Sandbox

    sandbox = Sandbox(fs_readable=_SYSTEM, fs_writable=[workspace], cwd=workspace)

    def run(command):
        result = sandbox.run(command)
        return result.exit_code, result.stdout, result.stderr

    return _true_under(run)


def sandbox_runtime(workspace):
    folders = f"{sys.prefix}/peers/node_modules/.bin:{os.environ.get('PATH', '')}"
    srt = _need(shutil.which("srt", path=folders))
    settings = Path(workspace).with_name("srt.json")
    hidden = [".env", str(Path(workspace).with_name("outside.txt"))]
    files = {"denyRead": hidden, "allowWrite": ["."], "denyWrite": []}
    hosts = {"allowedDomains": [], "deniedDomains": []}
    settings.write_text(json.dumps({"filesystem": files, "network": hosts}))
    argv = [srt, "--settings", settings]
    return _true_under(lambda command: _spawn([*argv, *command], cwd=workspace), "true", True)


def oxios_run(workspace, variables):
    env, argv = os.environ | variables, [OXIOS, "run", "--"]
    return _true_under(
        lambda command: _spawn([*argv, *command], cwd=workspace, env=env), "true", True
    )


def libraries(workspace):
    """The peers that a program can call, by name."""
    return {
        "no sandbox": (unconfined,),
        "bubblewrap": (bubblewrap, workspace),
        "bubblewrap, with the default policy's masks": (bubblewrap, workspace, True),
        "nono-py": (nono, workspace),
        "sandlock": (sandlock, workspace),
    }
