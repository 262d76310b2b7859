"""A real `oxios serve`, and the workspace that everything runs in."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

OXIOS = str(Path(sys.executable).with_name("oxios"))
NOTE = "A small file.\n" * 10
_PLAIN_GIT = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


def environment(**more):
    """The user's, with no kernel or token of theirs, and with bytecode cached as when installed."""
    unwanted = ("OXIOS_", "PYTHONDONTWRITEBYTECODE")
    return {k: v for k, v in os.environ.items() if not k.startswith(unwanted)} | more


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        yield Path(folder).resolve()


def make_workspace(path):
    """A real repository, since guarding one is part of what a call costs."""
    path.mkdir(parents=True)
    (path / ".env").write_text("KEY=hidden\n")
    (path / "note.txt").write_text(NOTE)
    git = ["git", "-C", path, "-c", "user.name=bench", "-c", "user.email=bench@example.com"]
    for step in ("init -q", "add note.txt", "commit -qm note"):
        subprocess.run([*git, *step.split()], env=_PLAIN_GIT, check=True)
    (path.parent / "outside.txt").write_text("not granted\n")
    return path


@dataclass(frozen=True)
class Kernel:
    pid: int
    home: str
    address: str
    # For the default policy, with a budget so that every call is charged.
    token: str
    token_with_host: str
    # Like `token`, and minted apart from it.
    other_token: str
    workspace: str


def mint(home, address, workspace, *flags):
    line = [OXIOS, "token", "mint", "--workspace", workspace, "--max-calls", "1000000000", *flags]
    env = environment(OXIOS_HOME=str(home), OXIOS_ADDRESS=address)
    return subprocess.check_output(line, env=env, text=True).strip()


@contextmanager
def serving(folder, workspace=None, cache=None):
    """`cache` is a folder in which compiled Wasm outlives the home."""
    workspace = workspace or make_workspace(folder / "project")
    home = folder / "home"
    home.mkdir(0o700, parents=True, exist_ok=True)
    if cache:
        cache.mkdir(0o700, parents=True, exist_ok=True)
        (home / "cache").symlink_to(cache.resolve())
    address, log = f"unix:{home}/kernel.sock", folder / "kernel.log"
    env = environment(OXIOS_HOME=str(home), OXIOS_ADDRESS=address)
    with (
        log.open("w") as errors,
        subprocess.Popen([OXIOS, "serve"], env=env, stdin=subprocess.DEVNULL, stderr=errors) as own,
    ):
        try:
            while "serving" not in log.read_text():
                if own.poll() is not None:
                    raise SystemExit(f"the kernel did not start: {log.read_text()}")
                time.sleep(0.02)
            grants = ((), ("--net", "api.example.test"), ())
            tokens = (mint(home, address, workspace, *flags) for flags in grants)
            yield Kernel(own.pid, str(home), address, *tokens, str(workspace))
        finally:
            own.terminate()
